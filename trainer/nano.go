package trainer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"treepo/engine"
	"treepo/internal/data/dataset"
	"treepo/internal/data/runfolder"
	"treepo/internal/model/runner"
	"treepo/internal/sys/badinput"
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
	guest      bool // it only validates, in the folder of a run that trains
	device     string
	task       nano.Task
}

// prepare puts the tasks and the warmed-up model in the run's folder, unless
// they are there, and names them in the config wherever it names no others.
func (r *nanoRun) prepare(ctx context.Context) (err error) {
	if r.config.Nano.Task == "calculator" {
		r.task = nano.Calculator()
	} else {
		r.task, err = nano.Countdown()
	}
	if err != nil {
		return err
	}
	for _, split := range []struct {
		name  string
		rows  []dataset.Row
		files *[]string
	}{{"train", r.task.Train, &r.config.Data.TrainFiles}, {"test", r.task.Test, &r.config.Data.ValFiles}} {
		if len(*split.files) > 0 {
			continue
		}
		name := "nano_" + split.name + ".parquet"
		if task := r.config.Nano.Task; task != "countdown" {
			name = task + "_" + split.name + ".parquet"
		}
		*split.files = []string{r.folder.Path(name)}
		if r.folder.Has(name) {
			continue
		}
		err := r.folder.Publish(name, func(path string) error { return dataset.WriteParquet(path, split.rows) })
		if err != nil {
			return err
		}
	}
	if path := &r.config.ActorRolloutRef.Model.Path; *path == "" {
		*path = r.folder.Path(warmStartName)
		return r.ensureWarmStart(ctx)
	}
	return nil
}

func (r *nanoRun) ensureWarmStart(ctx context.Context) error {
	n := r.config.Nano
	recipe := fmt.Sprintf(`{"format_version": 1, "seed": %d, "warmup_steps": %d, "warmup_batch_size": %d, `+
		`"warmup_lr": %v}`+"\n",
		r.config.Trainer.Seed, n.WarmupSteps, n.WarmupBatchSize, n.WarmupLR)
	if n.Task != "countdown" {
		recipe = strings.Replace(recipe, "}", fmt.Sprintf(`, "task": %q}`, n.Task), 1)
	}
	// A resumed run keeps its warm start whatever the config now says: it may be the reference policy.
	made, err := os.ReadFile(r.folder.Path(warmStartName, recipeName))
	if err == nil && (string(made) == recipe || r.continuing) {
		return nil
	}
	if err == nil && r.guest {
		return badinput.Errorf("the run in %s needs its warm start, which was made with other settings; "+
			"validate in another folder, with trainer.experiment_name", r.folder.Path())
	}
	if dir, err := r.folder.SetAside([]string{warmStartName}); err != nil {
		return err
	} else if dir != "" {
		r.console.notef("moved the warm start of other settings to %s", dir)
	}
	return r.folder.Publish(warmStartName, func(dir string) error {
		untrained := dir + "-untrained"
		defer os.RemoveAll(untrained)
		if err := r.task.WriteModel(untrained, r.config.Trainer.Seed); err != nil {
			return err
		}
		if err := r.warmUp(ctx, untrained, dir); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, recipeName), []byte(recipe), 0o666)
	})
}

// warmUp teaches the model at from the tasks' worked solutions, and writes it to another folder.
func (r *nanoRun) warmUp(ctx context.Context, from, to string) (err error) {
	run, n := &r.config.Trainer, r.config.Nano
	e, err := engine.Open(ctx, engine.Options{
		Model: from, Device: r.device, Threads: run.Threads, KVCacheMemory: 1 << 20,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	owner := runner.From(e)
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
			d := r.task.Demonstrate(key, i)
			var parts [][]int32
			for _, part := range d.Parts {
				parts = append(parts, e.Encode(part, false))
			}
			trees[i] = demonstration(e.Encode(d.Prompt, true), parts)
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

// imitate takes one step on the mean cross-entropy of demonstrations, and returns that loss.
func imitate(
	ctx context.Context, l *learner.Learner, trees []learner.Tree, optimizer learner.AdamW,
) (loss float64, err error) {
	u, err := l.BeginUpdate(ctx)
	if err != nil {
		return 0, err
	}
	defer u.Release(&err)
	loss, err = backwardCrossEntropy(u, trees)
	if err != nil {
		return 0, err
	}
	_, err = u.Step(optimizer)
	return loss, err
}
