// Package trainer runs RL on a language model in one process: it samples trees of
// responses from an engine, scores them, and updates the weights that the engine
// serves. One config gives one result, bit for bit, however often the run is
// stopped and resumed. The package knows no command line, and serves no HTTP.
package trainer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"treepo/engine"
	"treepo/internal/client/replica"
	"treepo/internal/data/runfolder"
	"treepo/internal/data/tensorboard"
	"treepo/internal/device/backend"
	"treepo/internal/model/runner"
	"treepo/internal/sys/ram"
	"treepo/trainer/config"
	"treepo/trainer/reward"
)

// ErrBadInput is in the chain of an error that the user can cure by changing the config or a file that it names.
var ErrBadInput = errors.New("bad input")

type badInput struct{ error }

func (b badInput) Unwrap() []error { return []error{b.error, ErrBadInput} }

func badInputf(format string, args ...any) error { return badInput{fmt.Errorf(format, args...)} }

// Options are what a run needs besides its config.
type Options struct {
	// Log gets progress and notices, and a progress bar if it is a terminal. Nil is silent.
	Log io.Writer

	findMemory func() ram.Limit // tests set it
}

// A Trainer is one run.
type Trainer struct {
	config  *config.Config
	console *console
	folder  *runfolder.Folder
	events  *tensorboard.Writer // nil if they are off
	wandb   *wandb              // likewise

	engine   *engine.Engine
	runner   *runner.Runner
	replicas *replica.Pool // or nil
	scorer   *reward.Scorer
	roles

	loader dataLoader
	val    []*prompt
	steps  int // in the whole run

	state      runfolder.State // after the last whole step
	checkpoint string          // the one that the run starts from, or ""
	continuing bool            // that checkpoint is in this run's folder
}

// Open checks the config, the data and the memory, locks the run's folder, and
// loads the model or the checkpoint to resume. The context bounds this work only.
func Open(ctx context.Context, c *config.Config, o Options) (*Trainer, error) {
	if err := c.Runnable(); err != nil {
		return nil, badInput{err}
	}
	if o.findMemory == nil {
		o.findMemory = ram.Find
	}
	own := *c // the nano run fills in its paths
	t := &Trainer{config: &own, console: &console{out: cmp.Or(o.Log, io.Discard), quiet: !slices.Contains(c.Trainer.Logger, "console")}}
	var err error
	if t.folder, err = runfolder.Open(c.Trainer.DefaultLocalDir); err != nil {
		return nil, badInputf("trainer.default_local_dir=%s: %w; choose another folder", c.Trainer.DefaultLocalDir, err)
	}
	if err := t.open(ctx, o.findMemory()); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

func (t *Trainer) open(ctx context.Context, memory ram.Limit) error {
	h := hardware{host: memory}
	name, err := backend.Parse(t.config.Trainer.Device)
	if err != nil {
		return badInputf("trainer.device %w", err)
	}
	if h.sizes, h.gpu, err = name.Preview(); err != nil {
		return fmt.Errorf("trainer.device=%s: %w", t.config.Trainer.Device, err)
	}
	rewards := t.config.Rewards
	rewards.Log = cmp.Or[io.Writer](rewards.Log, t.console)
	if t.scorer, err = reward.New(rewards); err != nil {
		return badInput{err}
	}
	if addresses := t.config.ActorRolloutRef.Rollout.Replicas; len(addresses) > 0 {
		if t.replicas, err = replica.New(addresses, t.console.notef); err != nil {
			return badInputf("in actor_rollout_ref.rollout.replicas, the %w", err)
		}
	}
	if err := t.findCheckpoint(); err != nil {
		return err
	}
	if t.config.Nano.Enable {
		if err := t.prepareNano(ctx); err != nil {
			return err
		}
	}
	specs, err := t.specs(ctx)
	if err != nil {
		return err
	}
	p, err := t.plan(specs, h)
	if err != nil {
		return err
	}
	tokenizer, err := t.readTokenizers(specs)
	if err != nil {
		return err
	}
	if err := t.readData(ctx, t.promptReader(tokenizer, p.context)); err != nil {
		return err
	}

	if t.engine, err = engine.Open(ctx, p.engine); err != nil {
		return err
	}
	if t.runner, err = runner.Of(ctx, t.engine.Lend); err != nil {
		return err
	}
	if info := t.engine.Info(); info.DeviceReason != "" {
		t.console.notef("trainer.device=auto takes %s: %s", info.Device, info.DeviceReason)
	}
	if err := t.checkSampling(); err != nil {
		return err
	}
	if err := t.load(ctx, specs); err != nil || t.config.Trainer.ValOnly {
		return err
	}
	return t.restore(ctx)
}

func (t *Trainer) readData(ctx context.Context, e promptReader) (err error) {
	data, run := &t.config.Data, &t.config.Trainer
	if t.val, err = e.read(ctx, "data.val_files", data.ValFiles, data.ValMaxSamples, data.MaxResponseLength); err != nil || run.ValOnly {
		return err
	}
	shape, _ := t.config.TrainSampling()
	t.loader = dataLoader{batchSize: t.roundSize(), shuffled: data.Shuffle, seed: data.Seed}
	if t.loader.prompts, err = e.read(ctx, "data.train_files", data.TrainFiles, data.TrainMaxSamples, shape.Budget()); err != nil {
		return err
	}
	key := "data.train_batch_size"
	if t.config.Algorithm.FilterGroups.Enable {
		key = "data.gen_batch_size"
	}
	if t.config.UsesPrime() {
		key, t.loader.batchSize = "data.oversample_factor x "+key, int(min(float64(t.roundSize())*t.config.Prime.OversampleFactor, 1<<50))
	}
	if t.loader.batchesIn(1) == 0 {
		return badInputf("there are %d training prompts, fewer than %s=%d; lower it, or add data", len(t.loader.prompts), key, t.loader.batchSize)
	}
	t.steps = cmp.Or(run.TotalTrainingSteps, t.loader.batchesIn(run.TotalEpochs))
	t.console.notef("%d training and %d validation prompts; %d steps of %d prompts x %d responses, into %s",
		len(t.loader.prompts), len(t.val), t.steps, data.TrainBatchSize, shape.MaxWidth, run.DefaultLocalDir)
	return nil
}

// checkSampling finds what only the model's tokenizer can tell, such as a forced tag that is too long.
func (t *Trainer) checkSampling() error {
	if len(t.loader.prompts) == 0 {
		return nil
	}
	shape, params := t.config.TrainSampling()
	if err := t.engine.CheckRollout(engine.RolloutRequest{Prompts: [][]int32{t.loader.prompts[0].ids}, Tree: shape, Sampling: params}); err != nil {
		return badInputf("among the keys under actor_rollout_ref.rollout, %w", err)
	}
	tagTokens := len(t.engine.Encode(shape.AnswerStartTag, false))
	resolved, _ := shape.Resolve(math.MaxInt, tagTokens) // the engine has accepted it
	if left := resolved.ForceAnswerRemainingToken; left > 0 {
		t.console.notef("a response that has no answer %d tokens before its limit goes on with %q; "+
			"actor_rollout_ref.rollout.tree_force_answer_remaining_token=0 turns that off", left, shape.AnswerStartTag)
	}
	return nil
}

// Engine returns the engine that serves the policy as it trains. Requests to it
// wait during an update, and do not change the run's result. The trainer closes it.
func (t *Trainer) Engine() *engine.Engine { return t.engine }

// Close frees the model and unlocks the run's folder. It saves nothing.
func (t *Trainer) Close() (err error) {
	if t.engine != nil {
		err = t.engine.Close()
	}
	if t.scorer != nil {
		t.scorer.Close()
	}
	if t.replicas != nil {
		t.replicas.Close()
	}
	if t.wandb != nil {
		t.wandb.close()
		t.wandb = nil
	}
	if t.events != nil {
		err = errors.Join(err, t.events.Close())
	}
	return errors.Join(err, t.folder.Close())
}
