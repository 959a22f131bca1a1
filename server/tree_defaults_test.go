package server

import (
	"slices"
	"strings"
	"testing"

	"treepo/engine"
)

func TestTextIsForcedOnlyWhenAskedFor(t *testing.T) {
	s := start(t, setup{})
	request := object{
		"prompt": "Once upon a time", "max_width": 2, "max_depth": 1, "max_token_per_step": 200, "seed": 1,
		"ignore_eos": true,
	}
	for forced, more := range map[string]object{
		"":               {},
		"In conclusion,": {"force_answer_remaining_token": 50},
		"The end:":       {"answer_start_tag": "The end:"},
	} {
		got := parse[struct{ Trees []engine.Rollout }](t, s.post(treePath, with(request, more)))
		for _, r := range got.Trees[0].Trajectories {
			want := forced != ""
			if r.ForcedAnswer != want || slices.Contains(r.ResponseMask, 0) != want || !strings.Contains(r.Text, forced) {
				t.Errorf("with %v, forced_answer is %v, and the text is %q", more, r.ForcedAnswer, r.Text)
			}
		}
	}
}
