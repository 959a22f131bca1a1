package trainer

import (
	"context"
	"errors"

	"treepo/engine"
	"treepo/internal/model/runner"
	"treepo/internal/train/learner"
	"treepo/internal/train/nano"
	"treepo/trainer/config"
)

// prepareNano makes a nano run's data and model. Rank 0 writes them, and the other ranks then find them.
func (t *Trainer) prepareNano(ctx context.Context) error {
	run := nano.Run{
		Config: t.config, Folder: t.folder, Continuing: t.checkpointer.continuing, Guest: t.checkpointer.guest,
		Notef:  t.console.Notef,
		WarmUp: func(task nano.Task, from, to string) error { return t.warmUp(ctx, task, from, to) },
	}
	return t.peers.rank0First(run.Prepare)
}

// warmUp is [nano.Run.WarmUp]: supervised training, on this rank alone.
func (t *Trainer) warmUp(ctx context.Context, task nano.Task, from, to string) (err error) {
	run, n := &t.config.Trainer, t.config.Nano
	e, err := engine.Open(ctx, engine.Options{
		Model: from, Device: t.peers.Device, Threads: run.Threads, KVCacheMemory: 1 << 20,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	r := roles{console: t.console, steps: n.WarmupSteps}
	r.actor, err = learner.New(ctx, runner.From(e), learner.Options{MicroBatchTokens: 2048, LongestPath: 128})
	if err != nil {
		return err
	}
	t.console.Notef("warming up a new model with %d supervised steps", n.WarmupSteps)
	t.console.Start(0, n.WarmupSteps)
	defer t.console.Stop()
	optim := config.Optim{
		LR: n.WarmupLR, Betas: [2]float64{0.9, 0.99}, WeightDecay: 0.01,
		LRWarmupSteps: n.WarmupSteps / 20, LRSchedulerType: "cosine", NumCycles: 0.5, MinLRRatio: 0.1,
	}
	for done := range n.WarmupSteps {
		key := stream(run.Seed, streamWarmStart, done)
		trees := make([]learner.Tree, n.WarmupBatchSize)
		for i := range trees {
			d := task.Demonstrate(key, i)
			var parts [][]int32
			for _, part := range d.Parts {
				parts = append(parts, e.Encode(part, false))
			}
			trees[i] = demonstration(e.Encode(d.Prompt, true), parts)
		}
		m, o := metrics{}, r.newOptimizer("train", optim, 1, done+1, done)
		if err := r.imitate(ctx, trees, o, "nano.warmup_lr", m); err != nil {
			return err
		}
		left := t.console.Advance(done + 1)
		if (done+1)%100 == 0 {
			t.console.Notef("warm-up %d/%d  loss %.3f  %s", done+1, n.WarmupSteps, m["train/loss"], left)
		}
	}
	return r.actor.Export(ctx, to)
}
