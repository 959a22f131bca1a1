package engine

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"treepo/internal/device"
	"treepo/internal/testing/testmodel"
	"treepo/sampling"
	"treepo/tree"
)

func TestRepeatLimitsCountWhatTrajectoriesRepeat(t *testing.T) {
	e := setup{}.open(t, testmodel.Write(t, testmodel.Spec{}))
	for _, growth := range []string{tree.TreePO, tree.Independent, tree.Split, tree.Entropy} {
		for _, temperature := range []float64{0, 5} {
			r := RolloutRequest{Prompts: [][]int32{{1, 2}}, Tree: tree.DefaultOptions(), Sampling: seeded(1)}
			r.Tree.Growth, r.Tree.MaxTokenPerStep, r.Tree.MaxDepth = growth, 5, 4
			r.Sampling.Temperature, r.Sampling.IgnoreEOS = temperature, true
			generated, all := must(e.Rollout(t.Context(), r))(t)[0].Tokens()
			r.RepeatLimits = RepeatLimits{InTree: all - 1, InRequest: all - 1}
			must(e.Rollout(t.Context(), r))(t)
			if all-generated < 2 || growth == tree.Entropy && temperature == 0 { // its forks compute their equal tokens
				continue
			}
			r.RepeatLimits = RepeatLimits{InTree: all - generated - 1}
			_, err := e.Rollout(t.Context(), r)
			refusedField(t, err, "max_width", "repeat over")

			r.Prompts = append(r.Prompts, []int32{3}, []int32{4})
			r.RepeatLimits = RepeatLimits{InRequest: all - generated - 1}
			_, err = e.Rollout(t.Context(), r)
			refusedField(t, err, "prompt", "repeat over")
		}
	}
	equal := GenerateRequest{Prompts: [][]int32{{1}}, N: 4, MaxTokens: 10, Sampling: seeded(1), MaxRepeatedTokens: 30}
	equal.Sampling.Temperature, equal.Sampling.IgnoreEOS = 0, true
	must(e.Generate(t.Context(), equal))(t)
	equal.MaxRepeatedTokens--
	_, err := e.Generate(t.Context(), equal)
	refusedField(t, err, "n", "repeat over")
	awaitIdle(t, e)
}

func TestThePathWithNoTokenLeftNamesTheFieldAtFault(t *testing.T) {
	e := setup{Options: Options{SpeculativeTokens: 3}}.open(t, testmodel.Write(t, testmodel.Spec{}))
	for field, change := range map[string]func(*sampling.Params){
		"min_tokens":        func(p *sampling.Params) { p.MinTokens = 30 },
		"bad_words":         func(p *sampling.Params) { p.BadWords, p.MinTokens = []string{"e"}, 4 },
		"allowed_token_ids": func(p *sampling.Params) { p.AllowedTokenIDs, p.MinTokens = []int32{'t', 'f'}, 4 },
	} {
		prompt := e.Encode("true false true false ", false) // so that there are drafts
		r := GenerateRequest{Prompts: [][]int32{prompt}, N: 1, MaxTokens: 40, Sampling: seeded(1)}
		r.Sampling.StructuredOutputs = &sampling.StructuredOutputs{JSON: []byte(`{"type": "boolean"}`)}
		change(&r.Sampling)
		_, err := e.Generate(t.Context(), r)
		refusedField(t, err, field, "")
	}
}

// slowRegex has so many places after an x that a mask takes longer than the loop will wait. Its first mask is quick.
var slowRegex = "x(" + strings.Repeat("[a-z]?", 2500) + "|(a?b?c?d?){1000}|" + "(e?f?g?h?){1000}|(i?j?k?l?){1000})!"

func TestASlowMaskHoldsUpOnlyItsOwnRequest(t *testing.T) {
	var alone atomic.Int64 // steps in which only the plain request drew, while the other was between two tokens
	constrained := 0
	e := setup{loaded: func(b *device.Batch) {
		if slices.ContainsFunc(b.SampleRequests, func(r device.SampleRequest) bool { return r.Mask != nil }) {
			constrained++
		} else if constrained > 0 && constrained < 4 {
			alone.Add(1)
		}
	}}.open(t, testmodel.Write(t, testmodel.Spec{}))
	slow := GenerateRequest{Prompts: [][]int32{{1}}, N: 1, MaxTokens: 4, Sampling: seeded(1)}
	slow.Sampling.StructuredOutputs = &sampling.StructuredOutputs{Regex: slowRegex}
	slow.Sampling.BadWords = []string{"!"}
	plain := GenerateRequest{Prompts: [][]int32{{2}}, N: 1, MaxTokens: 100, Sampling: seeded(1)}
	plain.Sampling.IgnoreEOS = true

	stream := must(e.StreamGenerate(t.Context(), slow))(t)
	ctx, stop := context.WithCancel(t.Context())
	var others sync.WaitGroup
	others.Go(func() {
		for ctx.Err() == nil {
			_, _ = e.Generate(ctx, plain)
		}
	})
	var got Generation
	err := stream.drain(got.Add)
	stop()
	others.Wait()
	must(0, err)(t)
	if alone.Load() == 0 {
		t.Error("no step ran while a mask was made")
	}
	same(t, "the answer with its masks in the cache", must(e.Generate(t.Context(), slow))(t)[0], got)
	awaitIdle(t, e)
}
