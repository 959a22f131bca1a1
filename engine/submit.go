package engine

import (
	"context"
	"fmt"
	"slices"

	"treepo/sampling"
	"treepo/tree"
)

// Generate returns the answers to each prompt. A mistake in the request is a
// [*sampling.FieldError]. Log-probs are [sampling.Raw] unless the request says otherwise.
func (e *Engine) Generate(ctx context.Context, r GenerateRequest) ([]Generation, error) {
	s, err := e.StreamGenerate(ctx, r)
	if err != nil {
		return nil, err
	}
	all := make([]Generation, len(r.Prompts))
	if err := s.drain(func(event GenerateEvent) { all[event.Index].Add(event) }); err != nil {
		return nil, err
	}
	return all, nil
}

// Rollout returns the tree of each prompt. A mistake in the request is a
// [*sampling.FieldError]. Log-probs are [sampling.Tempered] unless the request says otherwise.
func (e *Engine) Rollout(ctx context.Context, r RolloutRequest) ([]Rollout, error) {
	s, err := e.StreamRollout(ctx, r)
	if err != nil {
		return nil, err
	}
	all := make([]Rollout, len(r.Prompts))
	err = s.drain(func(event RolloutEvent) {
		if event.Rollout != nil {
			all[event.Index] = *event.Rollout
		}
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// StreamGenerate is [Engine.Generate], a token at a time.
func (e *Engine) StreamGenerate(ctx context.Context, r GenerateRequest) (*Stream[GenerateEvent], error) {
	j, err := e.generateJob(r)
	if err != nil {
		return nil, err
	}
	j.answers = newStream[GenerateEvent](ctx)
	return submit(e, j, j.answers)
}

// StreamRollout is [Engine.Rollout], a node at a time.
func (e *Engine) StreamRollout(ctx context.Context, r RolloutRequest) (*Stream[RolloutEvent], error) {
	j, err := e.rolloutJob(r)
	if err != nil {
		return nil, err
	}
	j.trees = newStream[RolloutEvent](ctx)
	return submit(e, j, j.trees)
}

// CheckRollout returns the error with which [Engine.Rollout] would refuse a request.
func (e *Engine) CheckRollout(r RolloutRequest) error {
	_, err := e.rolloutJob(r)
	return err
}

func submit[E any](e *Engine, j *job, s *Stream[E]) (*Stream[E], error) {
	j.ctx, j.post = s.ctx, s.post
	if err := hand(s.ctx, e, e.arrived, j); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (e *Engine) generateJob(r GenerateRequest) (*job, error) {
	const most = 1 << 16
	switch {
	case r.N < 1 || r.N > most:
		return nil, sampling.Invalid("n", "is %d; use 1 to %d", r.N, most)
	case r.MaxTokens < -1:
		return nil, sampling.Invalid("max_tokens", "is %d; use 0 or more, or -1 for what the context leaves", r.MaxTokens)
	case r.TopLogprobs < 0 || r.TopLogprobs > MaxTopLogprobs:
		return nil, sampling.Invalid("logprobs", "is %d; use 0 to %d", r.TopLogprobs, MaxTopLogprobs)
	case r.PromptTopLogprobs < 0 || r.PromptTopLogprobs > MaxTopLogprobs:
		return nil, sampling.Invalid("prompt_logprobs", "is %d; use 0 to %d", r.PromptTopLogprobs, MaxTopLogprobs)
	}
	j, err := e.newJob(r.Prompts, r.Sampling, sampling.Raw)
	if err != nil {
		return nil, err
	}
	j.samples, j.scorePrompt, j.promptTop, j.rules.pick.Top = r.N, r.ScorePrompt, r.PromptTopLogprobs, r.TopLogprobs
	if r.MaxTokens == 0 {
		return j, j.rules.checkMinTokens(0)
	}
	return j, e.plant(j, tree.Plain(r.N, r.MaxTokens))
}

func (e *Engine) rolloutJob(r RolloutRequest) (*job, error) {
	j, err := e.newJob(r.Prompts, r.Sampling, sampling.Tempered)
	if err != nil {
		return nil, err
	}
	j.rules.tag, j.rules.pick.EntropyTopK = e.Encode(r.Tree.AnswerStartTag, false), r.Tree.EntropyTopK
	j.rules.pick.SumSquares = r.SumPiSquared
	return j, e.plant(j, r.Tree)
}

func (e *Engine) newJob(prompts [][]int32, p sampling.Params, mode sampling.LogprobsMode) (*job, error) {
	if len(prompts) == 0 {
		return nil, sampling.Invalid("prompt", "is an empty list; give at least one prompt")
	}
	rules, err := newRules(e.policy, p, mode)
	if err != nil {
		return nil, err
	}
	j := newJob(rules)
	for i, seed := range sampling.Seeds(p.Seed, prompts) {
		if err := e.checkPrompt(prompts[i]); err != nil {
			return nil, inBatch(err, i, len(prompts))
		}
		j.growths = append(j.growths, &growth{job: j, index: i, seed: seed, cost: len(prompts[i]), prompt: slices.Clone(prompts[i])})
	}
	j.unfinished = len(prompts)
	return j, nil
}

func (e *Engine) checkPrompt(prompt []int32) error {
	switch {
	case len(prompt) == 0:
		return sampling.Invalid("prompt", "has no tokens; give it some text, or a BOS id")
	case len(prompt) > e.info.MaxModelLen:
		return sampling.Invalid("prompt", "has %d tokens, over the context of %d; shorten it", len(prompt), e.info.MaxModelLen)
	}
	return sampling.CheckIDs("prompt", prompt, e.HasToken)
}

// usualAnswerTokens is what fair queuing counts for an answer that has no limit of its own.
const usualAnswerTokens = 1024

// plant gives each of a job's prompts the machine of its tree.
func (e *Engine) plant(j *job, o tree.Options) error {
	for _, g := range j.growths {
		resolved, err := o.Resolve(e.info.MaxModelLen-len(g.prompt), len(j.rules.tag))
		if err == nil {
			err = j.rules.checkMinTokens(resolved.Budget())
		}
		if err != nil {
			return inBatch(err, g.index, len(j.growths))
		}
		g.machine = tree.New(resolved, len(j.rules.tag), sampling.RootKey(g.seed, g.prompt))
		g.budget = resolved.Budget()
		expected := g.budget
		if o.MaxTokens < 0 { // few answers fill the context
			expected = min(expected, usualAnswerTokens)
		}
		g.cost += resolved.MaxWidth * expected
	}
	return nil
}

// inBatch says which prompt of several an error is about.
func inBatch(err error, index, prompts int) error {
	if prompts == 1 {
		return err
	}
	return fmt.Errorf("%w (at index %d of the prompts)", err, index)
}

// Add takes in an event of g's prompt.
func (g *Generation) Add(event GenerateEvent) {
	if event.Prompt != nil {
		g.Prompt = event.Prompt
		return
	}
	if missing := event.Sample + 1 - len(g.Answers); missing > 0 {
		g.Answers = append(g.Answers, make([]Answer, missing)...)
	}
	a, whole := &g.Answers[event.Sample], event.Piece
	whole.Tokens, whole.Text = append(a.Tokens, whole.Tokens...), a.Text+whole.Text
	*a = whole
}
