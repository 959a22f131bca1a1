package server

import (
	"context"
	"slices"
	"strings"

	"github.com/valyala/fasthttp"

	"treepo/engine"
	"treepo/sampling"
	"treepo/server/internal/httpx"
)

// vLLM's routes for a colocated trainer: sleep, wake up, pause and resume. Their options are in the query.

type sleepQuery struct {
	Level int         `json:"level" help:"1 keeps pushed weights in the host's memory; 2 drops them"`
	Mode  engine.Mode `json:"mode" help:"what happens to running requests: abort, wait or keep"`
}

type wakeQuery struct {
	Tags sampling.Strings `json:"tags" help:"what to wake: weights or kv_cache; both if unset"`
}

type pauseQuery struct {
	Mode       engine.Mode `json:"mode" help:"what happens to running requests: abort, wait or keep"`
	Wait       bool        `json:"wait_for_inflight_requests" help:"the same as mode=wait"`
	ClearCache bool        `json:"clear_cache" help:"has no effect: new weights always clear the cache"`
}

// A state is the response of every route that changes or reports it.
type state struct {
	IsSleeping    bool  `json:"is_sleeping"`
	IsPaused      bool  `json:"is_paused"`
	WeightVersion int64 `json:"weight_version"`
}

func (s *Server) stateNow() state {
	stats := s.engine.Stats()
	return state{stats.Asleep, stats.Paused, stats.WeightVersion}
}

func (s *Server) state(c *fasthttp.RequestCtx) error { return httpx.WriteJSON(c, s.stateNow()) }

// controlRoute returns a route that makes a change with its query, and answers with the state that results.
func controlRoute[Q any](s *Server, change func(context.Context, Q) error, summary string, defaults Q) httpx.Route {
	return httpx.Post(httpx.Changing, func(c *fasthttp.RequestCtx) error {
		q := defaults
		if err := httpx.DecodeQuery(c, &q); err != nil {
			return err
		}
		if body, err := s.bodies.Read(c, s.bodies.Stream(c)); err != nil {
			return err
		} else if text := strings.TrimSpace(string(body)); text != "" && text != "{}" {
			return httpx.Errorf(fasthttp.StatusBadRequest, "this route takes no body; put its options in the query")
		}
		if err := s.whileConnected(c, func(ctx context.Context) error { return change(ctx, q) }); err != nil {
			return err
		}
		return s.state(c)
	}, summary, &defaults, nil, state{})
}

func (s *Server) sleep(ctx context.Context, q sleepQuery) error {
	return s.engine.Sleep(ctx, q.Level, q.Mode)
}

func (s *Server) wake(ctx context.Context, q wakeQuery) error {
	for _, tag := range q.Tags {
		if tag != "weights" && tag != "kv_cache" {
			return sampling.Invalid("tags", "has %.40q; use weights or kv_cache", tag)
		}
	}
	all := len(q.Tags) == 0
	return s.engine.Wake(ctx, all || slices.Contains(q.Tags, "weights"), all || slices.Contains(q.Tags, "kv_cache"))
}

func (s *Server) pause(ctx context.Context, q pauseQuery) error {
	if q.Wait {
		q.Mode = engine.Wait
	}
	return s.engine.Pause(ctx, q.Mode)
}

func (s *Server) resume(ctx context.Context, _ struct{}) error { return s.engine.Resume(ctx) }

func (s *Server) resetPrefixCache(ctx context.Context, _ struct{}) error {
	return s.engine.ForgetPrefixes(ctx)
}
