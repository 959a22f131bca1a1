package objective

// Value is the critic's clipped loss on one mini-batch. Set Clip, and add each sampled token.
type Value struct {
	Clip float64 // how far a prediction may move from its value at rollout time before it is clipped

	tokens, clipped  int
	loss, prediction float64
}

// Add counts a token, and returns the loss's derivative in its new prediction. old is the
// prediction that the target was made from, and weight is from [Weights].
func (v *Value) Add(prediction, old, target, weight float64) float64 {
	miss, held := prediction-target, clamp(prediction, old-v.Clip, old+v.Clip)-target
	slope := miss
	if held*held > miss*miss {
		miss, slope = held, 0
		v.clipped++
	}
	v.tokens++
	v.prediction += prediction
	v.loss += float64(weight * miss * miss / 2)
	return float64(weight * slope)
}

// Metrics returns the figures of the tokens so far, under verl's names.
func (v *Value) Metrics() map[string]float64 {
	tokens := float64(max(v.tokens, 1))
	return map[string]float64{
		"critic/vf_loss": v.loss, "critic/vf_clipfrac": float64(v.clipped) / tokens,
		"critic/vpred_mean": v.prediction / tokens,
	}
}
