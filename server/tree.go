package server

import (
	"context"

	"github.com/valyala/fasthttp"

	"treepo/engine"
	"treepo/sampling"
)

func (s *Server) treeRollout(c *fasthttp.RequestCtx) error {
	r := treeRequest{Params: s.defaultParams(), Options: s.options.Tree}
	if err := s.decode(c, &r, foreignTreeField); err != nil {
		return err
	}
	names := make(map[string]string)
	if r.Messages != nil {
		names["prompt"] = "messages"
	}
	switch {
	case r.N != nil && r.MaxWidth != nil && *r.N != *r.MaxWidth:
		return sampling.Invalid("n", "is %d, but max_width, its other name, is %d; give one of them", *r.N, *r.MaxWidth)
	case r.N != nil:
		r.Options.MaxWidth, names["max_width"] = *r.N, "n"
	case r.MaxWidth != nil:
		r.Options.MaxWidth = *r.MaxWidth
	}
	batch, err := s.encodeEither(r.Prompt, r.chatFields, r.textFields)
	if err != nil {
		return err
	}
	if err := batch.checkSize(r.Options.MaxWidth); err != nil {
		return err
	}
	request := engine.RolloutRequest{Prompts: batch.ids(), Tree: r.Options, Sampling: r.Params}
	reply := &treeReply{
		tally:    tally{prompt: batch.tokens()},
		envelope: newEnvelope("tree", "tree_rollout", s.options.ServedModelName),
		fields:   r.streamFields,
	}
	if !r.Stream {
		reply.trees = make([]engine.Rollout, len(batch))
	}
	return renamed(relay(s, c, r.streamFields, reply, func(ctx context.Context) (*engine.Stream[engine.RolloutEvent], error) {
		return s.engine.StreamRollout(ctx, request)
	}), names)
}

// A treeReply is the [reply] of /v1/tree_rollout.
type treeReply struct {
	tally
	envelope
	fields streamFields
	trees  []engine.Rollout // nil in a stream
}

func (r *treeReply) take(e engine.RolloutEvent) []any {
	event := treeResponse{envelope: r.envelope, Index: &e.Index, Node: e.Node, Tree: e.Rollout}
	if e.Node != nil {
		event.Object += ".node"
		r.generated += len(e.Node.TokenIDs)
	} else {
		event.Object += ".tree"
		for _, t := range e.Rollout.Trajectories {
			r.trajectory += len(t.TokenIDs)
			r.ended(t.FinishReason, len(t.TokenIDs))
		}
	}
	if !r.fields.Stream {
		if e.Rollout != nil {
			r.trees[e.Index] = *e.Rollout
		}
		return nil
	}
	if _, running := r.fields.usage(); running {
		event.Usage = r.usage()
	}
	return []any{event}
}

func (r *treeReply) finish() any {
	response := treeResponse{envelope: r.envelope, Trees: r.trees, Usage: r.usage()}
	if r.fields.Stream {
		response.Object += ".usage"
	}
	return response
}
