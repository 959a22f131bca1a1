package tools

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"treepo/trainer/agent"
)

// Limited gives each start and each call of an environment a time limit. A call that passes it, or panics, is
// left behind, and ends only its own episode.
func Limited(e agent.Environment, limit time.Duration) agent.Environment { return limited{e, limit} }

type limited struct {
	agent.Environment
	limit time.Duration
}

func (l limited) Start(ctx context.Context, t agent.Task) (agent.Session, error) {
	s, err := within(ctx, l.limit,
		func(ctx context.Context) (agent.Session, error) { return l.Environment.Start(ctx, t) },
		func(late agent.Session) {
			if late != nil {
				late.Close()
			}
		})
	if err != nil {
		return nil, err
	}
	return &limitedSession{Session: s, limit: l.limit}, nil
}

type limitedSession struct {
	agent.Session
	limit     time.Duration
	abandoned bool // its call closes it, should that ever return
}

func (s *limitedSession) Call(ctx context.Context, tool string, arguments json.RawMessage) (agent.Result, error) {
	r, err := within(ctx, s.limit,
		func(ctx context.Context) (agent.Result, error) { return s.Session.Call(ctx, tool, arguments) },
		func(agent.Result) { s.Session.Close() })
	s.abandoned = err != nil
	return r, err
}

func (s *limitedSession) Fork() agent.Session {
	if fork := s.Session.Fork(); fork != nil {
		return &limitedSession{Session: fork, limit: s.limit}
	}
	return nil
}

func (s *limitedSession) Close() {
	if !s.abandoned {
		s.Session.Close()
	}
}

// within runs f for a limited time. If it returns an error, discard gets f's value once there is one.
func within[T any](
	ctx context.Context, limit time.Duration, f func(context.Context) (T, error), discard func(T),
) (T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, agent.ErrTimeLimit)
	defer cancel()
	var value, none T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("the tool panicked: %v", cause)
			}
		}()
		value, err = f(ctx)
	}()
	select {
	case <-done:
		if err == nil {
			return value, nil
		}
		discard(value)
		if ctx.Err() == nil {
			return none, err
		}
	case <-ctx.Done():
		go func() {
			<-done
			discard(value)
		}()
	}
	return none, context.Cause(ctx)
}
