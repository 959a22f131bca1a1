// Package objective has the terms of an RL update and their derivatives: the
// policy losses, the value loss, the entropy bonus, KL as a loss or a penalty, the
// learning rate's schedule, and DAPO's two rules. It knows no model, and gives
// the same bits on every CPU.
package objective

import "treepo/internal/sys/exact"

// logRatioLimit bounds a log-ratio before it is exponentiated.
const logRatioLimit = 20

// A Surrogate is the policy-gradient term of the actor's loss.
type Surrogate int

// The surrogates, which verl calls vanilla, gspo and cispo.
const (
	PPO   Surrogate = iota // clips each token's ratio
	GSPO                   // clips the geometric mean of a response's ratios
	CISPO                  // weighs each log-prob by its clipped ratio, so that no token loses its gradient

	REINFORCE // has no ratio and no clip
)

// Policy is the actor's loss: the surrogate, minus an entropy bonus, plus KL from the reference policy.
type Policy struct {
	Surrogate         Surrogate
	ClipLow, ClipHigh float64 // the ratio is clipped to [1 - ClipLow, 1 + ClipHigh]
	ClipC             float64 // PPO's dual clip, above 1
	EntropyCoeff      float64
	KL                KL // the zero value leaves the KL term out
	KLCoef            float64
}

// A Token is one sampled token of one trajectory. Forced tokens have no loss: leave them out.
type Token struct {
	Logprob, Entropy float64 // under the weights being trained
	OldLogprob       float64 // under the old policy, which sampled it
	RefLogprob       float64 // under the reference policy; read only for the KL term
	MeanLogRatio     float64 // of Logprob - OldLogprob over its trajectory's sampled tokens; read only by GSPO
	Advantage        float64
	Weight           float64 // its trajectory's, from [Weights]
}

// Add counts a token in the totals of its mini-batch, and returns the loss's
// derivatives in its log-prob and its entropy. It allocates nothing.
//
// For a token that trajectories share, call Add once for each and sum the
// results: clipping is not linear in the advantage.
func (p *Policy) Add(totals *Totals, t Token) (dLogprob, dEntropy float64) {
	logRatio := t.Logprob - t.OldLogprob
	if p.Surrogate != GSPO {
		logRatio = clamp(logRatio, -logRatioLimit, logRatioLimit)
	}
	var term, slope float64
	switch p.Surrogate {
	case PPO:
		term, slope = p.clip(totals, t.Advantage, t.Logprob-t.OldLogprob, logRatio)
		if ceiling := float64(-t.Advantage * p.ClipC); t.Advantage < 0 && term > ceiling {
			term, slope = ceiling, 0
			totals.dualClipped++
		}
	case GSPO:
		term, slope = p.clip(totals, t.Advantage, t.MeanLogRatio, min(t.MeanLogRatio, 10))
	case CISPO:
		ratio := exact.Exp(logRatio)
		weight := clamp(ratio, 1-p.ClipLow, 1+p.ClipHigh)
		slope = float64(-t.Advantage * weight)
		if weight != ratio {
			totals.clipped++
		}
		term = float64(slope * t.Logprob)
	case REINFORCE:
		term, slope = float64(-t.Advantage*t.Logprob), -t.Advantage
	}
	kl, klSlope := p.KL.At(t.Logprob, t.RefLogprob)

	totals.tokens++
	totals.drift -= logRatio
	totals.policy += float64(t.Weight * term)
	totals.entropy += float64(t.Weight * t.Entropy)
	totals.kl += float64(t.Weight * kl)
	return float64(t.Weight * (slope + float64(p.KLCoef*klSlope))), float64(-t.Weight * p.EntropyCoeff)
}

// AddIdle counts a token that has no advantage, and whose log-prob was therefore not computed.
// It reads only the entropy and the weight.
func (p *Policy) AddIdle(totals *Totals, t Token) {
	totals.idle++
	totals.entropy += float64(t.Weight * t.Entropy)
}

// clip returns PPO's clipped term and its slope. logRatio is raw after clamping; a clamped ratio has no gradient.
func (p *Policy) clip(totals *Totals, advantage, raw, logRatio float64) (term, slope float64) {
	ratio := exact.Exp(logRatio)
	term = float64(-advantage * ratio)
	if clipped := float64(-advantage * clamp(ratio, 1-p.ClipLow, 1+p.ClipHigh)); clipped > term {
		totals.clipped++
		return clipped, 0
	}
	if raw < logRatio || raw > logRatio {
		return term, 0
	}
	return term, term
}

// Totals are the running sums of one mini-batch, over all its micro-batches.
// The zero value is empty. Their last bits depend on the order of the tokens.
type Totals struct {
	tokens, idle, clipped, dualClipped int
	drift, policy, entropy, kl         float64
}

// Loss returns the loss of the tokens added so far.
func (p *Policy) Loss(totals *Totals) float64 {
	return totals.policy - float64(p.EntropyCoeff*totals.entropy) + float64(p.KLCoef*totals.kl)
}

// Metrics returns the mini-batch's figures under verl's names, such as actor/pg_loss. The figures that need a
// token's ratio are means over the computed tokens, and are absent if there were none.
func (p *Policy) Metrics(totals *Totals) map[string]float64 {
	// PPO and GSPO never clip a token that has no advantage, so an idle one is known to be unclipped.
	known := totals.tokens + totals.idle
	if p.Surrogate == CISPO {
		known = totals.tokens
	}
	metrics := map[string]float64{"actor/pg_loss": totals.policy, "actor/entropy": totals.entropy}
	if known > 0 {
		metrics["actor/pg_clipfrac"] = float64(totals.clipped) / float64(known)
		metrics["actor/pg_clipfrac_lower"] = float64(totals.dualClipped) / float64(known)
	}
	if totals.tokens > 0 {
		metrics["actor/ppo_kl"] = totals.drift / float64(totals.tokens)
	}
	if p.KL != (KL{}) {
		metrics["actor/kl_loss"], metrics["actor/kl_coef"] = totals.kl, p.KLCoef
	}
	return metrics
}

func clamp(x, lo, hi float64) float64 { return min(max(x, lo), hi) }
