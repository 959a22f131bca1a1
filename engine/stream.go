package engine

import (
	"context"
	"errors"
	"io"
	"sync"
)

// A Stream gives the events of one request as they happen. The engine never waits
// for its reader. One goroutine may call Next.
type Stream[E any] struct {
	ctx    context.Context
	cancel context.CancelFunc
	ready  chan struct{}

	mu     sync.Mutex
	events []E
	report report
}

// A report is what a stream knows of its request.
type report struct {
	timing        Timing
	weightVersion int64
	end           error // io.EOF after the last event
}

// newStream connects a request to its caller.
func newStream[E any](ctx context.Context, req *request, pending *events[E]) *Stream[E] {
	s := &Stream[E]{ready: make(chan struct{}, 1)}
	s.ctx, s.cancel = context.WithCancel(ctx)
	req.ctx = s.ctx
	req.flush = func() { s.post(pending, req.report) }
	return s
}

// Next waits for events and returns all that there are. With or after the last ones
// it returns [io.EOF], or the error that ended the request.
func (s *Stream[E]) Next() ([]E, error) {
	for {
		s.mu.Lock()
		events, err := s.events, s.report.end
		s.events = nil
		s.mu.Unlock()
		if err == nil {
			err = s.ctx.Err()
		}
		if len(events) > 0 || err != nil {
			return events, err
		}
		select {
		case <-s.ready:
		case <-s.ctx.Done():
		}
	}
}

// Close ends the request, if it still runs, and frees its work. Always call it.
func (s *Stream[E]) Close() { s.cancel() }

// Timing returns how long the request's stages have taken.
func (s *Stream[E]) Timing() Timing { return s.reported().timing }

// WeightVersion returns the version of the weights behind the latest events. A request runs on one
// version, unless the weights change in [Keep] mode. The number is valid once Next has given an event.
func (s *Stream[E]) WeightVersion() int64 { return s.reported().weightVersion }

func (s *Stream[E]) reported() report {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.report
}

// post wakes the reader, if there is anything new.
func (s *Stream[E]) post(pending *events[E], r report) {
	if len(*pending) == 0 && r.end == nil {
		return
	}
	s.mu.Lock()
	s.events, s.report = append(s.events, *pending...), r
	s.mu.Unlock()
	clear(*pending)
	*pending = (*pending)[:0]
	select {
	case s.ready <- struct{}{}:
	default:
	}
}

// drain passes each event to use, and closes the stream.
func (s *Stream[E]) drain(use func(E)) error {
	defer s.Close()
	for {
		events, err := s.Next()
		for _, event := range events {
			use(event)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
