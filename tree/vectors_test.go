package tree

import (
	"math"
	"reflect"
	"slices"
	"testing"

	"treepo/internal/testing/vectors"
	"treepo/internal/text/boxed"
)

func TestBoxedVectors(t *testing.T) {
	vectors.Run(t, "tree_boxed.json", func(t *testing.T, in struct{ Text string }, want struct{ Content *string }) {
		content, found := boxed.Last(in.Text)
		if found != (want.Content != nil) || found && content != *want.Content {
			t.Errorf("got %q, %v in %q", content, found, in.Text)
		}
	})
}

func TestRepetitionVectors(t *testing.T) {
	vectors.Run(t, "tree_repetition.json", func(t *testing.T, in struct{ Text string }, want struct{ Repeats bool }) {
		if got := repeats(in.Text); got != want.Repeats {
			t.Errorf("got %v for %q", got, in.Text)
		}
	})
}

func segmentOf(logprobs []float32) Segment {
	n := len(logprobs)
	return Segment{
		TokenIDs: make([]int32, n), Logprobs: logprobs, Entropy: make([]float32, n), Mask: slices.Repeat([]int32{1}, n),
	}
}

func TestBudgetVectors(t *testing.T) {
	type input struct {
		Options
		Finished int
		Ended    int `json:"finished_this_round"`
		Paths    [][][]float32
	}
	type want struct {
		Total    int
		Children []int
	}
	vectors.Run(t, "tree_budget.json", func(t *testing.T, in input, want want) {
		o := in.Options
		o.MaxTokenPerStep, o.MaxDepth, o.MaxTokens = len(in.Paths[0][0]), math.MaxInt, math.MaxInt
		m := New(o, 0, 0)
		var live []*node
		for _, path := range in.Paths {
			n := m.prompt
			for _, logprobs := range path {
				n = m.node(m.addBranch(n.fork(1)).ID)
				m.record(n, segmentOf(logprobs))
			}
			live = append(live, n)
		}
		var children []int
		total := 0
		for _, f := range m.treePO.branch(live, in.Ended, in.Finished, &rng{}) {
			children, total = append(children, f.Rows), total+f.Rows
		}
		if total != want.Total || !reflect.DeepEqual(children, want.Children) {
			t.Errorf("got %d as %v, want %+v", total, children, want)
		}
	})
}

// Each token's entropy comes from the device. A tree takes their mean.
func TestEntropyVectors(t *testing.T) {
	type input struct {
		Mask []int32 `json:"response_mask"`
	}
	type want struct {
		Entropy []float32
		Mean    float64
	}
	vectors.Run(t, "tree_entropy.json", func(t *testing.T, in input, want want) {
		m := New(Plain(1, len(in.Mask)), 0, 0)
		s := segmentOf(make([]float32, len(in.Mask)))
		s.Entropy, s.Mask = want.Entropy, in.Mask
		m.Finish(m.Start()[0].ID, s)
		if got := float64(m.Tree().Trajectories[0].Entropy); !(math.Abs(got-want.Mean) <= 1e-5) {
			t.Errorf("got %v, want %v", got, want.Mean)
		}
	})
}
