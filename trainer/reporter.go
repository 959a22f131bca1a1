package trainer

import (
	"context"
	"errors"
	"maps"
	"slices"

	"treepo/engine"
	"treepo/internal/data/dataset"
	"treepo/internal/data/runfolder"
	"treepo/internal/data/tensorboard"
	"treepo/trainer/config"
)

// A reporter writes a run's metrics and samples: to the console, the run's folder, TensorBoard and W&B.
type reporter struct {
	config  *config.Config
	console *console
	folder  *runfolder.Folder
	engine  *engine.Engine      // for its tokenizer
	events  *tensorboard.Writer // nil if they are off
	wandb   *wandb              // likewise
	silent  bool                // another rank writes
	started bool                // the folder's journals are this run's
}

// start opens the loggers, for a run that starts at a state or continues after it.
func (r *reporter) start(state runfolder.State, continuing bool) (err error) {
	if err := r.folder.Remove(runfolder.EndingName); err != nil {
		return err
	}
	r.started = true
	loggers, first := r.config.Trainer.Logger, state.Step
	if continuing {
		first++
	}
	if slices.Contains(loggers, "tensorboard") {
		r.events, err = tensorboard.Create(r.folder.Path(runfolder.Events), first)
		if err != nil {
			return err
		}
	}
	if slices.Contains(loggers, "wandb") {
		r.wandb = startWandb(r.config, r.console, state.Config, continuing)
	}
	return nil
}

// recordEnding stores why the run ended after a step: for a cause, or with none because it is finished.
// A failure to store that is only noted, so that it never hides the cause.
func (r *reporter) recordEnding(step int, cause error) {
	if !r.started {
		return
	}
	ending := runfolder.Ending{Outcome: runfolder.Finished, Step: step}
	if errors.Is(cause, context.Canceled) {
		ending.Outcome = runfolder.Interrupted
	} else if cause != nil {
		ending.Outcome, ending.Reason = runfolder.Failed, config.RedactAddresses(cause.Error())
	}
	if err := r.folder.SaveEnding(ending); err != nil {
		r.console.notef("warning: the web page cannot say why this run ended: %v", err)
	}
}

func (r *reporter) close() error {
	if r.wandb != nil {
		r.wandb.close()
		r.wandb = nil
	}
	if r.events == nil {
		return nil
	}
	return r.events.Close()
}

// log writes a step's metrics.
func (r *reporter) log(step int, m metrics) error {
	if r.silent {
		return nil
	}
	r.console.step(step, m)
	if r.wandb != nil {
		r.wandb.log(metricsRow{step, maps.Clone(m)})
	}
	if err := runfolder.Append(r.folder, runfolder.Metrics, metricsRow{step, m}); err != nil {
		return err
	}
	if r.events == nil {
		return nil
	}
	return r.events.Scalars(step, m)
}

// describe adds the figures of a finished step's batch, and keeps its responses and its trees.
func (r *reporter) describe(b batch, state runfolder.State, m metrics) error {
	if r.silent {
		return nil
	}
	b.describe(r.config, state, m)
	step := state.Step
	shape, _ := r.config.TrainSampling()
	if step == 1 && shape.Policy() == nil && shape.Budget() > shape.MaxTokenPerStep && m["tree/depth/mean"] == 1 {
		r.console.notef("warning: no response got past its first segment, so the trees did not branch; " +
			"lower actor_rollout_ref.rollout.tree_max_token_per_step")
	}
	if count := m["reward/timeouts"]; count > 0 {
		r.console.notef("step %d: %.0f responses count as wrong because their reward reached its limit", step, count)
	}
	return errors.Join(r.dump(r.config.Trainer.RolloutDataDir, b, step), r.saveSamples(b, step))
}

func (r *reporter) generations(b batch, step int) []dataset.Generation {
	var all []dataset.Generation
	for _, g := range b {
		input := r.engine.Decode(g.prompt.ids, true)
		for _, trajectory := range g.trajectories {
			row := dataset.NewGeneration(dataset.Truth(g.prompt.task), input, trajectory.Text, trajectory.TokenIDs)
			row.Step = step
			row.Score = trajectory.score
			row.Acc = trajectory.result.Acc
			row.Parts = trajectory.result.Parts
			row.Why = trajectory.result.Why
			all = append(all, row)
		}
	}
	return all
}

func (r *reporter) dump(dir string, b batch, step int) error {
	if dir == "" || r.silent {
		return nil
	}
	return runfolder.Dump(dir, step, r.generations(b, step))
}

// showSamples prints and returns a response to each of a few prompts, the same ones each time.
func (r *reporter) showSamples(b batch, step int) []dataset.Generation {
	var samples []dataset.Generation
	count := min(r.config.Trainer.LogValGenerations, len(b))
	for i := range count {
		g := b[i*len(b)/count]
		samples = append(samples, r.generations(batch{g}, step)[0])
		r.console.sample(samples[i])
	}
	return samples
}
