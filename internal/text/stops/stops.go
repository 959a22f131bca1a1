// Package stops finds stop strings in text that is still growing, by Aho and Corasick's automaton.
// The libraries that have one do not give out its state, which a path needs in order to fork.
package stops

// A Matcher holds a trie of stop strings. It is safe for concurrent use.
type Matcher struct {
	nodes []node
	root  [256]State // the root's children, or 0
}

// A State is the longest end of a text that starts some stop string. The zero State is that of no text.
type State int32

type node struct {
	child, sibling State // the first of its children, and the next of its parent's; or 0
	fail           State // the longest proper end of its text that is in the trie
	depth          int32
	match          int32 // the length of the longest stop string that its text ends in, or 0
	last           byte
}

// New takes time in proportion to the strings' length. None may be empty.
func New(stops []string) *Matcher {
	m := &Matcher{nodes: make([]node, 1)}
	for _, stop := range stops {
		m.insert(stop)
	}
	for queue := []State{0}; len(queue) > 0; queue = queue[1:] {
		parent := queue[0]
		for s := m.nodes[parent].child; s != 0; s = m.nodes[s].sibling {
			n := &m.nodes[s]
			if parent != 0 {
				n.fail = m.next(m.nodes[parent].fail, n.last)
			}
			n.match = max(n.match, m.nodes[n.fail].match)
			queue = append(queue, s)
		}
	}
	return m
}

func (m *Matcher) insert(stop string) {
	var at State
	for i := range len(stop) {
		child := m.child(at, stop[i])
		if child == 0 {
			child = State(len(m.nodes))
			m.nodes = append(m.nodes, node{sibling: m.nodes[at].child, depth: int32(i + 1), last: stop[i]})
			m.nodes[at].child = child
		}
		if at == 0 {
			m.root[stop[i]] = child
		}
		at = child
	}
	m.nodes[at].match = int32(len(stop))
}

func (m *Matcher) child(s State, b byte) State {
	if s == 0 {
		return m.root[b]
	}
	child := m.nodes[s].child
	for child != 0 && m.nodes[child].last != b {
		child = m.nodes[child].sibling
	}
	return child
}

func (m *Matcher) next(s State, b byte) State {
	for s != 0 && m.child(s, b) == 0 {
		s = m.nodes[s].fail
	}
	return m.child(s, b)
}

// Feed moves s over more text. It returns the stop string that ends first in that, by its end there and its
// length, which is 0 if there is none. Of two that end together, the longer wins.
func (m *Matcher) Feed(s *State, more []byte) (end, length int) {
	for i, b := range more {
		*s = m.next(*s, b)
		if match := m.nodes[*s].match; match > 0 && length == 0 {
			end, length = i+1, int(match)
		}
	}
	return end, length
}

// Pending returns the length of the longest end of the text that could still become a stop string.
// A stream holds that much back.
func (m *Matcher) Pending(s State) int {
	for s != 0 && m.nodes[s].child == 0 {
		s = m.nodes[s].fail
	}
	return int(m.nodes[s].depth)
}
