//go:build !linux && !darwin

package ram

// FreeDisk is not known here.
func FreeDisk(string) (Bytes, bool) { return 0, false }
