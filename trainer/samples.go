package trainer

import (
	"math"
	"slices"

	"treepo/internal/data/runfolder"
)

// saveSamples keeps a few figures of each of the step's groups, and the first few trees, for the web page.
func (r *reporter) saveSamples(b batch, step int) error {
	kept := min(len(b), r.config.Trainer.LogTrees)
	if kept == 0 {
		return nil
	}
	var groups []runfolder.Group
	var trees []runfolder.SampleTree
	for i, g := range b {
		prompt := r.engine.Decode(g.prompt.ids, false)
		listed := runfolder.NewGroup(prompt, g.prompt.task.GroundTruth)
		for _, trajectory := range g.trajectories {
			listed.Scores = append(listed.Scores, trajectory.score)
			listed.Lengths = append(listed.Lengths, len(trajectory.TokenIDs))
		}
		groups = append(groups, listed)
		if i < kept {
			trees = append(trees, r.sampleTree(g, prompt))
		}
	}
	if err := runfolder.Dump(r.folder.Path(runfolder.Groups), step, groups); err != nil {
		return err
	}
	return r.folder.SaveTrees(step, trees)
}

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

// describeSignal adds a round to the step's share of groups whose scores are all equal.
func (b batch) describeSignal(round int, m metrics) {
	var flat runningStats
	for _, g := range b {
		differs := func(r trajectory) bool { return r.score != g.trajectories[0].score }
		flat.add(oneIf(!slices.ContainsFunc(g.trajectories, differs)))
	}
	const name = "groups/no_signal_ratio"
	m[name] += (flat.mean() - m[name]) / float64(round+1)
}
