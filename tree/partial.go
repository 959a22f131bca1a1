package tree

// A Partial is a tree that has paused. A tree follows from its options, its seed and what its branches draw,
// so it holds only the last two. One with no draws is a tree that has not begun.
type Partial struct {
	Seed    int64     `json:"seed"`
	Draws   []Draws   `json:"draws,omitempty"`   // by the id of their branch
	Rewards []float64 `json:"rewards,omitempty"` // that its policy has been given
}

// Draws are the tokens that a branch has so far. The lists have one entry for each.
type Draws struct {
	TokenIDs     []int32   `json:"token_ids,omitempty"`
	Logprobs     []float32 `json:"logprobs,omitempty"`
	Entropy      []float32 `json:"entropy,omitempty"`
	SumPiSquared []float32 `json:"sum_pi_squared,omitempty"`
}
