package server

import (
	"math"
	"net/http"
	"strings"
	"testing"

	"treepo/engine"
	"treepo/tree"
)

type scored struct {
	grown
	Rewards    []struct{ Score, Acc float64 }
	NodeValues []float64 `json:"node_values"`
	Advantages [][]float64
}

// twoLetters makes the tiny model write only a and b.
var twoLetters = object{"prompt": []string{"x", "y"}, "max_width": 8, "max_token_per_step": 2, "max_depth": 2,
	"seed": 3, "temperature": 50, "allowed_token_ids": ids("ab"),
	"reward": "format", "ground_truths": []object{{"pattern": "^a", "json": nil}, {"pattern": "b$"}}}

func TestTreesComeWithScoresAndAdvantages(t *testing.T) {
	s := start(t, setup{})
	trees := parse[struct{ Trees []scored }](t,
		s.post(treePath, with(twoLetters, object{"adv_estimator": "rloo"}))).Trees
	for i, tree := range trees {
		sum := 0.0
		for j, path := range tree.Trajectories {
			right := []bool{strings.HasPrefix(path.Text, "a"), strings.HasSuffix(path.Text, "b")}[i]
			equal(t, "a score of 1", tree.Rewards[j].Score == 1, right)
			sum += tree.Rewards[j].Score
		}
		equal(t, "some are right and some wrong", sum > 0 && sum < 8, true)
		for j, advantages := range tree.Advantages {
			want := tree.Rewards[j].Score - (sum-tree.Rewards[j].Score)/7
			equal(t, "a leave-one-out advantage for each token",
				len(advantages) == 4 && math.Abs(advantages[3]-want) < 1e-9, true)
		}
		equal(t, "trajectories with advantages", len(tree.Advantages), 8)
	}
	streamed := 0
	for _, e := range events[struct{ Tree *scored }](t, s.post(treePath, with(twoLetters, object{"stream": true}))) {
		if e.Tree != nil {
			equal(t, "streamed rewards", e.Tree.Rewards, trees[e.Tree.Index].Rewards)
			streamed++
		}
	}
	equal(t, "trees", []int{len(trees), streamed}, []int{2, 2})
}

func TestRewardsThatAreRefused(t *testing.T) {
	s := start(t, setup{})
	for cause, more := range map[string]object{
		"--allow-code-reward": {"reward": "taco"},
		"use arithmetic":      {"reward": "custom"},
		"needs a reward":      {"reward": nil},
		"1 entries for 2":     {"ground_truths": []string{"1"}},
		"give one of them":    {"ground_truth": "1"},
		"for prompt 1":        {"reward": "math", "ground_truths": []any{"1", nil}},
		"use grpo":            {"adv_estimator": "gae"},
		"the whole batch":     {"adv_estimator": "grpo", "stream": true},
	} {
		p := refused(t, s.post(treePath, with(twoLetters, more)), http.StatusBadRequest)
		if !strings.Contains(p.Message, cause) {
			t.Errorf("%v is refused with %q", more, p.Message)
		}
	}
	s = start(t, setup{options: func(o *Options) {
		o.AllowCodeReward = true
		o.Rewards.Code.Sandbox = "none"
	}})
	request := object{
		"prompt": "x", "n": 1, "max_tokens": 1, "allowed_token_ids": ids("1"), "reward": "code",
		"ground_truth": "assert True",
	}
	equal(t, "the score of a program",
		parse[struct{ Trees []scored }](t, s.post(treePath, request)).Trees[0].Rewards[0].Score, 1)
}

func TestAdaptiveGrowsOnlyTheTreesWhoseRewardsDiffer(t *testing.T) {
	s := start(t, setup{})
	request := with(twoLetters, object{
		"growth": "adaptive", "adv_estimator": "node", "ground_truths": []object{{"pattern": "^a"}, {"pattern": "c"}},
	})
	trees := parse[struct{ Trees []scored }](t, s.post(treePath, request)).Trees
	for i, width := range []int{8, 4} {
		equal(t, "trajectories", len(trees[i].Trajectories), width)
		equal(t, "rewards", len(trees[i].Rewards), width)
		equal(t, "values", len(trees[i].NodeValues), len(trees[i].Nodes))
	}
	for j, path := range trees[0].Trajectories {
		right := strings.HasPrefix(path.Text, "a")
		equal(t, "a score of 1", trees[0].Rewards[j].Score == 1, right)
		equal(t, "the first node's value", trees[0].NodeValues[path.NodeIDs[0]], trees[0].Rewards[j].Score)
		equal(t, "the first token's credit", trees[0].Advantages[j][0] > 0, right)
	}
}

func TestACallerScoresAnAdaptiveTreeBetweenRequests(t *testing.T) {
	s := start(t, setup{})
	withReward := with(twoLetters, object{
		"growth": "adaptive", "prompt": "x", "ground_truths": []object{{"pattern": "^a"}},
	})
	want := parse[struct{ Trees []engine.Rollout }](t, s.post(treePath, withReward)).Trees[0]
	request := with(withReward, object{"reward": nil, "ground_truths": nil})
	equal(t, "with no way to pause", refused(t, s.post(treePath, request), http.StatusBadRequest).Param, "growth")
	got, rounds := engine.Rollout{Partial: &tree.Partial{Seed: 3}}, 0
	for ; got.Partial != nil; rounds++ {
		for _, path := range got.Unscored {
			got.Partial.Rewards = append(got.Partial.Rewards, map[bool]float64{true: 1}[path.Text[0] == 'a'])
		}
		request["resume"] = []*tree.Partial{got.Partial}
		got = parse[struct{ Trees []engine.Rollout }](t, s.post(treePath, request)).Trees[0]
	}
	equal(t, "it paused", rounds > 1, true)
	equal(t, "the tree", got, want)
}
