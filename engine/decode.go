package engine

import (
	"slices"

	"treepo/internal/device"
	"treepo/kvcache"
	"treepo/tree"
)

// A decode is the work of a branch's sequence: it generates one segment.
type decode struct {
	*group
	branch    tree.Branch
	path      path
	segment   tree.Segment
	textStart int     // where the segment's text starts in the path's
	banned    []int32 // the last sample's

	// Of a streamed answer: the bytes of text that have gone out, and the code points so far.
	sent, offset int
}

func (d *decode) begin() *kvcache.Table {
	from := d.forks[d.branch.Parent]
	d.path = from.path.fork()
	d.textStart = len(d.path.text)
	// With room for the segment, a step allocates nothing.
	room := min(d.branch.End-d.branch.Start, 1024)
	d.path.tokens, d.path.text = slices.Grow(d.path.tokens, room), slices.Grow(d.path.text, 4*room)
	d.segment = tree.Segment{
		TokenIDs: make([]int32, 0, room), Mask: make([]int32, 0, room), Logprobs: make([]float32, 0, room),
		Entropy: make([]float32, 0, room),
	}
	return from.table.Fork()
}

func (d *decode) tokens() []int32 { return d.path.tokens }

func (d *decode) firstSample() int { return len(d.path.tokens) - 1 }

func (d *decode) ownText() string { return string(d.path.text[d.textStart:]) }

func (d *decode) sample(int) device.SampleRequest {
	rules, response := d.request.rules, d.path.response()
	if len(response) == d.machine.ForceAt() && d.machine.Force(d.branch.ID, d.ownText()) {
		d.path.tagLeft = rules.tag
	}
	p := rules.sample
	if len(d.path.tagLeft) > 0 {
		p.Given = d.path.tagLeft[0]
		return p
	}
	d.banned = rules.banned(d.banned[:0], response)
	p.Uniform, p.Banned, p.Seen = d.branch.Key.Uniform(len(response)), d.banned, d.path.seen
	return p
}

// append adds a sampled or forced token to the segment and the path, and reports whether it was forced.
func (d *decode) append(r *device.SampleResult) (forced bool) {
	forced = d.path.append(r.Token)
	mask := int32(1)
	if forced {
		mask = 0
	}
	s := &d.segment
	s.TokenIDs = append(s.TokenIDs, r.Token)
	s.Mask = append(s.Mask, mask)
	s.Logprobs = append(s.Logprobs, r.Logprob)
	s.Entropy = append(s.Entropy, r.Entropy)
	if d.request.rules.sample.SumSquares {
		s.SumPiSquared = append(s.SumPiSquared, r.SumSquares)
	}
	return forced
}

// full reports whether the segment has all the tokens that its branch allows.
func (d *decode) full() bool { return len(d.path.response()) == d.branch.End }

func (d *decode) end(table *kvcache.Table) { d.segmentEnded(d.branch, d.segment, d.path, table) }
