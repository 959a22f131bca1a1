package tree

import (
	"reflect"
	"slices"
	"strings"
	"testing"
)

// said returns a segment with a token for each word. A word in brackets is a tool's result.
func said(words string) Segment {
	pieces := strings.Fields(words)
	s := segmentOf(slices.Repeat([]float32{-1}, len(pieces)))
	for i, piece := range pieces {
		s.TokenIDs[i] = int32(piece[0])
		if piece[0] == '[' {
			s.Mask[i], s.Logprobs[i] = 0, 0
		}
	}
	s.SetText(pieces)
	return s
}

func resolved(t *testing.T, o Options) Options {
	t.Helper()
	o, err := o.Resolve(1000, 0)
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func TestTreePOPassesOverToolResults(t *testing.T) {
	o := DefaultOptions()
	o.MaxWidth, o.FixedStepWidth, o.MaxTokenPerStep, o.MaxDepth = 1, 1, 2, 4
	g := New(resolved(t, o), 0, 0)
	round := g.Start()
	for _, step := range []struct {
		words      string
		start, end int // of the next branch
	}{{`a b [\boxed{1}] [` + loop + `]`, 4, 6}, {`\boxed{ [2] [}]`, 7, 8}} {
		round = g.Finish(round[0].ID, said(step.words))
		if len(round) != 1 || round[0].Start != step.start || round[0].End != step.end {
			t.Fatalf("after %s comes %+v", step.words, round)
		}
	}
	g.Finish(round[0].ID, said("3"))
	if got := g.Tree().Trajectories[0]; !g.Done() || got.FinishReason != Length || got.Answer != nil {
		t.Errorf("got %+v", got)
	}
}

func TestTreePOAveragesSampledTokensOnly(t *testing.T) {
	o := DefaultOptions()
	o.MaxWidth, o.MaxTokenPerStep, o.DivergencePolicy, o.LogprobDivTemperature = 4, 2, highPathMean, 0.01
	g := New(resolved(t, o), 0, 0)
	g.Start()
	likelier := said("a b")
	likelier.Logprobs[0] = -0.5
	g.Finish(0, said("a b [1] [2] [3] [4]"))
	var parents []int
	for _, b := range g.Finish(1, likelier) {
		parents = append(parents, b.Parent)
	}
	if !slices.Equal(parents, []int{0, 1, 1, 1}) {
		t.Errorf("the branches have the parents %v", parents)
	}
}

type policyFunc func(State) []Fork

func (f policyFunc) Grow(s State) []Fork { return f(s) }

// The last two forks lie in the parts that their paths took over from others.
func TestAPolicySeesWholePaths(t *testing.T) {
	forks := []Fork{{Path: Prompt}, {Path: 0, At: 3}, {Path: 1, At: 1}, {Path: 2, At: 0}}
	own := []string{"a bb c dd", "e", "ff g h", "i j k l"}
	want := []string{"a bb c dd", "a bb c e", "a ff g h", "i j k l"}
	g := New(resolved(t, Plain(5, 4)), 0, 0).WithPolicy(policyFunc(func(s State) []Fork {
		for i, p := range s.Paths {
			if !reflect.DeepEqual(p, Path{said(want[i]), forks[i].At}) {
				t.Errorf("path %d is %+v", i, p)
			}
		}
		if len(s.Paths) == len(forks) {
			return nil
		}
		return []Fork{{Path: forks[len(s.Paths)].Path, At: forks[len(s.Paths)].At, Rows: 1}}
	}))
	for round := g.Start(); round != nil; {
		round = g.Finish(round[0].ID, said(own[round[0].ID]))
	}
	if texts := g.Tree().Texts(); !g.Done() || !slices.Equal(g.Leaves(), []int{0, 1, 2, 3}) || texts[2] != "affgh" {
		t.Errorf("got %q from the branches %v", texts, g.Leaves())
	}
}

func TestAPolicyCannotForkInAToolResult(t *testing.T) {
	g := New(resolved(t, Plain(3, 4)), 0, 0).WithPolicy(policyFunc(func(s State) []Fork {
		return [][]Fork{{{Path: Prompt, Rows: 1}}, {{At: 3, Rows: 1}}, {{Path: 1, At: 1, Rows: 1}}}[len(s.Paths)]
	}))
	g.Start()
	g.Finish(0, said("a [b] c d"))
	if next := g.Finish(1, said("e")); next != nil || g.Done() || !strings.Contains(g.Err().Error(), "a tool's") {
		t.Errorf("got %v and %v", next, g.Err())
	}
}
