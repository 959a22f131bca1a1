package tree

import "strings"

// Node returns the node of a branch that has been finished. Its lists are the
// machine's own: do not change them.
func (m *Machine) Node(id int) Node {
	n := m.nodes[id]
	s := &n.segment
	out := Node{
		ID: id, Depth: n.Depth, Text: n.shown(s.Text),
		TokenIDs: s.TokenIDs, Logprobs: s.Logprobs, Entropy: s.Entropy, ResponseMask: s.Mask,
		SumPiSquared: s.SumPiSquared,
	}
	if n.parent != m.prompt {
		out.Parent = new(n.Parent)
	}
	return out
}

// FinishReason returns why a path ends at the node of a finished branch. It is empty if the path goes on.
func (m *Machine) FinishReason(id int) FinishReason { return m.nodes[id].reason }

// Tree returns the tree of a machine that is done.
func (m *Machine) Tree() Tree {
	t := Tree{Nodes: make([]Node, len(m.nodes)), Trajectories: make([]Trajectory, 0, len(m.leaves))}
	for id := range m.nodes {
		t.Nodes[id] = m.Node(id)
	}
	var visit func(*node)
	visit = func(n *node) {
		if n.reason != "" {
			t.Trajectories = append(t.Trajectories, n.trajectory())
		}
		for _, child := range n.children {
			visit(child)
		}
	}
	visit(m.prompt)
	return t
}

func (n *node) trajectory() Trajectory {
	t := Trajectory{
		NodeIDs:      make([]int, 0, n.Depth),
		TokenIDs:     make([]int32, 0, n.length()),
		Logprobs:     make([]float32, 0, n.length()),
		ResponseMask: make([]int32, 0, n.length()),
		Text:         n.shown(n.parent.textWith(n.segment.Text)),
		FinishReason: n.reason,
		ForcedAnswer: n.forced,
	}
	entropy := make([]float32, 0, n.length())
	for _, step := range n.path() {
		t.NodeIDs = append(t.NodeIDs, step.ID)
		t.TokenIDs = append(t.TokenIDs, step.segment.TokenIDs...)
		t.Logprobs = append(t.Logprobs, step.segment.Logprobs...)
		t.ResponseMask = append(t.ResponseMask, step.segment.Mask...)
		entropy = append(entropy, step.segment.Entropy...)
	}
	t.Entropy = float32(sampledMean(entropy, t.ResponseMask))
	if n.answer != "" {
		t.Answer = new(n.answer)
	}
	return t
}

// textWith returns the path's text, followed by more.
func (n *node) textWith(more string) string {
	var text strings.Builder
	for _, step := range n.path() {
		text.WriteString(step.segment.Text)
	}
	text.WriteString(more)
	return text.String()
}

// shown returns what the user sees of a text that ends with n's.
func (n *node) shown(text string) string {
	if n.reason == "" {
		return text
	}
	return n.segment.shown(text)
}

// shown returns what the user sees of a text that ends with s's, where that ends its path.
func (s *Segment) shown(text string) string {
	if s.Cut > 0 {
		return text[:max(0, len(text)-s.Cut)]
	}
	return text + s.Tail
}

// sampledMean returns the mean of the values whose mask is 1, or 0 if there are none.
func sampledMean(values []float32, mask []int32) float64 {
	sum, count := 0.0, 0
	for i, value := range values {
		if mask[i] != 0 {
			sum += float64(value)
			count++
		}
	}
	return sum / float64(max(count, 1))
}
