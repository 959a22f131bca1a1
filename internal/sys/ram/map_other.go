//go:build !linux

package ram

// Map returns zeroed memory.
func Map(size int) ([]byte, error) { return make([]byte, size), nil }

// Populate does nothing.
func Populate([]byte) (stop func()) { return func() {} }

// Unmap leaves the memory to the garbage collector.
func Unmap([]byte) error { return nil }
