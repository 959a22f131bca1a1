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
	"treepo/sampling"
	"treepo/trainer/reward"
)

// treeScoreOptions ask rollout to score its trees.
type treeScoreOptions struct {
	Reward      string           `json:"reward" help:"score the trajectories by this built-in reward or data source; auto takes each row's own, or the function that --set names"`
	GroundTruth string           `json:"ground_truth" help:"the truth of PROMPT; a file has it in a column"`
	Set         sampling.Strings `json:"set" help:"a recipe or a key=value, for the rewards and their columns; repeat it for more"`
	Pairs       string           `json:"pairs" help:"write sibling pairs to this .jsonl or .parquet file, for TRL's DPO trainer"`
	Steps       string           `json:"steps" help:"write step labels to this .jsonl or .parquet file, for TRL's PRM trainer"`
}

func (o *treeScoreOptions) validate(data, out string) error {
	for _, option := range options.Of(o) {
		if o.Reward == "" && !option.IsZero() {
			return sampling.Invalid(option.Name, "needs a reward; name one, such as math, or auto")
		}
	}
	if o.GroundTruth != "" && data != "" {
		return sampling.Invalid("ground_truth", "is for one PROMPT; give a file's truths in a column of that name")
	}
	taken := []string{data, out}
	for _, file := range [][2]string{{"pairs", o.Pairs}, {"steps", o.Steps}} {
		same := func(other string) bool {
			return filepath.Clean(other) == filepath.Clean(file[1]) || sameFile(other, file[1])
		}
		if file[1] != "" && slices.ContainsFunc(taken, same) {
			return sampling.Invalid(file[0], "is %s, as another of the files is; choose another name", file[1])
		}
		taken = append(taken, file[1])
	}
	return nil
}

// A treeScorer scores the trees of a rollout, and exports what other trainers take from them.
type treeScorer struct {
	scorer       *reward.Scorer
	tasks        []reward.Task   // one for each prompt
	pairs, steps *dataset.Writer // or nil

	pairCount, stepCount int
	rewards              []float64 // of all trajectories so far
}

// open checks each prompt's truth before any tree grows. Close the result even if it fails.
func (o *treeScoreOptions) open(ctx context.Context, prompts []dataset.Prompt) (*treeScorer, error) {
	s := new(treeScorer)
	c, _, err := loadConfig(o.Set, "")
	if err != nil {
		return s, err
	}
	c.Rewards.Log = os.Stderr
	s.scorer, err = reward.New(c.Rewards)
	if err != nil {
		return s, err
	}
	source := s.scorer.Source(o.Reward)
	if source == "" && o.Reward != "auto" {
		return s, sampling.Invalid("reward", "is %.80q; use %s", o.Reward, options.Or(append(reward.Names(), "auto")))
	}
	columns := dataset.Columns{Source: c.Data.RewardFnKey, Truth: c.Data.GroundTruthKey}
	for _, p := range prompts {
		truth, err := columns.ReadTruth(dataset.Record{Where: p.Where, JSON: p.Extra})
		if err != nil {
			return s, err
		}
		if o.GroundTruth != "" {
			truth.GroundTruth, _ = json.Marshal(o.GroundTruth) // any text can be
		}
		if o.Reward != "auto" {
			truth.DataSource = source
		}
		if err := s.scorer.Check(ctx, reward.Task(truth)); err != nil {
			return s, p.At(err)
		}
		s.tasks = append(s.tasks, reward.Task(truth))
	}
	if o.Pairs != "" {
		s.pairs, err = dataset.Create(o.Pairs)
	}
	if o.Steps != "" && err == nil {
		s.steps, err = dataset.Create(o.Steps)
	}
	return s, err
}

// export takes a tree, and its prompt as it was sent.
func (s *treeScorer) export(t scoredTree, sent dataset.Prompt) error {
	rewards := reward.Scores(t.results)
	s.rewards = append(s.rewards, rewards...)
	if s.pairs != nil {
		sent.Text = cmp.Or(sent.Text, t.prompt)
		pairs := dataset.Pairs(sent, t.Tree, rewards)
		s.pairCount += len(pairs)
		if err := dataset.WriteRows(s.pairs, pairs); err != nil {
			return err
		}
	}
	if s.steps == nil {
		return nil
	}
	accuracies := make([]float64, len(t.results))
	for i, r := range t.results {
		accuracies[i] = r.Acc
	}
	steps := dataset.StepLabels(t.prompt, t.Tree, accuracies)
	s.stepCount += len(steps)
	return dataset.WriteRows(s.steps, steps)
}

func (s *treeScorer) close() (err error) {
	if s.scorer != nil {
		s.scorer.Close()
	}
	if n := float64(len(s.rewards)); n > 0 {
		mean := 0.0
		for _, r := range s.rewards {
			mean += r / n
		}
		notef("the mean reward is %.3g", mean)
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
