package advantage

import (
	"iter"

	"treepo/tree"
)

// A Response is one trajectory of a batch. Its reward is Score plus the
// TokenRewards of its sampled tokens.
type Response struct {
	Group        int       // equal among the responses to one drawn prompt, which need not be adjacent
	Score        float64   // the outcome reward, which goes to the last sampled token
	TokenRewards []float64 // nil, or a reward for each token, such as a KL penalty
	Mask         []int32   // for each token: 1 if the model sampled it, 0 if it was forced or is a tool's
	NodeIDs      []int     // the path through the group's tree, from depth 1; nil for a plain sample

	NodeLengths []int // the number of tokens in each node of NodeIDs; only the estimator node reads it

	// These have a value for each token, if the estimator needs them.
	TokenIDs     []int32   // for fork
	Values       []float64 // the critic's, for gae
	Logprobs     []float64 // the sampler's, for fork and optimal_token_baseline
	SumPiSquared []float64 // the sampler's, for optimal_token_baseline
}

// FromTree returns the response of a trajectory of t, with a score that is paid at the end.
func FromTree(group int, t tree.Tree, path *tree.Trajectory, score float64) Response {
	logprobs := make([]float64, len(path.Logprobs))
	for i, logprob := range path.Logprobs {
		logprobs[i] = float64(logprob)
	}
	return Response{
		Group: group, Score: score, Mask: path.ResponseMask, TokenIDs: path.TokenIDs, Logprobs: logprobs,
		NodeIDs: path.NodeIDs, NodeLengths: t.Lengths(path.NodeIDs),
	}
}

// PayEarly turns parts of Score into token rewards. shares is nil, or has a value for each token, 0 where masked.
func (r *Response) PayEarly(shares []float64) {
	if shares == nil {
		return
	}
	paid := make([]float64, len(shares))
	for t, share := range shares {
		paid[t], r.Score = r.tokenReward(t)+share, r.Score-share
	}
	r.TokenRewards = paid
}

// backward yields the positions of the sampled tokens, from the last.
func (r Response) backward() iter.Seq[int] {
	return func(yield func(int) bool) {
		for t := len(r.Mask) - 1; t >= 0; t-- {
			if r.Mask[t] != 0 && !yield(t) {
				return
			}
		}
	}
}

func (r Response) tokenReward(t int) float64 {
	if r.TokenRewards == nil {
		return 0
	}
	return r.TokenRewards[t]
}

// Reward returns the response's whole reward.
func (r Response) Reward() float64 {
	sum := r.Score
	for t, reward := range r.TokenRewards {
		if r.Mask[t] != 0 {
			sum += reward
		}
	}
	return sum
}

// Rewards returns each token's reward. The last sampled token also gets the score.
func (r Response) Rewards() []float64 {
	paid, score := make([]float64, len(r.Mask)), r.Score
	for t := range r.backward() {
		paid[t], score = r.tokenReward(t)+score, 0
	}
	return paid
}

// discounted replaces each sampled token's term by the discounted sum of the terms from it on.
func (r Response) discounted(terms []float64, factor float64) []float64 {
	sum := 0.0
	for t := range r.backward() {
		sum = terms[t] + float64(factor*sum)
		terms[t] = sum
	}
	return terms
}
