package objective

import (
	"fmt"
	"math"
	"strings"

	"treepo/internal/sys/exact"
)

// KL estimates, from one sampled token, the policy's divergence from a
// reference. Get one from [ParseKL]. The zero value is always 0.
type KL struct {
	form        klForm
	squareSlope bool // the derivative is k2's, which is unbiased
}

type klForm int

const (
	klNone klForm = iota
	klLinear
	klAbsolute
	klSquare
	klLowVariance
)

// ParseKL returns the estimator that verl calls kl or k1, abs, mse or k2,
// low_var_kl or k3. A final + keeps the value and takes k2's derivative.
func ParseKL(name string) (KL, error) {
	base, plus := strings.CutSuffix(name, "+")
	form, known := map[string]klForm{
		"kl": klLinear, "k1": klLinear, "abs": klAbsolute, "mse": klSquare, "k2": klSquare,
		"low_var_kl": klLowVariance, "k3": klLowVariance,
	}[base]
	if known {
		return KL{form, plus}, nil
	}
	return KL{}, fmt.Errorf("%q is not a KL estimator; "+
		"use kl, k1, abs, mse, k2, low_var_kl or k3, with or without a final +", name)
}

// At returns the estimate at one token, and its derivative in logprob.
func (k KL) At(logprob, refLogprob float64) (value, slope float64) {
	gap := logprob - refLogprob
	switch k.form {
	case klLinear:
		value, slope = gap, 1
	case klAbsolute:
		value = math.Abs(gap)
		if gap != 0 {
			slope = gap / value
		}
	case klSquare:
		value, slope = float64(gap*gap/2), gap
	case klLowVariance:
		y := clamp(-gap, -logRatioLimit, logRatioLimit)
		ratio := exact.Exp(y)
		value, slope = ratio-y-1, 1-ratio
		if value > 10 {
			value, slope = 10, 0
		}
	}
	if k.squareSlope {
		slope = gap
	}
	return value, slope
}

// A Penalty subtracts KL from the reference policy from each token's reward.
type Penalty struct {
	KL   KL
	Coef float64 // [Penalty.Adapt] moves it, so it belongs in a checkpoint

	Target  float64 // the KL that adaptive control aims for; 0 keeps Coef fixed
	Horizon int     // Coef changes by at most 20% in this many responses
}

// Rewards returns the penalty's reward for each token of one response, 0 where the mask is 0,
// and the response's mean KL. The three arguments have a value for each token.
func (p *Penalty) Rewards(oldLogprobs, refLogprobs []float32, mask []int32) (rewards []float64, meanKL float64) {
	rewards = make([]float64, len(mask))
	sum, count := 0.0, 0
	for t := range mask {
		if mask[t] != 0 {
			kl, _ := p.KL.At(float64(oldLogprobs[t]), float64(refLogprobs[t]))
			rewards[t] = -p.Coef * kl
			sum += kl
			count++
		}
	}
	return rewards, sum / float64(max(count, 1))
}

// Adapt ends a step. It takes each response's mean KL, moves an adaptive
// coefficient, and returns the step's KL.
func (p *Penalty) Adapt(meanKLs []float64) float64 {
	sum := 0.0
	for _, kl := range meanKLs {
		sum += kl
	}
	kl := sum / float64(max(len(meanKLs), 1))
	if p.Target > 0 {
		p.Coef *= 1 + clamp(kl/p.Target-1, -0.2, 0.2)*float64(len(meanKLs))/float64(p.Horizon)
	}
	return kl
}
