// Package objective has the terms of an RL update and their derivatives: the
// clipped policy loss, the entropy bonus, KL as a loss or a penalty, the
// learning rate's schedule, and DAPO's two rules. It knows no model, and gives
// the same bits on every CPU.
package objective

import "treepo/internal/exact"

// logRatioLimit bounds a log-ratio before it is exponentiated.
const logRatioLimit = 20

// Policy is the actor's loss: the clipped surrogate, less an entropy bonus, plus KL.
type Policy struct {
	ClipLow, ClipHigh float64 // the ratio is clipped to [1 - ClipLow, 1 + ClipHigh]
	ClipC             float64 // the dual clip, above 1
	EntropyCoeff      float64
	KL                KL // the zero value leaves the KL term out
	KLCoef            float64
}

// A Token is one sampled token of one trajectory. Forced tokens have no loss: leave them out.
type Token struct {
	Logprob, Entropy float64 // under the weights being trained
	OldLogprob       float64 // under those that sampled it
	RefLogprob       float64 // under the reference policy; read only for the KL term
	Advantage        float64
	Weight           float64 // its trajectory's, from [Weights]
}

// Add counts a token in the totals of its mini-batch, and returns the loss's
// derivatives in its log-prob and its entropy. It allocates nothing.
//
// For a token that trajectories share, call Add once for each and sum the
// results: clipping is not linear in the advantage.
func (p *Policy) Add(totals *Totals, t Token) (dLogprob, dEntropy float64) {
	raw := t.Logprob - t.OldLogprob
	logRatio := clamp(raw, -logRatioLimit, logRatioLimit)
	ratio := exact.Exp(logRatio)

	term := float64(-t.Advantage * ratio)
	slope := term
	if raw < -logRatioLimit || raw > logRatioLimit {
		slope = 0
	}
	if clipped := float64(-t.Advantage * clamp(ratio, 1-p.ClipLow, 1+p.ClipHigh)); clipped > term {
		term, slope = clipped, 0
		totals.clipped++
	}
	if ceiling := float64(-t.Advantage * p.ClipC); t.Advantage < 0 && term > ceiling {
		term, slope = ceiling, 0
		totals.dualClipped++
	}
	kl, klSlope := p.KL.At(t.Logprob, t.RefLogprob)

	totals.tokens++
	totals.drift -= logRatio
	totals.policy += float64(t.Weight * term)
	totals.entropy += float64(t.Weight * t.Entropy)
	totals.kl += float64(t.Weight * kl)
	return float64(t.Weight * (slope + float64(p.KLCoef*klSlope))), float64(-t.Weight * p.EntropyCoeff)
}

// Totals are the running sums of one mini-batch, over all its micro-batches.
// The zero value is empty. Their last bits depend on the order of the tokens.
type Totals struct {
	tokens, clipped, dualClipped int
	drift, policy, entropy, kl   float64
}

// Loss returns the loss of the tokens added so far.
func (p *Policy) Loss(totals *Totals) float64 {
	return totals.policy - float64(p.EntropyCoeff*totals.entropy) + float64(p.KLCoef*totals.kl)
}

// Metrics returns the mini-batch's figures under verl's names, such as actor/pg_loss.
func (p *Policy) Metrics(totals *Totals) map[string]float64 {
	tokens := float64(max(totals.tokens, 1))
	metrics := map[string]float64{
		"actor/pg_loss":           totals.policy,
		"actor/pg_clipfrac":       float64(totals.clipped) / tokens,
		"actor/pg_clipfrac_lower": float64(totals.dualClipped) / tokens,
		"actor/ppo_kl":            totals.drift / tokens,
		"actor/entropy":           totals.entropy,
	}
	if p.KL != (KL{}) {
		metrics["actor/kl_loss"], metrics["actor/kl_coef"] = totals.kl, p.KLCoef
	}
	return metrics
}

func clamp(x, lo, hi float64) float64 { return min(max(x, lo), hi) }
