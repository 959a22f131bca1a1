package trainer

import (
	"math"
	"os"
	"slices"
	"testing"

	"treepo/internal/data/runfolder"
)

func TestEveryGroupIsListedAndTheFirstKeepTheirTrees(t *testing.T) {
	s := tiny(t).trees().with("trainer.log_trees=2", "algorithm.adv_estimator=grpo",
		"algorithm.norm_adv_by_std_in_grpo=false", "algorithm.use_kl_in_reward=false",
		"algorithm.filter_groups.enable=false")
	s.run(t)
	top := os.DirFS(s.path(t))
	for _, m := range s.metrics(t) {
		step := int(m["step"])
		if step == 0 {
			continue
		}
		groups, err := runfolder.ReadGroups(top, ".", runfolder.GroupQuery{Step: step})
		must(t, err)
		var scores, lengths, flat runningStats
		for i, g := range groups {
			for j := range g.Scores {
				scores.add(g.Scores[j])
				lengths.add(float64(g.Lengths[j]))
			}
			flat.add(oneIf(slices.Min(g.Scores) == slices.Max(g.Scores)))
			if g.HasTree != (i < 2) {
				t.Errorf("step %d: group %d has a tree: %v", step, i, g.HasTree)
			}
		}
		if scores.mean() != m["critic/score/mean"] || lengths.mean() != m["response_length/mean"] ||
			flat.mean() != m["groups/no_signal_ratio"] {
			t.Errorf("step %d has the groups %+v, and the metrics %v", step, groups, m)
		}

		// Under this estimator, a token's advantage is its node's value less the group's mean.
		trees, err := runfolder.ReadTrees(top, ".", step)
		must(t, err)
		for _, tree := range trees {
			var all runningStats
			values := make([]runningStats, len(tree.Nodes))
			for _, leaf := range tree.Leaves {
				all.add(leaf.Score)
				for id := &leaf.Node; id != nil; id = tree.Nodes[*id].Parent {
					values[*id].add(leaf.Score)
				}
			}
			for id, n := range tree.Nodes {
				for i, got := range tree.Advantages[id] {
					want := (values[id].mean() - all.mean()) * float64(n.ResponseMask[i])
					if math.Abs(float64(got)-want) > 1e-6 {
						t.Errorf("step %d: token %d of node %d has the advantage %v, not %v", step, i, id, got, want)
					}
				}
			}
		}
	}
}

func TestByDefaultEveryTreeIsKeptAndDroppedGroupsAreCounted(t *testing.T) {
	s := tiny(t).trees()
	s.run(t)
	dropped := 0.0
	for _, m := range s.metrics(t) {
		trees, err := runfolder.ReadTrees(os.DirFS(s.path(t)), ".", int(m["step"]))
		if err != nil || len(trees) != 4 || m["groups/sampled"] != 4*m["train/num_gen_batches"] {
			t.Errorf("%d trees, %v, with the metrics %v", len(trees), err, m)
		}
		dropped += m["groups/no_signal"]
	}
	if dropped == 0 {
		t.Error("the filter dropped no group")
	}
}

func TestTheShareWithoutSignalCoversEveryRound(t *testing.T) {
	scored := func(a, b float64) *group { return &group{trajectories: []trajectory{{score: a}, {score: b}}} }
	m := metrics{}
	batch{scored(0, 0), scored(1, 1)}.describeSignal(m)
	batch{scored(0.1, 0.1), scored(0.1, 1)}.describeSignal(m)
	if got := m["groups/no_signal_ratio"]; got != 0.75 {
		t.Errorf("the share is %v", got)
	}
}
