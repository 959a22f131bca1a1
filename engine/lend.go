package engine

import (
	"context"

	"treepo/internal/policy"
)

type loan struct {
	ctx  context.Context
	use  func(*policy.Policy) error
	done chan error
}

// Lend lets the running requests finish, holds new ones back, and calls use with the
// weights and the device. It is how treepo's own trainer reaches them: its argument's
// type is internal, so other modules cannot call it.
func (e *Engine) Lend(ctx context.Context, use func(*policy.Policy) error) error {
	l := &loan{ctx, use, make(chan error, 1)}
	if err := hand(ctx, e, e.loans, l); err != nil {
		return err
	}
	return <-l.done
}

func (e *Engine) lend() {
	l, version := e.loan, e.policy.Version
	e.loan = nil
	err := l.ctx.Err()
	if err == nil {
		err = l.use(e.policy)
	}
	if e.policy.Version != version || e.policy.CacheSpoilt {
		e.policy.CacheSpoilt = false
		e.scheduler.ForgetPrefixes()
	}
	l.done <- err
}
