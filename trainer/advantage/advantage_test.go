package advantage

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"treepo/internal/testing/vectors"
)

const treeName = "tree_reinforce_plus_plus_baseline"

func estimate(t *testing.T, batch []Response, o Options) [][]float64 {
	t.Helper()
	result, err := Estimate(batch, o)
	if err != nil {
		t.Fatal(err)
	}
	return result.Advantages
}

func TestVectorsGRPO(t *testing.T) {
	type input struct {
		Group     []int
		Scores    []float64
		Mask      [][]int32
		NormByStd bool `json:"norm_by_std"`
	}
	vectors.Run(t, "advantage_grpo.json", func(t *testing.T, in input, want struct{ Advantages [][]float64 }) {
		var batch []Response
		for i, group := range in.Group {
			batch = append(batch, Response{Group: group, Score: in.Scores[i], Mask: in.Mask[i]})
		}
		for _, name := range []string{"grpo", "grpo_vectorized"} {
			vectors.CloseRows(t, name,
				estimate(t, batch, Options{Estimator: name, NormByStd: in.NormByStd}), want.Advantages)
		}
	})
}

func TestVectorsTree(t *testing.T) {
	type input struct {
		Strategy     string `json:"adv_weight_strategy"`
		SkipEqual    bool   `json:"subtree_std_ds"`
		Levels       int    `json:"tree_subgroup_opt"`
		Trajectories []struct {
			Tree    int
			NodeIDs []int `json:"node_ids"`
			Reward  float64
			Mask    []int32 `json:"response_mask"`
		}
	}
	type output struct {
		Gaps       []float64 `json:"before_whitening"`
		Advantages [][]float64
	}
	vectors.Run(t, "advantage_tree.json", func(t *testing.T, in input, want output) {
		var batch []Response
		for _, r := range in.Trajectories {
			batch = append(batch, Response{Group: r.Tree, Score: r.Reward, Mask: r.Mask, NodeIDs: r.NodeIDs})
		}
		o := Options{
			Estimator: treeName, Levels: in.Levels, WeighBySize: in.Strategy == "group_size", SkipEqual: in.SkipEqual,
		}
		vectors.CloseRows(t, "gap", [][]float64{subgroupGaps(batch, o)}, [][]float64{want.Gaps})
		vectors.CloseRows(t, "advantage", estimate(t, batch, o), want.Advantages)
	})
}

func group(id int, scores ...float64) (batch []Response) {
	for _, score := range scores {
		batch = append(batch, Response{Group: id, Score: score, Mask: []int32{1}})
	}
	return batch
}

func TestCloseRewardsKeepTheirGap(t *testing.T) {
	got := estimate(t, append(group(0, 1, 1.00001), group(1, 2, 2.00001)...),
		Options{Estimator: "grpo", NormByStd: true})
	a := 5e-6 / (1e-5/math.Sqrt2 + 1e-6) // 0.62
	vectors.CloseRows(t, "advantage", got, [][]float64{{-a}, {a}, {-a}, {a}})
}

// byGroups are the estimators that see only a response's whole reward, against its group's.
func byGroups() []string { return []string{"grpo", "rloo", "reinforce_plus_plus_baseline", treeName} }

func TestEqualRewardsGiveExactlyZero(t *testing.T) {
	for _, name := range byGroups() {
		for _, score := range []float64{0.1, -1e9 - 0.1} {
			for _, row := range estimate(t, group(0, slices.Repeat([]float64{score}, 8)...),
				Options{Estimator: name, NormByStd: true}) {
				if row[0] != 0 {
					t.Errorf("%s on eight rewards of %v gives %v", name, score, row[0])
				}
			}
		}
	}
}

// randomBatch has trees of 2 to 7 paths, with some tokens forced and some responses empty.
func randomBatch(rng *rand.Rand) (batch []Response) {
	for tree := range 2 + rng.IntN(3) {
		for range 2 + rng.IntN(6) {
			r := Response{Group: tree, Score: rng.NormFloat64()}
			for node := 1; len(r.NodeIDs) == 0 || rng.IntN(4) > 0; {
				node = 2*node + rng.IntN(2)
				r.NodeIDs = append(r.NodeIDs, node)
			}
			for range rng.IntN(9) {
				r.Mask = append(r.Mask, int32(min(1, rng.IntN(5))))
				r.TokenRewards = append(r.TokenRewards, rng.NormFloat64())
			}
			batch = append(batch, r)
		}
	}
	return batch
}

func TestOnlyGapsWithinAGroupMatter(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		batch := randomBatch(rng)
		// The same batch in another order, each group's rewards shifted and paid at the end.
		order := rng.Perm(len(batch))
		other := make([]Response, len(batch))
		for i, r := range batch {
			r.Score += 10 * float64(r.Group)
			for j, mask := range r.Mask {
				r.Score += float64(mask) * r.TokenRewards[j]
			}
			r.Group, r.TokenRewards = -r.Group, nil
			other[order[i]] = r
		}
		for _, name := range byGroups() {
			o := Options{
				Estimator: name, NormByStd: rng.IntN(2) == 0, Levels: rng.IntN(4), WeighBySize: rng.IntN(2) == 0,
				SkipEqual: rng.IntN(2) == 0,
			}
			got, want := estimate(t, other, o), estimate(t, batch, o)
			for i := range batch {
				vectors.CloseRows(t, name, got[order[i]:order[i]+1], want[i:i+1])
			}
		}
	}
}

func TestTreeAdvantagesAreWhite(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		batch := append(randomBatch(rng), group(-1, 0, 5)...)
		var count, sum, squares float64
		for i, row := range estimate(t, batch, Options{Estimator: treeName}) {
			for j, a := range row {
				count, sum, squares = count+float64(batch[i].Mask[j]), sum+a, squares+a*a
			}
		}
		vectors.Close(t, "mean", sum/count, 0)
		vectors.Close(t, "variance", squares/(count-1), 1)
	}
}

func TestBadInput(t *testing.T) {
	for want, batch := range map[string][]Response{
		"the reward NaN":               group(0, 1, math.NaN()),
		"the reward +Inf":              group(0, math.Inf(1)),
		"2 token rewards for 1 tokens": {{Mask: []int32{1}, TokenRewards: []float64{0, 0}}},
		"use one of grpo":              nil,
	} {
		if _, err := Estimate(batch, Options{Estimator: "gpro"}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
