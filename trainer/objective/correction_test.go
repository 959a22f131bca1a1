package objective

import (
	"errors"
	"slices"
	"testing"

	"treepo/internal/testing/vectors"
)

func TestCorrectionVectors(t *testing.T) {
	type input struct {
		Level, Bounds, Rules, Thresholds string
		Normalize                        bool
		Ratios                           [][]float64
		Mask                             [][]int32
	}
	type result struct {
		Weights [][]float64
		Kept    [][]int32
	}
	vectors.Run(t, "rollout_correction.json", func(t *testing.T, in input, want result) {
		lower, upper, err := ParseBounds(in.Bounds)
		rejections, other := ParseRejections(in.Rules, in.Thresholds)
		if err := errors.Join(err, other); err != nil {
			t.Fatal(err)
		}
		c := Correction{in.Level, lower, upper, in.Normalize, rejections}
		vectors.CloseRows(t, "weights", c.Weights(in.Ratios, in.Mask), want.Weights)
		for i, mask := range in.Mask {
			if got := c.Keep(in.Ratios[i], mask); !slices.Equal(got, want.Kept[i]) {
				t.Errorf("row %d keeps %v, want %v", i, got, want.Kept[i])
			}
		}
	})
}

func FuzzRejections(f *testing.F) {
	f.Add("token_k1,seq_max_k2", "0.5_2,0.1")
	f.Add("seq_sum_k1", "NaN")
	f.Fuzz(func(t *testing.T, rules, thresholds string) {
		all, _ := ParseRejections(rules, thresholds)
		for _, r := range all {
			if !(r.Lower <= r.Upper) {
				t.Errorf("%+v keeps nothing", r)
			}
		}
	})
}
