package server

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"treepo/engine"
	"treepo/internal/options"
	"treepo/internal/rollout"
	"treepo/sampling"
	"treepo/trainer/advantage"
	"treepo/trainer/reward"
	"treepo/tree"
)

// rewardFields ask for the trees to be scored.
type rewardFields struct {
	Reward       string          `json:"reward" help:"score each trajectory with this built-in reward, named directly or by a data source"`
	GroundTruth  json.RawMessage `json:"ground_truth" help:"the ground truth, if all prompts have the same"`
	GroundTruths jsonList        `json:"ground_truths" help:"a list with the ground truth of each prompt, in place of ground_truth"`
	ExtraInfo    jsonObject      `json:"extra_info" help:"passed to the reward, like a data row's extra_info"`
	AdvEstimator string          `json:"adv_estimator" help:"add advantages: grpo, tree_reinforce_plus_plus_baseline, rloo, reinforce_plus_plus, reinforce_plus_plus_baseline, node or fork"`
}

// A jsonList, unlike a plain slice in a request, may hold null.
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

	group *rollout.Group // nil without a reward
}

// estimators are those that need only rewards. The others need a critic, a reward model or more from the sampler.
var estimators = []string{
	"grpo", "tree_reinforce_plus_plus_baseline", "rloo", "reinforce_plus_plus", "reinforce_plus_plus_baseline", "node",
	"fork",
}

// rewardTasks returns what the reward needs to score each prompt's responses, or nil for a request with no reward.
func (s *Server) rewardTasks(r *treeRequest, prompts int) (tasks []reward.Task, err error) {
	f := r.rewardFields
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
		return nil, sampling.Invalid("ground_truths", "and ground_truth are both given; give one of them")
	case f.GroundTruths != nil && len(f.GroundTruths) != prompts:
		return nil, sampling.Invalid("ground_truths", "has %d entries for %d prompts; give one for each",
			len(f.GroundTruths), prompts)
	case f.AdvEstimator != "" && !slices.Contains(estimators, f.AdvEstimator):
		return nil, sampling.Invalid("adv_estimator", "is %.80q; use %s", f.AdvEstimator, options.Or(estimators))
	case f.AdvEstimator != "" && (r.Stream || r.PauseAfter > 0 || r.Growth == tree.Custom):
		return nil, sampling.Invalid("adv_estimator", "needs the whole batch in one response, "+
			"which stream, pause_after and growth=custom do not give; remove it or them")
	}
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
		tasks = append(tasks, task)
	}
	return tasks, nil
}

// estimate gives the trees their advantages, as one batch.
func (s *Server) estimate(trees []scoredTree, estimator string) error {
	var batch []advantage.Response
	for group, t := range trees {
		for i, score := range reward.Scores(t.Rewards) {
			batch = append(batch, advantage.FromTree(group, t.Tree, &t.Trajectories[i], score))
			batch[len(batch)-1].PayEarly(t.group.Credits(i, s.engine.Decode))
		}
	}
	options := advantage.Options{Estimator: estimator, NormByStd: true, Gamma: 1, NodePrior: 1}
	result, err := advantage.Estimate(batch, options)
	for i := 0; i < len(trees) && err == nil; i++ {
		n := len(trees[i].Trajectories)
		trees[i].Advantages, result.Advantages = result.Advantages[:n], result.Advantages[n:]
	}
	return err
}
