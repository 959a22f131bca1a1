package report

import (
	"math"
	"slices"
	"testing"

	"treepo/internal/data/runfolder"
	"treepo/trainer/config"
)

func TestPastItsBudgetAStepKeepsTheTellingTreesFirst(t *testing.T) {
	var groups []runfolder.Group
	for _, scores := range [][]float64{{0.4, 0.6}, {0.5, 0.5}, {0, 1}, {0.3, 0.3}, {0, 0.1}, {0.9, 1}} {
		groups = append(groups, runfolder.Group{Scores: scores})
	}
	telling := []int{5, 4, 2, 1, 0, 3}
	for _, c := range []struct {
		run    config.Trainer
		step   int
		order  []int
		budget int64
	}{
		{config.Trainer{LogTrees: -1}, 500, telling, 4 << 20},
		{config.Trainer{LogTrees: -1}, 2000, telling, 1 << 20},
		{config.Trainer{LogTrees: -1, LogTreesBytes: 99}, 2000, telling, 99},
		{config.Trainer{LogTrees: 2, LogTreesBytes: 99}, 1, []int{0, 1}, math.MaxInt64},
	} {
		if order, budget := treesToKeep(&c.run, groups, c.step); !slices.Equal(order, c.order) || budget != c.budget {
			t.Errorf("step %d keeps %v in %d bytes; want %v in %d", c.step, order, budget, c.order, c.budget)
		}
	}
}
