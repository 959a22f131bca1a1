package objective

// Distillation is the loss of on-policy distillation: an estimate of KL from the student to a teacher,
// at each token that the student has sampled.
type Distillation struct {
	KL       KL
	MaxClamp float64 // bounds the estimate on both sides, unless it is 0
	Coef     float64
	Alone    bool // the policy's own loss is left out
	// Surrogate, if set, takes minus the estimate as the token's advantage. If not, the estimate is differentiated.
	Surrogate *Policy
}

// At returns a token's weighted part of the loss, before Coef, and the whole loss's derivative in its log-prob.
func (d *Distillation) At(t Token, teacherLogprob float64) (value, dLogprob float64) {
	value, slope := d.KL.At(t.Logprob, teacherLogprob)
	if bounded := clamp(value, -d.MaxClamp, d.MaxClamp); d.MaxClamp > 0 && bounded != value {
		value, slope = bounded, 0
	}
	if d.Surrogate == nil {
		return float64(t.Weight * value), float64(d.Coef * float64(t.Weight*slope))
	}
	var totals Totals
	t.Advantage = -value
	slope, _ = d.Surrogate.Add(&totals, t)
	return totals.policy, float64(d.Coef * slope)
}
