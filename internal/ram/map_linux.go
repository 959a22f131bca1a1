package ram

import "golang.org/x/sys/unix"

// Map returns zeroed memory that the garbage collector does not count, on huge pages where
// the system has them. It becomes resident when first written.
func Map(size int) ([]byte, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err == nil {
		_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // only a hint
	}
	return memory, err
}

// Unmap frees what [Map] returned.
func Unmap(memory []byte) error { return unix.Munmap(memory) }
