// Package ordered runs work in parallel, and hands on its results in order.
package ordered

import (
	"context"
	"sync"
)

// At most lookahead * width results may wait for an earlier, slower one.
const lookahead = 4

// Map runs work on 0 to n-1, width at a time, and passes the results to use
// in that order. It stops at the first error in that order, and returns once no
// work is running.
func Map[T any](
	ctx context.Context, n, width int, work func(context.Context, int) (T, error), use func(int, T) error,
) error {
	type result struct {
		value T
		err   error
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	pending := make(chan chan result, lookahead*width)
	running.Go(func() {
		defer close(pending)
		slots := make(chan struct{}, width)
		for i := 0; i < n && ctx.Err() == nil; i++ {
			out := make(chan result, 1)
			select {
			case pending <- out:
			case <-ctx.Done():
				return
			}
			slots <- struct{}{}
			running.Go(func() {
				value, err := work(ctx, i)
				out <- result{value, err}
				<-slots
			})
		}
	})
	for i := range n {
		out, ok := <-pending
		if !ok {
			return ctx.Err()
		}
		r := <-out
		if r.err != nil {
			return r.err
		}
		if err := use(i, r.value); err != nil {
			return err
		}
	}
	return nil
}
