package cpu

import (
	"slices"
	"testing"
	"time"
)

func TestThePoolRunsEachTaskOnce(t *testing.T) {
	p := newPool(4, nil)
	defer p.close()
	for round := range 300 {
		if round%20 == 0 {
			time.Sleep(3 * spinTime) // the helpers fall asleep
		}
		runs := make([]int, round%37)
		p.do(len(runs), jobFunc(func(task, _ int) { runs[task]++ }))
		if slices.ContainsFunc(runs, func(n int) bool { return n != 1 }) {
			t.Fatalf("round %d ran its tasks %v times", round, runs)
		}
	}
}
