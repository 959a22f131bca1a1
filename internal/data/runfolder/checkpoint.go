package runfolder

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	// formatVersion rises when a checkpoint changes in a way that an older treepo would misread.
	formatVersion = 2

	checkpointPrefix = "global_step_"
	stateName        = "state.json"
)

// State is what the loop needs, besides its roles' weights, to go on after a step.
// No generator's state is among it: every draw follows from the seed and these counts.
type State struct {
	FormatVersion int     `json:"format_version"`
	Step          int     `json:"step"`
	Epoch         int     `json:"epoch"`    // of the next draw, from 0
	Position      int     `json:"position"` // prompts already drawn in that epoch
	KLCoef        float64 `json:"kl_coef"`
	DataHash      string  `json:"data_hash"` // of the training rows
	Config        string  `json:"config"`    // resolved, as YAML
	// DivergedAt is the first step whose update ruined the policy, or 0.
	DivergedAt int `json:"diverged_at,omitempty"`
	// Origins has a fingerprint of the weights that each role started from, under the key that names them.
	// Files has a hash of each file of a reward or a tool, likewise. Format 1 has neither.
	Origins map[string]string `json:"origins,omitempty"`
	Files   map[string]string `json:"files,omitempty"`
	// Interim marks a checkpoint that was saved by the clock. The next checkpoint replaces it.
	Interim bool `json:"interim,omitempty"`
}

// Checkpoint returns the name of a step's checkpoint.
func Checkpoint(step int) string { return checkpointPrefix + strconv.Itoa(step) }

// Steps returns the steps that have a checkpoint, in rising order.
func (f *Folder) Steps() ([]int, error) {
	entries, err := os.ReadDir(f.dir)
	var steps []int
	for _, e := range entries {
		step, err := strconv.Atoi(strings.TrimPrefix(e.Name(), checkpointPrefix))
		if err == nil && e.Name() == Checkpoint(step) {
			steps = append(steps, step)
		}
	}
	slices.Sort(steps)
	return steps, err
}

// Save makes the checkpoint of s.Step, into which write puts the roles. Only
// then does it remove an earlier interim checkpoint, and all but the last keep others; 0 keeps all.
func (f *Folder) Save(s State, keep int, write func(dir string) error) error {
	s.FormatVersion = formatVersion
	text, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	err = f.Publish(Checkpoint(s.Step), func(dir string) error {
		if err := os.Mkdir(dir, 0o777); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, stateName), append(text, '\n'), 0o666); err != nil {
			return err
		}
		return write(dir)
	})
	if err != nil {
		return fmt.Errorf("saving %s: %w", f.Path(Checkpoint(s.Step)), err)
	}
	return errors.Join(f.removeInterim(s.Step), f.Prune(keep))
}

// removeInterim removes the interim checkpoints just before a step. A run that was killed may have left two.
func (f *Folder) removeInterim(step int) error {
	steps, err := f.Steps()
	before, _ := slices.BinarySearch(steps, step)
	for _, earlier := range steps[max(0, before-2):before] {
		if f.isInterim(earlier) && earlier != f.LastSound() {
			err = errors.Join(err, f.Remove(Checkpoint(earlier)))
		}
	}
	return err
}

func (f *Folder) isInterim(step int) bool {
	s, err := ReadState(f.Path(Checkpoint(step)))
	return err == nil && s.Interim
}

// Prune removes all but the last keep checkpoints; 0 keeps all. An interim one does not count,
// and the last sound one stays in any case.
func (f *Folder) Prune(keep int) error { return f.PruneRole("", keep) }

// PruneRole is [Folder.Prune] for one role's folder in the checkpoints.
func (f *Folder) PruneRole(role string, keep int) error {
	steps, err := f.Steps()
	if err != nil || keep <= 0 || len(steps) <= keep {
		return err
	}
	if f.isInterim(steps[len(steps)-1]) {
		steps = steps[:len(steps)-1]
	}
	sound := f.LastSound()
	for _, step := range steps[:len(steps)-keep] {
		if step != sound {
			err = errors.Join(err, f.Remove(filepath.Join(Checkpoint(step), role)))
		}
	}
	return err
}

// LastSound returns the step of the last checkpoint from before the run diverged, or 0.
func (f *Folder) LastSound() int {
	steps, _ := f.Steps() // what cannot be listed is not sound
	for _, step := range slices.Backward(steps) {
		if s, err := ReadState(f.Path(Checkpoint(step))); err == nil && s.DivergedAt == 0 {
			return step
		}
	}
	return 0
}

// FindState reads the state of the checkpoint that dir is, or lies in as a role or a role's model.
// It reports false if there is no such checkpoint.
func FindState(dir string) (s State, found bool, err error) {
	for _, up := range []string{".", "..", "../.."} {
		checkpoint := filepath.Join(dir, up)
		_, noState := os.Stat(filepath.Join(checkpoint, stateName))
		if _, noActor := os.Stat(filepath.Join(checkpoint, "actor")); noState == nil && noActor == nil {
			s, err = ReadState(checkpoint)
			return s, true, err
		}
	}
	return s, false, nil
}

// ReadState reads the state of the checkpoint at dir.
func ReadState(dir string) (State, error) {
	var s State
	path := filepath.Join(dir, stateName)
	text, err := os.ReadFile(path)
	if err != nil {
		return s, fmt.Errorf("%s is not a checkpoint of treepo: %w", dir, err)
	}
	err = json.Unmarshal(text, &s)
	switch {
	case s.FormatVersion > formatVersion:
		return s, fmt.Errorf("%s has format %d, from a newer treepo; this one reads up to %d",
			path, s.FormatVersion, formatVersion)
	case err != nil:
		return s, fmt.Errorf("%s is damaged: %w", path, err)
	case s.FormatVersion < 1 || min(s.Step, s.Epoch, s.Position) < 0 || s.KLCoef < 0:
		return s, fmt.Errorf("%s is damaged: it has no format_version, or a negative number", path)
	}
	return s, nil
}
