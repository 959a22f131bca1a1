package server

import (
	"net/http"
	"strings"
	"testing"

	"treepo/engine"
	"treepo/internal/testing/testmodel"
	"treepo/tree"
)

func TestEqualTrajectoriesCountAsRepeatedTokens(t *testing.T) {
	s := start(t, setup{spec: testmodel.Spec{Config: object{"max_position_embeddings": 4096}}})
	same := make([]tree.Draws, 4096) // resumed, so that the test need not wait for the draws
	same[0] = tree.Draws{TokenIDs: make([]int32, 1020), Logprobs: make([]float32, 1020), Entropy: make([]float32, 1020)}
	for i := range same[1:] {
		same[1+i].Shared = 1020
	}
	request := object{
		"prompt": "a", "growth": "split", "max_width": 4096, "max_tokens": 2500, "temperature": 0, "ignore_eos": true,
		"resume": []tree.Partial{{Draws: same}},
	}
	equal(t, "the field", refused(t, s.post(treePath, request), http.StatusBadRequest).Param, "max_width")

	paused := s.post(treePath, with(request, object{"pause_after": 1}))
	if len(paused.body) > 1<<18 {
		t.Errorf("a partial with 1,021 distinct tokens has %d bytes", len(paused.body))
	}
	partial := parse[struct{ Trees []engine.Rollout }](t, paused).Trees[0].Partial
	parse[object](t, s.post(treePath, with(request, object{"pause_after": 1, "resume": []any{partial}})))

	same[1].Shared = maxRepeatedInResponse
	if p := refused(t, s.post(treePath, request), http.StatusBadRequest); !strings.Contains(p.Message, "repeat over") {
		t.Error(p.Message)
	}
}

func TestAServerTakesBackEachPartialThatItGives(t *testing.T) {
	s := start(t, setup{options: func(o *Options) { o.MaxRequestSize = 4000 }})
	request := object{"prompt": "a", "growth": "split", "n": 4, "max_tokens": 200, "ignore_eos": true, "pause_after": 3}
	for pauses := 0; ; pauses++ {
		got := s.post(treePath, request)
		if got.status != http.StatusOK {
			equal(t, "the field", refused(t, got, http.StatusBadRequest).Param, "pause_after")
			equal(t, "whether it paused several times first", pauses > 5, true)
			return
		}
		request["resume"] = []any{parse[struct{ Trees []engine.Rollout }](t, got).Trees[0].Partial}
	}
}

func TestRepeatedExpertsAreBounded(t *testing.T) {
	s := start(t, setup{spec: testmodel.Spec{Config: object{"model_type": "qwen3_moe"}}})
	request := object{"prompt": strings.Repeat("a", 1000), "max_tokens": 1, "return_routed_experts": true}
	for _, stream := range []bool{false, true} {
		got := s.post(completionsPath, with(request, object{"n": 60000, "stream": stream}))
		equal(t, "the field", refused(t, got, http.StatusBadRequest).Param, "n")
	}
	equal(t, "choices", len(s.complete(with(request, object{"n": 3})).Choices), 3)
}
