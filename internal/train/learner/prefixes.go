package learner

import (
	"fmt"
	"slices"
)

// A position is a token of a node in the caller's tree.
type position struct{ node, index int }

// A prefixTree is the trie of a caller's tree: it holds each distinct prefix once, and no skipped node. So responses
// that begin alike are computed together, whichever growth rule sampled them.
type prefixTree struct {
	Tree
	origins [][]position // by node: every place where its tokens begin in the caller's tree
}

// mergePrefixes returns the prefix tree of t, which is the index-th tree of a pass.
func mergePrefixes(index int, t Tree) (prefixTree, error) {
	merged := prefixTree{Tree: Tree{Prompt: t.Prompt}}
	if len(t.Prompt) == 0 {
		return merged, fmt.Errorf("tree %d has no prompt", index)
	}
	children := make([][]position, len(t.Nodes)+1)
	for id, n := range t.Nodes {
		if n.Parent < -1 || n.Parent >= id || len(n.Tokens) == 0 {
			return merged, fmt.Errorf("node %d of tree %d is empty, or its parent is not before it", id, index)
		}
		if !n.Skip {
			children[n.Parent+1] = append(children[n.Parent+1], position{id, 0})
		}
	}
	var grow func(parent int, starts []position)
	grow = func(parent int, starts []position) {
		for _, same := range t.groupEqual(starts) {
			length, first := t.commonLength(same), same[0]
			n := t.Nodes[first.node]
			run := Node{Parent: parent, Tokens: n.Tokens[first.index:][:length]}
			if n.Masks != nil {
				run.Masks = n.Masks[first.index:][:length]
			}
			merged.Nodes, merged.origins = append(merged.Nodes, run), append(merged.origins, same)
			var next []position
			for _, p := range same {
				if end := p.index + length; end < len(t.Nodes[p.node].Tokens) {
					next = append(next, position{p.node, end})
				} else {
					next = append(next, children[p.node+1]...)
				}
			}
			grow(len(merged.Nodes)-1, next)
		}
	}
	grow(-1, children[0])
	return merged, nil
}

// groupEqual groups the positions that hold the same token, in the order of their first appearance.
func (t Tree) groupEqual(positions []position) (groups [][]position) {
	byToken := map[int32][]int{}
	for _, p := range positions {
		token := t.Nodes[p.node].Tokens[p.index]
		candidates := byToken[token]
		if i := slices.IndexFunc(candidates, func(g int) bool { return t.equal(groups[g][0], p, 0) }); i >= 0 {
			groups[candidates[i]] = append(groups[candidates[i]], p)
		} else {
			byToken[token], groups = append(candidates, len(groups)), append(groups, []position{p})
		}
	}
	return groups
}

// commonLength counts the tokens on which the positions agree, up to the first end of a node.
func (t Tree) commonLength(positions []position) int {
	first := positions[0]
	length := len(t.Nodes[first.node].Tokens) - first.index
	for _, p := range positions[1:] {
		most, agreed := min(length, len(t.Nodes[p.node].Tokens)-p.index), 0
		for agreed < most && t.equal(first, p, agreed) {
			agreed++
		}
		length = agreed
	}
	return length
}

// equal compares the tokens at an offset from two positions. A token has another log-prob under another
// grammar mask, so the masks must be equal too.
func (t Tree) equal(a, b position, offset int) bool {
	at := func(p position) (int32, []uint32) {
		n := &t.Nodes[p.node]
		if n.Masks == nil {
			return n.Tokens[p.index+offset], nil
		}
		return n.Tokens[p.index+offset], n.Masks[p.index+offset]
	}
	tokenA, maskA := at(a)
	tokenB, maskB := at(b)
	return tokenA == tokenB && slices.Equal(maskA, maskB)
}
