package engine

import (
	"errors"
	"reflect"
	"slices"
	"testing"

	"treepo/internal/sys/ram"
	"treepo/internal/testing/testmodel"
	"treepo/sampling"
	"treepo/tree"
)

// inRounds grows a request's first tree with a pause every so many tokens. It also returns the tree at each pause.
func inRounds(t *testing.T, e *Engine, r RolloutRequest, tokens int) (whole Rollout, pauses []tree.Partial) {
	t.Helper()
	r.Prompts, r.PauseAfter = r.Prompts[:1], tokens
	for {
		whole = must(e.Rollout(t.Context(), r))(t)[0]
		if whole.Partial == nil {
			return whole, pauses
		}
		for i := range whole.Unscored {
			whole.Partial.Rewards = append(whole.Partial.Rewards, float64(i%2))
		}
		pauses = append(pauses, *whole.Partial)
		r.Resume, r.Sampling.Seed = pauses[len(pauses)-1:], nil
	}
}

func TestPausesChangeNoTreeAndDependOnNoSchedule(t *testing.T) {
	o := Options{Model: testmodel.Write(t, testmodel.Spec{}), Device: testmodel.Device(), MaxModelLen: 96}
	o.KVCacheMemory = 8 << 20
	roomy := must(Open(t.Context(), o))(t)
	defer roomy.Close()
	o.KVCacheMemory, o.MaxNumSeqs, o.SpeculativeTokens = o.KVCacheMemory/ram.Bytes(roomy.Stats().PagesTotal)*5, 2, 3
	tight := must(Open(t.Context(), o))(t)
	defer tight.Close()

	requests := draftRequests()
	adaptive := requests[0]
	adaptive.Tree, adaptive.SumPiSquared = tree.Plain(6, 40), true
	adaptive.Tree.Growth = tree.Adaptive
	for i, r := range append(requests, adaptive) {
		want, _ := inRounds(t, roomy, r, 0)
		before := roomy.Stats().GeneratedTokens
		got, pauses := inRounds(t, roomy, r, 1+3*i)
		other, otherPauses := inRounds(t, tight, r, 1+3*i)
		if !reflect.DeepEqual(got, want) || !reflect.DeepEqual(other, want) {
			t.Errorf("request %d: the pauses changed the tree", i)
		}
		if len(pauses) == 0 || !reflect.DeepEqual(pauses, otherPauses) {
			t.Errorf("request %d: it paused %d times, and elsewhere on a tight engine", i, len(pauses))
		}
		if _, most := want.Tokens(); roomy.Stats().GeneratedTokens-before > int64(most) {
			t.Errorf("request %d: tokens were drawn twice", i)
		}
	}
	if roomy.Stats().PagesInUse+tight.Stats().PagesInUse != 0 {
		t.Error("pages are still held")
	}
}

func FuzzResume(f *testing.F) {
	e, err := Open(f.Context(), Options{Model: testmodel.Write(f, testmodel.Spec{}), KVCacheMemory: 8 << 20})
	if err != nil {
		f.Fatal(err)
	}
	defer e.Close()
	for i := range draftRequests() {
		f.Add(uint8(i), []byte("abca\x00abcaabc\x00\x00d"))
		f.Add(uint8(i), slices.Repeat([]byte("ab"), 50))
		f.Add(uint8(i), []byte("ab\x00ab\x00ab\x00ac"))
	}
	f.Fuzz(func(t *testing.T, which uint8, tokens []byte) {
		r := draftRequests()[int(which)%len(draftRequests())]
		draws := make([]tree.Draws, 1)
		for _, b := range tokens {
			if b == 0 {
				draws = append(draws, tree.Draws{})
			} else {
				d := &draws[len(draws)-1]
				d.TokenIDs = append(d.TokenIDs, int32(b))
				d.Logprobs, d.Entropy = append(d.Logprobs, -1), append(d.Entropy, 1)
			}
		}
		r.Prompts, r.Resume = r.Prompts[:1], []tree.Partial{{Draws: draws}}
		_, err := e.Rollout(t.Context(), r)
		if _, named := errors.AsType[*sampling.FieldError](err); err != nil && !named {
			t.Error(err)
		}
	})
}

func TestAPartialIsTakenOnlyByItsOwnRequest(t *testing.T) {
	e := setup{}.open(t, testmodel.Write(t, testmodel.Spec{}))
	paused := func() RolloutRequest {
		r := RolloutRequest{Prompts: [][]int32{{1, 2}, {3, 4}}, Tree: tree.Plain(2, 9), Sampling: seeded(1)}
		r.PauseAfter = 3
		for _, got := range must(e.Rollout(t.Context(), r))(t) {
			r.Resume = append(r.Resume, *got.Partial)
		}
		return r
	}
	for name, change := range map[string]func(r *RolloutRequest){
		"swapped":     func(r *RolloutRequest) { slices.Reverse(r.Resume) },
		"seed":        func(r *RolloutRequest) { r.Resume[1].Seed++ },
		"temperature": func(r *RolloutRequest) { r.Sampling.Temperature = 0.5 },
		"allowed ids": func(r *RolloutRequest) { r.Sampling.AllowedTokenIDs = []int32{1} },
		"width":       func(r *RolloutRequest) { r.Tree.MaxWidth++ },
		"log-prob":    func(r *RolloutRequest) { r.Resume[0].Draws[0].Logprobs[0] = 5e30 },
		"entropy":     func(r *RolloutRequest) { r.Resume[0].Draws[0].Entropy[0] = -1 },
		"shared":      func(r *RolloutRequest) { r.Resume[0].Draws[1].Shared = 4 },
	} {
		t.Run(name, func(t *testing.T) {
			r := paused()
			change(&r)
			refusedField(t, e.CheckRollout(r), "resume", "does not fit")
		})
	}

	r := paused()
	want := must(e.Rollout(t.Context(), r))(t)
	r.Sampling.TopK, r.Sampling.Stop, r.Sampling.LogprobsMode = -1, []string{}, sampling.Tempered
	same(t, "the result under equal options in other words", must(e.Rollout(t.Context(), r))(t), want)
	other := setup{}.open(t, testmodel.Write(t, testmodel.Spec{Seed: 5}))
	must(other.Rollout(t.Context(), r))(t)
	r.Resume[0].Hash, r.Resume[1].Hash = "", ""
	same(t, "the result of partials stored without a hash", must(e.Rollout(t.Context(), r))(t), want)
}

func TestAPartialHoldsASharedTokenOnce(t *testing.T) {
	e := setup{}.open(t, testmodel.Write(t, testmodel.Spec{}))
	r := RolloutRequest{Prompts: [][]int32{{1}}, Tree: tree.Plain(32, 40), Sampling: seeded(1)}
	r.Tree.Growth, r.Sampling.AllowedTokenIDs, r.SumPiSquared = tree.Split, []int32{1, 2}, true
	want, _ := inRounds(t, e, r, 0)
	got, pauses := inRounds(t, e, r, 4)
	same(t, "the tree", got, want)
	stored := 0
	for _, d := range pauses[0].Draws {
		stored += len(d.TokenIDs)
	}
	if stored > 2+4+8+16 {
		t.Errorf("a binary tree of depth 4 is stored as %d tokens", stored)
	}
}

// A caller can continue a response from its middle by writing the draws itself. The stop spans the two parts.
func TestResumeTakesDrawsThatTheCallerWrote(t *testing.T) {
	e := setup{}.open(t, testmodel.Write(t, testmodel.Spec{}))
	for _, rule := range []string{tree.TreePO, tree.Independent, tree.Split} {
		r := growth(rule, 3, 9, 1)
		r.Sampling.AllowedTokenIDs, r.Sampling.Stop = []int32{'b', 'c'}, []string{"ab", "ac"}
		r.Resume = []tree.Partial{{Seed: 4, Draws: []tree.Draws{
			{TokenIDs: []int32{'x', 'a'}, Logprobs: []float32{-1, -2}, Entropy: []float32{1, 2}},
			{Shared: 2}, {Shared: 2},
		}}}
		got := must(e.Rollout(t.Context(), r))(t)[0]
		same(t, rule+"'s texts", got.Texts(), []string{"x", "x", "x"})
		for _, path := range got.Trajectories {
			same(t, "a path", []any{len(path.TokenIDs), path.Logprobs[1]}, []any{3, float32(-2)})
		}
	}
}

func TestReplayRefusesAllButOneAnswer(t *testing.T) {
	e := setup{}.open(t, testmodel.Write(t, testmodel.Spec{}))
	drawn := tree.Draws{TokenIDs: []int32{1}, Logprobs: []float32{-1}, Entropy: []float32{1}}
	for _, r := range []GenerateRequest{
		{Prompts: [][]int32{{1}}, N: 1}, {Prompts: [][]int32{{1}}, N: 2, MaxTokens: 1},
		{Prompts: [][]int32{{1}, {2}}, N: 1, MaxTokens: 1},
	} {
		r.Sampling = seeded(1)
		if _, err := e.Replay(r, drawn); err == nil {
			t.Errorf("%+v was replayed", r)
		}
	}
}
