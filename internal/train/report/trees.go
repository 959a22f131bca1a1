package report

import (
	"cmp"
	"math"
	"slices"

	"treepo/internal/data/runfolder"
	"treepo/trainer/config"
)

// By default each of the first earlySteps steps keeps earlyTreeBytes of trees. Later steps keep less, so that a run's
// disk use grows only with the logarithm of its length.
const (
	earlyTreeBytes = 4 << 20
	earlySteps     = 500
)

// SaveTrees stores, for the web page, a summary of each of a step's groups and the trees of as many as the config
// allows. It calls treeOf only for the groups whose trees it considers.
func (r *Reporter) SaveTrees(step int, groups []runfolder.Group, treeOf func(group int) runfolder.SampleTree) error {
	if err := runfolder.Dump(r.Folder.Path(runfolder.Groups), step, groups); err != nil {
		return err
	}
	order, budget := treesToKeep(&r.Config.Trainer, groups, step)
	return r.Folder.SaveTrees(step, func(yield func(runfolder.SampleTree) bool) {
		for _, i := range order {
			t := treeOf(i)
			t.Group = i
			if !yield(t) {
				return
			}
		}
	}, budget)
}

// treesToKeep returns the groups whose trees a step should keep, and its budget in bytes. Under a budget the most
// informative groups come first: the best, the worst, the most varied, and one whose scores are all equal.
func treesToKeep(run *config.Trainer, groups []runfolder.Group, step int) (order []int, budget int64) {
	var all, flat []int
	means, variances := make([]float64, len(groups)), make([]float64, len(groups))
	for i, g := range groups {
		all = append(all, i)
		for _, score := range g.Scores {
			means[i] += score / float64(len(g.Scores))
		}
		for _, score := range g.Scores {
			variances[i] += (score - means[i]) * (score - means[i]) / float64(len(g.Scores))
		}
		if flat == nil && slices.Min(g.Scores) == slices.Max(g.Scores) {
			flat = []int{i}
		}
	}
	if run.LogTrees > 0 {
		return all[:min(run.LogTrees, len(all))], math.MaxInt64
	}
	byMean := func(i, j int) int { return cmp.Compare(means[i], means[j]) }
	bySpread := func(i, j int) int { return cmp.Compare(variances[i], variances[j]) }
	first := []int{slices.MaxFunc(all, byMean), slices.MinFunc(all, byMean), slices.MaxFunc(all, bySpread)}
	taken := make([]bool, len(groups))
	for _, i := range slices.Concat(first, flat, all) {
		if !taken[i] {
			order, taken[i] = append(order, i), true
		}
	}
	return order, cmp.Or(int64(run.LogTreesBytes), earlyTreeBytes*earlySteps/int64(max(step, earlySteps)))
}
