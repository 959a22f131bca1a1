// Package engine samples from a language model: plain answers, trees of answers and
// the scores of prompts, for any number of callers at once, over one paged KV cache.
//
// A token and its log-prob depend on the weights, the tokens before it, the sampling
// parameters and the seed, and on nothing else: not on the load, the threads, the
// CPU or the state of the cache. A GPU has other bits than a CPU. The package knows no HTTP and no reward.
package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"treepo/internal/device"
	"treepo/internal/model"
	"treepo/internal/model/runner"
)

var (
	// ErrBadModel is in the chain of an error from [Open] that another model, or a
	// repair of its files, would cure.
	ErrBadModel = errors.New("bad model")
	// ErrClosed ends the requests of an engine that has been closed.
	ErrClosed = errors.New("the engine is closed")
	// ErrAsleep refuses the requests of an engine that sleeps, or that dropped its weights to sleep and has no new ones.
	ErrAsleep = errors.New("the engine is asleep")
	// ErrAborted ends a request that [Abort] cut short, if it cannot give what it has so far.
	ErrAborted = errors.New("the request was aborted")
	// ErrDiverged ends a request for which the weights give no finite logits.
	ErrDiverged = errors.New("the model gave a logit that is not finite; its weights have diverged, so use an earlier checkpoint")
	// ErrTrained refuses to change the weights or the state of a trainer's engine.
	ErrTrained = errors.New("a trainer in this process owns the weights")
)

// An Engine runs one model. Its methods are safe for concurrent use.
type Engine struct {
	policy *runner.Policy
	info   Info

	life    context.Context // its cause is why the engine stopped
	stop    context.CancelCauseFunc
	stopped chan struct{}
	close   func() error
	arrived chan *request
	loans   chan *loan

	mu    sync.Mutex
	stats Stats

	// The loop's own.
	model     *model.Model
	scheduler *scheduler
	requests  []*request
	waiting   []*loan // in order; the first may wait for the requests to end
	paused    bool
	sleep     sleep
	replaced  bool             // the model's weights are no longer those of its folder
	adapters  []*model.Weights // each shape of adapter that the device has memory for
}

// Info describes the model and where it runs.
func (e *Engine) Info() Info {
	info := e.info
	info.EOS = slices.Clone(info.EOS)
	return info
}

// Stats returns the figures as of the last step.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.stats
}

// Err returns why the engine has stopped, or nil while it runs.
func (e *Engine) Err() error { return context.Cause(e.life) }

// Close ends all requests with [ErrClosed], and frees the model and the cache.
func (e *Engine) Close() error { return e.close() }

func (e *Engine) start() {
	e.life, e.stop = context.WithCancelCause(context.Background())
	e.stopped, e.arrived, e.loans = make(chan struct{}), make(chan *request), make(chan *loan)
	e.close = sync.OnceValue(func() error {
		e.stop(ErrClosed)
		<-e.stopped
		e.sleep.drop(0)
		return e.closeDevice()
	})
	e.deliver()
	go e.run()
}

// run owns the scheduler and the device, until the engine stops.
func (e *Engine) run() {
	defer close(e.stopped)
	e.stop(contain(func() error {
		for e.admit() {
			if err := e.step(); err != nil {
				return err
			}
		}
		return nil
	}))
	for _, req := range e.requests {
		req.fail(e.Err())
	}
	e.deliver()
	for _, l := range e.waiting {
		l.done <- e.Err()
	}
}

// A Bug is a panic inside the engine.
type Bug struct {
	Value any
	Stack []byte
}

func (b *Bug) Error() string { return fmt.Sprintf("treepo has a bug (%v); please report it", b.Value) }

// contain turns a panic in f into a [*Bug].
func contain(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &Bug{value, debug.Stack()}
		}
	}()
	return f()
}

// admit takes in what has arrived, waits until there is work, and reports whether
// the engine still runs. A waiting loan keeps new requests out.
func (e *Engine) admit() bool {
	for e.Err() == nil {
		busy := len(e.requests) > 0 && !e.paused && e.policy.Device != nil
		arrived := e.arrived
		if len(e.waiting) > 0 {
			arrived = nil
		}
		switch next := e.nextLoan(busy); {
		case next != nil:
			e.lend(next)
		case busy:
			select {
			case req := <-arrived:
				e.accept(req)
			case l := <-e.loans:
				e.enqueue(l)
			default:
				return true
			}
		default:
			e.idle()
		}
	}
	return false
}

// idle waits for something to arrive. Of the requests that are held meanwhile, it drops those whose callers have left.
func (e *Engine) idle() {
	var tidy <-chan time.Time
	if len(e.requests) > 0 {
		e.scheduler.DropCancelled()
		e.deliver()
		tidy = time.After(100 * time.Millisecond)
	}
	select {
	case req := <-e.arrived:
		e.accept(req)
	case l := <-e.loans:
		e.enqueue(l)
	case <-tidy:
	case <-e.life.Done():
	}
}

func (e *Engine) accept(req *request) {
	if req.weightVersion = e.policy.Version; e.policy.Device == nil {
		req.fail(ErrAsleep)
		req.flush()
		return
	}
	e.requests = append(e.requests, req)
	e.scheduler.Add(req)
}

// step delivers its tokens at once on a CPU. On a GPU the next step does, while the GPU works.
func (e *Engine) step() error {
	batch := e.scheduler.Next()
	overlaps := e.info.OnGPU && len(batch.Rows) > 0
	var results []device.SampleResult
	if len(batch.Rows) > 0 {
		if e.model.Forward(e.policy.Weights, e.policy.Cache, batch); overlaps {
			e.deliver()
		}
		var err error
		if results, err = e.policy.Device.Wait(); err != nil {
			return fmt.Errorf("a step of %d rows failed: %w", len(batch.Rows), err)
		}
	}
	if e.scheduler.Advance(results); !overlaps {
		e.deliver()
	}
	return nil
}

// deliver shows callers what the step did: the figures first, so that whoever has a
// result finds it counted.
func (e *Engine) deliver() {
	e.mu.Lock()
	e.stats = e.scheduler.Stats()
	e.stats.WeightVersion, e.stats.Paused, e.stats.Asleep = e.policy.Version, e.paused, e.policy.Device == nil
	e.mu.Unlock()
	for _, req := range e.requests {
		req.flush()
	}
	e.requests = slices.DeleteFunc(e.requests, (*request).ended)
}

// hand gives the loop a value, unless the caller or the engine gives up first.
func hand[T any](ctx context.Context, e *Engine, to chan<- T, value T) error {
	select {
	case to <- value:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-e.life.Done():
		return e.Err()
	}
}
