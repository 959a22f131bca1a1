package trainer

import (
	"context"
	"errors"
	"testing"

	"treepo/internal/data/runfolder"
)

func TestARunRecordsWhyItEnded(t *testing.T) {
	s := tiny(t)
	ended := func(outcome runfolder.Outcome, step int, reason string) {
		t.Helper()
		got := readJSON[runfolder.Ending](t, s.path(t, runfolder.EndingName))
		if got.FormatVersion != 1 || got.Outcome != outcome || got.Step != step {
			t.Errorf("the record is %+v; want %s at step %d", got, outcome, step)
		}
		contains(t, got.Reason, reason)
	}
	s.run(t)
	ended(runfolder.Finished, 2, "")

	s = s.with("trainer.total_training_steps=3")
	barren := s.with("algorithm.filter_groups.enable=true", "algorithm.filter_groups.max_num_gen_batches=2",
		"A.rollout.top_k=1")
	if barren.try(t.Context(), nil) == nil {
		t.Fatal("a run with no signal went on")
	}
	ended(runfolder.Failed, 2, "too easy or too hard")

	trainer, err := s.open(t.Context(), Options{})
	must(t, err)
	defer trainer.Close()
	must(t, trainer.begin())
	if trainer.folder.Has(runfolder.EndingName) {
		t.Error("a run that goes on keeps the record of its earlier end")
	}
	trainer.reporter.RecordEnding(2, context.Canceled)
	ended(runfolder.Interrupted, 2, "")
	trainer.reporter.RecordEnding(2, errors.New(`Post "http://me:hunter2@judge/v1?key=hunter2": refused`))
	ended(runfolder.Failed, 2, `Post "http://xxxxx@judge/v1?key=xxxxx": refused`)
}
