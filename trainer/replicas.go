package trainer

import (
	"bytes"
	"context"
	"errors"
	"io"

	"treepo/engine"
	"treepo/internal/client/replica"
	"treepo/internal/device"
	"treepo/internal/model"
	"treepo/internal/train/learner"
)

// grow gives each tree to use as it ends: from the replicas if there are any, or else from the trainer's own engine.
func (t *Trainer) grow(ctx context.Context, r engine.RolloutRequest, use func(engine.Rollout)) error {
	if t.replicas != nil {
		if err := t.push(ctx); err != nil {
			return err
		}
		return t.replicas.Rollout(ctx, r, use)
	}
	stream, err := t.engine.StreamRollout(ctx, r)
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

// push sends the replicas the actor. Its version there is one more than the steps taken, as a fresh server has 0.
func (t *Trainer) push(ctx context.Context) (err error) {
	var lora *model.LoRA
	write := func(of func(*model.Weights) *model.Weights) (_ []byte, err error) {
		lease, err := t.runner.Acquire(ctx)
		if err != nil {
			return nil, err
		}
		defer lease.Release(&err)
		var file bytes.Buffer
		if lora = lease.Weights().LoRA(); lora == nil {
			file.Grow(int(2*t.runner.Config.Parameters()) + 1<<20)
		}
		err = of(lease.Weights()).Write(&file, lease.Device(), device.Served)
		return file.Bytes(), err
	}
	w := replica.Weights{Version: int64(t.state.Step) + 1, Model: func() ([]byte, error) { return write((*model.Weights).Base) }}
	if t.config.UsesLoRA() {
		if w.Adapter, err = write(func(w *model.Weights) *model.Weights { return w }); err != nil {
			return err
		} else if lora == nil { // a run that only validates has no adapter of its own
			w.Adapter = nil
		} else {
			w.LoRAAlpha, w.RSLoRA = lora.Alpha, lora.Stabilized
		}
	}
	return t.replicas.Push(ctx, w)
}

// rescore replaces log-probs that another kind of device gave by the actor's own, so that the
// first ratio of an update is still exactly 1.
func (t *Trainer) rescore(ctx context.Context, b batch, m metrics) error {
	if t.replicas == nil || t.replicas.SameBits(t.engine.Info().Device) {
		return nil
	}
	defer m.time("old_log_prob")()
	var gap runningStats
	err := t.actor.Score(ctx, b.trees(), t.temperature(), func(token learner.Token) {
		g := b[token.Tree]
		old, n := &g.tree.Nodes[token.Node].Logprobs[token.Index], &g.nodes[token.Node]
		gap.add(float64(max(*old-token.Logprob, token.Logprob-*old)))
		for _, r := range n.trajectories {
			r.Logprobs[n.start+token.Index] = token.Logprob
		}
		*old = token.Logprob
	})
	m["training/replica_logprob_diff_max"], m["training/replica_logprob_diff_mean"] = gap.max, gap.mean()
	return err
}
