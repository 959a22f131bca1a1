package trainer

import (
	"bytes"
	"context"

	"treepo/internal/device"
	"treepo/internal/rollout/replica"
)

// sameBits reports whether the sampler's log-probs so far are those that the actor computes.
func (c *collector) sameBits() (bool, error) {
	if c.replicas == nil {
		return true, nil
	}
	byRank, err := gather(c.peers, c.peers.Group, c.replicas.SameBits(c.numerics), nil)
	return err == nil && byRank[0], err
}

// pushToReplicas has rank 0 send the actor to the replicas, if the run has any. The actor's version there is one more
// than the steps taken, since a fresh server has version 0.
func (c *collector) pushToReplicas(ctx context.Context) (err error) {
	if c.replicas == nil {
		return nil
	}
	w := replica.Weights{Version: int64(c.roles.step) + 1}
	w.Model = func() ([]byte, error) { return c.roles.serializeActor(ctx, false) }
	if lora := c.roles.specs[0].Options.LoRA; lora != nil && c.peers.Rank == 0 {
		w.LoRAAlpha, w.RSLoRA = lora.Alpha, lora.Stabilized
		w.Adapter, err = c.roles.serializeActor(ctx, true)
	}
	if err == nil && c.peers.Rank == 0 {
		err = c.replicas.Push(ctx, w)
	}
	return c.peers.agree(err)
}

// serializeActor returns the served adapter, or else the model without it, as safetensors.
func (r *roles) serializeActor(ctx context.Context, adapter bool) (_ []byte, err error) {
	lease, err := r.runner.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer lease.Release(&err)
	var file bytes.Buffer
	weights := lease.Weights()
	if !adapter {
		weights = weights.Base()
		file.Grow(int(2*r.runner.Config.Parameters()) + 1<<20)
	}
	err = weights.Write(&file, lease.Device(), device.Served)
	return file.Bytes(), err
}
