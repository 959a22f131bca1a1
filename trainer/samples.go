package trainer

import (
	"slices"

	"treepo/internal/data/runfolder"
)

// saveTrees keeps the step's first few trees, for the web page.
func (t *Trainer) saveTrees(b batch) error {
	var samples []runfolder.SampleTree
	for _, g := range b[:min(len(b), t.config.Trainer.LogTrees)] {
		s := runfolder.SampleTree{Prompt: t.engine.Decode(g.prompt.ids, false), GroundTruth: g.prompt.task.GroundTruth, Nodes: slices.Clone(g.tree.Nodes)}
		for i := range s.Nodes {
			n := &s.Nodes[i]
			n.TokenStrs, n.Text, n.SumPiSquared = t.engine.Spell(n.TokenIDs), "", nil
		}
		for _, r := range g.trajectories {
			s.Leaves = append(s.Leaves, runfolder.Leaf{Node: r.NodeIDs[len(r.NodeIDs)-1], FinishReason: r.FinishReason, Score: r.score})
		}
		samples = append(samples, s)
	}
	if samples == nil {
		return nil
	}
	return t.folder.SaveTrees(t.state.Step, samples)
}
