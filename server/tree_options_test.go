package server

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"treepo/engine"
	"treepo/tree"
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
			if r.ForcedAnswer != want || slices.Contains(r.ResponseMask, 0) != want ||
				!strings.Contains(r.Text, forced) {
				t.Errorf("with %v, forced_answer is %v, and the text is %q", more, r.ForcedAnswer, r.Text)
			}
		}
	}
}

func TestAServersDefaultsForOneRuleDoNotTouchTheOthers(t *testing.T) {
	plain := start(t, setup{})
	forTreePO := start(t, setup{options: func(o *Options) {
		o.Tree.RandomFirstDivMin, o.Tree.RandomFirstDivMax, o.Tree.FallbackPolicy = 3, 8, "block"
		o.Tree.ForceAnswerRemainingToken, o.Tree.FixedStepWidth = 100, 4
	}})
	forEntropy := start(t, setup{options: func(o *Options) { o.Tree.Growth, o.Tree.InitialWidth = tree.Entropy, 3 }})
	request := object{"prompt": "a", "max_tokens": 6, "seed": 1}
	grow := func(s *site, growth string) []engine.Rollout {
		got := s.post(treePath, with(request, object{"growth": growth}))
		return parse[struct{ Trees []engine.Rollout }](t, got).Trees
	}
	for _, growth := range []string{tree.Split, tree.Independent, tree.TreeGRPO} {
		equal(t, growth, grow(forTreePO, growth), grow(plain, growth))
	}
	for _, growth := range []string{tree.TreePO, tree.Split} {
		equal(t, growth, grow(forEntropy, growth), grow(plain, growth))
	}
	parse[object](t, forTreePO.post(treePath, with(request, object{"structured_outputs": object{"regex": "a+"}})))
	sent := forTreePO.post(treePath, with(request, object{"growth": tree.Split, "random_first_div_max": 8}))
	equal(t, "the field at fault", refused(t, sent, http.StatusBadRequest).Param, "random_first_div_max")
}

func TestStreamedTokensAddUpToTheTreeUnderEveryRule(t *testing.T) {
	type event struct {
		Token        *engine.TreeToken
		Node         *tree.Node
		Tree         *engine.Rollout
		FinishReason tree.FinishReason `json:"finish_reason"`
	}
	type path struct {
		ids  []int32
		text []string
	}
	s := start(t, setup{})
	for _, growth := range []string{tree.TreePO, tree.Independent, tree.Split, tree.Entropy, tree.TreeGRPO, tree.ARPO} {
		paths, reasons, leaves := map[int]path{}, map[int]tree.FinishReason{}, map[int]tree.FinishReason{}
		var grown engine.Rollout
		for _, e := range events[event](t, s.post(treePath, object{
			"prompt": "a", "growth": growth, "max_token_per_step": 4, "max_depth": 3, "seed": 2, "temperature": 5,
			"stream": true, "stream_tokens": true, "return_token_strs": true,
			"allowed_token_ids": ids("aé."), "stop": "a.",
		})) {
			switch {
			case e.Token != nil:
				for _, id := range e.Token.Branches {
					p, begun := paths[id]
					if !begun && e.Token.Parent != nil {
						from, at := paths[*e.Token.Parent], e.Token.Position
						p = path{slices.Clone(from.ids[:at]), slices.Clone(from.text[:at])}
					}
					equal(t, "the position", e.Token.Position, len(p.ids))
					paths[id] = path{append(p.ids, e.Token.ID), append(p.text, e.Token.Text)}
					reasons[id] = e.Token.FinishReason
				}
			case e.Node != nil && e.FinishReason != "":
				leaves[e.Node.ID] = e.FinishReason
			case e.Tree != nil:
				grown = *e.Tree
			}
		}
		equal(t, "trajectories", len(grown.Trajectories), 8)
		wantLeaves := map[int]tree.FinishReason{}
		for branch, r := range grown.Trajectories {
			leaf, want := r.NodeIDs[len(r.NodeIDs)-1], path{ids: r.TokenIDs}
			wantLeaves[leaf] = r.FinishReason
			for _, id := range r.NodeIDs {
				want.text = append(want.text, grown.Nodes[id].TokenStrs...)
			}
			if growth == tree.TreePO {
				branch = leaf
			} else {
				equal(t, growth+": the reason on the last token", reasons[branch], r.FinishReason)
			}
			equal(t, growth+": the ids", paths[branch].ids, want.ids)
			equal(t, growth+": the texts", paths[branch].text, want.text)
		}
		equal(t, growth+": the reasons on the nodes", leaves, wantLeaves)
	}
}
