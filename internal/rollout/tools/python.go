package tools

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"

	"treepo/internal/sys/pyworker"
	"treepo/trainer/agent"
)

//go:embed verl_tools.py
var adapter string

type pythonClass struct {
	Name   string          `json:"name"`
	Config json.RawMessage `json:"config"`
	Schema json.RawMessage `json:"schema"`
}

// pythonTools are verl's classes and functions, in a pool of processes.
type pythonTools struct {
	pool    *pyworker.Pool
	schemas []json.RawMessage
}

func (s *Set) openPython(ctx context.Context, o Options, classes []pythonClass) error {
	settings, _ := json.Marshal(map[string]any{ // they came as JSON
		"classes": classes, "functions": o.FunctionPath, "config": o.ConfigPath, "keep": o.MaxResultLength,
	})
	pool, err := pyworker.Open(ctx, pyworker.Options{
		Python: o.Python, Source: adapter, Name: "handle", Env: []string{"TREEPO_TOOLS=" + string(settings)},
		Workers: o.Workers, Limit: o.Limit, Log: o.Log,
	})
	if err != nil {
		return fmt.Errorf("the tools do not load: %w; check their files, and that "+
			"actor_rollout_ref.rollout.agent.python, now %s, has their packages", err, o.Python)
	}
	s.closers = append(s.closers, pool.Close)
	p := &pythonTools{pool: pool}
	s.Environments = append(s.Environments, p)
	return p.ask(ctx, map[string]any{}, &p.schemas)
}

// ask reads the JSON that the adapter returns as a string.
func (p *pythonTools) ask(ctx context.Context, keywords map[string]any, answer any) error {
	value, err := p.pool.Call(ctx, keywords)
	switch {
	case errors.Is(err, pyworker.ErrTimeLimit):
		return agent.ErrTimeLimit
	case errors.Is(err, pyworker.ErrUnavailable):
		return fmt.Errorf("%w: %w", agent.ErrUnavailable, err)
	case err != nil:
		return err
	}
	var text string
	return errors.Join(json.Unmarshal(value, &text), json.Unmarshal([]byte(text), answer))
}

func (p *pythonTools) Tools() []json.RawMessage { return p.schemas }

func (p *pythonTools) Start(_ context.Context, t agent.Task) (agent.Session, error) {
	return &pythonSession{pythonTools: p, info: t.ExtraInfo, plain: t.Plain}, nil
}

// A pythonSession holds all of an episode's state, so any process can take its next call.
type pythonSession struct {
	*pythonTools
	info  json.RawMessage
	plain bool   // see [agent.Task]
	state string // agent_data.extra_fields, pickled; empty while it has no entry
}

func (s *pythonSession) Call(ctx context.Context, tool string, arguments json.RawMessage) (agent.Result, error) {
	var answer struct {
		agent.Result
		State string
	}
	err := s.ask(ctx, map[string]any{"tool": tool, "arguments": arguments, "info": s.info, "state": s.state}, &answer)
	s.state = answer.State
	if answer.Failed {
		answer.Result = agent.Failure(tool, answer.Text)
	}
	return answer.Result, err
}

// Fork copies no state in a plain run. The state may be a handle, such as the id of a container, and verl gives each
// episode its own.
func (s *pythonSession) Fork() agent.Session {
	if s.plain && s.state != "" {
		return nil
	}
	return new(*s)
}

func (*pythonSession) Close() {}
