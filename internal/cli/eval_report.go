package cli

import (
	"encoding/json"
	"fmt"
	"os"

	"treepo/internal/rollout"
	"treepo/internal/train/evaluate"
	"treepo/trainer/reward"
	"treepo/tree"
)

// A tally is what was sampled for one data source.
type tally struct {
	source  string
	groups  []rollout.Group   // without their trees, and including those whose episodes were all excluded
	results [][]reward.Result // final, for each prompt that has any

	samples, tokens, truncated int
}

func (t *tally) add(g rollout.Group) {
	for i, response := range g.Responses {
		if response.Extra {
			continue
		}
		t.samples++
		t.tokens += len(g.Trajectory(i).TokenIDs)
		if g.Trajectory(i).FinishReason == tree.Length {
			t.truncated++
		}
	}
	g.Tree = nil
	t.groups = append(t.groups, g)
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

	// Metrics are those that a run's validation logs for the data source, including its turns and tool calls.
	Metrics map[string]float64 `json:"metrics"`
}

func (t *tally) print(n int) error {
	if t.results == nil {
		notef("warning: %q has no figures, since all of its episodes were left out", t.source)
		return nil
	}
	s, samples := evaluate.Summarize(t.results, n), float64(t.samples)
	line := evalLine{
		Source: t.source, Prompts: len(t.results), N: n, Reward: s.Reward.Mean, BestAtK: s.Reward.Best,
		Format: s.Format, Metrics: map[string]float64{},
		Tokens: float64(t.tokens) / samples, Truncated: float64(t.truncated) / samples,
	}
	s.AddMetrics(t.source, line.Metrics)
	rollout.Describe(t.groups, "val-aux/", line.Metrics)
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
	if turns, ok := line.Metrics["val-aux/num_turns/mean"]; ok {
		summary += fmt.Sprintf("; an episode has %.3g turns on average", turns)
	}
	notef("%q: %s, and %.1f%% reached the token limit", t.source, summary, 100*line.Truncated)
	return json.NewEncoder(os.Stdout).Encode(line)
}
