package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"treepo/internal/options"
	"treepo/internal/options/dotted"
	"treepo/sampling"
	"treepo/trainer/advantage"
	"treepo/trainer/objective"
	"treepo/tree"
)

// validate checks each value, and then those that must agree.
func (c *Config) validate() error {
	var problems []error
	for _, f := range c.fields() {
		if err := f.Check(); err != nil {
			problems = append(problems, fmt.Errorf("%s %w", f.Key, err))
		}
	}
	if problems != nil {
		return errors.Join(problems...)
	}
	return errors.Join(c.checkEstimator(), c.checkRoles(), c.checkSampling(), c.checkKL(),
		c.checkOverlong(), c.checkResume(), c.checkAgents(), c.checkDistillation(), c.checkSFT(), c.checkAsync())
}

func (c *Config) checkEstimator() error {
	name := c.Algorithm.AdvEstimator
	known := advantage.Estimators()
	if slices.Contains(known, name) {
		return nil
	}
	hint := "use " + options.Or(known)
	refused := []string{"remax", "opo", "gpg", "grpo_passk", "tir_optimal_token_baseline"}
	if near := dotted.Suggest(name, known); near != "" && !slices.Contains(refused, name) {
		hint = "did you mean " + near + "?"
	}
	return fmt.Errorf("%s is %s, which treepo does not support; %s", estimatorKey, dotted.Brief(name), hint)
}

func (c *Config) checkRoles() error {
	p, policy, tokenizer := &c.Prime, &c.ActorRolloutRef.Model, c.RewardModel.InputTokenizer
	switch {
	case c.Algorithm.AdvEstimator == "gae" && !c.UsesCritic():
		return errors.New("critic.enable is false, and gae needs a critic; remove the key, or set " +
			estimatorKey + "=grpo")
	case policy.LoRARank > 0 && policy.LoRAAlpha == 0 && policy.LoRAAdapterPath == "":
		return errors.New(model + "lora_alpha is 0, so the adapters would add nothing; use a number above 0")
	case c.UsesPrime() && p.RewardGTCoef == 0 && (p.RewardDPOCoef == 0 || !c.RewardModel.Enable):
		return errors.New("algorithm.reward_gt_coef is 0, and so are the process rewards; " +
			"raise it or algorithm.reward_dpo_coef, with reward_model.enable on")
	case c.UsesPrime() && p.FilterAccuracy && p.AccuracyLowerBound > p.AccuracyUpperBound:
		return errors.New("data.accuracy_lower_bound is above data.accuracy_upper_bound, so no group could pass; " +
			"lower it")
	case c.UsesRewardModel() && !slices.Contains([]string{"", "actor", c.ActorRolloutRef.Model.Path}, tokenizer):
		return fmt.Errorf("%s is %s, which is not the actor's; "+
			"remove the key, or set it to null to score the actor's ids", inputTokenizerKey, dotted.Brief(tokenizer))
	}
	return nil
}

// checkSampling leaves the limits to the packages that own the options.
func (c *Config) checkSampling() error {
	r := &c.ActorRolloutRef.Rollout
	train := r.params(true, r.Temperature, r.TopP, r.TopK)
	val := r.params(true, r.ValKwargs.Temperature, r.ValKwargs.TopP, r.ValKwargs.TopK)
	val.Stop = nil
	options := c.treeOptions()
	if r.InferMode != "tree" {
		options.Growth, options.InitialWidth = tree.TreePO, 0
		options.ForceAnswerRemainingToken = min(options.ForceAnswerRemainingToken, 0) // the budget need not fit
	}
	// The context and the tag's length are known once the model is open.
	_, treeErr := options.Resolve(math.MaxInt, 1)
	problems := []error{
		inKeys(train.Validate(nil), rollout, r), inKeys(val.Validate(nil), rollout+"val_kwargs.", &r.ValKwargs),
		inKeys(treeErr, rollout, r),
	}
	if options, _ := c.TrainSampling(); treeErr == nil && r.MaxModelLen > 0 && r.MaxModelLen <= options.Budget() {
		problems = append(problems, fmt.Errorf("%smax_model_len is %d, "+
			"which leaves no room for a prompt before a response of %d tokens; "+
			"raise it, or lower data.max_response_length",
			rollout, r.MaxModelLen, options.Budget()))
	}
	return errors.Join(problems...)
}

// inKeys rewrites an error about a request's options with the keys of section.
func inKeys(err error, prefix string, section any) error {
	wrong, ok := errors.AsType[*sampling.FieldError](err)
	if !ok {
		return err
	}
	keys := make(map[string]string)
	for _, f := range dotted.Fields(section) {
		if !strings.Contains(f.Key, ".") {
			keys[f.Tag.Get("request")] = f.Key
		}
	}
	problem := regexp.MustCompile(`\w+_\w+`).ReplaceAllStringFunc(wrong.Problem, func(name string) string {
		if key, ok := keys[name]; ok {
			return key
		}
		return name
	})
	return fmt.Errorf("%s%s %s", prefix, keys[wrong.Field], problem)
}

func (c *Config) checkKL() error {
	var problems []error
	for _, kl := range [][2]string{
		{actor + "kl_loss_type", c.ActorRolloutRef.Actor.KLLossType}, {"algorithm.kl_penalty", c.Algorithm.KLPenalty},
	} {
		if _, err := objective.ParseKL(kl[1]); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", kl[0], err))
		}
	}
	options, _ := c.TrainSampling()
	responses := float64(c.Data.TrainBatchSize) * float64(options.MaxWidth)
	if p := c.KLPenalty(); p != nil && p.Target > 0 && responses/5 >= float64(p.Horizon) {
		problems = append(problems, fmt.Errorf("algorithm.kl_ctrl.horizon is %d, "+
			"so one step of %.0f responses could turn the KL coefficient negative; raise it above %.0f",
			p.Horizon, responses, math.Floor(responses/5)))
	}
	return errors.Join(problems...)
}

func (c *Config) checkOverlong() error {
	r := c.RewardModel
	if r.OverlongBuffer.Enable && c.managerPenalizes() &&
		(r.OverlongBuffer.Len < 1 || r.OverlongBuffer.Len > r.MaxRespLen) {
		return fmt.Errorf("reward_model.overlong_buffer.len is %d; use 1 to %d, the most tokens in a response",
			r.OverlongBuffer.Len, r.MaxRespLen)
	}
	return nil
}

func (c *Config) checkResume() error {
	if c.Trainer.ResumeMode == "resume_path" && c.Trainer.ResumeFromPath == "" {
		return errors.New("trainer.resume_from_path is not set, and trainer.resume_mode=resume_path needs it; " +
			"give a global_step_N folder")
	}
	return nil
}
