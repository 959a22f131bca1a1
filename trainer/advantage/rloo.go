package advantage

// rloo measures each reward against the mean of the others in its group.
func rloo(batch []Response, _ Options) Result {
	groups := rewardsBy(batch, byGroup)
	advantages := make([]float64, len(batch))
	for i, r := range batch {
		advantages[i] = groups[r.Group].leaveOneOut(r.reward())
	}
	return spread(batch, advantages)
}
