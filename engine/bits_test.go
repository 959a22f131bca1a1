package engine

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"treepo/internal/device"
	"treepo/internal/device/cpu/kernel"
	"treepo/internal/testing/testmodel"
	"treepo/sampling"
)

// eachCase gives a model of each family a few random requests, and their trees from an
// engine that has nothing else to do. The paths begin in attention's second part of
// 128 keys, or its third, and end in the third.
func eachCase(t *testing.T, check func(t *testing.T, model string, random *rand.Rand, r RolloutRequest, want Rollout)) {
	families := testmodel.Families()
	if testing.Short() {
		families = families[:1]
	}
	for seed, family := range families {
		t.Run(fmt.Sprint(family, "-", seed), func(t *testing.T) {
			model := testmodel.Write(t, testmodel.Spec{
				Seed: uint64(seed), Config: map[string]any{"model_type": family},
			})
			random := rand.New(rand.NewPCG(uint64(seed), 8))
			r := randomRollout(random, 245+random.IntN(30))
			want := must(setup{}.open(t, model).Rollout(t.Context(), r))(t)[0]
			longest := 0
			for _, trajectory := range want.Trajectories {
				longest = max(longest, len(want.PromptTokenIDs)+len(trajectory.TokenIDs))
			}
			if generated, all := want.Tokens(); longest <= 256 || generated == all {
				t.Fatalf("the case is too easy: its longest path has %d tokens, and %d are shared",
					longest, all-generated)
			}
			check(t, model, random, r, want)
		})
	}
}

func TestSameBitsOnAnySetup(t *testing.T) {
	eachCase(t, func(t *testing.T, model string, random *rand.Rand, r RolloutRequest, want Rollout) {
		setups := []setup{
			{Options: Options{Threads: 2}},
			{Options: Options{Threads: 3, PrefillChunk: 1 + random.IntN(100)}},
			{Options: Options{MaxNumSeqs: 1, PrefillChunk: 1}},
			{Options: Options{PrefillChunk: 45}, deferred: true},
		}
		for _, set := range kernel.Available() {
			if testmodel.Device() == "cpu" {
				setups = append(setups, setup{kernels: set.Name()})
			}
		}
		for _, s := range setups {
			e := s.open(t, model)
			same(t, fmt.Sprintf("a cold tree under %+v", s), must(e.Rollout(t.Context(), r))(t)[0], want)
			same(t, fmt.Sprintf("a warm tree under %+v", s), must(e.Rollout(t.Context(), r))(t)[0], want)
			if e.Stats().CacheHits == 0 {
				t.Fatal("the second request found nothing in the prefix cache")
			}
		}
	})
}

func TestSameBitsAmongOthers(t *testing.T) {
	eachCase(t, func(t *testing.T, model string, random *rand.Rand, r RolloutRequest, want Rollout) {
		e := setup{Options: Options{Threads: 2, PrefillChunk: 77}}.open(t, model)
		var streams []*Stream[RolloutEvent]
		var got Rollout
		place := random.IntN(64)
		for i := range 64 {
			other := randomRollout(random, 1+random.IntN(40))
			if i == place {
				other = r
			} else if i%8 == 0 { // it shares some of the prompt
				other.Prompts[0] = slices.Concat(r.Prompts[0][:random.IntN(200)], other.Prompts[0])
			}
			streams = append(streams, must(e.StreamRollout(t.Context(), other))(t))
		}
		for i, s := range streams {
			err := s.drain(func(event RolloutEvent) {
				if i == place && event.Rollout != nil {
					got = *event.Rollout
				}
			})
			if err != nil {
				t.Fatal(err)
			}
		}
		same(t, "the tree", got, want)
	})
}

func TestSameBitsWhenPreempted(t *testing.T) {
	eachCase(t, func(t *testing.T, model string, random *rand.Rand, r RolloutRequest, want Rollout) {
		// The cache holds the prompt and three pages more, which an older tree takes as it grows.
		e := setup{pages: (len(r.Prompts[0])+31)/32 + 3}.open(t, model)
		r.Prompts = [][]int32{randomIDs(random, 30), r.Prompts[0], randomIDs(random, 70)}
		got := must(e.Rollout(t.Context(), r))(t)[1]
		got.Index = 0
		same(t, "the tree", got, want)
		if e.Stats().Preemptions == 0 {
			t.Error("nothing was preempted")
		}
		awaitIdle(t, e)
	})
}

func TestScoringGivesTheSampledBits(t *testing.T) {
	eachCase(t, func(t *testing.T, model string, random *rand.Rand, r RolloutRequest, _ Rollout) {
		for _, mode := range []sampling.LogprobsMode{sampling.Raw, sampling.Tempered} {
			r.Sampling.LogprobsMode = mode
			sampler := setup{}.open(t, model)
			scorer := setup{Options: Options{PrefillChunk: 20 + random.IntN(90)}}.open(t, model)
			for _, trajectory := range must(sampler.Rollout(t.Context(), r))(t)[0].Trajectories {
				score := GenerateRequest{
					Prompts: [][]int32{slices.Concat(r.Prompts[0], trajectory.TokenIDs)}, N: 1, ScorePrompt: true,
					Sampling: r.Sampling,
				}
				var got []float32
				for _, token := range must(scorer.Generate(t.Context(), score))(t)[0].Prompt[len(r.Prompts[0]):] {
					got = append(got, token.Logprob)
				}
				same(t, string(mode)+" log-probs", got, trajectory.Logprobs)
			}
		}
	})
}

func TestEqualPrefixesAreComputedOnce(t *testing.T) {
	model, rows := testmodel.Write(t, testmodel.Spec{}), 0
	e := setup{loaded: func(b *device.Batch) { rows += len(b.Rows) }}.open(t, model)
	r := endless(64)
	r.MaxTokens, r.Sampling.Temperature = 20, 0
	if got := must(e.Generate(t.Context(), r))(t)[0].Answers; len(got) != 64 || rows != 2+20 {
		t.Errorf("%d greedy answers took %d rows", len(got), rows)
	}
}

// Each answer must be what its own random numbers give, one token at a time, with no other answer beside it.
func TestSharingChangesNoToken(t *testing.T) {
	model := testmodel.Write(t, testmodel.Spec{})
	r := endless(12)
	r.MaxTokens, r.TopLogprobs, r.Sampling.AllowedTokenIDs = 6, 3, []int32{1, 2, 3}
	r.Sampling.FrequencyPenalty, r.Sampling.LogprobsMode = 0.3, sampling.Processed
	want := must(setup{}.open(t, model).Generate(t.Context(), r))(t)[0].Answers
	narrow := setup{Options: Options{MaxNumSeqs: 5}, pages: 3}.open(t, model)
	same(t, "with room for 5", must(narrow.Generate(t.Context(), r))(t)[0].Answers, want)
	for i, answer := range want {
		key := sampling.RootKey(*r.Sampling.Seed, r.Prompts[0]).Child(i)
		for position, token := range answer.Tokens {
			below, own := 0.0, math.Exp(float64(token.Logprob))
			for _, other := range token.Top {
				if other.ID < token.ID {
					below += math.Exp(float64(other.Logprob))
				}
			}
			if u := key.Uniform(position); u < below-1e-6 || u > below+own+1e-6 {
				t.Errorf("answer %d drew %+v at %d, by the number %v", i, token, position, u)
			}
		}
	}
}
