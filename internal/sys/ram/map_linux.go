package ram

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Map returns zeroed memory that the garbage collector does not count, on huge pages where
// the system has them. It becomes resident when first written.
func Map(size int) ([]byte, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err == nil {
		_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // only a hint
	}
	return memory, err
}

// Populate has another thread make what [Map] returned resident, from its start, so that a writer
// does not wait for each page. Call stop before [Unmap].
func Populate(memory []byte) (stop func()) {
	const step = 2 << 20
	var stopped atomic.Bool
	var done sync.WaitGroup
	done.Go(func() {
		for at := 0; at < len(memory) && !stopped.Load(); at += step {
			// only a hint; Linux has it since 5.14
			_ = unix.Madvise(memory[at:min(at+step, len(memory))], unix.MADV_POPULATE_WRITE)
		}
	})
	return func() {
		stopped.Store(true)
		done.Wait()
	}
}

// Unmap frees what [Map] returned.
func Unmap(memory []byte) error { return unix.Munmap(memory) }
