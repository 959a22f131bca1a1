package nano

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"treepo/internal/data/dataset"
	"treepo/internal/data/runfolder"
	"treepo/internal/sys/badinput"
	"treepo/trainer/config"
)

// Names in a nano run's folder.
const (
	warmStartName = "warm_start"
	recipeName    = "warm_start.json" // in that folder: the settings that it was made with
)

// A Run is a training run under nano.enable, which makes its model and its data in place of downloading them.
type Run struct {
	Config     *config.Config
	Folder     *runfolder.Folder
	Continuing bool // it resumes from a checkpoint in Folder
	Guest      bool // it only validates, in the folder of a run that trains
	Notef      func(format string, args ...any)
	// WarmUp trains the model in the folder from on the task's worked solutions, and writes it to the folder to.
	WarmUp func(task Task, from, to string) error
}

// Prepare puts the task's data and the warmed-up model in the run's folder, unless they are there already, and
// names them in the config wherever it names no others.
func (r Run) Prepare() (err error) {
	var task Task
	if r.Config.Nano.Task == "calculator" {
		task = Calculator()
	} else {
		task, err = Countdown()
	}
	if err != nil {
		return err
	}
	for _, split := range []struct {
		name  string
		rows  []dataset.Row
		files *[]string
	}{{"train", task.Train, &r.Config.Data.TrainFiles}, {"test", task.Test, &r.Config.Data.ValFiles}} {
		if len(*split.files) > 0 {
			continue
		}
		name := "nano_" + split.name + ".parquet"
		if r.Config.Nano.Task != "countdown" {
			name = r.Config.Nano.Task + "_" + split.name + ".parquet"
		}
		*split.files = []string{r.Folder.Path(name)}
		if r.Folder.Has(name) {
			continue
		}
		err := r.Folder.Publish(name, func(path string) error { return dataset.WriteParquet(path, split.rows) })
		if err != nil {
			return err
		}
	}
	if path := &r.Config.ActorRolloutRef.Model.Path; *path == "" {
		*path = r.Folder.Path(warmStartName)
		err = r.ensureWarmStart(task)
	}
	return err
}

func (r Run) ensureWarmStart(task Task) error {
	n := r.Config.Nano
	recipe := fmt.Sprintf(`{"format_version": 1, "seed": %d, "warmup_steps": %d, "warmup_batch_size": %d, `+
		`"warmup_lr": %v}`+"\n",
		r.Config.Trainer.Seed, n.WarmupSteps, n.WarmupBatchSize, n.WarmupLR)
	if n.Task != "countdown" {
		recipe = strings.Replace(recipe, "}", fmt.Sprintf(`, "task": %q}`, n.Task), 1)
	}
	// A resumed run keeps its warm start whatever the config now says: it may be the reference policy.
	made, err := os.ReadFile(r.Folder.Path(warmStartName, recipeName))
	if err == nil && (string(made) == recipe || r.Continuing) {
		return nil
	}
	if err == nil && r.Guest {
		return badinput.Errorf("the run in %s needs its warm start, which was made with other settings; "+
			"validate in another folder, with trainer.experiment_name", r.Folder.Path())
	}
	if dir, err := r.Folder.SetAside([]string{warmStartName}); err != nil {
		return err
	} else if dir != "" {
		r.Notef("moved the warm start of other settings to %s", dir)
	}
	return r.Folder.Publish(warmStartName, func(dir string) error {
		untrained := dir + "-untrained"
		defer os.RemoveAll(untrained)
		if err := task.WriteModel(untrained, r.Config.Trainer.Seed); err != nil {
			return err
		}
		if err := r.WarmUp(task, untrained, dir); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, recipeName), []byte(recipe), 0o666)
	})
}
