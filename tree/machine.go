package tree

import (
	"fmt"
	"math"
	"slices"

	"treepo/sampling"
)

// A Branch is a segment to generate.
type Branch struct {
	ID         int
	Parent     int          // the node that it continues, or -1 for the prompt
	Depth      int          // from 1
	Start, End int          // it covers the response's positions [Start, End), unless EOS or a stop comes first
	Key        sampling.Key // its own random stream
	Split      bool         // it draws together with the branches that start beside it; see [Uniform]
}

// Uniform returns the random number, in [0, 1), with which branch i of rows draws its token at a position.
// The rows are the branches, in order, that started together and have drawn the same tokens since.
//
// Under Split they share one number, spread evenly around the circle. Each row's is still uniform,
// so it samples the model exactly, and a token of probability p gets within one of p * len(rows) rows.
func Uniform(rows []Branch, i, position int) float64 {
	if !rows[i].Split {
		return rows[i].Key.Uniform(position)
	}
	_, u := math.Modf(rows[0].Key.Uniform(position) + float64(i)/float64(len(rows)))
	return u
}

// A Segment is what a branch generated. Its four lists have one entry for each token.
type Segment struct {
	TokenIDs          []int32
	Logprobs, Entropy []float32
	Mask              []int32   // 0 on the tokens of the tag, else 1
	SumPiSquared      []float32 // nil, or a fifth list
	// Text has the characters that these tokens complete, a stop string included.
	// The answer detector and the repetition rule read it.
	Text string
	// TextEnds has, for each token, the bytes of Text that are complete after it. Only a [Grower] needs it.
	TextEnds []int32
	// Tail stands for an unfinished character after Text. It is shown if the path
	// ends here and nothing is cut.
	Tail string
	// Cut is the number of bytes at the end of the path's text that are not shown,
	// such as a stop string. It may exceed len(Text); earlier nodes keep their text.
	Cut int
	End FinishReason // EOS, Stop, or empty if the branch reached its end
}

// A Machine grows one tree, a round at a time. It is not safe for concurrent use.
type Machine struct {
	policy treePO

	prompt  *node   // the root; it has no tokens, and is not in nodes
	nodes   []*node // by id
	leaves  []*node // the finished paths of past rounds, by id
	rounds  int     // planned so far
	first   int     // the id that opens the current round
	pending int     // its branches that are not back yet
}

// A node also stands for the path that ends in it.
type node struct {
	Branch
	segment  Segment
	parent   *node
	children []*node

	back   bool    // the segment has arrived, and all that follows is final
	forced bool    // the path holds the tag, or a part of it
	sum    float64 // of the path's log-probs
	answer string  // the path's; empty if it has none
	reason FinishReason
}

// length is the number of tokens on the path.
func (n *node) length() int { return n.Start + len(n.segment.TokenIDs) }

// path returns the nodes from depth 1 down to n.
func (n *node) path() []*node {
	path := make([]*node, n.Depth)
	for ; n.Depth > 0; n = n.parent {
		path[n.Depth-1] = n
	}
	return path
}

// New returns a machine for options that [Options.Resolve] gave, with the same
// tagTokens. The key decides all of the tree's randomness.
func New(resolved Options, tagTokens int, key sampling.Key) *Machine {
	return &Machine{policy: treePO{resolved, tagTokens}, prompt: &node{Branch: Branch{ID: -1, Key: key}}}
}

// Start returns the first round. Call it once.
func (m *Machine) Start() []Branch {
	if m.rounds > 0 {
		panic("tree: Start called twice")
	}
	return m.startRound([]expansion{{m.prompt, m.policy.firstWidth(m.roundRNG())}})
}

// ForceAt returns the response position at which an answer may be forced, or -1
// if forcing is off.
func (m *Machine) ForceAt() int { return m.policy.forceAt() }

// Force reports whether branch id must write the answer start tag next. Ask when
// the branch is about to make the token at [Machine.ForceAt], even if that is
// its first; text is the branch's own so far. What the branch has no room for
// of the tag opens its only child.
func (m *Machine) Force(id int, text string) bool {
	n := m.open(id)
	n.forced = m.policy.findAnswer(n.parent, text) == ""
	return n.forced
}

// Finish takes a copy of the segment of branch id. A round's branches may come
// back in any order. The last returns the next round, unless the tree is done;
// the others return nil.
func (m *Machine) Finish(id int, s Segment) []Branch {
	n := m.open(id)
	m.record(n, s)
	m.pending--
	if m.pending > 0 {
		return nil
	}
	round := m.nodes[m.first:]
	var live []*node
	for _, n := range round {
		if n.reason == "" {
			live = append(live, n)
		} else {
			m.leaves = append(m.leaves, n)
		}
	}
	switch {
	case len(live) > 0:
		return m.startRound(m.policy.branch(live, len(round)-len(live), len(m.leaves), m.roundRNG()))
	case !m.Done():
		return m.startRound(m.policy.fallBack(m.prompt, m.leaves, m.roundRNG()))
	}
	return nil
}

// Done reports whether the tree has all of its trajectories.
func (m *Machine) Done() bool { return len(m.leaves) == m.policy.options.MaxWidth }

// open returns the node of a branch that is being generated.
func (m *Machine) open(id int) *node {
	if id < 0 || id >= len(m.nodes) || m.nodes[id].back {
		panic(fmt.Sprintf("tree: branch %d is not being generated", id))
	}
	return m.nodes[id]
}

// record decides whether a path ends as soon as its segment is back. No other path has a say
// in that, which is why the order of arrival leaves no trace.
func (m *Machine) record(n *node, s Segment) {
	count := len(s.TokenIDs)
	if len(s.Logprobs) != count || len(s.Entropy) != count || len(s.Mask) != count {
		panic(fmt.Sprintf("tree: the lists of segment %d differ in length", n.ID))
	}
	if !n.fits(&s) {
		panic(fmt.Sprintf("tree: segment %d has %d tokens for %d positions", n.ID, count, n.End-n.Start))
	}
	s.TokenIDs, s.Mask = slices.Clone(s.TokenIDs), slices.Clone(s.Mask)
	s.Logprobs = slices.Clone(s.Logprobs)
	s.Entropy = slices.Clone(s.Entropy)
	s.SumPiSquared = slices.Clone(s.SumPiSquared)
	n.segment, n.back = s, true
	n.sum = n.parent.sum
	for _, logprob := range s.Logprobs {
		n.sum += float64(logprob)
	}
	n.answer = m.policy.findAnswer(n.parent, s.Text)
	n.reason = m.policy.finishReason(n)
}

func (m *Machine) roundRNG() *rng { return &rng{key: m.prompt.Key.Round(m.rounds)} }

// startRound carries out the policy's decisions, and returns the new branches.
func (m *Machine) startRound(expansions []expansion) []Branch {
	m.first = len(m.nodes)
	for _, e := range expansions {
		m.grow(e.parent, e.children)
	}
	m.rounds++
	m.pending = len(m.nodes) - m.first
	branches := make([]Branch, m.pending)
	for i, n := range m.nodes[m.first:] {
		branches[i] = n.Branch
	}
	return branches
}

// grow gives parent count more children. Their keys go on from those of its
// earlier children, so that a fallback does not sample a sibling again.
func (m *Machine) grow(parent *node, count int) {
	start := parent.End
	end := m.policy.options.segmentEnd(start)
	for range count {
		child := &node{parent: parent, forced: parent.forced, Branch: Branch{
			ID: len(m.nodes), Parent: parent.ID, Depth: parent.Depth + 1,
			Start: start, End: end, Key: parent.Key.Child(len(parent.children)),
		}}
		parent.children = append(parent.children, child)
		m.nodes = append(m.nodes, child)
	}
}
