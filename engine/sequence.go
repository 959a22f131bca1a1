package engine

import (
	"treepo/internal/device"
	"treepo/kvcache"
)

// work is what a sequence is for: a prompt's [prefill], or a segment's [decode].
type work interface {
	// begin returns the page table to start from.
	begin() *kvcache.Table
	// tokens returns those that need keys and values, as far as they are known.
	tokens() []int32
	// firstSample returns the position from which on each row is sampled.
	firstSample() int
	// appendSamples appends the sample requests of a position's row: from one to most of them.
	appendSamples(requests []device.SampleRequest, position, most int) []device.SampleRequest
	// width returns the number of answers that it serves. Each counts against the limit on sequences.
	width() int
	// end hands the finished work, and the table at its end, to its group.
	end(table *kvcache.Table)
}

// A sequence is work and its pages. It holds none until it is first scheduled.
type sequence struct {
	work
	table *kvcache.Table
	forks []*sequence // that have forked from it in this step
	ran   bool        // it has computed something since it last lost its pages
	done  bool
}

func (s *sequence) release() {
	if s.table != nil {
		s.table.Release()
	}
	s.ran = false
}

// finish ends a sequence whose work is whole.
// This runs the request's growth policy, so a panic ends only that request.
func (s *sequence) finish(req *request) {
	if req.ended() {
		return
	}
	req.fail(contain(func() error {
		s.end(s.table)
		return nil
	}))
	s.done = true
	s.release()
}

// A scheduledSeq is a sequence's part in a step.
type scheduledSeq struct {
	*sequence
	request       *request
	rows, samples int
	drafts        int // rows of draft tokens, after its own
	kept          int // how many of the rows advance its recurrent state
	slots         int // how much of max_num_seqs it takes
}

// An output is what a step gave a sequence.
type output struct {
	scheduledSeq
	generated int       // tokens
	finished  bool      // its prefill or its segment is whole
	again     bool      // not all its branches have drawn yet, so its last row must run again
	forks     []*decode // of the branches that drew other tokens
}
