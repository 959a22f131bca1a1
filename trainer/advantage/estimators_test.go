package advantage

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"treepo/internal/testing/vectors"
)

// tokenInput has the fields of every file here. Those that a file lacks are nil.
type tokenInput struct {
	Group           []int
	Scores, Acc     []float64
	Rewards, Values [][]float64
	Mask            [][]int32
	Logprobs        [][]float64 `json:"old_logp"`
	Squares         [][]float64 `json:"sum_pi_squared"`

	Gamma, Lam  float64
	Baseline    bool
	ZeroTail    bool    `json:"zero_tail"`
	GradNorm    float64 `json:"grad_norm"`
	GroupSize   int     `json:"group_size"`
	ProcessCoef float64 `json:"dpo_coef"`
	OutcomeCoef float64 `json:"gt_coef"`
}

type tokenOutput struct {
	Advantages, Returns [][]float64
	Metrics             map[string]float64
}

func at[T any](list []T, i int) (value T) {
	if list != nil {
		value = list[i]
	}
	return value
}

func (in tokenInput) batch() (batch []Response) {
	for i, mask := range in.Mask {
		batch = append(batch, Response{
			Group: at(in.Group, i), Score: at(in.Scores, i), TokenRewards: at(in.Rewards, i), Mask: mask,
			Values: at(in.Values, i), Logprobs: at(in.Logprobs, i), SumPiSquared: at(in.Squares, i),
		})
	}
	return batch
}

func (in tokenInput) check(t *testing.T, name string, want tokenOutput) Result {
	t.Helper()
	got, err := Estimate(in.batch(), Options{
		Estimator: name, Gamma: in.Gamma, Lambda: in.Lam, ZeroTail: in.ZeroTail, ProcessCoef: in.ProcessCoef,
		OutcomeCoef: in.OutcomeCoef,
	})
	if err != nil {
		t.Fatal(err)
	}
	vectors.CloseRows(t, "advantage", got.Advantages, want.Advantages)
	if want.Returns != nil {
		vectors.CloseRows(t, "return", got.Returns, want.Returns)
	}
	return got
}

func TestVectorsGAE(t *testing.T) {
	vectors.Run(t, "advantage_gae.json", func(t *testing.T, in tokenInput, want tokenOutput) {
		in.check(t, "gae", want)
	})
}

func TestVectorsRLOO(t *testing.T) {
	vectors.Run(t, "advantage_rloo.json", func(t *testing.T, in tokenInput, want tokenOutput) {
		in.check(t, "rloo", want)
		in.check(t, "rloo_vectorized", want)
	})
}

func TestVectorsReinforce(t *testing.T) {
	vectors.Run(t, "advantage_reinforce.json", func(t *testing.T, in tokenInput, want tokenOutput) {
		name := "reinforce_plus_plus"
		if in.Baseline {
			name, in.Rewards = name+"_baseline", nil
		} else {
			in.Scores = nil
		}
		in.check(t, name, want)
	})
}

func TestVectorsOTB(t *testing.T) {
	vectors.Run(t, "advantage_otb.json", func(t *testing.T, in tokenInput, want tokenOutput) {
		got := VarianceProxies(in.batch(), in.check(t, "optimal_token_baseline", want).Advantages, in.GradNorm)
		for name, value := range got {
			vectors.Close(t, name, value, want.Metrics[strings.TrimPrefix(name, "variance_proxy/")])
		}
		if len(got) != len(want.Metrics) {
			t.Errorf("the metrics are %v", got)
		}
	})
}

func TestVectorsPRIME(t *testing.T) {
	vectors.Run(t, "prime_advantage.json", func(t *testing.T, in tokenInput, want tokenOutput) {
		in.Scores = in.Acc
		for i, row := range in.Rewards {
			in.Group = append(in.Group, i/in.GroupSize)
			in.Mask = append(in.Mask, slices.Repeat([]int32{1}, len(row)))
		}
		in.check(t, "prime", want)
	})
}

func TestDegenerateBatchesGiveFiniteResults(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	masks := [][]int32{{}, {0, 0}, {1}, {1, 0, 1}, {0, 1, 0}}
	for range 300 {
		var batch []Response
		for range rng.IntN(5) {
			mask := masks[rng.IntN(len(masks))]
			certain := make([]float64, len(mask))
			batch = append(batch, Response{
				Group: rng.IntN(2), Score: float64(rng.IntN(2)) / 10, Mask: mask,
				NodeIDs: []int{rng.IntN(2)}, NodeLengths: []int{len(mask)}, TokenIDs: mask,
				Values: certain, Logprobs: certain, SumPiSquared: slices.Repeat([]float64{1}, len(mask)),
			})
		}
		for _, name := range Estimators() {
			got, err := Estimate(batch, Options{
				Estimator: name, NormByStd: true, Gamma: 1, Lambda: 1, ProcessCoef: 5, OutcomeCoef: 5,
			})
			if err != nil {
				t.Fatal(err)
			}
			for i, r := range batch {
				for j, mask := range r.Mask {
					a, g := got.Advantages[i][j], got.Returns[i][j]
					if !finite(a) || !finite(g) || mask == 0 && (a != 0 || g != 0) {
						t.Fatalf("%s on %+v gives %+v", name, batch, got)
					}
				}
			}
			for metric, value := range VarianceProxies(batch, got.Advantages, 0) {
				if !finite(value) {
					t.Fatalf("%s on %+v has a %s of %v", name, batch, metric, value)
				}
			}
		}
	}
}

func TestAnEstimatorSaysWhatItLacks(t *testing.T) {
	for name, want := range map[string]string{
		"gae": "0 values for 1 tokens", "optimal_token_baseline": "0 log-probs for 1 tokens",
		"fork": "0 log-probs for 1 tokens",
	} {
		_, err := Estimate(group(0, 1), Options{Estimator: name})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
