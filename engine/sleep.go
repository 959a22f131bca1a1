package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"treepo/internal/device"
	"treepo/internal/device/backend"
	"treepo/internal/model"
	"treepo/internal/model/runner"
	"treepo/sampling"
)

// sleep is the state of an engine that has closed its device.
type sleep struct {
	weights, cache bool // have not been woken
	// What to install on waking, in order: perhaps a model, and perhaps an adapter that came later.
	held []*model.Staged
}

func (s *sleep) hold(staged *model.Staged) {
	keep := 0
	if !staged.HasBase() && s.hasBase() {
		keep = 1
	}
	s.drop(keep)
	s.held = append(s.held, staged)
}

func (s *sleep) hasBase() bool { return len(s.held) > 0 && s.held[0].HasBase() }

func (s *sleep) drop(keep int) {
	for _, staged := range s.held[keep:] {
		staged.Close()
	}
	s.held = s.held[:keep]
}

// Sleep frees all of the device, so that a trainer can have it. Until [Engine.Wake], requests
// fail with [ErrAsleep]. Weights that came from [Engine.SetWeights] move to the host's memory
// at level 1; level 2 drops all but an adapter's, and then the engine wakes only with new ones.
func (e *Engine) Sleep(ctx context.Context, level int, running Mode) error {
	if level != 1 && level != 2 {
		return sampling.Invalid("level", "is %d; use 1 to keep the weights in the host's memory, or 2 to drop them", level)
	}
	return e.control(ctx, running, func(p *runner.Policy) error {
		if p.Device == nil {
			e.sleep.weights, e.sleep.cache = true, true
			return nil
		}
		staged, err := p.Weights.Stage(p.Device, level == 1 && e.replaced)
		if err != nil {
			return err
		}
		e.sleep = sleep{true, true, []*model.Staged{staged}}
		return e.closeDevice()
	})
}

func (e *Engine) closeDevice() error {
	p, d := e.policy, e.policy.Device
	p.Device, p.Weights, p.Cache, p.CacheSpoilt, e.model, e.adapters = nil, nil, nil, true, nil, nil
	if d == nil {
		return nil
	}
	return d.Close()
}

// Wake ends the sleep of the weights, of the cache or of both. The engine takes the device
// again once both are awake.
func (e *Engine) Wake(ctx context.Context, weights, cache bool) error {
	return e.control(ctx, Keep, func(p *runner.Policy) error {
		if p.Device != nil {
			return nil
		}
		e.sleep.weights, e.sleep.cache = e.sleep.weights && !weights, e.sleep.cache && !cache
		return e.wake()
	})
}

// wake opens the device, if nothing stands in the way. If that fails, the engine sleeps on.
func (e *Engine) wake() error {
	if e.sleep.weights || e.sleep.cache || e.replaced && !e.sleep.hasBase() {
		return nil
	}
	name, _ := backend.Parse(strings.Fields(e.info.Device)[0])
	d, _, err := name.Open(e.info.Threads)
	if err == nil {
		err = e.reload(d)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("the engine could not wake: %w; free the device, and wake it again", err), e.closeDevice())
	}
	e.sleep.drop(0)
	return nil
}

func (e *Engine) reload(d device.Device) (err error) {
	p := e.policy
	if p.Device = d; e.sleep.hasBase() {
		p.Weights, err = model.Allocate(d, p.Config)
	} else {
		err = p.Load(e.life, d)
	}
	for i := 0; err == nil && i < len(e.sleep.held); i++ {
		err = e.install(e.sleep.held[i])
	}
	if err == nil {
		e.model, err = model.New(d, p.Config, p.Vocabulary, p.StepRows)
	}
	if err == nil {
		p.Cache, err = d.NewCache(p.Config.CacheShape, e.scheduler.pages)
	}
	return err
}
