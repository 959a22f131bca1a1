package engine

import (
	"cmp"
	"slices"
	"time"

	"treepo/internal/device"
	"treepo/kvcache"
	"treepo/sampling"
)

// work is what a sequence is for: reading a prompt, or sampling a segment.
type work interface {
	// begin returns the table to start from.
	begin() *kvcache.Table
	// tokens returns those that need keys and values, as far as they are known.
	tokens() []int32
	// firstSample returns the position from which on each row is sampled.
	firstSample() int
	sample(position int) device.SampleRequest
	// take gets the results of a step's rows, and reports whether the work is done.
	take(results []device.SampleResult, table *kvcache.Table) bool
}

// A sequence is work and its pages. It holds none until its turn first comes.
type sequence struct {
	work
	table *kvcache.Table
	ran   bool // it has computed something since it last lost its pages
	done  bool
}

func (s *sequence) release() {
	if s.table != nil {
		s.table.Release()
	}
	s.ran = false
}

// A scheduledSeq is a sequence's part in a step.
type scheduledSeq struct {
	request       *request
	sequence      *sequence
	rows, samples int
}

// The scheduler decides what each step computes, and runs nothing. Work that is due earlier
// counts as older and comes first, for rows and for pages, so the oldest sequence always moves.
type scheduler struct {
	pages, maxSequences, prefillChunk int

	cache       *kvcache.Cache
	groups      []*group // oldest first
	requests    int      // that they belong to
	virtualTime float64  // the tokens that a request would have got by now, on an even share
	stats       Stats

	batch     device.Batch
	scheduled []scheduledSeq
	copies    []kvcache.Copy
}

func newScheduler(pages, maxSequences, prefillChunk int) *scheduler {
	return &scheduler{pages: pages, maxSequences: maxSequences, prefillChunk: prefillChunk, cache: kvcache.New(pages, device.PageSize)}
}

// ForgetPrefixes empties the cache. The sequences that had pages compute them again.
func (s *scheduler) ForgetPrefixes() {
	for _, g := range s.groups {
		g.release()
	}
	s.cache.Forget()
}

// Add queues a request's trees, each by when it would be done if the requests shared the engine evenly.
// So requests of one size keep their order, and a small one passes most of a large one.
func (s *scheduler) Add(req *request) {
	due := s.virtualTime
	for _, g := range req.groups {
		due += float64(g.cost)
		g.virtualFinish = due
		g.start(s.cache, &s.stats)
	}
	s.requests, req.queued = s.requests+1, len(req.groups)
	s.groups, req.groups = append(s.groups, req.groups...), nil
	slices.SortStableFunc(s.groups, func(a, b *group) int { return cmp.Compare(a.virtualFinish, b.virtualFinish) })
}

// Abort ends all the work.
func (s *scheduler) Abort() {
	for _, g := range s.groups {
		g.abort()
	}
	s.sweep()
}

// DropCancelled ends the work whose callers have left.
func (s *scheduler) DropCancelled() {
	for _, g := range s.groups {
		if err := g.request.ctx.Err(); err != nil {
			g.request.fail(err)
		}
	}
	s.sweep()
}

// Next returns the next step's batch. It may be empty. Call Advance in any case.
func (s *scheduler) Next() *device.Batch {
	s.DropCancelled()
	s.batch.Reset()
	clear(s.scheduled)
	s.scheduled, s.copies = s.scheduled[:0], s.copies[:0]
	s.fill()
	for _, c := range s.copies {
		s.batch.Copies = append(s.batch.Copies, device.PageCopy(c))
	}
	return &s.batch
}

// fill goes through the sequences in order, until the step or the cache is full. The
// rows of a tree come together, so that attention reads their shared pages once.
func (s *scheduler) fill() {
	slots, chunk, now := s.maxSequences, s.prefillChunk, time.Now()
	for age, g := range s.groups {
		for _, seq := range g.sequences {
			if slots--; slots < 0 {
				return
			}
			if _, reads := seq.work.(*prefill); reads && chunk == 0 {
				continue
			}
			if seq.table == nil {
				seq.table = seq.begin()
			}
			tokens := seq.tokens()
			seq.table.Reuse(tokens[:seq.firstSample()])
			left := len(tokens) - seq.table.Len()
			rows, spare := left, 0
			if left > 1 {
				// Leave each older sequence a page to grow into, or this would soon be preempted.
				if rows, spare = min(left, chunk), len(s.scheduled); rows == 0 {
					continue
				}
				chunk -= rows
			}
			if left > 0 && !s.makeRoom(age, seq, left, spare) {
				return
			}
			g.request.markStep(now)
			s.schedule(g.request, seq, rows)
		}
	}
}

// makeRoom frees pages until seq can hold so many more tokens with some to spare. It
// takes them from work that is younger than seq, the youngest first.
func (s *scheduler) makeRoom(age int, seq *sequence, tokens, spare int) bool {
	fits := func() bool { return seq.table.Needs(tokens)+spare <= s.cache.Available() }
	for _, g := range slices.Backward(s.groups[age:]) {
		if fits() {
			break
		}
		g.unpin()
		for _, victim := range slices.Backward(g.sequences) {
			if victim == seq || fits() {
				break
			}
			if victim.ran {
				s.stats.Preemptions++
			}
			victim.release()
		}
	}
	return fits()
}

// schedule adds a sequence's next rows to the batch.
func (s *scheduler) schedule(req *request, seq *sequence, rows int) {
	b, t := &s.batch, scheduledSeq{request: req, sequence: seq, rows: rows}
	if rows > 0 {
		s.copies, _ = seq.table.Reserve(rows, s.copies)
	}
	tokens, table, firstSample := seq.tokens(), int32(len(b.Pages)), seq.firstSample()
	b.Pages = append(b.Pages, seq.table.Pages()...)
	for position := seq.table.Len(); position < seq.table.Len()+rows; position++ {
		if position >= firstSample {
			sample := seq.sample(position)
			sample.Row = int32(len(b.Rows))
			b.SampleRequests = append(b.SampleRequests, sample)
			t.samples++
		}
		b.Rows = append(b.Rows, device.Row{Token: tokens[position], Position: int32(position), Table: table})
	}
	seq.ran = true
	s.scheduled = append(s.scheduled, t)
}

// Advance gives each sequence of the batch its results.
func (s *scheduler) Advance(results []device.SampleResult) {
	now := time.Now()
	for _, t := range s.scheduled {
		seq, own := t.sequence, results[:t.samples]
		results = results[t.samples:]
		seq.table.Commit(seq.tokens()[:seq.table.Len()+t.rows])
		if err := fault(own); err != nil {
			t.request.fail(err)
		}
		if t.request.ended() {
			continue
		}
		generated := s.stats.GeneratedTokens
		// Here the request's own text and options are at work, so a bug here ends only that request.
		if err := contain(func() error { seq.done = seq.take(own, seq.table); return nil }); err != nil {
			t.request.fail(err)
		} else if seq.done {
			seq.release()
		}
		if s.stats.GeneratedTokens > generated {
			t.request.markToken(now)
		}
	}
	if len(s.batch.Rows) > 0 {
		s.stats.Steps++
	}
	s.sweep()
}

func (s *scheduler) sweep() {
	s.groups = slices.DeleteFunc(s.groups, func(g *group) bool {
		if !g.sweep() {
			return false
		}
		if g.done {
			s.virtualTime += float64(g.cost) / float64(s.requests)
		}
		if g.request.queued--; g.request.queued == 0 {
			s.requests--
		}
		return true
	})
}

func fault(results []device.SampleResult) error {
	for i := range results {
		switch results[i].Fault {
		case device.NotFinite:
			return ErrDiverged
		case device.AllMasked:
			return sampling.Invalid("allowed_token_ids", "leaves no token once min_tokens and bad_words have banned theirs; allow more ids")
		}
	}
	return nil
}

func (s *scheduler) Stats() Stats {
	stats, sequences := s.stats, 0
	for _, g := range s.groups {
		sequences += len(g.sequences)
	}
	stats.Running = min(len(s.scheduled), sequences)
	stats.Waiting = sequences - stats.Running
	stats.PagesInUse, stats.PagesTotal = s.cache.InUse(), s.pages
	return stats
}
