package engine

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"treepo/internal/sys/ram"
	"treepo/internal/testing/testmodel"
	"treepo/sampling"
	"treepo/tree"
)

// An oracle drafts from the paths that it knows, and replaces a share of their tokens by random ones.
type oracle struct {
	paths [][]int32
	wrong float64
	rng   *rand.Rand
}

func (oracle) observe(sampling.Key, []int32, float32) {}

func (o oracle) propose(drafts []int32, _ sampling.Key, tokens []int32, most int) []int32 {
	for _, path := range o.paths {
		if len(path) > len(tokens) && slices.Equal(path[:len(tokens)], tokens) {
			drafts = append(drafts[:0], path[len(tokens):min(len(path), len(tokens)+most)]...)
		}
	}
	for i := range drafts {
		if o.rng.Float64() < o.wrong {
			drafts[i] = o.rng.Int32N(testmodel.Tokens)
		}
	}
	return drafts
}

func draftRequests() (requests []RolloutRequest) {
	segments := tree.DefaultOptions()
	segments.MaxWidth, segments.MaxTokenPerStep, segments.MaxDepth = 4, 13, 6
	segments.ForceAnswerRemainingToken, segments.AnswerStartTag = 20, "so:"
	entropy := tree.Plain(4, 80)
	entropy.Growth = tree.Entropy
	for _, shape := range []tree.Options{tree.Plain(3, 80), segments, entropy} {
		for _, change := range []func(*sampling.Params){
			func(p *sampling.Params) { p.RepetitionPenalty, p.FrequencyPenalty, p.MinTokens = 1.3, 0.5, 30 },
			func(p *sampling.Params) {
				p.AllowedTokenIDs, p.Stop, p.BadWords = []int32{'a', 'b', 'c', 'd'}, []string{"abca"}, []string{"dd"}
			},
			func(p *sampling.Params) {
				p.StructuredOutputs = &sampling.StructuredOutputs{Regex: `([a-f]{3}\d-){8,12}`}
			},
		} {
			r := RolloutRequest{Prompts: [][]int32{{1, 2, 3}, {4}}, Tree: shape, Sampling: sampling.DefaultParams()}
			r.Sampling.Seed = new(int64(len(requests)))
			change(&r.Sampling)
			if r.Sampling.StructuredOutputs != nil {
				r.Tree.ForceAnswerRemainingToken = 0
			}
			requests = append(requests, r)
		}
	}
	return requests
}

func TestDraftsChangeNoTree(t *testing.T) {
	draftsChangeNoTree(t, familyModel(t, "qwen2"), 9*16<<10, 0, 0.3, 1, -1)
}

// A recurrent state cannot take a draft back.
func TestDraftsChangeNoTreeUnderLinearAttention(t *testing.T) {
	draftsChangeNoTree(t, familyModel(t, "qwen3_5_text"), 70<<10, 0.3)
}

// draftsChangeNoTree tries drafters of which a share is wrong; -1 stands for the real one.
func draftsChangeNoTree(t *testing.T, dir string, tight ram.Bytes, wrongs ...float64) {
	grow := func(d drafter, cache ram.Bytes) (all []Rollout, stats Stats) {
		e := must(Open(t.Context(), Options{
			Model: dir, Device: testmodel.Device(), Threads: 1, KVCacheMemory: cache, MaxModelLen: 96,
		}))(t)
		defer e.Close()
		e.scheduler.drafting = drafting{d, 5, 64} // the loop reads it only once it has a request
		for _, r := range draftRequests() {
			all = append(all, must(e.Rollout(t.Context(), r))(t)...)
		}
		return all, e.Stats()
	}
	want, plain := grow(nil, 8<<20)
	var paths [][]int32
	for _, r := range want {
		for _, trajectory := range r.Trajectories {
			paths = append(paths, slices.Concat(r.PromptTokenIDs, trajectory.TokenIDs))
		}
	}
	for _, cache := range []ram.Bytes{8 << 20, tight} {
		for _, wrong := range wrongs {
			var d drafter = oracle{paths, wrong, rand.New(rand.NewPCG(1, 1))}
			if wrong < 0 {
				d = newNgrams()
			}
			got, stats := grow(d, cache)
			name := fmt.Sprintf("with %v of cache and %v wrong: %+v", cache, wrong, stats)
			if !reflect.DeepEqual(got, want) || stats.GeneratedTokens != plain.GeneratedTokens {
				t.Errorf("the trees differ %s", name)
			}
			if stats.DraftTokens == 0 || wrong == 0.3 && stats.AcceptedTokens == 0 ||
				cache == tight && stats.Preemptions == 0 ||
				wrong == 0 && cache != tight && stats.Steps > plain.Steps/2 {
				t.Errorf("too little was drafted or preempted %s", name)
			}
		}
	}
}

func TestAnEarlierEpochIsDrafted(t *testing.T) {
	e := must(Open(t.Context(), Options{
		Model: testmodel.Write(t, testmodel.Spec{}), Device: testmodel.Device(), KVCacheMemory: 8 << 20,
		SpeculativeTokens: 3,
	}))(t)
	defer e.Close()
	r := GenerateRequest{Prompts: [][]int32{{1, 2}}, N: 1, MaxTokens: 80, Sampling: sampling.DefaultParams()}
	r.Sampling.Temperature, r.Sampling.IgnoreEOS = 0, true
	first, before := must(e.Generate(t.Context(), r))(t), e.Stats()
	again, after := must(e.Generate(t.Context(), r))(t), e.Stats()
	if steps := after.Steps - before.Steps; !reflect.DeepEqual(first, again) || steps > 25 {
		t.Errorf("the second epoch differs, or took %d steps", steps)
	}
}
