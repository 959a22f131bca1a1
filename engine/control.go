package engine

import (
	"context"
	"slices"

	"treepo/internal/model/runner"
	"treepo/sampling"
)

// A Mode says what becomes of the running requests when the engine has to change.
type Mode string

// The modes.
const (
	// Wait lets them finish, and holds new ones back. Those that a pause holds are kept.
	Wait Mode = "wait"
	// Abort ends them. An answer has its tokens so far and the reason abort; a tree fails with [ErrAborted].
	Abort Mode = "abort"
	// Keep has them go on afterwards, as if their tokens so far had been the prompt.
	Keep Mode = "keep"
)

// Validate returns a [*sampling.FieldError] unless m is one of the modes.
func (m Mode) Validate() error {
	if m != Wait && m != Abort && m != Keep {
		return sampling.Invalid("mode", "is %.40q; use wait, abort or keep", m)
	}
	return nil
}

// A loan is a call that the loop makes between two steps.
type loan struct {
	ctx     context.Context
	running Mode
	use     func(*runner.Policy) error
	done    chan error
}

func (e *Engine) borrow(ctx context.Context, running Mode, use func(*runner.Policy) error) error {
	l := &loan{ctx, running, use, make(chan error, 1)}
	if err := hand(ctx, e, e.loans, l); err != nil {
		return err
	}
	return <-l.done
}

// Lend lets the running requests finish, holds new ones back, and calls use with the
// weights and the device. It is how treepo's own trainer reaches them: its argument's
// type is internal, so other modules cannot call it.
func (e *Engine) Lend(ctx context.Context, use func(*runner.Policy) error) error {
	return e.borrow(ctx, Wait, func(p *runner.Policy) error {
		if p.Device == nil {
			return ErrAsleep
		}
		return use(p)
	})
}

// control is a loan for a change from outside, which a trainer's engine does not take.
func (e *Engine) control(ctx context.Context, running Mode, use func(*runner.Policy) error) error {
	if err := running.Validate(); err != nil {
		return err
	}
	if e.policy.Trained.Load() {
		return ErrTrained
	}
	return e.borrow(ctx, running, use)
}

// Pause returns once no request runs. New ones wait for [Engine.Resume].
func (e *Engine) Pause(ctx context.Context, running Mode) error {
	return e.control(ctx, running, func(*runner.Policy) error { e.paused = true; return nil })
}

// Resume ends a pause.
func (e *Engine) Resume(ctx context.Context) error {
	return e.control(ctx, Keep, func(*runner.Policy) error { e.paused = false; return nil })
}

// ForgetPrefixes empties the prefix cache, once the running requests have finished. No result depends on that cache.
func (e *Engine) ForgetPrefixes(ctx context.Context) error {
	return e.control(ctx, Wait, func(p *runner.Policy) error { p.CacheSpoilt = true; return nil })
}

// AbortAll ends the running requests as [Abort] says, even while a change waits for them.
func (e *Engine) AbortAll(ctx context.Context) error {
	return e.control(ctx, Abort, func(*runner.Policy) error { return nil })
}

// enqueue aborts at once for a loan that asks for it, so those before it have nothing left to wait for.
func (e *Engine) enqueue(l *loan) {
	e.waiting = append(e.waiting, l)
	if l.running == Abort && l.ctx.Err() == nil {
		e.scheduler.Abort()
		e.deliver()
	}
}

// nextLoan returns a loan whose caller has left, or else the first unless it waits for the requests, or else nil.
func (e *Engine) nextLoan(busy bool) *loan {
	for _, l := range e.waiting {
		if l.ctx.Err() != nil {
			return l
		}
	}
	if len(e.waiting) == 0 || busy && e.waiting[0].running == Wait {
		return nil
	}
	return e.waiting[0]
}

func (e *Engine) lend(l *loan) {
	e.deliver()
	version, err := e.policy.Version, l.ctx.Err()
	if err == nil {
		err = l.use(e.policy)
	}
	if e.policy.Version != version || e.policy.CacheSpoilt {
		e.policy.CacheSpoilt = false
		e.scheduler.ForgetPrefixes()
	}
	for _, req := range e.requests {
		req.weightVersion = e.policy.Version
	}
	e.deliver()
	e.waiting = slices.DeleteFunc(e.waiting, func(other *loan) bool { return other == l })
	l.done <- err
}
