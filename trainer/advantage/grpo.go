package advantage

import "math"

// grpo measures each reward against those of its group.
func grpo(batch []Response, o Options) Result {
	groups := rewardsBy(batch, byGroup)
	advantages := make([]float64, len(batch))
	for i, r := range batch {
		group := groups[r.Group]
		advantages[i] = group.centered(r.reward())
		if o.NormByStd {
			deviation := 1.0
			if group.count > 1 {
				deviation = math.Sqrt(group.variance())
			}
			advantages[i] /= deviation + 1e-6
		}
	}
	return spread(batch, advantages)
}
