package cpu

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// spinTime is how long an idle worker looks for work before it sleeps. A step has
// hundreds of jobs, many shorter than the time that a thread takes to wake.
const spinTime = 500 * time.Microsecond

// A job is tasks that may run in any order, on any worker.
type job interface{ run(task, worker int) }

// A jobFunc is a job that costs an allocation, so the operations of a decoding step avoid it.
type jobFunc func(task, worker int)

func (f jobFunc) run(task, worker int) { f(task, worker) }

// A pool runs jobs on its caller, who is worker 0, and on helper goroutines. Each
// worker has a share of adjacent tasks, so that it streams through memory, and then
// takes from the far end of the others' shares. A job waits for its tasks and not
// for workers: one that the system has not scheduled holds nothing up.
type pool struct {
	job    job // read only after claiming a task, which keeps it from changing
	shares []share
	jobs   uint64 // so far
	helper sync.WaitGroup
	// idle does a little optional work on a helper that has no task, and reports whether there is more. It may be nil.
	idle func(worker int) bool

	_      [cacheLine]byte
	left   atomic.Int64
	_      [cacheLine]byte
	epoch  atomic.Uint64
	closed atomic.Bool
}

type share struct {
	tasks  atomic.Uint64 // first<<32 | end
	asleep atomic.Bool
	wake   chan struct{}
	_      [2 * cacheLine]byte
}

func newPool(threads int, idle func(worker int) bool) *pool {
	p := &pool{shares: make([]share, threads), idle: idle}
	for w := 1; w < threads; w++ {
		p.shares[w].wake = make(chan struct{}, 1)
		p.helper.Go(func() { p.help(w) })
	}
	return p
}

// do runs tasks 0 to n-1 of j, and returns when all are done.
func (p *pool) do(n int, j job) {
	p.jobs++
	if n <= 1 || len(p.shares) == 1 {
		for task := range n {
			j.run(task, 0)
		}
		return
	}
	p.job = j
	p.left.Store(int64(n))
	for w := range p.shares {
		p.shares[w].tasks.Store(uint64(ceil(n*w, len(p.shares)))<<32 | uint64(ceil(n*(w+1), len(p.shares))))
	}
	p.announce()
	p.work(0)
	for spins := 1; p.left.Load() > 0; spins++ {
		if spins%(1<<16) == 0 {
			runtime.Gosched()
		}
	}
}

func (p *pool) announce() {
	p.epoch.Add(1)
	for w := range p.shares {
		if s := &p.shares[w]; s.asleep.Load() && s.asleep.Swap(false) {
			s.wake <- struct{}{}
		}
	}
}

func (p *pool) work(worker int) {
	done := 0
	for i := range p.shares {
		s := &p.shares[(worker+i)%len(p.shares)]
		for task, ok := s.claim(i == 0); ok; task, ok = s.claim(i == 0) {
			p.job.run(task, worker)
			done++
		}
	}
	if done > 0 {
		p.left.Add(int64(-done))
	}
}

// claim takes the share's first task for its owner, and its last for another.
func (s *share) claim(owner bool) (task int, ok bool) {
	for {
		tasks := s.tasks.Load()
		first, end := int(tasks>>32), int(uint32(tasks))
		switch {
		case first == end:
			return 0, false
		case owner && s.tasks.CompareAndSwap(tasks, tasks+1<<32):
			return first, true
		case !owner && s.tasks.CompareAndSwap(tasks, tasks-1):
			return end - 1, true
		}
	}
}

func (p *pool) help(worker int) {
	for seen := uint64(0); ; {
		for more := p.idle != nil; more && p.epoch.Load() == seen; {
			more = p.idle(worker)
		}
		p.await(&p.shares[worker], seen)
		seen = p.epoch.Load()
		if p.closed.Load() {
			return
		}
		p.work(worker)
	}
}

// await returns once there may be a job newer than seen.
func (p *pool) await(s *share, seen uint64) {
	for start := time.Now(); time.Since(start) < spinTime; runtime.Gosched() {
		for range 1 << 14 {
			if p.epoch.Load() != seen {
				return
			}
		}
	}
	s.asleep.Store(true)
	// Whoever clears the flag owes the wake-up, so none is lost and none is left over.
	if p.epoch.Load() == seen || !s.asleep.Swap(false) {
		<-s.wake
	}
}

func (p *pool) close() {
	p.closed.Store(true)
	p.announce()
	p.helper.Wait()
}
