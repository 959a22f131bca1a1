package learner

import (
	"cmp"
	"slices"

	"treepo/internal/device"
)

// A query is one id that is scored after one row of a micro-batch, however many of the caller's tokens ask for it.
type query struct {
	tree, row int
	mask      []uint32
	uses      []use // all have the same id
}

// A use is a token of the caller's tree, or one of that token's targets.
type use struct {
	position
	target int
	id     int32
}

// queriesOf lists what a micro-batch scores, row by row. The idle rows come last, so that they fill slices of the head
// which need no backward pass.
func (s *sweep) queriesOf(pieces []piece) []query {
	var active, idle []query
	var uses []use // the memory of all queries
	shared := sharedRows(s.trees, pieces)
	row := shared
	for _, p := range pieces {
		nodes := s.trees[p.tree].Nodes
		row += p.rows - shared
		for _, id := range p.nodes {
			row -= len(nodes[id].Tokens)
		}
		for _, id := range p.nodes {
			for at := range nodes[id].Tokens {
				q, first, list := query{tree: p.tree, row: row}, len(uses), &idle
				if nodes[id].Masks != nil && !s.config.Scalar { // a mask is over the actor's vocabulary
					q.mask = nodes[id].Masks[at]
				}
				for _, origin := range s.origins[p.tree][id] {
					n := &s.given[p.tree].Nodes[origin.node]
					origin.index += at
					uses = n.appendUses(uses, origin)
					if n.Idle == nil || !n.Idle[origin.index] {
						list = &active
					}
				}
				*list = appendByID(*list, q, uses[first:])
				row++
			}
		}
	}
	return append(active, idle...)
}

// appendUses appends what is scored at a position, which is in n.
func (n *Node) appendUses(uses []use, p position) []use {
	if n.Targets == nil {
		return append(uses, use{position: p, id: n.Tokens[p.index]})
	}
	for target, id := range n.Targets[p.index] {
		uses = append(uses, use{p, target, id})
	}
	return uses
}

// appendByID appends a copy of q for each distinct id among the uses, which it sorts.
func appendByID(queries []query, q query, uses []use) []query {
	slices.SortStableFunc(uses, func(a, b use) int { return cmp.Compare(a.id, b.id) })
	for len(uses) > 0 {
		same := 1
		for same < len(uses) && uses[same].id == uses[0].id {
			same++
		}
		q.uses, uses = uses[:same], uses[same:]
		queries = append(queries, q)
	}
	return queries
}

// appendRequests appends the sample request of each query.
func (s *sweep) appendRequests(requests []device.SampleRequest, queries []query) []device.SampleRequest {
	for i, q := range queries {
		requests = append(requests, device.SampleRequest{
			Row: int32(q.row), SameRow: i > 0 && queries[i-1].row == q.row, Given: q.uses[0].id, Mask: q.mask,
			Temperature: s.temperature, Report: device.Tempered,
		})
	}
	return requests
}
