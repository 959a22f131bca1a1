package cpu

import (
	"sync/atomic"

	"treepo/internal/device/cpu/kernel"
)

const (
	// A helper fetches at most lookAheadTerms, which its L2 cache holds, and looks for a task after each fetchTerms.
	lookAheadTerms = 256 << 10 / 2
	fetchTerms     = 2 << 10 / 2
)

// A lookAhead has idle helpers fetch the start of their share of the next int8 weight. A step of a few rows is bound by
// memory, which would otherwise rest while one thread does the small operations between two matmuls.
// It changes no result.
type lookAhead struct {
	kernels  *kernel.Set
	last     *matrix
	upcoming atomic.Pointer[matrix] // or nil
	cursors  []cursor               // by worker
}

// A cursor is what a helper has yet to fetch of a weight.
type cursor struct {
	of   *matrix
	rest []kernel.Term
	_    [2 * cacheLine]byte
}

// begin notes a matmul, and expects the same one to follow it as the last time.
func (a *lookAhead) begin(weight *matrix, rows int) {
	if !weight.isInt8() {
		return
	}
	if a.last != nil {
		a.last.next = weight
	}
	a.last = weight
	if rows > cheapRows { // all threads share the small operations
		a.upcoming.Store(nil)
	} else {
		a.upcoming.Store(weight.next)
	}
}

// fetch reads a little, and reports whether there is more.
func (a *lookAhead) fetch(worker int) bool {
	m, c := a.upcoming.Load(), &a.cursors[worker]
	if m == nil {
		return false
	}
	if c.of != m {
		w := m.asPanels()
		first, end := ceil(w.count*worker, len(a.cursors)), ceil(w.count*(worker+1), len(a.cursors))
		c.of, c.rest = m, within(w.data[:end*w.stride], first*w.stride, lookAheadTerms)
	}
	if n := min(len(c.rest), fetchTerms); n > 0 {
		a.kernels.Skim(c.rest[:n])
		c.rest = c.rest[n:]
	}
	return len(c.rest) > 0
}
