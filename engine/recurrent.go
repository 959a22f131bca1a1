package engine

import (
	"cmp"

	"treepo/internal/device"
	"treepo/tree"
)

// Scheduling for linear attention. A sequence has one recurrent state, which cannot be rewound. So a row that may be
// rejected, such as a draft token's, runs on a copy of the state; if it is accepted, it runs again in the next step.

// tokensPerState divides the cache's memory: it has pages for this many tokens for each recurrent state.
const tokensPerState = 1024

// states returns how many recurrent states a cache of budget bytes has. It leaves pages for the longest path.
func (o Options) states(budget int64, trained int, pageBytes, stateBytes int64) int {
	if stateBytes == 0 {
		return 0
	}
	even := budget / (stateBytes + pagesFor(min(tokensPerState, cmp.Or(o.MaxModelLen, trained)))*pageBytes)
	spare := (budget - pagesFor(o.MaxModelLen)*pageBytes) / stateBytes
	return int(max(1, min(even, spare, 4*int64(o.MaxNumSeqs)+64)))
}

// snapshotTokens is the distance between the snapshots along a path. A prompt also has one at its last full page.
const snapshotTokens = 8 * device.PageSize

// lastSnapshot returns the last position up to end at which a sequence's state is worth keeping.
func lastSnapshot(seq *sequence, end int) int {
	if _, isPrefill := seq.work.(*prefill); isPrefill {
		if lastPage := len(seq.tokens()) / device.PageSize * device.PageSize; lastPage <= end {
			return lastPage
		}
	}
	return end / snapshotTokens * snapshotTokens
}

// catchingUp reports whether a sequence's rows only run its accepted drafts again, and then its last token.
func (s *scheduler) catchingUp(seq *sequence, rows int) bool {
	_, decodes := seq.work.(*decode)
	return s.states > 0 && decodes && rows <= 1+s.maxDrafts
}

// stopAtSnapshot cuts a sequence's rows so that they end where a snapshot is taken, if they pass such a place.
func (s *scheduler) stopAtSnapshot(seq *sequence, rows int) int {
	if at := seq.table.Len(); s.states > 0 && !s.catchingUp(seq, rows) && lastSnapshot(seq, at+rows) > at {
		return lastSnapshot(seq, at+rows) - at
	}
	return rows
}

// statesWanted returns the most recurrent states that a group may still need at one time.
func (g *group) statesWanted() (n int) {
	if g.round == nil || g.branching {
		return g.width
	}
	for _, seq := range g.sequences {
		n += seq.width()
	}
	return n
}

// scheduleRun adds the recurrence over the rows of a sequence, which are the batch's last.
func (s *scheduler) scheduleRun(seq *scheduledSeq) {
	s.batch.StateCopies = seq.table.ReserveState(s.batch.StateCopies)
	seq.kept = seq.rows
	if d, ok := seq.work.(*decode); ok && seq.samples > 0 && len(d.drawn)+seq.samples < len(d.branches) {
		seq.kept-- // the last row must run again, for the other branches
	}
	rows := seq.rows + seq.drafts
	run := device.Run{
		First: int32(len(s.batch.Rows) - rows), Rows: int32(rows), Kept: int32(seq.kept),
		Parent: device.None, From: seq.table.State(), To: seq.table.State(),
	}
	if seq.table.Len() == 0 {
		run.From = device.None
	}
	s.batch.Runs = append(s.batch.Runs, run)
}

// commitState is Commit for a sequence with a state.
func commitState(o *output) {
	end := o.table.Len() + o.kept
	o.table.Commit(o.tokens()[:end])
	if o.kept > 0 && lastSnapshot(o.sequence, end) == end {
		o.table.Snapshot()
	}
}

// handOverStates gives a new round's sequences their parents' states at once, so that the forks need not hold them.
func (g *group) handOverStates() {
	for _, seq := range g.sequences {
		if seq.table == nil {
			seq.table = seq.begin()
		}
	}
	for id := tree.Prompt; id <= g.round[len(g.round)-1].ID; id++ {
		if f := g.forks[id]; f != nil {
			f.table.Loosen()
		}
	}
}
