package prime

import (
	"slices"
	"testing"

	"treepo/internal/testing/vectors"
)

func groupsOf(sums, acc []float64, size int) [][]Member {
	members := make([]Member, len(acc))
	for i := range members {
		members[i] = Member{sums[i], acc[i]}
	}
	return slices.Collect(slices.Chunk(members, size))
}

func TestVectorsRewards(t *testing.T) {
	type input struct {
		Model             [][]float64 `json:"rm_logp"`
		Reference         [][]float64 `json:"ref_logp"`
		Acc               []float64
		Beta, Lambda      float64
		UseTruth          bool `json:"use_gt"`
		Granularity, Norm string
	}
	vectors.Run(t, "prime_reward.json", func(t *testing.T, in input, want struct{ Rewards [][]float64 }) {
		batch := make([]Response, len(in.Acc))
		for i := range batch {
			for j, logprob := range in.Model[i] {
				batch[i].Q = append(batch[i].Q, logprob-in.Reference[i][j])
			}
			batch[i].Acc = in.Acc[i]
		}
		p := Process{
			Beta: in.Beta, Lambda: in.Lambda, UseTruth: in.UseTruth, Whole: in.Granularity == "whole",
			BatchNorm: in.Norm == "batch_norm",
		}
		vectors.CloseRows(t, "reward", p.Rewards(batch), want.Rewards)
	})
}

func TestVectorsLoss(t *testing.T) {
	type input struct {
		Type     LossType `json:"loss_type"`
		Q        [][]float64
		Acc      []float64
		Size     int       `json:"group_size"`
		Detached []float64 `json:"detached_q"`
		Beta     float64
	}
	type output struct {
		Loss     float64
		Gradient [][]float64 `json:"grad_q"`
	}
	vectors.Run(t, "prime_loss.json", func(t *testing.T, in input, want output) {
		groups, divisor := groupsOf(in.Detached, in.Acc, in.Size), 1.0 // the file has the best-of-n losses as sums
		if in.Type == CrossEntropy || in.Type == DPO {
			divisor = float64(len(in.Q))
		}
		var got output
		for i, q := range in.Q {
			term, slope := Loss{in.Type, in.Beta}.Term(Response{q, in.Acc[i]}, groups[i/in.Size])
			got.Loss += term / divisor
			got.Gradient = append(got.Gradient, slices.Repeat([]float64{slope / divisor}, len(q)))
		}
		vectors.Close(t, "loss", got.Loss, want.Loss)
		vectors.CloseRows(t, "gradient", got.Gradient, want.Gradient)
	})
}

func TestVectorsAccuracy(t *testing.T) {
	type input struct {
		Rewards [][]float64
		Acc     []float64
		Size    int `json:"group_size"`
	}
	vectors.Run(t, "prime_accuracy.json", func(t *testing.T, in input, want map[string]float64) {
		var sums []float64
		for _, row := range in.Rewards {
			sums = append(sums, sum(row))
		}
		pairs, absolute := Accuracy(groupsOf(sums, in.Acc, in.Size))
		vectors.Close(t, "dpo_acc", pairs, want["dpo_acc"])
		vectors.Close(t, "dpo_acc_abs", absolute, want["dpo_acc_abs"])
	})
}

func TestVectorsFilter(t *testing.T) {
	type input struct {
		Acc          []float64
		Lengths      []int
		Size         int  `json:"group_size"`
		ByAccuracy   bool `json:"filter_accuracy"`
		Lower, Upper float64
		ByLength     bool    `json:"filter_truncate"`
		MaxLength    int     `json:"max_response_length"`
		Factor       float64 `json:"oversample_factor"`
	}
	vectors.Run(t, "prime_filter.json", func(t *testing.T, in input, want map[string][]int) {
		f := Filter{ByAccuracy: in.ByAccuracy, Lower: in.Lower, Upper: in.Upper}
		if in.ByLength {
			f.MaxLength = in.MaxLength
		}
		var groups []Group
		for i := 0; i < len(in.Acc); i += in.Size {
			groups = append(groups, Group{in.Acc[i : i+in.Size], slices.Max(in.Lengths[i : i+in.Size])})
		}
		if got := f.Keep(groups, int(float64(len(groups))/in.Factor)); !slices.Equal(got, want["kept_groups"]) {
			t.Errorf("kept %v, want %v", got, want)
		}
	})
}
