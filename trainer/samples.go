package trainer

import (
	"cmp"
	"math"
	"slices"

	"treepo/internal/data/runfolder"
	"treepo/trainer/config"
)

// By default each early step keeps this many bytes of trees. Later steps keep less, so that the disk which a run
// takes grows only with the logarithm of its length.
const (
	earlyTreeBytes = 4 << 20
	earlySteps     = 500
)

// saveSamples keeps a few figures of each of the step's groups, and all or some of their trees, for the web page.
func (r *reporter) saveSamples(b batch, step int) error {
	run := &r.config.Trainer
	if run.LogTrees == 0 || len(b) == 0 {
		return nil
	}
	groups, prompts := make([]runfolder.Group, len(b)), make([]string, len(b))
	for i, g := range b {
		prompts[i] = r.engine.Decode(g.prompt.ids, false)
		groups[i] = runfolder.NewGroup(prompts[i], g.prompt.task.GroundTruth)
		for _, trajectory := range g.trajectories {
			groups[i].Scores = append(groups[i].Scores, trajectory.score)
			groups[i].Lengths = append(groups[i].Lengths, len(trajectory.TokenIDs))
		}
	}
	if err := runfolder.Dump(r.folder.Path(runfolder.Groups), step, groups); err != nil {
		return err
	}
	order, budget := treesToKeep(run, groups, step)
	return r.folder.SaveTrees(step, func(yield func(runfolder.SampleTree) bool) {
		for _, i := range order {
			t := r.sampleTree(b[i], prompts[i])
			t.Group = i
			if !yield(t) {
				return
			}
		}
	}, budget)
}

// treesToKeep returns the indices of the groups whose trees a step would keep, the most wanted first, and its budget.
func treesToKeep(run *config.Trainer, groups []runfolder.Group, step int) (order []int, budget int64) {
	all := make([]int, len(groups))
	scores, flat := make([]runningStats, len(groups)), []int{}
	for i, g := range groups {
		all[i] = i
		for _, score := range g.Scores {
			scores[i].add(score)
		}
		if scores[i].min == scores[i].max {
			flat = append(flat, i)
		}
	}
	if run.LogTrees > 0 {
		return all[:min(run.LogTrees, len(all))], math.MaxInt64
	}
	byMean := func(i, j int) int { return cmp.Compare(scores[i].mean(), scores[j].mean()) }
	bySpread := func(i, j int) int { return cmp.Compare(scores[i].squaredSpread(), scores[j].squaredSpread()) }
	first := []int{slices.MaxFunc(all, byMean), slices.MinFunc(all, byMean), slices.MaxFunc(all, bySpread)}
	taken := make([]bool, len(groups))
	for _, i := range slices.Concat(first, flat[:min(1, len(flat))], all) {
		if !taken[i] {
			order, taken[i] = append(order, i), true
		}
	}
	return order, cmp.Or(int64(run.LogTreesBytes), earlyTreeBytes*earlySteps/int64(max(step, earlySteps)))
}

// squaredSpread is the variance of the values themselves, by which the web page sorts groups.
func (s *runningStats) squaredSpread() float64 { return s.variance() * (s.count - 1) / max(s.count, 1) }

func (r *reporter) sampleTree(g *group, prompt string) runfolder.SampleTree {
	s := runfolder.SampleTree{
		Prompt: prompt, GroundTruth: g.prompt.task.GroundTruth, Nodes: slices.Clone(g.tree.Nodes),
		Advantages: g.meanAdvantages(), Episodes: g.trajectories[0].outcome != nil,
	}
	spell := r.engine.NodeSpeller()
	for i := range s.Nodes {
		n := &s.Nodes[i]
		n.TokenStrs = spell(*n)
		n.Text, n.SumPiSquared = "", nil
	}
	for _, trajectory := range g.trajectories {
		s.Leaves = append(s.Leaves, runfolder.Leaf{
			Node: trajectory.NodeIDs[len(trajectory.NodeIDs)-1], FinishReason: trajectory.FinishReason,
			Score: trajectory.score,
		})
	}
	return s
}

// meanAdvantages returns, for each token of each node, the mean over the trajectories through it.
// It returns nil if one is not finite, since JSON has no such number.
func (g *group) meanAdvantages() [][]float32 {
	means := make([][]float32, len(g.nodes))
	for id, n := range g.nodes {
		means[id] = make([]float32, len(g.tree.Nodes[id].TokenIDs))
		for i := range means[id] {
			var advantages runningStats
			for _, r := range n.trajectories {
				advantages.add(r.advantages[n.start+i])
			}
			if !(math.Abs(advantages.mean()) <= math.MaxFloat32) {
				return nil
			}
			means[id][i] = float32(advantages.mean())
		}
	}
	return means
}

// describeSignal adds a round to the step's counts of groups: all that were sampled, whether or not a filter then
// drops them, and those whose scores are all equal.
func (b batch) describeSignal(m metrics) {
	for _, g := range b {
		differs := func(r trajectory) bool { return r.score != g.trajectories[0].score }
		m["groups/no_signal"] += oneIf(!slices.ContainsFunc(g.trajectories, differs))
		m["groups/sampled"]++
	}
	m["groups/no_signal_ratio"] = m["groups/no_signal"] / max(m["groups/sampled"], 1)
}
