// Package ram finds out how much memory and disk space this process may use, parses sizes, and maps large blocks.
package ram

import (
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
)

// A Limit is the most memory that the process can have.
type Limit struct {
	Bytes int64  // 0 if it is not known
	Of    string // who sets it: "container" or "machine"
}

// Find returns the lowest of the machine's memory and the limits of the process's control groups.
func Find() Limit {
	if limit := Read(os.DirFS("/")); limit.Bytes > 0 {
		return limit
	}
	return Limit{installed(), "machine"}
}

// Read is [Find] on the files of a Linux system.
func Read(root fs.FS) Limit {
	limit := Limit{Of: "machine"}
	for line := range lines(root, "proc/meminfo") {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "MemTotal:" {
			kib, _ := strconv.ParseInt(words[1], 10, 64)
			limit.Bytes = kib << 10
		}
	}
	for line := range lines(root, "proc/self/cgroup") {
		parts := strings.SplitN(strings.TrimSpace(line), ":", 3)
		var mount, file string
		switch {
		case len(parts) < 3:
			continue
		case parts[1] == "":
			mount, file = "sys/fs/cgroup", "memory.max"
		case strings.Contains(","+parts[1]+",", ",memory,"):
			mount, file = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
		default:
			continue
		}
		// Every ancestor's limit binds. In a container only the top of the path may exist.
		for group := path.Clean("/" + parts[2]); ; group = path.Dir(group) {
			text, _ := fs.ReadFile(root, path.Join(mount, group, file))
			n, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64) // "max" is no limit
			if err == nil && n > 0 && (n < limit.Bytes || limit.Bytes == 0) {
				limit = Limit{n, "container"}
			}
			if group == "/" {
				break
			}
		}
	}
	return limit
}

func lines(root fs.FS, name string) func(func(string) bool) {
	text, _ := fs.ReadFile(root, name) // a missing file sets no limit
	return strings.Lines(string(text))
}
