//go:build linux || darwin

package ram

import "golang.org/x/sys/unix"

// FreeDisk returns what this user may still write under a folder, and whether that is known.
func FreeDisk(dir string) (Bytes, bool) {
	var s unix.Statfs_t
	if unix.Statfs(dir, &s) != nil || s.Blocks == 0 {
		return 0, false
	}
	return Bytes(min(float64(s.Bavail)*float64(s.Bsize), 1<<62)), true
}
