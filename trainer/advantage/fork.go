package advantage

import "slices"

// fork credits only the tokens at which a group's responses part. The value of a prefix is the mean reward of the
// responses that have it, and a token's advantage is the change in that value. So a response's tail, the tokens after
// it has parted from all others, has the advantage 0, and the update need not compute it.
//
// That teaches nothing about the choices in the tails. So a group whose tails hold half of its surprisal or more, as
// long and varied responses do, gets each response's reward minus the group's mean on all its tokens.
func fork(batch []Response, _ Options) Result {
	rows, groups := make([][]float64, len(batch)), map[int][]branch{}
	for i, r := range batch {
		rows[i] = make([]float64, len(r.Mask))
		groups[r.Group] = append(groups[r.Group], branch{&batch[i], r.Reward(), rows[i]})
	}
	rewards := rewardsBy(batch, byGroup)
	for id, group := range groups {
		if shared, tails := creditForks(slices.Clone(group), 0); tails < shared {
			continue
		}
		for _, b := range group {
			b.fill(b.advantages, 0, len(b.Mask), rewards[id].centered(b.reward))
		}
	}
	return Result{Advantages: rows, Returns: rows}
}

type branch struct {
	*Response
	reward     float64
	advantages []float64
}

// creditForks takes responses that agree before a position, and sets their advantages from there on.
// It returns the surprisal of those tokens, in nats: of the ones outside the tails, and of the tails.
func creditForks(branches []branch, at int) (shared, tails float64) {
	for ; ; at++ {
		branches = slices.DeleteFunc(branches, func(b branch) bool { return len(b.Mask) <= at })
		if len(branches) < 2 {
			for _, b := range branches {
				tails += b.surprisal(at, len(b.Mask))
			}
			return shared, tails
		}
		for _, b := range branches {
			shared += b.surprisal(at, at+1)
		}
		if slices.ContainsFunc(branches, func(b branch) bool { return b.TokenIDs[at] != branches[0].TokenIDs[at] }) {
			break
		}
	}
	origin := branches[0].reward
	before := meanAbove(branches, origin)
	slices.SortStableFunc(branches, func(a, b branch) int { return int(a.TokenIDs[at]) - int(b.TokenIDs[at]) })
	for len(branches) > 0 {
		n := 1
		for n < len(branches) && branches[n].TokenIDs[at] == branches[0].TokenIDs[at] {
			n++
		}
		gain := meanAbove(branches[:n], origin) - before
		for _, b := range branches[:n] {
			b.fill(b.advantages, at, at+1, gain)
		}
		moreShared, moreTails := creditForks(branches[:n], at+1)
		shared, tails, branches = shared+moreShared, tails+moreTails, branches[n:]
	}
	return shared, tails
}

// meanAbove returns the mean reward minus origin. With one of the rewards as the origin, equal rewards and equal
// means of whole numbers differ by exactly 0, so that rounding keeps no token in the update.
func meanAbove(branches []branch, origin float64) float64 {
	sum := 0.0
	for _, b := range branches {
		sum += b.reward - origin
	}
	return sum / float64(len(branches))
}

// surprisal returns minus the sum of the sampled tokens' log-probs at the positions [start, end).
func (r Response) surprisal(start, end int) (nats float64) {
	for t := start; t < end; t++ {
		if r.Mask[t] != 0 {
			nats -= r.Logprobs[t]
		}
	}
	return nats
}
