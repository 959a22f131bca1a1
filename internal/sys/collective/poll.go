package collective

import (
	"context"
	"time"
)

// Poll calls test until it reports done. While bytes move it does not pause. A rank that waits for another sleeps for a
// twentieth of the time that it has waited, and so leaves its core to the other ranks.
func Poll(ctx context.Context, test func() (done, moved bool, err error)) error {
	const spin, longest = 2 * time.Millisecond, 5 * time.Millisecond
	for since := time.Now(); ctx.Err() == nil; {
		done, moved, err := test()
		switch waited := time.Since(since); {
		case done || err != nil:
			return err
		case moved:
			since = time.Now()
		case waited > spin:
			pause(min(waited/20, longest))
		default:
			pause(0)
		}
	}
	return context.Cause(ctx)
}
