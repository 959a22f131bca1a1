package trainer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"treepo/engine"
	"treepo/internal/data/runfolder"
	"treepo/internal/data/tensorboard"
	"treepo/internal/model"
	"treepo/trainer/config"
)

// exportIn and adaptersIn name the policy of a checkpoint, which has one of the two.
func exportIn(checkpoint string) string {
	return filepath.Join(checkpoint, actorName, model.ModelFolder)
}
func adaptersIn(checkpoint string) string {
	return filepath.Join(checkpoint, actorName, model.AdapterFolder)
}

// findCheckpoint reads the state that the run starts from, and says how the config has changed since.
func (t *Trainer) findCheckpoint() error {
	run, settings := &t.config.Trainer, string(t.config.Redacted())
	steps, err := t.folder.Steps()
	if err != nil {
		return err
	}
	switch {
	case run.ResumeMode == "resume_path":
		t.checkpoint = run.ResumeFromPath
	case run.ResumeMode == "auto" && len(steps) > 0:
		t.checkpoint = t.folder.Path(runfolder.Checkpoint(steps[len(steps)-1]))
	default:
		t.state.Config = settings
		return nil
	}
	if t.state, err = runfolder.ReadState(t.checkpoint); err != nil {
		return badInputf("%w; %s", err, resumeHint)
	}
	from, _ := os.Stat(t.checkpoint)
	own, _ := os.Stat(t.folder.Path(runfolder.Checkpoint(t.state.Step)))
	t.continuing = os.SameFile(from, own)

	t.console.notef("resuming from %s", t.checkpoint)
	if t.state.DivergedAt > 0 {
		t.console.notef("warning: its weights diverged at step %d; %s", t.state.DivergedAt, t.divergenceHint())
	}
	if before, _, err := config.Load(nil, []byte(t.state.Config)); err != nil {
		t.console.notef("  its config cannot be compared with this one: %v", err)
	} else {
		for _, change := range t.config.Diff(before) {
			t.console.notef("  %s has changed from %s to %s", change.Key, change.Old, change.New)
		}
	}
	t.state.Config = settings
	return nil
}

const resumeHint = "name another checkpoint with trainer.resume_mode=resume_path and trainer.resume_from_path, or start anew with trainer.resume_mode=disable"

func (t *Trainer) restore(ctx context.Context) error {
	before := t.state.DataHash
	if t.state.DataHash = hashOf(t.loader.prompts); t.checkpoint == "" {
		return nil
	}
	if before != t.state.DataHash {
		t.console.notef("  the training prompts have changed; going on at position %d of the new ones", t.state.Position)
	}
	for name, role := range t.learning() {
		dir := filepath.Join(t.checkpoint, name)
		if _, err := os.Stat(dir); name != actorName && errors.Is(err, os.ErrNotExist) {
			t.console.notef("  it has no %s, so that starts anew", name)
		} else if err := role.Restore(ctx, dir); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			return badInputf("%w; %s", err, resumeHint)
		}
	}
	return nil
}

// begin makes the run's folder end at the step that the run starts from. Later
// checkpoints and the journals of another run are moved aside, never removed.
func (t *Trainer) begin() error {
	run, step := &t.config.Trainer, t.state.Step
	err := t.setAside()
	if t.continuing && err == nil {
		err = errors.Join(
			t.folder.CutBack(runfolder.Metrics, step), t.folder.CutBack(runfolder.Generations, step),
			runfolder.CutDumps(run.RolloutDataDir, step), runfolder.CutDumps(run.ValidationDataDir, step),
			runfolder.CutDumps(t.folder.Path(runfolder.Trees), step), t.folder.Prune(run.MaxActorCkptToKeep))
		step++
	}
	if err == nil {
		err = t.folder.Publish(runfolder.Config, func(path string) error { return os.WriteFile(path, []byte(t.state.Config), 0o666) })
	}
	if err == nil && slices.Contains(run.Logger, "tensorboard") {
		t.events, err = tensorboard.Create(t.folder.Path(runfolder.Events), step)
	}
	if err == nil && slices.Contains(run.Logger, "wandb") {
		t.wandb = t.startWandb()
	}
	switch {
	case run.ValOnly:
	case t.finished():
		t.console.notef("the run ended at step %d; to go on, raise trainer.total_training_steps, or to start anew set trainer.resume_mode=disable", t.state.Step)
	case run.SaveFreq <= 0:
		t.console.notef("warning: trainer.save_freq is not set, so the trained weights will not be saved")
	}
	return err
}

func (t *Trainer) setAside() error {
	steps, err := t.folder.Steps()
	if err != nil {
		return err
	}
	var names []string
	for _, step := range slices.Backward(steps) { // if this is cut short, what is left can still be resumed
		if !t.continuing || step > t.state.Step {
			names = append(names, runfolder.Checkpoint(step))
		}
	}
	if !t.continuing {
		names = append(names, runfolder.Config, runfolder.Metrics, runfolder.Generations, runfolder.Events, runfolder.Trees)
	}
	dir, err := t.folder.SetAside(names)
	if dir == "" {
		return err
	}
	t.console.notef("moved what an earlier run left to %s", dir)
	// The metrics of those checkpoints are about to be cut off.
	if journal, missing := os.ReadFile(t.folder.Path(runfolder.Metrics)); missing == nil {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, runfolder.Metrics), journal, 0o666))
	}
	return err
}

// save makes the checkpoint of t.state. The step's metrics, unless they are nil,
// are recorded just before it gets its name, so that it never lacks them.
func (t *Trainer) save(ctx context.Context, m metrics) error {
	stopClock := m.time("save_checkpoint")
	err := t.folder.Save(t.state, t.config.Trainer.MaxActorCkptToKeep, func(dir string) error {
		for name, role := range t.learning() {
			if err := role.Save(ctx, filepath.Join(dir, name)); err != nil {
				return err
			}
		}
		if m == nil {
			return nil
		}
		stopClock()
		return t.record(m)
	})
	if err != nil {
		return err
	}
	if m != nil {
		t.console.notef("saved %s", t.folder.Path(runfolder.Checkpoint(t.state.Step)))
	}
	if t.critic == nil {
		return nil
	}
	return t.folder.PruneRole(criticName, t.config.Trainer.MaxCriticCkptToKeep)
}

// stop saves the last whole step of a run that cannot go on, and returns the cause.
func (t *Trainer) stop(ctx context.Context, cause error) error {
	if ctx.Err() != nil && cause != nil {
		cause = ctx.Err()
	}
	name := runfolder.Checkpoint(t.state.Step)
	if t.state.Step == 0 {
		return cause
	}
	if errors.Is(cause, engine.ErrDiverged) {
		return fmt.Errorf("%w; %s", cause, t.divergenceHint())
	}
	if !t.folder.Has(name) {
		if err := t.save(context.WithoutCancel(ctx), nil); err != nil {
			t.console.notef("stopped: %v", cause)
			return err
		}
	}
	t.console.notef("saved %s; the same command resumes from it", t.folder.Path(name))
	return cause
}
