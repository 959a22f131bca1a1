package objective

import (
	"testing"

	"treepo/internal/testing/vectors"
)

// miniBatch is the part of a case that says how its tokens are weighed.
type miniBatch struct {
	Mask   [][]int32
	Agg    string
	Length float64 `json:"norm_length"`
}

// run adds every sampled token, and returns the derivatives in the shape of the mask.
func (m miniBatch) run(
	t *testing.T, p *Policy, token func(i, j int) Token,
) (totals Totals, dLogprob, dEntropy [][]float64) {
	t.Helper()
	weights, err := Weights(m.Agg, m.Mask, m.Length)
	if err != nil {
		t.Fatal(err)
	}
	for i, row := range m.Mask {
		dLogprob = append(dLogprob, make([]float64, len(row)))
		dEntropy = append(dEntropy, make([]float64, len(row)))
		for j, mask := range row {
			if mask != 0 {
				tok := token(i, j)
				tok.Weight = weights[i]
				dLogprob[i][j], dEntropy[i][j] = p.Add(&totals, tok)
			}
		}
	}
	return totals, dLogprob, dEntropy
}

func TestVectorsPolicy(t *testing.T) {
	type input struct {
		miniBatch
		Logp, Advantages, Entropy [][]float64
		Old                       [][]float64 `json:"old_logp"`
		Low                       float64     `json:"clip_low"`
		High                      float64     `json:"clip_high"`
		C                         float64     `json:"clip_c"`
		EntropyCoeff              float64     `json:"entropy_coeff"`
	}
	type output struct {
		Loss        float64
		PGLoss      float64     `json:"pg_loss"`
		Clipped     float64     `json:"pg_clipfrac"`
		DualClipped float64     `json:"pg_clipfrac_lower"`
		PPOKL       float64     `json:"ppo_kl"`
		DLogprob    [][]float64 `json:"grad_logp"`
		DEntropy    [][]float64 `json:"grad_entropy"`
	}
	vectors.Run(t, "loss_policy.json", func(t *testing.T, in input, want output) {
		p := &Policy{ClipLow: in.Low, ClipHigh: in.High, ClipC: in.C, EntropyCoeff: in.EntropyCoeff}
		totals, dLogprob, dEntropy := in.run(t, p, func(i, j int) Token {
			return Token{
				Logprob: in.Logp[i][j], Entropy: in.Entropy[i][j], OldLogprob: in.Old[i][j],
				Advantage: in.Advantages[i][j],
			}
		})
		vectors.Close(t, "loss", p.Loss(&totals), want.Loss)
		vectors.CloseRows(t, "grad_logp", dLogprob, want.DLogprob)
		vectors.CloseRows(t, "grad_entropy", dEntropy, want.DEntropy)
		for name, value := range map[string]float64{
			"pg_loss": want.PGLoss, "pg_clipfrac": want.Clipped, "pg_clipfrac_lower": want.DualClipped,
			"ppo_kl": want.PPOKL,
		} {
			vectors.Close(t, name, p.Metrics(&totals)["actor/"+name], value)
		}
	})
}

func TestVectorsKL(t *testing.T) {
	type input struct {
		miniBatch
		Estimator, Control string
		Logp               [][]float32
		Ref                [][]float32 `json:"ref_logp"`
		Scores             [][]float64
		Coef               float64 `json:"kl_coef"`
		Target             float64 `json:"target_kl"`
		Horizon            int
	}
	type output struct {
		KL, Rewards [][]float64
		Loss        float64
		DLogprob    [][]float64 `json:"grad_logp"`
		MeanKL      float64     `json:"mean_kl"`
		NextCoef    float64     `json:"next_kl_coef"`
	}
	vectors.Run(t, "loss_kl.json", func(t *testing.T, in input, want output) {
		kl, err := ParseKL(in.Estimator)
		if err != nil {
			t.Fatal(err)
		}
		p := &Policy{ClipC: 3, KL: kl, KLCoef: 1}
		totals, dLogprob, _ := in.run(t, p, func(i, j int) Token {
			token := Token{Logprob: float64(in.Logp[i][j]), RefLogprob: float64(in.Ref[i][j])}
			value, _ := kl.At(token.Logprob, token.RefLogprob)
			vectors.Close(t, "kl", value, want.KL[i][j])
			return token
		})
		vectors.Close(t, "loss", p.Loss(&totals), want.Loss)
		vectors.Close(t, "kl_loss", p.Metrics(&totals)["actor/kl_loss"], want.Loss)
		vectors.CloseRows(t, "grad_logp", dLogprob, want.DLogprob)

		penalty := Penalty{KL: kl, Coef: in.Coef, Horizon: in.Horizon}
		if in.Control == "adaptive" {
			penalty.Target = in.Target
		}
		rewards, means := make([][]float64, len(in.Mask)), make([]float64, len(in.Mask))
		for i, row := range in.Mask {
			rewards[i], means[i] = penalty.Rewards(in.Logp[i], in.Ref[i], row)
			for j, mask := range row {
				rewards[i][j] += float64(mask) * in.Scores[i][j]
			}
		}
		vectors.CloseRows(t, "rewards", rewards, want.Rewards)
		vectors.Close(t, "mean_kl", penalty.Adapt(means), want.MeanKL)
		vectors.Close(t, "next_kl_coef", penalty.Coef, want.NextCoef)
	})
}

func TestVectorsValue(t *testing.T) {
	type input struct {
		miniBatch
		Values, Returns [][]float64
		Old             [][]float64 `json:"old_values"`
		Clip            float64
	}
	type output struct {
		Loss     float64
		Gradient [][]float64 `json:"grad_values"`
		Clipped  float64     `json:"vf_clipfrac"`
	}
	vectors.Run(t, "loss_value.json", func(t *testing.T, in input, want output) {
		weights, err := Weights(in.Agg, in.Mask, in.Length)
		if err != nil {
			t.Fatal(err)
		}
		v, gradient := Value{Clip: in.Clip}, make([][]float64, len(in.Mask))
		for i, row := range in.Mask {
			gradient[i] = make([]float64, len(row))
			for j, mask := range row {
				if mask != 0 {
					gradient[i][j] = v.Add(in.Values[i][j], in.Old[i][j], in.Returns[i][j], weights[i])
				}
			}
		}
		vectors.Close(t, "loss", v.Metrics()["critic/vf_loss"], want.Loss)
		vectors.Close(t, "vf_clipfrac", v.Metrics()["critic/vf_clipfrac"], want.Clipped)
		vectors.CloseRows(t, "gradient", gradient, want.Gradient)
	})
}

func TestVectorsSurrogates(t *testing.T) {
	type input struct {
		miniBatch
		Mode             string
		Logp, Advantages [][]float64
		Old              [][]float64 `json:"old_logp"`
		Low              float64     `json:"clip_low"`
		High             float64     `json:"clip_high"`
	}
	type output struct {
		Metrics  map[string]float64
		DLogprob [][]float64 `json:"grad_logp"`
	}
	vectors.Run(t, "loss_surrogate.json", func(t *testing.T, in input, want output) {
		p := &Policy{
			Surrogate: map[string]Surrogate{"gspo": GSPO, "cispo": CISPO}[in.Mode], ClipLow: in.Low, ClipHigh: in.High,
		}
		totals, dLogprob, _ := in.run(t, p, func(i, j int) Token {
			var sum, count float64
			for k, mask := range in.Mask[i] {
				sum, count = sum+float64(mask)*(in.Logp[i][k]-in.Old[i][k]), count+float64(mask)
			}
			return Token{
				Logprob: in.Logp[i][j], OldLogprob: in.Old[i][j], Advantage: in.Advantages[i][j],
				MeanLogRatio: sum / count,
			}
		})
		vectors.CloseRows(t, "grad_logp", dLogprob, want.DLogprob)
		for name, value := range want.Metrics {
			vectors.Close(t, name, p.Metrics(&totals)[name], value)
		}
	})
}
