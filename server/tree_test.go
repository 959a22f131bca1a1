package server

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
)

var smallTree = object{"prompt": "Count:", "max_width": 6, "max_token_per_step": 5, "max_depth": 3, "seed": 7}

type (
	forest struct {
		ID, Object, Model string
		WeightVersion     *int64 `json:"weight_version"`
		Trees             []grown
		Usage             *counts
		// Those of a stream's events.
		Index *int
		Node  *node
		Tree  *grown
	}
	grown struct {
		Index          int
		Seed           int64
		PromptTokenIDs []int32 `json:"prompt_token_ids"`
		Nodes          []node
		Trajectories   []trajectory
	}
	tokens struct {
		TokenIDs []int32 `json:"token_ids"`
		Logprobs []float32
		Mask     []int `json:"response_mask"`
	}
	node struct {
		tokens
		ID, Depth int
		Parent    *int
		Entropy   []float32
		Text      string
	}
	trajectory struct {
		tokens
		NodeIDs      []int `json:"node_ids"`
		Text         string
		FinishReason string `json:"finish_reason"`
		Forced       bool   `json:"forced_answer"`
		Answer       *string
	}
)

func (s *site) grow(request object) forest {
	s.t.Helper()
	return parse[forest](s.t, s.post(treePath, request))
}

func TestTreeResponseAddsUp(t *testing.T) {
	s := start(t, setup{})
	prompts := []string{"Count:", "b"}
	f := s.grow(with(smallTree, object{"prompt": prompts}))
	equal(t, "the envelope", []any{f.Object, f.Model, f.WeightVersion, len(f.Trees)}, []any{
		"tree_rollout", servedName, new(int64(0)), 2,
	})
	want := counts{Prompt: 7}
	for i, tree := range f.Trees {
		equal(t, "the tree", []any{tree.Index, tree.Seed, tree.PromptTokenIDs, len(tree.Trajectories)},
			[]any{i, int64(7), ids(prompts[i]), 6})
		for _, n := range tree.Nodes {
			equal(t, "entropies", len(n.Entropy), len(n.TokenIDs))
			want.Completion += len(n.TokenIDs)
		}
		for _, got := range tree.Trajectories {
			var path tokens
			var parent *int
			text := ""
			for depth, id := range got.NodeIDs {
				n := tree.Nodes[id]
				equal(t, "a node's place", []any{n.ID, n.Parent, n.Depth}, []any{id, parent, depth + 1})
				path = tokens{
					append(path.TokenIDs, n.TokenIDs...), append(path.Logprobs, n.Logprobs...),
					append(path.Mask, n.Mask...),
				}
				parent, text = &id, text+n.Text
			}
			equal(t, "a trajectory", got.tokens, path)
			equal(t, "its text", got.Text, text)
			want.Trajectory += len(got.TokenIDs)
		}
	}
	want.Total = want.Prompt + want.Completion
	equal(t, "usage", *f.Usage, want)
	if want.Trajectory <= want.Completion {
		t.Errorf("the trees saved nothing: %+v", want)
	}
}

func TestTreeStreamHasTheSameTrees(t *testing.T) {
	s := start(t, setup{})
	request := with(smallTree, object{"prompt": []string{"a", "b", "c"}})
	want := s.grow(request)
	list := events[forest](t, s.post(treePath, with(request, object{
		"stream": true, "stream_options": object{"continuous_usage_stats": true},
	})))
	nodes, trees := make([][]node, 3), make([]grown, 3)
	for _, e := range list[:len(list)-1] {
		equal(t, "the envelope", []any{e.ID, e.WeightVersion, e.Usage != nil},
			[]any{list[0].ID, want.WeightVersion, true})
		equal(t, "the tree before its event", trees[*e.Index], grown{})
		switch e.Object {
		case "tree_rollout.node":
			p := e.Node.Parent
			if p != nil && !slices.ContainsFunc(nodes[*e.Index], func(n node) bool { return n.ID == *p }) {
				t.Errorf("node %d came before its parent", e.Node.ID)
			}
			nodes[*e.Index] = append(nodes[*e.Index], *e.Node)
		case "tree_rollout.tree":
			trees[*e.Index] = *e.Tree
		default:
			t.Errorf("an event is a %s", e.Object)
		}
	}
	equal(t, "trees", trees, want.Trees)
	for i := range nodes {
		slices.SortFunc(nodes[i], func(a, b node) int { return a.ID - b.ID })
		equal(t, "nodes", nodes[i], want.Trees[i].Nodes)
	}
	last := list[len(list)-1]
	equal(t, "the last event", []any{last.Object, last.Usage}, []any{"tree_rollout.usage", want.Usage})
}

func TestATreesSeedReplaysItAlone(t *testing.T) {
	s := start(t, setup{})
	for _, seed := range []any{nil, 0, -3, int64(math.MaxInt64)} {
		batch := s.grow(with(smallTree, object{"prompt": []string{"a", "b", "a", "a"}, "seed": seed})).Trees
		distinct := map[string]bool{}
		for _, tree := range batch {
			alone := s.grow(with(smallTree, object{"prompt": tree.PromptTokenIDs, "seed": tree.Seed})).Trees[0]
			alone.Index = tree.Index
			equal(t, "the tree alone", alone, tree)
			distinct[fmt.Sprint(tree.Nodes[0].TokenIDs, tree.Nodes[1].TokenIDs)] = true
		}
		equal(t, "distinct trees", len(distinct), 4)
	}
}

func TestEchoGivesATrajectorysBits(t *testing.T) {
	s := start(t, setup{})
	tree := s.grow(with(smallTree, object{"temperature": 0.7, "top_k": 40, "max_token_per_step": 21, "ignore_eos": true,
		"answer_start_tag": "So:", "force_answer_remaining_token": 9})).Trees[0]
	for _, want := range tree.Trajectories {
		equal(t, "the forced tokens", []any{want.Forced, want.TokenIDs[54:57], want.Mask[53:58]},
			[]any{true, ids("So:"), []int{1, 0, 0, 0, 1}})
		got := s.complete(object{"prompt": slices.Concat(tree.PromptTokenIDs, want.TokenIDs), "echo": true,
			"logprobs":   0,
			"max_tokens": 0, "temperature": 0.7, "logprobs_mode": "tempered"}).Choices[0].Logprobs.Values[len(
			tree.PromptTokenIDs):]
		equal(t, "entries", len(got), len(want.Logprobs))
		for i := range got {
			equal(t, fmt.Sprint("the bits of token ", i), math.Float32bits(*got[i]), math.Float32bits(want.Logprobs[i]))
		}
	}
}

func TestTreeDefaultsComeFromTheServer(t *testing.T) {
	s := start(t, setup{options: func(o *Options) {
		o.Tree.MaxWidth = 3
		o.Tree.MaxTokenPerStep = 2
		o.Tree.MaxDepth = 2
	}})
	// The default comes last, to show that no request has changed it.
	for _, c := range []struct {
		fields object
		width  int
	}{{object{"n": 5}, 5}, {object{"max_width": 2}, 2}, {object{"n": 4, "max_width": 4}, 4}, {nil, 3}} {
		tree := s.grow(with(object{"messages": userSays("hi"), "ignore_eos": true}, c.fields)).Trees[0]
		equal(t, fmt.Sprint("the shape under ", c.fields),
			[]int{len(tree.Trajectories), len(tree.Trajectories[0].TokenIDs)}, []int{c.width, 4})
		equal(t, "the prompt", tree.PromptTokenIDs, chatIDs("hi"))
	}
}

func TestACharacterIsSpelledInTheNodeThatCompletesIt(t *testing.T) {
	s := start(t, setup{})
	type spelled struct {
		ID     int
		Parent *int
		Strs   []string `json:"token_strs"`
	}
	type event struct {
		Index int
		Node  *spelled
		Tree  *struct{ Nodes []spelled }
		Trees []struct{ Nodes []spelled }
	}
	// 世 and 丁 share their first two bytes, so a rule that joins equal tokens forks inside a character.
	for _, growth := range []string{"treepo", "split"} {
		request := object{
			"prompt": []string{"a", "b"}, "growth": growth, "max_width": 8, "max_token_per_step": 1, "max_depth": 6,
			"seed": 1, "force_answer_remaining_token": 0, "return_token_strs": true,
			"structured_outputs": object{"choice": []string{"世界", "丁界"}},
		}
		lists := make([][]spelled, 2)
		for _, tree := range parse[event](t, s.post(treePath, request)).Trees {
			lists = append(lists, tree.Nodes)
		}
		for line := range strings.Lines(s.post(treePath, with(request, object{"stream": true})).body) {
			var e event
			_ = json.Unmarshal([]byte(strings.TrimPrefix(line, "data: ")), &e) // some lines hold no event
			if e.Node != nil {
				lists[e.Index] = append(lists[e.Index], *e.Node)
			} else if e.Tree != nil {
				lists = append(lists, e.Tree.Nodes)
			}
		}
		equal(t, "the lists of nodes", len(lists), 6)
		for _, nodes := range lists {
			paths, whole := map[int][]string{}, 0
			for _, n := range nodes {
				paths[n.ID] = slices.Concat(paths[valueOr(n.Parent, -1)], n.Strs)
				if path := paths[n.ID]; len(path) == 6 {
					whole++
					equal(t, growth, strings.Replace(strings.Join(path, "|"), "丁", "世", 1), "||世|||界")
				}
			}
			equal(t, "some path is whole", whole > 0, true)
		}
	}
}
