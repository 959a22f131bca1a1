package config

import (
	"fmt"
	"slices"
	"strings"

	"treepo/internal/options/dotted"
)

// notices lists the unused keys, and warns of what a valid config does that its author may not expect.
func (c *Config) notices(unused []string) (warnings []string) {
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	if len(unused) > 0 {
		warn("these keys have no effect in this run: %s", strings.Join(unused, ", "))
	}
	if slices.Contains(unused, "algorithm.kl_ctrl.kl_coef") && !c.UsesPrime() && c.Algorithm.KLCtrl.KLCoef > 0 {
		warn("the KL penalty on the reward is off, so its kl_coef has no effect; " +
			"set algorithm.use_kl_in_reward=true to apply it")
	}
	for _, h := range [][2]string{{advantageHook, estimatorKey}, {growthHook, rollout + "tree_growth"}} {
		if slices.Contains(unused, h[0]+"path") {
			warn("the function in %spath is not called; set %s=custom to use it", h[0], h[1])
		}
	}
	options, params := c.TrainSampling()
	if c.growth() != "" {
		if cause := c.whyNoBranches(); cause != "" && options.IsTreePO() {
			warn("the trees cannot branch, so they save no tokens: %s", cause)
		}
		if options.Budget() < c.Data.MaxResponseLength {
			warn("responses end at %d tokens, short of data.max_response_length=%d; "+
				"raise %stree_max_depth or tree_max_token_per_step",
				options.Budget(), c.Data.MaxResponseLength, rollout)
		}
	}
	estimator := c.Algorithm.AdvEstimator
	wantsFork := c.askedForAuto() && c.growth() != "" && !c.HasAgent()
	if wantsFork && estimator != forkEstimator && estimator != customEstimator {
		warn("part of the gain of tree_growth=auto comes from its advantage estimator, but this run keeps %s; "+
			"set %s=fork to use it", estimator, estimatorKey)
	}
	if !c.Trainer.ValOnly && !slices.Contains([]string{"gae", "reinforce_plus_plus", customEstimator}, estimator) {
		if options.MaxWidth == 1 {
			warn("a group of one response gives %s no baseline; raise %sn", estimator, rollout)
		} else if params.Temperature == 0 || params.TopK == 1 {
			warn("greedy sampling makes a group's responses equal, so nothing is learnt; "+
				"check %sdo_sample, temperature and top_k", rollout)
		}
	}
	if a := c.Async(); a != nil && a.Overlap && len(c.ActorRolloutRef.Rollout.Replicas) == 0 {
		warn("separate_async overlaps the rollout with the update only on %sreplicas; "+
			"without replicas the result is the same, but no faster", rollout)
	}
	if c.RewardModel.OverlongBuffer.Enable && !c.managerPenalizes() {
		warn("the reward manager is %s, so there is no overlong penalty, as in verl; set %s=dapo to apply it",
			c.Reward.Manager, managerKey)
	}
	if c.UsesRewardModel() && c.Rewards.Custom.Path != "" && c.RewardModel.RuleWeight == 0 {
		warn("the reward model's score is trained on, and custom_reward_function gives only acc; " +
			"set reward_model.rule_weight to add its score")
	}
	for _, logger := range c.Trainer.Logger {
		if !slices.Contains([]string{"console", "tensorboard", "file", "wandb"}, logger) {
			warn("trainer.logger names %s, which treepo does not write to; the metrics are in metrics.jsonl",
				dotted.Brief(logger))
		}
	}
	return warnings
}

// whyNoBranches says why no two paths of a TreePO tree could share a node, and how to cure that; or returns "".
func (c *Config) whyNoBranches() string {
	o := c.treeOptions()
	drawsStep, drawsFirst := o.DivergenceBudgetControl != "by_fixed_div", o.RandomFirstDivMax != -1
	first, firstKey := o.FixedStepWidth, "tree_fixed_step_div"
	switch {
	case o.RandomFirstDivMin != -1:
		first, firstKey = o.RandomFirstDivMin, "tree_random_first_div_min"
	case drawsFirst:
		first = min(first, o.RandomFirstDivMax)
	case drawsStep:
		firstKey = "tree_divergence_budget_control"
		_, _ = fmt.Sscanf(o.DivergenceBudgetControl, "by_random_div_%d", &first) // its form has been checked
	}
	switch {
	case o.MaxDepth == 1:
		return rollout + "tree_max_depth is 1; raise it"
	case o.Budget() <= o.MaxTokenPerStep:
		return fmt.Sprintf("a response of %d tokens fits in one segment; lower %stree_max_token_per_step from %d",
			o.Budget(), rollout, o.MaxTokenPerStep)
	case o.MaxWidth == 1:
		return "each tree has one trajectory; raise " + rollout + "n or tree_max_width"
	case first >= o.MaxWidth:
		return fmt.Sprintf("the first round starts all %d trajectories; raise %sn or tree_max_width, or lower %s",
			o.MaxWidth, rollout, firstKey)
	case o.ForceAnswerRemainingToken >= o.Budget()-o.MaxTokenPerStep:
		return "answers are forced in the first segment; lower " + rollout + "tree_force_answer_remaining_token"
	case o.FixedStepWidth == 1 && !drawsStep && !drawsFirst && o.FallbackPolicy == "from_start":
		return rollout + "tree_fixed_step_div is 1, and each fallback starts from the prompt; raise it"
	}
	return ""
}
