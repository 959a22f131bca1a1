package cli

import (
	"encoding/json"
	"fmt"
	"os"

	"treepo/internal/train/evaluate"
	"treepo/trainer/reward"
	"treepo/tree"
)

// A tally is what was sampled for one data source.
type tally struct {
	source            string
	groups            [][]reward.Result
	tokens, truncated int
}

func (t *tally) add(result *scoredRollout) {
	for _, sample := range result.Trajectories {
		t.tokens += len(sample.TokenIDs)
		if sample.FinishReason == tree.Length {
			t.truncated++
		}
	}
	t.groups = append(t.groups, result.verdicts)
}

// An evalLine is eval's result for one data source. A figure that the reward gives no meaning is null.
type evalLine struct {
	Source    string          `json:"data_source"`
	Prompts   int             `json:"prompts"`
	N         int             `json:"n"`
	Accuracy  *float64        `json:"accuracy"`
	PassAtK   map[int]float64 `json:"pass_at_k"`
	Majority  *float64        `json:"majority_vote"`
	Format    *float64        `json:"format"`
	Reward    float64         `json:"reward"`
	BestAtK   map[int]float64 `json:"best_at_k"`
	Tokens    float64         `json:"response_length"`
	Truncated float64         `json:"truncated"`
}

func (t *tally) print(n int) error {
	s, samples := evaluate.Summarize(t.groups, n), float64(n*len(t.groups))
	line := evalLine{
		Source: t.source, Prompts: len(t.groups), N: n, Reward: s.Reward.Mean, BestAtK: s.Reward.Best, Format: s.Format,
		Tokens: float64(t.tokens) / samples, Truncated: float64(t.truncated) / samples,
	}
	if s.Acc != nil {
		line.Accuracy, line.PassAtK, line.Majority = &s.Acc.Mean, s.Acc.Best, s.Acc.Majority
	}
	summary := fmt.Sprintf("mean reward %.4g", line.Reward)
	several := fmt.Sprintf(", best of %d %.4g", n, line.BestAtK[n])
	if s.OwnAcc {
		summary = fmt.Sprintf("accuracy %.1f%%", 100**line.Accuracy)
		several = fmt.Sprintf(", pass@%d %.1f%%", n, 100*line.PassAtK[n])
		if line.Majority != nil {
			several += fmt.Sprintf(", majority vote %.1f%%", 100**line.Majority)
		}
	}
	if n > 1 {
		summary += several
	}
	if line.Format != nil {
		summary += fmt.Sprintf("; %.1f%% of the responses hold an answer", 100**line.Format)
	}
	notef("%q: %s, and %.1f%% reached the token limit", t.source, summary, 100*line.Truncated)
	return json.NewEncoder(os.Stdout).Encode(line)
}
