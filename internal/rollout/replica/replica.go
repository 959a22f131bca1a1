// Package replica spreads rollouts over remote servers that hold the same weights. A tree depends on its seed and
// not on its server, so a tree that one server loses is grown again on another. The package knows nothing of
// rewards, agents or training.
package replica

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"treepo/engine"
	"treepo/internal/client"
)

const (
	// answersEach bounds the trajectories in flight on one server. It is enough to keep the server's batches full.
	answersEach = 1024
	// A busy server's health is checked every healthEvery. It is out once a check fails or takes healthWait.
	healthEvery, healthWait = 5 * time.Second, time.Minute
)

// errSilent is the failure of a server that has not answered a health check in time.
var errSilent = errors.New("it has stopped answering")

// A Pool is a set of servers. Calls of [Pool.Sample] may overlap each other, but not a [Pool.Push].
type Pool struct {
	servers []*server
	notef   func(format string, args ...any)
	// unplaced makes new groups queue until the pool has room, so that each goes to the server that is free first.
	unplaced *semaphore.Weighted

	life     context.Context // ends with Close
	end      context.CancelFunc
	watchers sync.WaitGroup

	mu    sync.Mutex
	homes map[int64]*server // by group: the server whose prefix cache holds the group's tokens
}

type server struct {
	*client.Client
	slots    *semaphore.Weighted // of answersEach
	load     atomic.Int64        // trajectories running or waiting for a slot, and 1 for a push
	numerics *string             // nil until the server has answered
	version  int64               // of the last push
	// silent keeps the server out of pushes, each of which would wait for it in vain, until it passes a health check.
	silent atomic.Bool

	groups int   // placed here since the last push; guarded by the pool's mutex
	duty   *duty // replaced only by a push, under that mutex
}

// A duty is a server's time in service. It ends, and cancels the calls in flight, when the server fails.
type duty struct {
	context.Context
	end     context.CancelCauseFunc
	warning sync.Once
}

// New returns a pool of the servers at the addresses. Their API key is read from [client.KeyVariable].
func New(addresses []string, notef func(format string, args ...any)) (*Pool, error) {
	return newPool(addresses, notef, healthEvery, healthWait)
}

func newPool(addresses []string, notef func(string, ...any), every, wait time.Duration) (*Pool, error) {
	p := &Pool{
		notef: notef, unplaced: semaphore.NewWeighted(int64(answersEach * len(addresses))), homes: map[int64]*server{},
	}
	p.life, p.end = context.WithCancel(context.Background())
	for _, address := range addresses {
		c, err := client.New(address, os.Getenv(client.KeyVariable), answersEach)
		if err != nil {
			p.Close()
			return nil, err
		}
		s := &server{Client: c, slots: semaphore.NewWeighted(answersEach)}
		p.enlist(s)
		p.servers = append(p.servers, s)
		p.watchers.Go(func() { p.watch(s, every, wait) })
	}
	return p, nil
}

// Close stops the health checks and frees the connections.
func (p *Pool) Close() {
	p.end()
	p.watchers.Wait()
	for _, s := range p.servers {
		s.Close()
	}
}

// enlist returns the server's duty, which is a new one if the server was out.
func (p *Pool) enlist(s *server) (d *duty, wasOut bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	wasOut = s.duty == nil || s.duty.Err() != nil
	if wasOut {
		s.duty = new(duty)
		s.duty.Context, s.duty.end = context.WithCancelCause(p.life)
	}
	return s.duty, wasOut
}

// run does some work on the server, and cancels it if the duty ends.
func (d *duty) run(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d, cancel)()
	return work(ctx)
}

// watch checks the server's health while it is busy or silent, since a machine that has gone closes no connection.
func (p *Pool) watch(s *server, every, wait time.Duration) {
	for {
		select {
		case <-p.life.Done():
			return
		case <-time.After(every):
		}
		if s.load.Load() == 0 && !s.silent.Load() {
			continue
		}
		p.mu.Lock()
		d := s.duty
		p.mu.Unlock()
		check, cancel := context.WithTimeoutCause(p.life, wait, errSilent)
		err := s.Call(check, http.MethodGet, "/health", nil, new(struct{}))
		if err == nil { // A push needs this route too.
			err = s.Call(check, http.MethodGet, "/server_info", nil, new(struct{}))
		}
		if err != nil {
			err = cmp.Or(context.Cause(check), err)
			s.silent.CompareAndSwap(false, errors.Is(err, errSilent))
			d.end(err)
		} else {
			s.silent.Store(false)
		}
		cancel()
	}
}

// Weights are safetensors files.
type Weights struct {
	Version int64
	Model   func() ([]byte, error) // called at most once
	// With an adapter, a server that has had the model gets only the adapter.
	Adapter   []byte
	LoRAAlpha float64
	RSLoRA    bool
}

// Push sends the weights to each server that lacks them, which brings back a server that was out.
// It fails only if no server has them.
func (p *Pool) Push(ctx context.Context, w Weights) error {
	w.Model = sync.OnceValues(w.Model)
	clear(p.homes) // New weights empty the prefix caches.
	var pushes sync.WaitGroup
	for _, s := range p.servers {
		s.groups = 0
		if s.silent.Load() {
			s.duty.end(errSilent) // It must not sample on the weights of an earlier push.
			continue
		}
		if s.version == w.Version && s.duty.Err() == nil {
			continue
		}
		pushes.Go(func() {
			s.load.Add(1)
			defer s.load.Add(-1)
			d, wasOut := p.enlist(s)
			if wasOut {
				s.version = 0
			}
			if err := d.run(ctx, func(ctx context.Context) error { return s.push(ctx, w) }); err != nil {
				d.end(err)
			}
			s.version = w.Version
			switch err := context.Cause(d); {
			case err == nil && wasOut:
				p.notef("the replica %v is back", s)
			case err != nil && !wasOut && ctx.Err() == nil:
				p.notef("warning: the replica %v is out until it takes weights again: %v", s, err)
			}
		})
	}
	pushes.Wait()
	return p.allOut()
}

// allOut returns every server's failure, or nil if some server is in service.
func (p *Pool) allOut() error {
	var failures []error
	for _, s := range p.servers {
		if s.duty.Err() == nil {
			return nil
		}
		failures = append(failures, fmt.Errorf("%v: %w", s, context.Cause(s.duty)))
	}
	return fmt.Errorf("no replica is left:\n%w", errors.Join(failures...))
}

func (s *server) push(ctx context.Context, w Weights) error {
	var info struct {
		Numerics string `json:"numerics"`
		Version  int64  `json:"weight_version"`
	}
	if err := s.Call(ctx, http.MethodGet, "/server_info", nil, &info); err != nil {
		return err
	}
	s.numerics = &info.Numerics
	path := fmt.Sprintf("/v1/weights?update=%s&weight_version=%d", rand.Text(), w.Version)
	if w.Adapter == nil || s.version == 0 || info.Version != s.version {
		model, err := w.Model()
		if err == nil {
			err = s.Call(ctx, http.MethodPost, path+"&commit=false", model, new(struct{}))
		}
		if err != nil {
			return err
		}
	}
	if w.Adapter != nil {
		path += fmt.Sprintf("&lora_alpha=%s&use_rslora=%v",
			strings.ReplaceAll(fmt.Sprint(w.LoRAAlpha), "+", ""), w.RSLoRA)
	}
	return s.Call(ctx, http.MethodPost, path, w.Adapter, new(struct{}))
}

// SameBits reports whether each server that has answered has the given [engine.Info.Numerics].
func (p *Pool) SameBits(numerics string) bool {
	for _, s := range p.servers {
		if s.numerics != nil && *s.numerics != numerics {
			return false
		}
	}
	return true
}

type groupKey struct{}

// WithGroup marks the calls of [Pool.Sample] that share a prefix, such as the turns of one prompt's episodes, so
// that they go to the same server and hit its prefix cache. Without it, the seed of the resumed tree is the group.
func WithGroup(ctx context.Context, group int64) context.Context {
	return context.WithValue(ctx, groupKey{}, group)
}

// Sample grows the tree of a request's one prompt on the weights of the last push. The request must have a Resume.
// If the server fails, the tree is grown again on another. Sample fails if none is left, or with a
// [client.Refusal] if the request itself is at fault.
func (p *Pool) Sample(ctx context.Context, r engine.RolloutRequest) (t engine.Rollout, err error) {
	group, named := ctx.Value(groupKey{}).(int64)
	if !named {
		group = r.Resume[0].Seed
	}
	width := int64(min(max(r.Tree.MaxWidth, 1), answersEach))
	p.mu.Lock()
	placed := p.homes[group] != nil
	p.mu.Unlock()
	if !placed {
		if err := p.unplaced.Acquire(ctx, width); err != nil {
			return t, err
		}
		defer p.unplaced.Release(width)
	}
	for {
		s, err := p.place(group, width)
		if err != nil {
			return t, err
		}
		err = s.duty.run(ctx, func(ctx context.Context) (err error) {
			t, err = s.sample(ctx, r, width)
			return err
		})
		s.load.Add(-width)
		if refusal, ok := errors.AsType[*client.Refusal](err); err == nil || ok && refusal.Mistake() {
			return t, err
		}
		if ctx.Err() != nil {
			return t, ctx.Err()
		}
		s.duty.end(err)
		s.duty.warning.Do(func() {
			p.notef("warning: the replica %v is out, and the others grow its trees: %v", s, context.Cause(s.duty))
		})
	}
}

// place adds width to the load of the group's server. A group that has no live server gets the least loaded one.
func (p *Pool) place(group, width int64) (*server, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	home := p.homes[group]
	if home == nil || home.duty.Err() != nil {
		home = nil
		for _, s := range p.servers {
			if s.duty.Err() == nil &&
				(home == nil || cmp.Or(int(s.load.Load()-home.load.Load()), s.groups-home.groups) < 0) {
				home = s
			}
		}
		if home == nil {
			return nil, p.allOut()
		}
		p.homes[group] = home
		home.groups++
	}
	home.load.Add(width)
	return home, nil
}

func (s *server) sample(ctx context.Context, r engine.RolloutRequest, width int64) (engine.Rollout, error) {
	if err := s.slots.Acquire(ctx, width); err != nil {
		return engine.Rollout{}, err
	}
	defer s.slots.Release(width)
	t, version, err := s.Rollout(ctx, r)
	if err == nil && version != s.version {
		err = fmt.Errorf("it serves weight version %d, and this run gave it %d; let no other run use it",
			version, s.version)
	}
	return t, err
}
