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
	// firstPick returns the position from which on each row needs a pick.
	firstPick() int
	pick(position int) device.Pick
	// take gets the draws of a step's rows, and reports whether the work is done.
	take(draws []device.Draw, table *kvcache.Table) bool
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

// A turn is a sequence's part in a step.
type turn struct {
	job         *job
	sequence    *sequence
	rows, picks int
}

// The scheduler decides what each step computes, and runs nothing. Work that is due earlier
// counts as older and comes first, for rows and for pages, so the oldest sequence always moves.
type scheduler struct {
	pages, maxSequences, prefillChunk int

	cache   *kvcache.Cache
	growths []*growth // oldest first
	jobs    int       // that they belong to
	clock   float64   // the tokens that a job would have got by now, on an even share
	stats   Stats

	batch  device.Batch
	turns  []turn
	copies []kvcache.Copy
}

func newScheduler(pages, maxSequences, prefillChunk int) *scheduler {
	return &scheduler{pages: pages, maxSequences: maxSequences, prefillChunk: prefillChunk, cache: kvcache.New(pages, device.PageSize)}
}

// ForgetPrefixes empties the cache. The sequences that had pages compute them again.
func (s *scheduler) ForgetPrefixes() {
	for _, g := range s.growths {
		g.release()
	}
	s.cache.Forget()
}

// Add queues a job's trees, each by when it would be done if the jobs shared the engine evenly.
// So jobs of one size keep their order, and a small one passes most of a large one.
func (s *scheduler) Add(j *job) {
	due := s.clock
	for _, g := range j.growths {
		due += float64(g.cost)
		g.due = due
		g.start(s.cache, &s.stats)
	}
	s.jobs, j.queued = s.jobs+1, len(j.growths)
	s.growths, j.growths = append(s.growths, j.growths...), nil
	slices.SortStableFunc(s.growths, func(a, b *growth) int { return cmp.Compare(a.due, b.due) })
}

// Abort ends all the work.
func (s *scheduler) Abort() {
	for _, g := range s.growths {
		g.abort()
	}
	s.sweep()
}

// DropCancelled ends the work whose callers have left.
func (s *scheduler) DropCancelled() {
	for _, g := range s.growths {
		if err := g.job.ctx.Err(); err != nil {
			g.job.fail(err)
		}
	}
	s.sweep()
}

// Next returns the next step's batch. It may be empty. Call Advance in any case.
func (s *scheduler) Next() *device.Batch {
	s.DropCancelled()
	s.batch.Reset()
	clear(s.turns)
	s.turns, s.copies = s.turns[:0], s.copies[:0]
	s.fill()
	for _, c := range s.copies {
		s.batch.Copies = append(s.batch.Copies, device.PageCopy(c))
	}
	return &s.batch
}

// fill goes through the sequences in order, until the step or the cache is full. The
// rows of a tree come together, so that attention reads their shared pages once.
func (s *scheduler) fill() {
	seats, prefill, now := s.maxSequences, s.prefillChunk, time.Now()
	for age, g := range s.growths {
		for _, seq := range g.sequences {
			if seats--; seats < 0 {
				return
			}
			if _, reads := seq.work.(*reader); reads && prefill == 0 {
				continue
			}
			if seq.table == nil {
				seq.table = seq.begin()
			}
			tokens := seq.tokens()
			seq.table.Reuse(tokens[:seq.firstPick()])
			left := len(tokens) - seq.table.Len()
			rows, spare := left, 0
			if left > 1 {
				// Leave each older sequence a page to grow into, or this would soon be preempted.
				if rows, spare = min(left, prefill), len(s.turns); rows == 0 {
					continue
				}
				prefill -= rows
			}
			if left > 0 && !s.makeRoom(age, seq, left, spare) {
				return
			}
			g.job.markStep(now)
			s.seat(g.job, seq, rows)
		}
	}
}

// makeRoom frees pages until seq can hold so many more tokens with some to spare. It
// takes them from work that is younger than seq, the youngest first.
func (s *scheduler) makeRoom(age int, seq *sequence, tokens, spare int) bool {
	fits := func() bool { return seq.table.Needs(tokens)+spare <= s.cache.Available() }
	for _, g := range slices.Backward(s.growths[age:]) {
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

// seat adds a sequence's next rows to the batch.
func (s *scheduler) seat(j *job, seq *sequence, rows int) {
	b, t := &s.batch, turn{job: j, sequence: seq, rows: rows}
	if rows > 0 {
		s.copies, _ = seq.table.Reserve(rows, s.copies)
	}
	tokens, table, firstPick := seq.tokens(), int32(len(b.Pages)), seq.firstPick()
	b.Pages = append(b.Pages, seq.table.Pages()...)
	for position := seq.table.Len(); position < seq.table.Len()+rows; position++ {
		if position >= firstPick {
			pick := seq.pick(position)
			pick.Row = int32(len(b.Rows))
			b.Picks = append(b.Picks, pick)
			t.picks++
		}
		b.Rows = append(b.Rows, device.Row{Token: tokens[position], Position: int32(position), Table: table})
	}
	seq.ran = true
	s.turns = append(s.turns, t)
}

// Advance gives each sequence of the batch its draws.
func (s *scheduler) Advance(draws []device.Draw) {
	now := time.Now()
	for _, t := range s.turns {
		seq, own := t.sequence, draws[:t.picks]
		draws = draws[t.picks:]
		seq.table.Commit(seq.tokens()[:seq.table.Len()+t.rows])
		if err := fault(own); err != nil {
			t.job.fail(err)
		}
		if t.job.ended() {
			continue
		}
		generated := s.stats.GeneratedTokens
		// Here the request's own text and options are at work, so a bug here ends only that request.
		if err := contain(func() error { seq.done = seq.take(own, seq.table); return nil }); err != nil {
			t.job.fail(err)
		} else if seq.done {
			seq.release()
		}
		if s.stats.GeneratedTokens > generated {
			t.job.markToken(now)
		}
	}
	if len(s.batch.Rows) > 0 {
		s.stats.Steps++
	}
	s.sweep()
}

func (s *scheduler) sweep() {
	s.growths = slices.DeleteFunc(s.growths, func(g *growth) bool {
		if !g.sweep() {
			return false
		}
		if g.done {
			s.clock += float64(g.cost) / float64(s.jobs)
		}
		if g.job.queued--; g.job.queued == 0 {
			s.jobs--
		}
		return true
	})
}

func fault(draws []device.Draw) error {
	for i := range draws {
		switch draws[i].Fault {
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
	for _, g := range s.growths {
		sequences += len(g.sequences)
	}
	stats.Running = min(len(s.turns), sequences)
	stats.Waiting = sequences - stats.Running
	stats.PagesInUse, stats.PagesTotal = s.cache.InUse(), s.pages
	return stats
}
