package tools

import (
	"context"
	"encoding/json"

	"golang.org/x/sync/semaphore"

	"treepo/trainer/agent"
)

// A gated environment lets only so many calls run at once, or with state so many sessions be open.
// Waiting for a place does not count against a time limit inside it.
type gated struct {
	agent.Environment
	places   *semaphore.Weighted
	stateful bool
}

func (g gated) Start(ctx context.Context, t agent.Task) (agent.Session, error) {
	if err := g.places.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	s, err := g.Environment.Start(ctx, t)
	if err != nil || !g.stateful {
		g.places.Release(1)
	}
	if err != nil {
		return nil, err
	}
	return gatedSession{s, g}, nil
}

type gatedSession struct {
	agent.Session
	gate gated
}

func (s gatedSession) Call(ctx context.Context, tool string, arguments json.RawMessage) (agent.Result, error) {
	if !s.gate.stateful {
		if err := s.gate.places.Acquire(ctx, 1); err != nil {
			return agent.Result{}, err
		}
		defer s.gate.places.Release(1)
	}
	return s.Session.Call(ctx, tool, arguments)
}

func (s gatedSession) Fork() agent.Session {
	if s.gate.stateful {
		return nil
	}
	return gatedSession{s.Session.Fork(), s.gate}
}

func (s gatedSession) Close() {
	s.Session.Close()
	if s.gate.stateful {
		s.gate.places.Release(1)
	}
}
