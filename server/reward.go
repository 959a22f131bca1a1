package server

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"treepo/engine"
	"treepo/internal/options"
	"treepo/sampling"
	"treepo/trainer/advantage"
	"treepo/trainer/reward"
)

// rewardFields ask for the trees to be scored.
type rewardFields struct {
	Reward       string          `json:"reward" help:"score each trajectory by this built-in reward, or that of this data source"`
	GroundTruth  json.RawMessage `json:"ground_truth" help:"the truth of every prompt"`
	GroundTruths jsonList        `json:"ground_truths" help:"in its place, one for each prompt"`
	ExtraInfo    jsonObject      `json:"extra_info" help:"what the reward may read besides, as in a data row"`
	AdvEstimator string          `json:"adv_estimator" help:"add advantages: grpo, tree_reinforce_plus_plus_baseline, rloo, reinforce_plus_plus, reinforce_plus_plus_baseline or node"`
}

type jsonList []json.RawMessage

func (l *jsonList) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return errors.New("use a JSON list")
	}
	return json.Unmarshal(data, (*[]json.RawMessage)(l))
}

// A scoredTree has a reward for each trajectory, a value for each node, and an advantage for each token, if
// they were asked for.
type scoredTree struct {
	engine.Rollout
	Rewards    []reward.Result `json:"rewards,omitempty"`
	NodeValues []float64       `json:"node_values,omitempty"`
	Advantages [][]float64     `json:"advantages,omitempty"`
}

// A scoring is the reward's part in one request.
type scoring struct {
	server    *Server
	tasks     []reward.Task     // one for each prompt
	known     [][]reward.Result // of each prompt's first trajectories, which its growth rule has asked about
	estimator string
}

// The other estimators need a model of the trainer's, or more of the sampler than a tree holds.
var estimators = []string{
	"grpo", "tree_reinforce_plus_plus_baseline", "rloo", "reinforce_plus_plus", "reinforce_plus_plus_baseline", "node",
}

// newScoring returns nil for a request with no reward.
func (s *Server) newScoring(f rewardFields, prompts int, stream bool) (*scoring, error) {
	source := s.scorer.Source(f.Reward)
	switch {
	case f.Reward == "":
		for _, field := range options.Of(&f) {
			if !field.IsZero() {
				return nil, sampling.Invalid(field.Name, "needs a reward; name one, such as math")
			}
		}
		return nil, nil
	case source == "":
		return nil, sampling.Invalid("reward", "is %.80q; use %s", f.Reward, options.Or(reward.Names()))
	case s.scorer.RunsCode(source) && !s.options.AllowCodeReward:
		return nil, sampling.Invalid("reward", "would run generated code; start the server with --allow-code-reward")
	case f.GroundTruths != nil && f.GroundTruth != nil:
		return nil, sampling.Invalid("ground_truths", "takes the place of ground_truth; give one of them")
	case f.GroundTruths != nil && len(f.GroundTruths) != prompts:
		return nil, sampling.Invalid("ground_truths", "has %d entries for %d prompts; give one for each",
			len(f.GroundTruths), prompts)
	case f.AdvEstimator != "" && !slices.Contains(estimators, f.AdvEstimator):
		return nil, sampling.Invalid("adv_estimator", "is %.80q; use %s", f.AdvEstimator, options.Or(estimators))
	case f.AdvEstimator != "" && stream:
		return nil, sampling.Invalid("adv_estimator",
			"needs the whole batch, and a stream sends each tree as it ends; remove one of the two")
	}
	sc := &scoring{server: s, known: make([][]reward.Result, prompts), estimator: f.AdvEstimator}
	for i := range prompts {
		field := "ground_truth"
		task := reward.Task{DataSource: source, GroundTruth: f.GroundTruth, ExtraInfo: json.RawMessage(f.ExtraInfo)}
		if f.GroundTruths != nil {
			field, task.GroundTruth = "ground_truths", f.GroundTruths[i]
		}
		if err := s.scorer.Check(s.life, task); err != nil {
			return nil, sampling.Invalid(field, "cannot be used for prompt %d: %s",
				i, strings.Replace(err.Error(), "reward_model.ground_truth", "ground_truth", 1))
		}
		sc.tasks = append(sc.tasks, task)
	}
	return sc, nil
}

// scoreRound is an [engine.RolloutRequest]'s Reward.
func (s *scoring) scoreRound(ctx context.Context, prompt int, texts []string) ([]float64, error) {
	results, err := s.server.scorer.Score(ctx, s.tasks[prompt], texts...)
	s.known[prompt] = append(s.known[prompt], results...)
	return reward.Scores(results), err
}

func (s *scoring) score(ctx context.Context, t *scoredTree) error {
	if _, err := s.scoreRound(ctx, t.Index, t.Texts()[len(s.known[t.Index]):]); err != nil {
		return err
	}
	t.Rewards, s.known[t.Index] = s.known[t.Index], nil
	t.NodeValues = t.Values(reward.Scores(t.Rewards))
	return nil
}

// estimate takes the request's trees as one batch.
func (s *scoring) estimate(trees []scoredTree) error {
	var batch []advantage.Response
	for group, t := range trees {
		for i, path := range t.Trajectories {
			r := advantage.Response{
				Group: group, Score: t.Rewards[i].Score, Mask: path.ResponseMask, NodeIDs: path.NodeIDs,
				NodeLengths: t.Lengths(path.NodeIDs),
			}
			r.PayEarly(t.Rewards[i].PerToken(path.ResponseMask, func(n int) int {
				return len(s.server.engine.Decode(path.TokenIDs[:n], true))
			}))
			batch = append(batch, r)
		}
	}
	result, err := advantage.Estimate(batch, advantage.Options{
		Estimator: s.estimator, NormByStd: true, Gamma: 1, NodePrior: 1,
	})
	for i := 0; i < len(trees) && err == nil; i++ {
		n := len(trees[i].Trajectories)
		trees[i].Advantages, result.Advantages = result.Advantages[:n], result.Advantages[n:]
	}
	return err
}
