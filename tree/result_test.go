package tree

import (
	"io"
	"strings"
	"testing"

	"github.com/rivo/uniseg"
)

func TestWhatAPathShows(t *testing.T) {
	o := Plain(1, 4)
	o.MaxTokenPerStep, o.MaxDepth = 2, 2
	for _, c := range []struct {
		cut        int
		node, path string
	}{
		{0, "cd\ufffd", "abcd\ufffd"},
		{1, "c", "abc"},
		{3, "", "a"},
	} {
		m := New(o, 0, 0)
		s := segmentOf([]float32{-1, -2})
		s.Text, s.Tail = "ab", "\ufffd"
		next := m.Finish(m.Start()[0].ID, s)
		s.Logprobs[0] = -7 // the grower has its own copy
		s.Text, s.Cut, s.End = "cd", c.cut, Stop
		m.Finish(next[0].ID, s)
		tree := m.Tree()
		if tree.Nodes[0].Text != "ab" || tree.Nodes[0].Logprobs[0] != -1 || tree.Nodes[1].Text != c.node ||
			tree.Trajectories[0].Text != c.path {
			t.Errorf("with %d bytes cut: %+v", c.cut, tree)
		}
	}
}

func TestMisusePanics(t *testing.T) {
	full := segmentOf([]float32{-1, -1})
	for want, misuse := range map[string]func(*Grower){
		"Start called twice":              func(m *Grower) { m.Start() },
		"branch 2 is not being generated": func(m *Grower) { m.Finish(2, full) },
		"branch 0 is not being generated": func(m *Grower) { m.Finish(0, full); m.Finish(0, full) },
		"1 tokens for 2 positions":        func(m *Grower) { m.Finish(0, segmentOf([]float32{-1})) },
		"differ in length":                func(m *Grower) { m.Finish(0, Segment{TokenIDs: []int32{1, 2}}) },
	} {
		m := New(Plain(2, 2), 0, 0)
		m.Start()
		if got := panicOf(func() { misuse(m) }); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func oneLeaf(text string) Tree {
	return Tree{
		Nodes:        []Node{{Text: text}},
		Trajectories: []Trajectory{{NodeIDs: []int{0}, FinishReason: Answer, Answer: &text}},
	}
}

func TestDrawEscapesControlCharacters(t *testing.T) {
	got := drawn(t, oneLeaf("\x1b[2J\r\u202e\u009b"), DrawOptions{Prompt: "a\nb\a"})
	want := "prompt a↵b\\a\n" + `└─ #0 (0) \x1b[2J\r\u202e\u009b → answer = \x1b[2J\r\u202e\u009b` + "\n"
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestDrawFitsTheWidth(t *testing.T) {
	for _, unit := range []string{"a", "答案", "👩‍👩‍👧", "e\u0301\n"} {
		text := strings.Repeat(unit, 200)
		for width := 45; width < 70; width++ {
			for line := range strings.Lines(drawn(t, oneLeaf(text), DrawOptions{Prompt: text, Width: width})) {
				if got := uniseg.StringWidth(line); got > width || got < width-2 {
					t.Fatalf("%d columns, for a width of %d: %s", got, width, line)
				}
			}
		}
	}
}

func TestDrawRefusesACycle(t *testing.T) {
	if err := (Tree{Nodes: []Node{{Parent: new(0)}}}).Draw(io.Discard, DrawOptions{}); err == nil {
		t.Error("a node that is its own parent was drawn")
	}
}
