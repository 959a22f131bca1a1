package engine

import (
	"slices"
	"unicode/utf8"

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

func (s *decode) begin() *kvcache.Table {
	from := s.forks[s.branch.Parent]
	s.path = from.path.fork()
	s.textStart = len(s.path.text)
	// With room for the segment, a step allocates nothing.
	room := min(s.branch.End-s.branch.Start, 1024)
	s.path.tokens, s.path.text = slices.Grow(s.path.tokens, room), slices.Grow(s.path.text, 4*room)
	s.segment = tree.Segment{TokenIDs: make([]int32, 0, room), Mask: make([]int32, 0, room), Logprobs: make([]float32, 0, room), Entropy: make([]float32, 0, room)}
	return from.table.Fork()
}

func (s *decode) tokens() []int32 { return s.path.tokens }

func (s *decode) firstSample() int { return len(s.path.tokens) - 1 }

func (s *decode) ownText() string { return string(s.path.text[s.textStart:]) }

func (s *decode) sample(int) device.SampleRequest {
	rules, response := s.request.rules, s.path.response()
	if len(response) == s.machine.ForceAt() && s.machine.Force(s.branch.ID, s.ownText()) {
		s.path.tagLeft = rules.tag
	}
	p := rules.sample
	if len(s.path.tagLeft) > 0 {
		p.Given = s.path.tagLeft[0]
		return p
	}
	s.banned = rules.banned(s.banned[:0], response)
	p.Uniform, p.Banned, p.Seen = s.branch.Key.Uniform(len(response)), s.banned, s.path.seen
	return p
}

func (s *decode) take(results []device.SampleResult, table *kvcache.Table) bool {
	if len(results) == 0 {
		return false
	}
	d, mask, segment := &results[0], int32(1), &s.segment
	if len(s.path.tagLeft) > 0 {
		mask = 0
	}
	segment.TokenIDs, segment.Mask = append(segment.TokenIDs, d.Token), append(segment.Mask, mask)
	segment.Logprobs, segment.Entropy = append(segment.Logprobs, d.Logprob), append(segment.Entropy, d.Entropy)
	if s.request.rules.sample.SumSquares {
		segment.SumPiSquared = append(segment.SumPiSquared, d.SumSquares)
	}
	s.stats.GeneratedTokens++

	before := len(s.path.text)
	end := s.path.extend(d.Token)
	last := end.reason != "" || len(s.path.response()) == s.branch.End
	if s.request.answers != nil {
		s.stream(d, end, last)
		s.offset += utf8.RuneCount(s.path.text[before:])
	}
	if last {
		segment.Text, segment.Tail, segment.Cut, segment.End = s.ownText(), s.path.tail(end), end.cut, end.reason
		s.branchGrown(s.branch, *segment, s.path, table)
	}
	return last
}

// stream sends a token of a plain answer, with the text that is now certain.
func (s *decode) stream(d *device.SampleResult, end ending, last bool) {
	token := newToken(d)
	token.Offset = s.offset
	piece := Answer{Tokens: []Token{token}, FinishReason: end.reason, StopString: end.stop}
	upTo, tail := s.path.settled(), ""
	if last {
		upTo, tail = len(s.path.text)-end.cut, s.path.tail(end)
	}
	switch {
	case last && end.reason == "":
		piece.FinishReason = tree.Length
	case end.reason == tree.Stop && end.stop == "":
		piece.StopToken = d.Token
	}
	piece.Text, s.sent = string(s.path.text[s.sent:upTo])+tail, upTo
	s.request.answers.stage(GenerateEvent{Index: s.index, Sample: s.branch.ID, Piece: piece})
}
