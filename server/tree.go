package server

import (
	"cmp"
	"context"
	"iter"

	"github.com/tidwall/gjson"
	"github.com/valyala/fasthttp"

	"treepo/engine"
	"treepo/internal/text"
	"treepo/sampling"
	"treepo/tree"
)

func (s *Server) treeRollout(c *fasthttp.RequestCtx) error {
	body, err := s.bodies.Read(c)
	if err != nil {
		return err
	}
	r := treeRequest{Params: s.defaultParams(), Options: s.defaultTreeOptions(body)}
	if err := s.decodeBody(body, &r, foreignTreeField); err != nil {
		return err
	}
	if err := r.constrain(&r.Params); err != nil {
		return err
	}
	if r.StreamTokens && !r.Stream {
		return sampling.Invalid("stream_tokens", "needs stream to be true; set that, or remove it")
	}
	if !r.StructuredOutputs.IsZero() && gjson.GetBytes(body, "force_answer_remaining_token").Type == gjson.Null {
		r.ForceAnswerRemainingToken = 0 // the server's default is for free text
	}
	r.Params.KeepTags = r.KeepTags
	names := r.blame(map[string]string{})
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
	if err := cmp.Or(batch.checkSize(r.Options.MaxWidth), checkResumeSize(r.Resume)); err != nil {
		return err
	}
	scoring, err := s.newScoring(r.rewardFields, len(batch), r.Stream)
	if err != nil {
		return err
	}
	request := engine.RolloutRequest{
		Prompts: batch.ids(), Tree: r.Options, Sampling: r.Params, SumPiSquared: r.ReturnSumPiSquared,
		PauseAfter: r.PauseAfter, Resume: r.Resume, StreamTokens: r.StreamTokens,
		RepeatLimits: engine.RepeatLimits{InTree: maxRepeatedInTree},
	}
	if scoring != nil && (r.PauseAfter > 0 || r.Resume != nil) {
		return sampling.Invalid("reward", "scores whole trees, and this request pauses or resumes its own; remove one")
	}
	if scoring == nil && r.NeedsRewards() && r.PauseAfter == 0 && r.Resume == nil {
		return sampling.Invalid("growth", "is %s, which follows the rewards; give a reward, use split, or set "+
			"pause_after and score the unscored paths of each partial yourself", r.Growth)
	}
	if scoring != nil && r.Growth == tree.Adaptive {
		request.Reward = scoring.scoreRound
	}
	reply := &treeReply{
		tally:    newTally(batch),
		envelope: newEnvelope("tree", "tree_rollout", s.options.ServedModelName),
		fields:   r.streamFields,
		scoring:  scoring,
	}
	if r.PauseAfter > 0 || r.Resume != nil {
		otherFields := len(body) - len(gjson.GetBytes(body, "resume").Raw)
		reply.resumeRoom = int(s.options.MaxRequestSize) - otherFields - len(`, "resume": []`)
	}
	if r.ReturnTokenStrs {
		reply.spelling = &spelling{s.engine, map[int]text.NodeDecoder{}}
	}
	if !r.Stream {
		reply.trees, request.RepeatLimits.InRequest = make([]scoredTree, len(batch)), maxRepeatedInResponse
	}
	return renamed(relay(s, c, r.streamFields, len(batch)*min(max(r.Options.MaxWidth, 0), maxAnswers), reply,
		func(ctx context.Context) (source[engine.RolloutEvent], error) {
			events, err := s.engine.StreamRollout(ctx, request)
			return events, cmp.Or(err, s.checkAwake(r.Stream))
		}), names)
}

// defaultTreeOptions returns the server's defaults, less those that the rule which a request names does not read.
func (s *Server) defaultTreeOptions(body []byte) tree.Options {
	if growth := gjson.GetBytes(body, "growth"); growth.Type == gjson.String {
		return s.options.Tree.WithGrowth(growth.Str)
	}
	return s.options.Tree
}

// A treeReply is the [reply] of /v1/tree_rollout.
type treeReply struct {
	tally
	envelope
	fields   streamFields
	trees    []scoredTree // nil in a stream
	grown    int          // trees so far
	scoring  *scoring     // or nil
	spelling *spelling    // or nil

	resumeRoom int // the bytes that a request like this one has left for a partial
}

func (r *treeReply) take(ctx context.Context, e engine.RolloutEvent) ([]any, error) {
	if r.spelling != nil && (e.Rollout != nil || e.Node != nil && r.fields.Stream) {
		r.spelling.add(e)
	}
	event := treeResponse{
		envelope: r.envelope, Index: &e.Index, Token: e.Token, Node: e.Node, FinishReason: e.FinishReason,
	}
	switch {
	case e.Token != nil:
		event.Object += ".token"
	case e.Node != nil:
		event.Object += ".node"
		r.generated += len(e.Node.TokenIDs)
	default:
		event.Object, event.Tree = event.Object+".tree", &scoredTree{Rollout: *e.Rollout}
		for _, t := range e.Rollout.Trajectories {
			r.trajectory += len(t.TokenIDs)
			r.ended(t.FinishReason, len(t.TokenIDs))
		}
		if err := r.keep(ctx, event.Tree); err != nil {
			return nil, err
		}
	}
	if !r.fields.Stream {
		return nil, nil
	}
	if _, running := r.fields.usage(); running {
		event.Usage = r.usage()
	}
	return []any{event}, nil
}

// A spelling gives the nodes of a request's events their token_strs.
type spelling struct {
	engine  *engine.Engine
	growing map[int]text.NodeDecoder // by prompt
}

func (s *spelling) add(e engine.RolloutEvent) {
	if s.growing[e.Index] == nil {
		s.growing[e.Index] = text.From(s.engine).NewNodeDecoder()
	}
	spell := s.growing[e.Index]
	if e.Node != nil {
		e.Node.TokenStrs = spell(e.Node.ID, e.Node.Parent, e.Node.TokenIDs)
		return
	}
	for i, n := range e.Rollout.Nodes {
		e.Rollout.Nodes[i].TokenStrs = spell(n.ID, n.Parent, n.TokenIDs)
	}
	delete(s.growing, e.Index)
}

// keep scores a tree while the engine grows the others.
func (r *treeReply) keep(ctx context.Context, t *scoredTree) error {
	if t.Partial != nil {
		if err := checkResumable(t.Partial, r.resumeRoom); err != nil {
			return err
		}
	}
	if r.scoring != nil {
		if err := r.scoring.score(ctx, t); err != nil {
			return err
		}
	}
	if r.fields.Stream {
		return nil
	}
	r.trees[t.Index] = *t
	r.grown++
	if r.grown < len(r.trees) || r.scoring == nil || r.scoring.estimator == "" {
		return nil
	}
	return r.scoring.estimate(r.trees)
}

func (r *treeReply) finish() any {
	response := treeResponse{envelope: r.envelope, Trees: []scoredTree{}, Usage: r.usage()}
	if r.fields.Stream {
		response.Object, response.Trees = response.Object+".usage", nil
	}
	return response
}

func (r *treeReply) list() (string, iter.Seq[any]) {
	return "trees", func(yield func(any) bool) {
		for _, t := range r.trees {
			if !yield(t) {
				return
			}
		}
	}
}
