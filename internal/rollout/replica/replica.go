// Package replica spreads trees over servers that hold the same weights. A tree depends on
// its seed and not on its server, so one that a server loses is grown again elsewhere.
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

	"golang.org/x/sync/errgroup"

	"treepo/engine"
	"treepo/internal/client"
	"treepo/sampling"
)

const (
	// answersEach keeps a server's steps full, and leaves the rest of a batch to whichever is free first.
	answersEach = 1024
	// A server is dead once a check of its health, made every so often, has failed or taken this long.
	healthEvery, healthWait = 5 * time.Second, time.Minute
)

// A Pool is some servers. It is not safe for concurrent use.
type Pool struct {
	servers []*server
	notef   func(format string, args ...any)

	life   context.Context // of the probes
	end    context.CancelFunc
	probes sync.WaitGroup

	healthEvery, healthWait time.Duration // tests shorten them
}

type server struct {
	*client.Client
	numerics *string // nil until it has answered
	version  int64   // of its weights; 0 unless it has the pool's
	failure  error   // why it is out, until the next push
	// silent keeps it out of pushes too, each of which would wait for it in vain, until a probe has had an answer.
	silent atomic.Bool
}

// New returns a pool of the servers at the addresses. Their key is that of [client.KeyVariable].
func New(addresses []string, notef func(format string, args ...any)) (*Pool, error) {
	p := &Pool{notef: notef, healthEvery: healthEvery, healthWait: healthWait}
	p.life, p.end = context.WithCancel(context.Background())
	for _, address := range addresses {
		c, err := client.New(address, os.Getenv(client.KeyVariable), &http.Transport{
			Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: answersEach,
		})
		if err != nil {
			return nil, err
		}
		p.servers = append(p.servers, &server{Client: c})
	}
	return p, nil
}

// Close frees the connections.
func (p *Pool) Close() {
	p.end()
	p.probes.Wait()
	for _, s := range p.servers {
		s.Close()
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

// Push gives weights to each server that lacks them, those that were out included. It fails only if none has them.
func (p *Pool) Push(ctx context.Context, w Weights) error {
	w.Model = sync.OnceValues(w.Model)
	var pushes sync.WaitGroup
	for _, s := range p.servers {
		if s.version != w.Version && !s.silent.Load() {
			pushes.Go(func() {
				wasOut := s.failure != nil
				s.failure = p.watch(ctx, s, func(ctx context.Context) error { return s.push(ctx, w) })
				s.version = w.Version
				if s.failure != nil {
					s.version = 0
				}
				switch {
				case s.failure == nil && wasOut:
					p.notef("the replica %v is back", s)
				case s.failure != nil && !wasOut && ctx.Err() == nil:
					p.notef("warning: the replica %v is out until it takes weights again: %v", s, s.failure)
				}
			})
		}
	}
	pushes.Wait()
	return p.allOut()
}

func (p *Pool) allOut() error {
	var failures []error
	for _, s := range p.servers {
		if s.failure == nil {
			return nil
		}
		failures = append(failures, fmt.Errorf("%v: %w", s, s.failure))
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

// errSilent is the failure of a server that has not answered in time.
var errSilent = errors.New("it has stopped answering")

// checkHealth waits for the next check, and makes it. It asks for what a push needs too.
func (p *Pool) checkHealth(ctx context.Context, s *server) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(p.healthEvery):
	}
	check, cancel := context.WithTimeoutCause(ctx, p.healthWait, errSilent)
	defer cancel()
	err := cmp.Or(s.Call(check, http.MethodGet, "/health", nil, new(struct{})),
		s.Call(check, http.MethodGet, "/server_info", nil, new(struct{})))
	if err != nil {
		return cmp.Or(context.Cause(check), err)
	}
	return nil
}

// watch ends some work if the server stops answering: a machine that has gone closes no connection.
func (p *Pool) watch(ctx context.Context, s *server, work func(context.Context) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		for ctx.Err() == nil {
			if err := p.checkHealth(ctx, s); err != nil {
				stop(err)
			}
		}
	}()
	err := work(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if errors.Is(err, errSilent) {
		s.silent.Store(true)
		p.probes.Go(func() { p.probe(s) })
	}
	return err
}

// probe lets a silent server take weights again, once it is well.
func (p *Pool) probe(s *server) {
	for p.life.Err() == nil && s.silent.Load() {
		s.silent.Store(p.checkHealth(p.life, s) != nil)
	}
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

// Rollout gives each tree to use as it ends, on the weights of the last push. It calls use from many goroutines.
func (p *Pool) Rollout(ctx context.Context, r engine.RolloutRequest, use func(engine.Rollout)) error {
	seeds, grown := sampling.Seeds(r.Sampling.Seed, r.Prompts), make([]bool, len(r.Prompts))
	grow := func(ctx context.Context, s *server, i int) error {
		one := r
		one.Prompts, one.Sampling.Seed = r.Prompts[i:i+1], &seeds[i]
		if r.Resume != nil {
			one.Resume = r.Resume[i : i+1]
		}
		t, version, err := s.Rollout(ctx, one)
		if err == nil && version != s.version {
			return fmt.Errorf("it serves weights %d, and was given %d; let no other run use it", version, s.version)
		} else if err == nil {
			t.Index, grown[i] = i, true
			use(t)
		}
		return err
	}
	for {
		left := make(chan int, len(grown))
		for i, done := range grown {
			if !done {
				left <- i
			}
		}
		close(left)
		if len(left) == 0 {
			return nil
		}
		if err := errors.Join(ctx.Err(), p.allOut()); err != nil {
			return err
		}
		p.share(ctx, left, max(1, answersEach/r.Tree.MaxWidth), grow)
	}
}

// share has the live servers take trees until there are no more, each at most so many at a time.
func (p *Pool) share(ctx context.Context, left chan int, most int, grow func(context.Context, *server, int) error) {
	var live []*server
	for _, s := range p.servers {
		if s.failure == nil {
			live = append(live, s)
		}
	}
	lanes := min(most, (len(left)+len(live)-1)/len(live))
	var servers sync.WaitGroup
	for _, s := range live {
		servers.Go(func() {
			err := p.watch(ctx, s, func(ctx context.Context) error {
				group, ctx := errgroup.WithContext(ctx)
				for range lanes {
					group.Go(func() error {
						for i := range left {
							if err := grow(ctx, s, i); err != nil {
								return err
							}
						}
						return nil
					})
				}
				return group.Wait()
			})
			if err != nil && ctx.Err() == nil {
				s.failure, s.version = err, 0
				p.notef("warning: the replica %v is out, and the others grow its trees: %v", s, err)
			}
		})
	}
	servers.Wait()
}
