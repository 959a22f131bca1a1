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

// answersEach bounds the trajectories in flight on one server. It is enough to keep the server's batches full.
const answersEach = 1024

// errSilent is the failure of a server that has not answered a health check in time.
var errSilent = errors.New("it has stopped answering")

// A Pool is a set of servers. Calls of [Pool.Sample] may overlap each other, but not a [Pool.Push].
type Pool struct {
	servers []*server
	notef   func(format string, args ...any)
	// unplaced makes new groups queue until the pool has room, so that each goes to the server that is free first.
	unplaced *semaphore.Weighted

	// A busy server's health is checked every healthEvery. It is out once a check fails or takes healthWait.
	healthEvery, healthWait time.Duration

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
	out      atomic.Bool         // the user has been warned of its failure
	// silent keeps the server out of pushes, each of which would wait for it in vain, until it passes a health check.
	silent atomic.Bool

	// duty lasts from a push until the server fails, which cancels the calls in flight.
	duty context.Context
	end  context.CancelCauseFunc
}

// New returns a pool of the servers at the addresses. Their API key is read from [client.KeyVariable].
func New(addresses []string, notef func(format string, args ...any)) (*Pool, error) {
	p := &Pool{
		notef: notef, unplaced: semaphore.NewWeighted(int64(answersEach * len(addresses))), homes: map[int64]*server{},
		healthEvery: 5 * time.Second, healthWait: time.Minute,
	}
	p.life, p.end = context.WithCancel(context.Background())
	for _, address := range addresses {
		c, err := client.New(address, os.Getenv(client.KeyVariable), answersEach)
		if err != nil {
			return nil, err
		}
		s := &server{Client: c, slots: semaphore.NewWeighted(answersEach)}
		s.duty, s.end = context.WithCancelCause(p.life)
		s.end(errors.New("it has been sent no weights"))
		p.servers = append(p.servers, s)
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

// takeOut ends a server's duty, and warns once until the server is back.
func (p *Pool) takeOut(s *server, end context.CancelCauseFunc, err error) {
	defer end(err)
	if !errors.Is(err, context.Canceled) && !s.out.Swap(true) {
		p.notef("warning: the replica %v is out, and the others grow its trees until it is back: %v", s, err)
	}
}

// run does some work on the server, and cancels it if the server fails.
func (s *server) run(ctx context.Context, work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.duty, cancel)()
	return work(ctx)
}

// watch checks the server's health during a duty, since a machine that has gone closes no connection.
// It goes on checking a silent server until that answers.
func (p *Pool) watch(duty context.Context, end context.CancelCauseFunc, s *server) {
	var err error
	for duty.Err() == nil && err == nil {
		err = p.checkHealth(duty, s)
	}
	if duty.Err() != nil {
		return
	}
	s.silent.Store(errors.Is(err, errSilent))
	p.takeOut(s, end, err)
	for p.life.Err() == nil && s.silent.Load() {
		s.silent.Store(p.checkHealth(p.life, s) != nil)
	}
}

// checkHealth waits until a check is due, and makes it unless the server is idle.
func (p *Pool) checkHealth(ctx context.Context, s *server) error {
	select {
	case <-ctx.Done():
	case <-time.After(p.healthEvery):
	}
	if s.load.Load() == 0 && !s.silent.Load() {
		return nil
	}
	check, cancel := context.WithTimeoutCause(ctx, p.healthWait, errSilent)
	defer cancel()
	for _, path := range []string{"/health", "/server_info"} { // A push needs the second.
		if err := s.Call(check, http.MethodGet, path, nil, new(struct{})); err != nil {
			return cmp.Or(context.Cause(check), err)
		}
	}
	return nil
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
		if s.silent.Load() || s.Version == w.Version && s.duty.Err() == nil {
			continue
		}
		if s.duty.Err() != nil {
			duty, end := context.WithCancelCause(p.life)
			s.duty, s.end, s.Version = duty, end, 0
			p.watchers.Go(func() { p.watch(duty, end, s) })
		}
		pushes.Go(func() {
			s.load.Add(1)
			defer s.load.Add(-1)
			if err := s.run(ctx, func(ctx context.Context) error { return s.push(ctx, w) }); err != nil {
				p.takeOut(s, s.end, err)
			} else if s.out.Swap(false) {
				p.notef("the replica %v is back", s)
			}
			s.Version = w.Version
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
	if w.Adapter == nil || s.Version == 0 || info.Version != s.Version {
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
		err = s.run(ctx, func(ctx context.Context) (err error) {
			if err := s.slots.Acquire(ctx, width); err != nil {
				return err
			}
			defer s.slots.Release(width)
			t, err = s.Sample(ctx, r)
			return err
		})
		s.load.Add(-width)
		if refusal, ok := errors.AsType[*client.Refusal](err); err == nil || ok && refusal.Mistake() {
			return t, err
		}
		if ctx.Err() != nil {
			return t, ctx.Err()
		}
		p.takeOut(s, s.end, err)
	}
}

// place adds width to the load of the group's server. A group that has no live server gets the least loaded one.
func (p *Pool) place(group, width int64) (*server, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	home := p.homes[group]
	if home == nil || home.duty.Err() != nil {
		home = nil
		for i := range p.servers {
			s := p.servers[(len(p.homes)+i)%len(p.servers)] // Ties go to the servers in turn.
			if s.duty.Err() == nil && (home == nil || s.load.Load() < home.load.Load()) {
				home = s
			}
		}
		if home == nil {
			return nil, p.allOut()
		}
		p.homes[group] = home
	}
	home.load.Add(width)
	return home, nil
}
