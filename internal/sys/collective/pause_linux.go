package collective

import (
	"time"

	"golang.org/x/sys/unix"
)

// pause lets another process have the core. Go's own sleep lasts a millisecond at least.
func pause(d time.Duration) {
	if d == 0 {
		_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // it cannot fail
		return
	}
	_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(d))), nil) // a signal only makes it shorter
}
