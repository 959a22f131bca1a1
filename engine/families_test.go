package engine

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"treepo/internal/device"
	"treepo/internal/sys/ram"
	"treepo/internal/testing/testmodel"
	"treepo/sampling"
	"treepo/tree"
)

func familyModel(t *testing.T, family string) string {
	return testmodel.Write(t, testmodel.Spec{Config: map[string]any{"model_type": family}})
}

func TestStatesAreCountedInTheCachesBudget(t *testing.T) {
	o := Options{Model: familyModel(t, "qwen3_5_text"), Device: testmodel.Device(), MaxModelLen: 64}
	const pageBytes, stateBytes = 2 * 32 * 32 * 4, 2 * 4 * (3*80 + 16 + 2*16*32)
	for _, c := range []struct{ budget, pages, states int }{
		{2*pageBytes + stateBytes, 2, 1}, {5 * (2*pageBytes + stateBytes), 10, 5},
	} {
		o.KVCacheMemory = ram.Bytes(c.budget)
		e := must(Open(t.Context(), o))(t)
		got := []int{int(e.Info().CacheMemory), e.Stats().PagesTotal, e.scheduler.states}
		same(t, "the bytes, pages and states", got, []int{c.budget, c.pages, c.states})
		e.Close()
	}
	o.KVCacheMemory = 2*pageBytes + stateBytes - 1
	_, err := Open(t.Context(), o)
	refusedField(t, err, "kv_cache_memory", fmt.Sprint(2*pageBytes+stateBytes))
}

func TestAForkCopiesItsStateAndComputesNothingAgain(t *testing.T) {
	rows, copies := 0, 0
	e := setup{loaded: func(b *device.Batch) {
		rows, copies = rows+len(b.Rows), copies+len(b.StateCopies)
	}}.open(t, familyModel(t, "qwen3_5_text"))
	r := RolloutRequest{Tree: tree.DefaultOptions(), Sampling: endless(1).Sampling}
	r.Prompts = [][]int32{randomIDs(rand.New(rand.NewPCG(1, 1)), 70)}
	r.Tree.MaxWidth, r.Tree.MaxDepth, r.Tree.MaxTokenPerStep, r.Tree.ForceAnswerRemainingToken = 8, 4, 11, 0
	for _, prefill := range []int{69, 69 - 64} { // the second starts from the snapshot at the prompt's last page
		rows, copies = 0, 0
		generated, _ := must(e.Rollout(t.Context(), r))(t)[0].Tokens()
		if rows > prefill+generated || copies < 7 {
			t.Errorf("%d tokens after %d of the prompt took %d rows and %d copies", generated, prefill, rows, copies)
		}
	}
}

// A repeater drafts the last token again.
type repeater struct{ oracle }

func (repeater) propose(drafts []int32, _ sampling.Key, tokens []int32, most int) []int32 {
	return append(drafts, slices.Repeat(tokens[len(tokens)-1:], most)...)
}

// Whether a row was computed, found in the cache, copied at a fork or drafted, it must have its own experts.
func TestRoutedExpertsAreThoseOfAFreshPass(t *testing.T) {
	model := familyModel(t, "qwen3_moe")
	r := endless(3)
	r.Prompts, r.MaxTokens, r.RoutedExperts = [][]int32{randomIDs(rand.New(rand.NewPCG(1, 1)), 50)}, 30, true
	r.Sampling.AllowedTokenIDs = []int32{1, 2}
	e, fresh := setup{Options: Options{SpeculativeTokens: 2}, pages: 7}.open(t, model), setup{}.open(t, model)
	e.scheduler.drafter = repeater{}
	for _, start := range []int{0, 45} {
		r.RoutedExpertsPromptStart = start
		for _, answer := range must(e.Generate(t.Context(), r))(t)[0].Answers {
			whole := GenerateRequest{Prompts: slices.Clone(r.Prompts), N: 1, MaxTokens: 1, RoutedExperts: true}
			whole.Sampling = r.Sampling
			for _, token := range answer.Tokens[:len(answer.Tokens)-1] {
				whole.Prompts[0] = append(slices.Clip(whole.Prompts[0]), token.ID)
			}
			must(0, fresh.ForgetPrefixes(t.Context()))(t)
			want := must(fresh.Generate(t.Context(), whole))(t)[0].Answers[0].RoutedExperts
			same(t, "the length", len(want), 79*2*2)
			same(t, "the experts", answer.RoutedExperts, want[start*2*2:])
		}
	}
	if s := e.Stats(); s.CacheHits == 0 || s.AcceptedTokens == 0 {
		t.Errorf("the case is too easy: %+v", s)
	}

	r.RoutedExpertsPromptStart = 51
	_, err := e.Generate(t.Context(), r)
	refusedField(t, err, "routed_experts_prompt_start", "0 to 50")
	_, err = setup{}.open(t, familyModel(t, "qwen3")).Generate(t.Context(), r)
	refusedField(t, err, "return_routed_experts", "needs a mixture of experts")
}
