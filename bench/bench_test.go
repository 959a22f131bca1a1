package bench

import (
	"context"
	"regexp"
	"strings"
	"testing"

	"treepo/engine"
	"treepo/internal/testmodel"
)

func TestTheReportHasEachWorkload(t *testing.T) {
	e, err := engine.Open(t.Context(), engine.Options{Model: testmodel.Write(t, testmodel.Spec{}), Device: testmodel.Device(), Threads: 1, KVCacheMemory: 8 << 20})
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close()
	var report strings.Builder
	if err := Run(t.Context(), e, Options{Rounds: 1, Scale: 1}, &report); err != nil {
		t.Fatal(err)
	}
	for _, workload := range []string{"prefill of 512 tokens", decoding(1), decoding(32), flat, packed} {
		if !regexp.MustCompile(`\| ` + workload + ` \| [1-9]\d* \(`).MatchString(report.String()) {
			t.Errorf("no rate for %q in\n%s", workload, &report)
		}
	}
}

func TestARatioIsToThePeersBestSettingForThatWorkload(t *testing.T) {
	fixed := func(setting string, a, b float64) *contestant {
		return &contestant{setting: setting, run: func(context.Context) (rates, error) { return rates{"a": a, "b": b}, nil }}
	}
	var report strings.Builder
	b := &bench{Options: Options{Rounds: 3, Progress: new(strings.Builder)}, report: &report}
	ours, slow := fixed("treepo", 30, 30), fixed("slow", 1, 1)
	peers, err := b.race(t.Context(), ours, []*contestant{fixed("x", 20, 5), slow, fixed("y", 5, 10)})
	b.table([]string{"a", "b"}, ours, "peer", peers)
	if got := report.String(); err != nil || !strings.Contains(got, "| 1.50 | x |") || !strings.Contains(got, "| 3.00 | y |") || len(slow.rounds) != 1 {
		t.Errorf("the slow setting ran %d times, with the error %v and the report\n%s", len(slow.rounds), err, got)
	}
}

func TestAlgorithmsAreComparedWithTheFirst(t *testing.T) {
	o := AlgorithmOptions{Algorithms: []string{"grpo", "otb"}, Seeds: 1, Out: t.TempDir(), Set: strings.Fields(`nano.warmup_steps=1 nano.warmup_batch_size=1
		trainer.total_training_steps=1 trainer.threads=1 data.train_batch_size=1 data.val_max_samples=2 data.max_response_length=4 algorithm.filter_groups.enable=false`)}
	var first, again strings.Builder
	for _, report := range []*strings.Builder{&first, &again} {
		if err := Algorithms(t.Context(), o, report); err != nil {
			t.Fatal(err)
		}
	}
	// Both draw the same responses from one warm start. The second report is from the kept results.
	if got := first.String(); !regexp.MustCompile(`\| otb .* not known \| 1\.00 \(1\.00 to 1\.00\) \|`).MatchString(got) || again.String() != got {
		t.Errorf("the reports are\n%s\n%s", got, &again)
	}
}
