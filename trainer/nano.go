package trainer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"treepo/engine"
	"treepo/internal/data/countdown"
	"treepo/internal/data/dataset"
	"treepo/internal/data/runfolder"
	"treepo/internal/model/runner"
	"treepo/internal/train/learner"
	"treepo/internal/train/nano"
	"treepo/trainer/config"
	"treepo/trainer/objective"
)

// Names in a nano run's folder.
const (
	warmStartName = "warm_start"
	recipeName    = "warm_start.json" // in that folder: what it was made from
)

// A nanoRun makes what the nano recipes need in place of a download.
type nanoRun struct {
	config     *config.Config
	console    *console
	folder     *runfolder.Folder
	continuing bool // from a checkpoint in that folder
}

// prepare puts the tasks and the warmed-up model in the run's folder, unless
// they are there, and names them in the config wherever it names no others.
func (r *nanoRun) prepare(ctx context.Context) error {
	train, test, err := nano.Tasks()
	if err != nil {
		return err
	}
	for _, split := range []struct {
		name  string
		tasks []countdown.Task
		files *[]string
	}{{"train", train, &r.config.Data.TrainFiles}, {"test", test, &r.config.Data.ValFiles}} {
		if len(*split.files) > 0 {
			continue
		}
		name := "nano_" + split.name + ".parquet"
		*split.files = []string{r.folder.Path(name)}
		if r.folder.Has(name) {
			continue
		}
		rows := countdown.Rows(split.tasks, nano.Source, split.name, nano.Prompt)
		err := r.folder.Publish(name, func(path string) error { return dataset.WriteParquet(path, rows) })
		if err != nil {
			return err
		}
	}
	if path := &r.config.ActorRolloutRef.Model.Path; *path == "" {
		*path = r.folder.Path(warmStartName)
		return r.ensureWarmStart(ctx, train)
	}
	return nil
}

func (r *nanoRun) ensureWarmStart(ctx context.Context, tasks []countdown.Task) error {
	n := r.config.Nano
	recipe := fmt.Sprintf(`{"format_version": 1, "seed": %d, "warmup_steps": %d, "warmup_batch_size": %d, `+
		`"warmup_lr": %v}`+"\n",
		r.config.Trainer.Seed, n.WarmupSteps, n.WarmupBatchSize, n.WarmupLR)
	// A resumed run keeps its warm start whatever the config now says: it may be the reference policy.
	made, err := os.ReadFile(r.folder.Path(warmStartName, recipeName))
	if err == nil && (string(made) == recipe || r.continuing) {
		return nil
	}
	if dir, err := r.folder.SetAside([]string{warmStartName}); err != nil {
		return err
	} else if dir != "" {
		r.console.notef("moved the warm start of other settings to %s", dir)
	}
	return r.folder.Publish(warmStartName, func(dir string) error {
		untrained := dir + "-untrained"
		defer os.RemoveAll(untrained)
		if err := nano.WriteModel(untrained, r.config.Trainer.Seed); err != nil {
			return err
		}
		if err := r.warmUp(ctx, untrained, dir, tasks); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, recipeName), []byte(recipe), 0o666)
	})
}

// warmUp teaches the model at from the tasks' worked solutions, and writes it to another folder.
func (r *nanoRun) warmUp(ctx context.Context, from, to string, tasks []countdown.Task) (err error) {
	run, n := &r.config.Trainer, r.config.Nano
	e, err := engine.Open(ctx, engine.Options{
		Model: from, Device: run.Device, Threads: run.Threads, KVCacheMemory: 1 << 20,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	owner, err := runner.Of(ctx, e.Lend)
	if err != nil {
		return err
	}
	l, err := learner.New(ctx, owner, learner.Options{MicroBatchTokens: 2048, LongestPath: 128})
	if err != nil {
		return err
	}
	r.console.notef("warming up a new model with %d supervised steps", n.WarmupSteps)
	r.console.start(0, n.WarmupSteps)
	defer r.console.stop()
	schedule := objective.Schedule{
		LR: n.WarmupLR, Warmup: n.WarmupSteps / 20, Steps: n.WarmupSteps, Cycles: 0.5, MinRatio: 0.1,
	}
	for done := range n.WarmupSteps {
		key := stream(run.Seed, streamWarmStart, done)
		trees := make([]learner.Tree, n.WarmupBatchSize)
		for i := range trees {
			task := tasks[int(key.Uniform(i)*float64(len(tasks)))]
			solution := append(e.Encode(nano.Solution(task), false), nano.EOS)
			trees[i] = learner.Tree{
				Prompt: e.Encode(nano.Prompt(task), true), Nodes: []learner.Node{{Parent: -1, Tokens: solution}},
			}
		}
		loss, err := imitate(ctx, l, trees, learner.AdamW{
			Rate: schedule.At(done), Beta1: 0.9, Beta2: 0.99, WeightDecay: 0.01, Clip: 1,
		})
		if err != nil {
			return err
		}
		left := r.console.advance(done + 1)
		if (done+1)%100 == 0 {
			r.console.notef("warm-up %d/%d  loss %.3f  %s", done+1, n.WarmupSteps, loss, left)
		}
	}
	return l.Export(ctx, to)
}

// imitate takes one step on the mean cross-entropy of trees that have one node each, and returns that loss.
func imitate(
	ctx context.Context, l *learner.Learner, trees []learner.Tree, optimizer learner.AdamW,
) (loss float64, err error) {
	tokens := 0.0
	for _, t := range trees {
		tokens += float64(len(t.Nodes[0].Tokens))
	}
	u, err := l.BeginUpdate(ctx)
	if err != nil {
		return 0, err
	}
	defer u.Release(&err)
	err = u.Backward(trees, 1, func(token learner.Token) (dLogprob, dEntropy float64) {
		loss -= float64(token.Logprob) / tokens
		return -1 / tokens, 0
	})
	if err != nil {
		return 0, err
	}
	_, err = u.Step(optimizer)
	return loss, err
}
