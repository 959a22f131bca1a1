package server

import "treepo/tree"

// A tally counts what a request has produced, for its usage and for the metrics.
type tally struct {
	prompt, generated int // tokens: each prompt once, each node once
	trajectory        int // tokens of each trajectory in full; 0 unless the request grows trees
	longest           int // tokens in the longest response
	longestPrompt     int
	reasons           []tree.FinishReason
}

func newTally(batch prompts) tally {
	t := tally{prompt: batch.tokens()}
	for _, p := range batch {
		t.longestPrompt = max(t.longestPrompt, len(p.ids))
	}
	return t
}

func (t *tally) outcome() *tally { return t }

// ended records a finished answer or trajectory.
func (t *tally) ended(reason tree.FinishReason, tokens int) {
	t.reasons = append(t.reasons, reason)
	t.longest = max(t.longest, tokens)
}

func (t *tally) usage() *usage {
	return &usage{
		PromptTokens:     t.prompt,
		CompletionTokens: t.generated,
		TrajectoryTokens: t.trajectory,
		TotalTokens:      t.prompt + t.generated,
	}
}

// openAIReason folds a reason into those that OpenAI's and vLLM's clients know.
func openAIReason(reason tree.FinishReason) string {
	switch reason {
	case "", tree.Abort:
		return string(reason)
	case tree.Length, tree.MaxDepth:
		return "length"
	}
	return "stop"
}
