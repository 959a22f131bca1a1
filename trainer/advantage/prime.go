package advantage

// prime fuses PRIME's two rewards, each less its own leave-one-out baseline: the process
// rewards, which are the TokenRewards, and the outcome, which is the Score.
func prime(batch []Response, o Options) Result {
	outcomes := summarize(batch, byGroup, func(r Response) float64 { return r.Score })
	processes := summarize(batch, byGroup, Response.meanTokenReward)
	var result Result
	for _, r := range batch {
		fused := make([]float64, len(r.Mask))
		outcome := float64(o.OutcomeCoef * outcomes[r.Group].leaveOneOut(r.Score))
		for t := range r.backward() {
			fused[t] = float64(o.ProcessCoef*processes[r.Group].leaveOneOut(r.tokenReward(t))) + outcome
			outcome = 0
		}
		result.Returns = append(result.Returns, r.discounted(fused, 1))
	}
	result.Advantages = whitened(batch, result.Returns)
	return result
}

func (r Response) meanTokenReward() float64 {
	var s summary
	for t := range r.backward() {
		s.add(r.tokenReward(t))
	}
	return s.mean
}
