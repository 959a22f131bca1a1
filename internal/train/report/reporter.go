// Package report writes what a training run tells its user: progress on the console, and metrics and sample trees
// in the run's folder, TensorBoard and Weights & Biases. It knows no model and no batch, and changes no result.
package report

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"treepo/internal/data/runfolder"
	"treepo/internal/data/tensorboard"
	"treepo/trainer/config"
)

// A Reporter writes a run's metrics and samples.
type Reporter struct {
	Config  *config.Config
	Console *Console
	Folder  *runfolder.Folder
	Silent  bool // set on every rank but 0

	events  *tensorboard.Writer // nil if TensorBoard is off
	wandb   *wandb              // nil if W&B is off
	started bool                // the folder's files belong to this run, so it may record its ending
}

// Start opens the loggers. continuing says that the run resumes from state, which has been logged already.
func (r *Reporter) Start(state runfolder.State, continuing bool) (err error) {
	if err := r.Folder.Remove(runfolder.EndingName); err != nil {
		return err
	}
	r.started = true
	loggers, first := r.Config.Trainer.Logger, state.Step
	if continuing {
		first++
	}
	if slices.Contains(loggers, "tensorboard") {
		r.events, err = tensorboard.Create(r.Folder.Path(runfolder.Events), first)
		if err != nil {
			return err
		}
	}
	if slices.Contains(loggers, "wandb") {
		r.wandb = startWandb(r.Config, r.Console, state.Config, continuing)
	}
	return nil
}

// RecordEnding stores why the run ended after a step; a nil cause means that it finished.
// A failure to store the ending is only a warning, so that it never hides the cause.
func (r *Reporter) RecordEnding(step int, cause error) {
	if !r.started {
		return
	}
	ending := runfolder.Ending{Outcome: runfolder.Finished, Step: step}
	if errors.Is(cause, context.Canceled) {
		ending.Outcome = runfolder.Interrupted
	} else if cause != nil {
		ending.Outcome, ending.Reason = runfolder.Failed, config.RedactAddresses(cause.Error())
	}
	if err := r.Folder.SaveEnding(ending); err != nil {
		r.Console.Notef("warning: the web page cannot say why this run ended: %v", err)
	}
}

// Close flushes the loggers.
func (r *Reporter) Close() error {
	if r.wandb != nil {
		r.wandb.close()
		r.wandb = nil
	}
	if r.events == nil {
		return nil
	}
	return r.events.Close()
}

// Log writes a step's metrics.
func (r *Reporter) Log(step int, m map[string]float64) error {
	if r.Silent {
		return nil
	}
	r.Console.step(step, m)
	if r.wandb != nil {
		r.wandb.log(metricsRow{step, maps.Clone(m)})
	}
	if err := runfolder.Append(r.Folder, runfolder.Metrics, metricsRow{step, m}); err != nil {
		return err
	}
	if r.events == nil {
		return nil
	}
	return r.events.Scalars(step, m)
}

// A metricsRow is a line of metrics.jsonl.
type metricsRow struct {
	step    int
	metrics map[string]float64
}

// MarshalJSON puts the step first, and null for what is not finite.
func (r metricsRow) MarshalJSON() ([]byte, error) {
	out := fmt.Appendf(nil, `{"step":%d`, r.step)
	for _, name := range slices.Sorted(maps.Keys(r.metrics)) {
		key, _ := json.Marshal(name)
		value, err := json.Marshal(r.metrics[name])
		if err != nil {
			value = []byte("null")
		}
		out = fmt.Appendf(out, ",%s:%s", key, value)
	}
	return append(out, '}'), nil
}
