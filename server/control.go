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

// vLLM's routes for a trainer that shares the device. Their options are in the query.

type sleepQuery struct {
	Level int         `json:"level" help:"1 keeps pushed weights in the host's memory; 2 drops them"`
	Mode  engine.Mode `json:"mode" help:"what becomes of running requests: abort, wait or keep"`
}

type wakeQuery struct {
	Tags sampling.Strings `json:"tags" help:"weights or kv_cache; repeat it for both, or give none"`
}

type pauseQuery struct {
	Mode       engine.Mode `json:"mode" help:"what becomes of running requests: abort, wait or keep"`
	Wait       bool        `json:"wait_for_inflight_requests" help:"the same as mode=wait"`
	ClearCache bool        `json:"clear_cache" help:"has no effect: new weights always clear the cache"`
}

// A state answers each of those routes.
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

// change reads the query into q, makes a change, and answers with the state that it leaves.
func (s *Server) change(c *fasthttp.RequestCtx, q any, do func(context.Context) error) error {
	if err := httpx.DecodeQuery(c, q); err != nil {
		return err
	}
	if body, err := s.bodies.Read(c); err != nil {
		return err
	} else if text := strings.TrimSpace(string(body)); text != "" && text != "{}" {
		return httpx.Errorf(fasthttp.StatusBadRequest, "this route takes no body; put its options in the query")
	}
	if err := s.whileConnected(c, do); err != nil {
		return err
	}
	return s.state(c)
}

func (s *Server) sleep(c *fasthttp.RequestCtx) error {
	q := sleepQuery{Level: 1, Mode: engine.Abort}
	return s.change(c, &q, func(ctx context.Context) error { return s.engine.Sleep(ctx, q.Level, q.Mode) })
}

func (s *Server) wake(c *fasthttp.RequestCtx) error {
	var q wakeQuery
	return s.change(c, &q, func(ctx context.Context) error {
		for _, tag := range q.Tags {
			if tag != "weights" && tag != "kv_cache" {
				return sampling.Invalid("tags", "has %.40q; use weights or kv_cache", tag)
			}
		}
		all := len(q.Tags) == 0
		return s.engine.Wake(ctx, all || slices.Contains(q.Tags, "weights"), all || slices.Contains(q.Tags, "kv_cache"))
	})
}

func (s *Server) pause(c *fasthttp.RequestCtx) error {
	q := pauseQuery{Mode: engine.Abort}
	return s.change(c, &q, func(ctx context.Context) error {
		if q.Wait {
			q.Mode = engine.Wait
		}
		return s.engine.Pause(ctx, q.Mode)
	})
}

func (s *Server) resume(c *fasthttp.RequestCtx) error {
	return s.change(c, new(struct{}), s.engine.Resume)
}

func (s *Server) resetPrefixCache(c *fasthttp.RequestCtx) error {
	return s.change(c, new(struct{}), s.engine.ForgetPrefixes)
}
