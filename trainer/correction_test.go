package trainer

import (
	"math"
	"testing"

	"treepo/trainer/config"
	"treepo/tree"
)

// The expected sums are those of verl 0.9.1's agg_loss on a matrix of ones, with the mask after rejection,
// batch_num_tokens=8 and global_batch_size=3.
func TestRejectedTokensStayInTheDivisorOfTheLoss(t *testing.T) {
	for mode, want := range map[string]float64{
		"token-mean": 3.0 / 8, "token-sum": 3, "seq-mean-token-sum": 1, "seq-mean-token-mean": 2.0 / 3,
		"seq-mean-token-sum-norm": 1.0 / 4,
	} {
		b := batch{{trajectories: []trajectory{
			{Trajectory: &tree.Trajectory{ResponseMask: []int32{1, 1, 1, 1}}, kept: []int32{1, 0, 0, 0}},
			{Trajectory: &tree.Trajectory{ResponseMask: []int32{1, 0, 1}}, kept: []int32{1, 0, 1}},
			{Trajectory: &tree.Trajectory{ResponseMask: []int32{1, 1}}, kept: []int32{0, 0}},
		}}}
		must(t, b.weigh(&config.Config{Data: config.Data{MaxResponseLength: 4}}, mode))
		got := 0.0
		for _, r := range b.trajectories() {
			for _, kept := range r.kept {
				got += r.weight * float64(kept)
			}
		}
		if math.Abs(got-want) > 1e-12 {
			t.Errorf("%s: the loss is %v, want %v", mode, got, want)
		}
	}
}
