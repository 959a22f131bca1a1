package trainer

import (
	"bytes"
	"context"
	"errors"
	"io"

	"treepo/engine"
	"treepo/internal/device"
	"treepo/internal/rollout/replica"
)

// A rolloutSource grows trees on the actor's present weights.
type rolloutSource interface {
	// rollout gives each tree to use as it ends, perhaps from many goroutines.
	rollout(ctx context.Context, r engine.RolloutRequest, use func(engine.Rollout)) error
	// sameBits reports whether the log-probs so far are those that the actor computes.
	sameBits() bool
}

// An engineSource is the run's own engine.
type engineSource struct{ engine *engine.Engine }

func (engineSource) sameBits() bool { return true }

func (s engineSource) rollout(ctx context.Context, r engine.RolloutRequest, use func(engine.Rollout)) error {
	stream, err := s.engine.StreamRollout(ctx, r)
	if err != nil {
		return err
	}
	defer stream.Close()
	for err == nil {
		var events []engine.RolloutEvent
		events, err = stream.Next()
		for _, e := range events {
			if e.Rollout != nil {
				use(*e.Rollout)
			}
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// A replicaSource is other servers, to which the actor is pushed.
type replicaSource struct {
	pool   *replica.Pool
	roles  *roles
	device string // the Numerics of [engine.Info] for the actor's device
}

func (s replicaSource) sameBits() bool { return s.pool.SameBits(s.device) }

func (s replicaSource) rollout(ctx context.Context, r engine.RolloutRequest, use func(engine.Rollout)) error {
	if err := s.push(ctx); err != nil {
		return err
	}
	return s.pool.Rollout(ctx, r, use)
}

// push sends the replicas the actor. Its version there is one more than the steps taken, as a fresh server has 0.
func (s replicaSource) push(ctx context.Context) (err error) {
	w := replica.Weights{Version: int64(s.roles.step) + 1}
	w.Model = func() ([]byte, error) { return s.serialize(ctx, false) }
	if lora := s.roles.specs[0].Options.LoRA; lora != nil {
		w.LoRAAlpha, w.RSLoRA = lora.Alpha, lora.Stabilized
		w.Adapter, err = s.serialize(ctx, true)
		if err != nil {
			return err
		}
	}
	return s.pool.Push(ctx, w)
}

// serialize returns the served adapter, or else the model without it, as safetensors.
func (s replicaSource) serialize(ctx context.Context, adapter bool) (_ []byte, err error) {
	lease, err := s.roles.runner.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer lease.Release(&err)
	var file bytes.Buffer
	weights := lease.Weights()
	if !adapter {
		weights = weights.Base()
		file.Grow(int(2*s.roles.runner.Config.Parameters()) + 1<<20)
	}
	err = weights.Write(&file, lease.Device(), device.Served)
	return file.Bytes(), err
}
