package learner

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"

	"treepo/internal/device"
)

// A Tree is the responses to one prompt. A pass also merges common prefixes that the nodes do not already share.
type Tree struct {
	Prompt []int32
	Nodes  []Node
}

// A Node is a run of response tokens.
type Node struct {
	Parent int // an earlier node, or -1 for the prompt
	Tokens []int32
	Masks  [][]uint32 // each token's mask under constrained decoding, as in device.SampleRequest; or nil
	Skip   bool       // leave it out, with all below it

	// Targets has, for each token, the ids that are scored in its place; nil scores the tokens themselves.
	Targets [][]int32
	// Idle marks the tokens at which the loss has no gradient; or is nil. It only saves time.
	Idle []bool
}

// A piece is a part of a tree that fits a micro-batch. As in the engine, a node has
// one row for each of its tokens: the row of the token before, which predicts it.
type piece struct {
	tree    int
	context []int // the first node's ancestors, from the top; another piece scores them
	nodes   []int // depth-first
	rows    int
}

// cut splits a tree into pieces of at most limit rows. Most trees are one piece; a further piece recomputes the
// ancestors of its first node. A piece ends only at a leaf, so a tree never costs more than its paths would separately.
func cut(index int, t Tree, limit int) ([]piece, error) {
	children := make([][]int, len(t.Nodes)+1)
	for id, n := range t.Nodes {
		children[n.Parent+1] = append(children[n.Parent+1], id)
	}
	below := make([]int, len(t.Nodes)) // the rows that must follow a node in its piece
	for id := len(t.Nodes) - 1; id >= 0; id-- {
		if next := children[id+1]; len(next) > 0 {
			below[id] = len(t.Nodes[next[0]].Tokens) + below[next[0]]
		}
	}
	var pieces []piece
	var visit func(path []int, parent, above int) error
	visit = func(path []int, parent, above int) error {
		for _, id := range children[parent+1] {
			rows := len(t.Nodes[id].Tokens)
			if above+rows > limit {
				return fmt.Errorf("tree %d has a path of over %d tokens, the longest that the learner was made for",
					index, limit)
			}
			if len(pieces) == 0 || pieces[len(pieces)-1].rows+rows+below[id] > limit {
				pieces = append(pieces, piece{tree: index, context: slices.Clone(path), rows: above})
			}
			last := &pieces[len(pieces)-1]
			last.nodes, last.rows = append(last.nodes, id), last.rows+rows
			if err := visit(append(path, id), id, above+rows); err != nil {
				return err
			}
		}
		return nil
	}
	err := visit(nil, -1, len(t.Prompt)-1)
	return pieces, err
}

// plan packs the trees into micro-batches of about equal size. The result depends only on the trees and the limit.
func plan(trees []Tree, limit int) ([][]piece, error) {
	var pieces []piece
	total := 0
	for i, t := range trees {
		more, err := cut(i, t, limit)
		if err != nil {
			return nil, err
		}
		pieces = append(pieces, more...)
	}
	for _, p := range pieces {
		total += p.rows
	}
	// Longest first, each into the emptiest batch.
	slices.SortStableFunc(pieces, func(a, b piece) int { return cmp.Compare(b.rows, a.rows) })
	count := min(evenCount((total+limit-1)/limit), len(pieces))
	batches, rows := make([][]piece, count), make([]int, count)
	for _, p := range pieces {
		i := slices.Index(rows, slices.Min(rows))
		if rows[i]+p.rows > limit {
			i, batches, rows = len(rows), append(batches, nil), append(rows, 0)
		}
		batches[i], rows[i] = append(batches[i], p), rows[i]+p.rows
	}
	return batches, nil
}

// evenCount rounds a number of micro-batches up to one that 2, 4 or 8 ranks can share: 4, 6, 8, 12, 16, 24, 32, 40.
func evenCount(least int) int {
	if least <= 2 {
		return least
	}
	unit := min(8, 1<<max(1, bits.Len(uint(least))-2))
	return (least + unit - 1) / unit * unit
}

// A packer lays pieces out as a batch, with page tables as the engine would have them.
type packer struct {
	batch device.Batch
	pages int32
}

// A strand is the rows so far of a path.
type strand struct {
	table     []int32
	length    int
	last      int32   // the token that its next row takes
	partial   []int32 // the rows in its last page, unless that is full
	continued bool    // a child has gone on in that page
}

// sharedRows returns how many rows all pieces begin with, as they do under one system prompt. A micro-batch computes
// those once. Fewer than a page count as none, since each piece would need a copy of their keys and values.
func sharedRows(trees []Tree, pieces []piece) int {
	common := trees[pieces[0].tree].Prompt
	for _, p := range pieces[1:] {
		prompt, same := trees[p.tree].Prompt, 0
		for same < min(len(common), len(prompt)) && common[same] == prompt[same] {
			same++
		}
		common = common[:same]
	}
	if len(common) <= device.PageSize {
		return 0
	}
	return len(common) - 1
}

// pack returns a batch with no sample requests. The [sharedRows] come first. Then each piece has its other rows,
// which end with those of its nodes, in order.
func (p *packer) pack(trees []Tree, pieces []piece) *device.Batch {
	p.batch.Reset()
	p.pages = 0
	shared := sharedRows(trees, pieces)
	var opening *strand
	for _, piece := range pieces {
		t := trees[piece.tree]
		if opening == nil || shared == 0 {
			opening = p.extend(&strand{last: t.Prompt[0]}, t.Prompt[1:1+shared])
		}
		ends := map[int]*strand{-1: p.extend(opening, t.Prompt[1+shared:])}
		for _, id := range slices.Concat(piece.context, piece.nodes) {
			ends[id] = p.extend(ends[t.Nodes[id].Parent], t.Nodes[id].Tokens)
		}
	}
	slices.SortStableFunc(p.batch.Mirrors, func(a, b device.Mirror) int { return cmp.Compare(a.Row, b.Row) })
	return &p.batch
}

// extend adds the rows that predict tokens after a strand. The first child goes on in
// its parent's partial page; each later one gets a page that mirrors it.
func (p *packer) extend(parent *strand, tokens []int32) *strand {
	b := &p.batch
	s := &strand{
		table: slices.Clone(parent.table), length: parent.length, last: parent.last,
		partial: slices.Clone(parent.partial),
	}
	if parent.continued && len(s.partial) > 0 {
		s.table[len(s.table)-1] = p.newPage()
		for _, row := range s.partial {
			b.Mirrors = append(b.Mirrors, device.Mirror{Row: row, Page: s.table[len(s.table)-1]})
		}
	}
	parent.continued = true
	for _, token := range tokens {
		if len(s.partial) == 0 {
			s.table = append(s.table, p.newPage())
		}
		s.partial = append(s.partial, int32(len(b.Rows)))
		if len(s.partial) == device.PageSize {
			s.partial = s.partial[:0]
		}
		b.Rows = append(b.Rows, device.Row{Token: s.last, Position: int32(s.length), Table: int32(len(b.Pages))})
		s.last, s.length = token, s.length+1
	}
	b.Pages = append(b.Pages, s.table...)
	return s
}

func (p *packer) newPage() int32 {
	p.pages++
	return p.pages - 1
}
