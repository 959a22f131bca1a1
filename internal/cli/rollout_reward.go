package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"treepo/internal/data/dataset"
	"treepo/internal/options"
	"treepo/internal/rollout"
	"treepo/sampling"
	"treepo/trainer/reward"
)

// A treeScorer has the reward of "treepo rollout", and exports scored trees in the formats of other trainers.
type treeScorer struct {
	Reward      string           `json:"reward" help:"score the trajectories with this built-in reward or data source; auto uses each row's data source, or the reward function that --set names"`
	GroundTruth string           `json:"ground_truth" help:"the ground truth of PROMPT; with --data it comes from a column"`
	Set         sampling.Strings `json:"set" help:"a training recipe or a key=value that configures the rewards and their columns; repeat the flag for more"`
	Pairs       string           `json:"pairs" help:"write preference pairs of sibling branches to this .jsonl or .parquet file, for TRL's DPO trainer"`
	Steps       string           `json:"steps" help:"write step labels to this .jsonl or .parquet file, for TRL's PRM trainer"`

	scorer       *reward.Scorer  // nil without a reward
	tasks        []reward.Task   // one for each prompt
	pairs, steps *dataset.Writer // or nil

	pairCount, stepCount, rewardCount int
	rewardSum                         float64
}

func (s *treeScorer) validate(data, out string) error {
	for _, option := range options.Of(s) {
		if s.Reward == "" && !option.IsZero() {
			return sampling.Invalid(option.Name, "needs a reward; give --reward a name such as math, or auto")
		}
	}
	if s.GroundTruth != "" && data != "" {
		return sampling.Invalid("ground_truth", "is for one PROMPT; with --data, use a column named ground_truth")
	}
	taken := []string{data, out}
	for _, file := range [][2]string{{"pairs", s.Pairs}, {"steps", s.Steps}} {
		same := func(other string) bool {
			return filepath.Clean(other) == filepath.Clean(file[1]) || sameFile(other, file[1])
		}
		if file[1] != "" && slices.ContainsFunc(taken, same) {
			return sampling.Invalid(file[0], "is %s, which another flag names too; choose another name", file[1])
		}
		taken = append(taken, file[1])
	}
	return nil
}

// open checks each prompt's ground truth before any tree grows. Call close even if it fails.
func (s *treeScorer) open(ctx context.Context, prompts []dataset.Prompt) error {
	s.tasks = make([]reward.Task, len(prompts))
	if s.Reward == "" {
		return nil
	}
	c, _, err := loadConfig(s.Set, "")
	if err != nil {
		return err
	}
	c.Rewards.Log = os.Stderr
	s.scorer, err = reward.New(c.Rewards)
	if err != nil {
		return err
	}
	source := s.scorer.Source(s.Reward)
	if source == "" && s.Reward != "auto" {
		return sampling.Invalid("reward", "is %.80q; use %s", s.Reward, options.Or(append(reward.Names(), "auto")))
	}
	columns := dataset.Columns{Source: c.Data.RewardFnKey, Truth: c.Data.GroundTruthKey}
	for i, p := range prompts {
		truth, err := columns.ReadTruth(dataset.Record{Where: p.Where, JSON: p.Extra})
		if err != nil {
			return err
		}
		if s.GroundTruth != "" {
			truth.GroundTruth, _ = json.Marshal(s.GroundTruth) // a string always has a JSON form
		}
		if s.Reward != "auto" {
			truth.DataSource = source
		}
		s.tasks[i] = reward.Task(truth)
		if err := s.scorer.Check(ctx, s.tasks[i]); err != nil {
			return p.At(err)
		}
	}
	if s.Pairs != "" {
		s.pairs, err = dataset.Create(s.Pairs)
	}
	if s.Steps != "" && err == nil {
		s.steps, err = dataset.Create(s.Steps)
	}
	return err
}

// export takes a scored group, its prompt as the tokenizer got it, and the text of the prompt's tokens.
func (s *treeScorer) export(g *rollout.Group, sent dataset.Prompt, text string) error {
	var rewards, accuracies []float64
	for _, r := range g.Results() {
		rewards, accuracies = append(rewards, r.Score), append(accuracies, r.Acc)
		s.rewardSum += r.Score
		s.rewardCount++
	}
	if s.pairs != nil {
		sent.Text = cmp.Or(sent.Text, text)
		pairs := dataset.Pairs(sent, *g.Tree, rewards)
		s.pairCount += len(pairs)
		if err := dataset.WriteRows(s.pairs, pairs); err != nil {
			return err
		}
	}
	if s.steps == nil {
		return nil
	}
	steps := dataset.StepLabels(text, *g.Tree, accuracies)
	s.stepCount += len(steps)
	return dataset.WriteRows(s.steps, steps)
}

func (s *treeScorer) close() (err error) {
	if s.scorer != nil {
		s.scorer.Close()
	}
	if s.rewardCount > 0 {
		notef("the mean reward is %.3g", s.rewardSum/float64(s.rewardCount))
	}
	if s.pairs != nil {
		notef("%d pairs: one for each fork whose branches differ in value", s.pairCount)
		err = s.pairs.Close()
	}
	if s.steps != nil {
		notef("%d rows of step labels", s.stepCount)
		err = errors.Join(err, s.steps.Close())
	}
	return err
}
