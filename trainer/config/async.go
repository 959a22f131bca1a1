package config

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"treepo/internal/options/dotted"
	"treepo/trainer/objective"
)

const (
	modeKey       = "trainer.v1.trainer_mode"
	thresholdKey  = "trainer.v1.sampler.max_off_policy_threshold"
	correction    = "algorithm.rollout_correction."
	asyncTraining = "async_training."
	batchSizeKey  = "data.train_batch_size"
)

// V1 selects synchronous or asynchronous training, under the keys of verl's v1 trainer.
type V1 struct {
	TrainerMode           string  `key:"trainer_mode" default:"sync" oneof:"sync colocate_async separate_async" help:"sync waits for every tree of a step; colocate_async trains on the trees that finish first, and resumes the others as partial rollouts; separate_async also samples the next batch during the update"`
	ColocateWarmupBatches float64 `key:"colocate_async.num_warmup_batches" default:"1" in:"[0,64]" help:"under colocate_async, batches of prompts that are sampled ahead of the current step"`
	SeparateWarmupBatches float64 `key:"separate_async.num_warmup_batches" default:"1" in:"[0,64]" help:"under separate_async, batches of prompts that are sampled ahead of the current step"`
	MaxOffPolicyThreshold int     `key:"sampler.max_off_policy_threshold" default:"8" in:"[1,)" help:"the staleness limit: most steps that a tree may span, counting the step that starts it and the step that trains on it; null is no limit"`
	MaxOffPolicyStrategy  string  `key:"sampler.max_off_policy_strategy" default:"drop" oneof:"drop wait" help:"what happens to a tree at the staleness limit: drop it, or make the step wait until it finishes"`
	RoundTokens           int     `key:"sampler.round_tokens" unset:"0" in:"[1,)" help:"tokens that each path samples between two checks for a full batch of finished trees; unset takes 1/16 of the response length, and at least 32"`
}

// AsyncTraining has the keys of verl's fully asynchronous trainer. Any of them selects it, with verl's defaults.
type AsyncTraining struct {
	StalenessThreshold       *float64 `key:"staleness_threshold" in:"[0,64]" help:"a value above 0 selects separate_async with this num_warmup_batches; defaults to 0.1 if any async_training key is set"`
	TriggerParameterSyncStep int      `key:"trigger_parameter_sync_step" unset:"0" in:"[1,65536]" help:"a step trains on trigger_parameter_sync_step x require_batches mini-batches; defaults to 4 if any async_training key is set"`
	RequireBatches           int      `key:"require_batches" unset:"0" in:"[1,65536]" help:"the other factor of a step's mini-batches, beside trigger_parameter_sync_step; defaults to 1 if any async_training key is set"`
	PartialRollout           *bool    `key:"partial_rollout" help:"false finishes each tree on the weights that it began with; defaults to true if any async_training key is set"`
}

// RolloutCorrection corrects for off-policy tokens, by importance sampling and rejection sampling.
type RolloutCorrection struct {
	BypassMode       bool   `key:"bypass_mode" default:"false" help:"use the rollout's log-probs as PPO's old log-probs, in place of recomputing them with the actor"`
	LossType         string `key:"loss_type" default:"ppo_clip" oneof:"ppo_clip reinforce" help:"under bypass_mode, the actor's usual policy loss (ppo_clip), or REINFORCE with the importance weights of rollout_is"`
	IS               string `key:"rollout_is" help:"importance sampling for off-policy tokens: token weights each token by its own ratio, and sequence by its whole response's"`
	ISThreshold      string `key:"rollout_is_threshold" default:"2.0" help:"truncate importance weights at this value; or give two bounds as lower_upper, outside which a weight is 0"`
	ISBatchNormalize bool   `key:"rollout_is_batch_normalize" default:"false" help:"normalize the importance weights to a mean of 1"`
	RS               string `key:"rollout_rs" help:"rejection sampling: comma-separated rules that mask tokens too far off policy out of the loss, such as token_k1 or seq_mean_k3"`
	RSThreshold      string `key:"rollout_rs_threshold" help:"the thresholds of rollout_rs: one for all rules, or a comma-separated list with one for each"`
}

// Async is asynchronous training in the trainer's terms.
type Async struct {
	Overlap      bool    // the next batch grows during the update
	ExtraBatches float64 // of open trees
	MaxAge       int     // in steps
	Wait         bool    // for a tree of that age
	RoundTokens  int     // 0 never pauses
}

// Async returns nil for a run whose steps wait for all their trees.
func (c *Config) Async() *Async {
	v := &c.Trainer.V1
	if v.TrainerMode == "sync" {
		return nil
	}
	a := &Async{
		Overlap: v.TrainerMode == "separate_async", ExtraBatches: v.ColocateWarmupBatches,
		MaxAge: v.MaxOffPolicyThreshold, Wait: v.MaxOffPolicyStrategy == "wait", RoundTokens: v.RoundTokens,
	}
	if a.Overlap {
		a.ExtraBatches = v.SeparateWarmupBatches
	}
	if a.RoundTokens == 0 {
		shape, _ := c.TrainSampling()
		a.RoundTokens = max(32, shape.Budget()/16)
	}
	if partial := c.AsyncTraining.PartialRollout; partial != nil && !*partial {
		a.RoundTokens = 0
	}
	return a
}

// Correction returns the weights and rejections of a valid config.
func (c *Config) Correction() objective.Correction {
	parsed, _ := c.Algorithm.RolloutCorrection.parse()
	return parsed
}

func (r *RolloutCorrection) parse() (c objective.Correction, err error) {
	if isOn(r.IS) && r.IS != "token" && r.IS != "sequence" {
		return c, fmt.Errorf("%srollout_is is %s; use token, sequence or null", correction, dotted.Brief(r.IS))
	}
	if r.weighs() {
		c.IS, c.Normalize = r.IS, r.ISBatchNormalize
		c.Lower, c.Upper, err = objective.ParseBounds(r.ISThreshold)
		if err != nil {
			return c, fmt.Errorf("%srollout_is_threshold: %w", correction, err)
		}
	}
	if isOn(r.RS) {
		c.Rejections, err = objective.ParseRejections(r.RS, r.RSThreshold)
		if err != nil {
			return c, fmt.Errorf("%srollout_rs and rollout_rs_threshold: %w", correction, err)
		}
	}
	return c, nil
}

// weighs reports whether importance weights apply. Under bypass_mode, PPO's own ratio is to the sampler already.
func (r *RolloutCorrection) weighs() bool {
	return isOn(r.IS) && (!r.BypassMode || r.LossType == "reinforce")
}

func isOn(choice string) bool { return choice != "" && !strings.EqualFold(choice, "false") }

func (c *Config) checkAsync() error {
	_, err := c.Algorithm.RolloutCorrection.parse()
	a, full := c.Async(), &c.AsyncTraining
	batch := full.TriggerParameterSyncStep * full.RequireBatches * c.ActorRolloutRef.Actor.PPOMiniBatchSize
	switch {
	case err != nil:
		return err
	case batch > 0 && batch != c.Data.TrainBatchSize:
		return fmt.Errorf("%s is %d, but under async_training it is "+
			"trigger_parameter_sync_step x require_batches x ppo_mini_batch_size, %d; set it to 0",
			batchSizeKey, c.Data.TrainBatchSize, batch)
	case a == nil:
	case c.SFT.Enable:
		return fmt.Errorf("%s is %s, but supervised training has no rollouts to overlap; use sync",
			modeKey, c.Trainer.V1.TrainerMode)
	case a.Overlap && a.MaxAge == 1:
		return errors.New(thresholdKey + " is 1, and under separate_async each tree takes two steps; raise it")
	}
	return nil
}

// selectAsyncTraining gives the defaults of verl's fully asynchronous trainer, if a key asks for that.
func (r *resolution) selectAsyncTraining() {
	given := func(f dotted.Field) bool { return r.given[asyncTraining+f.Key].Value != nil }
	if !slices.ContainsFunc(dotted.Fields(&r.config.AsyncTraining), given) {
		return
	}
	r.defaults[asyncTraining+"staleness_threshold"] = "0.1"
	r.defaults[asyncTraining+"trigger_parameter_sync_step"] = "4"
	r.defaults[asyncTraining+"require_batches"] = "1"
	r.defaults[asyncTraining+"partial_rollout"] = "true"
	r.defaults["trainer.v1.separate_async.num_warmup_batches"] = "${" + asyncTraining + "staleness_threshold}"
	r.defaults[correction+"bypass_mode"] = "true"
	number := func(key string) float64 { // setFields reports a value that is no number
		v, _ := r.values.Get(key)
		text, _ := dotted.Text(v)
		n, _ := strconv.ParseFloat(text, 64)
		return n
	}
	if number(asyncTraining+"staleness_threshold") > 0 {
		r.defaults[modeKey] = "separate_async"
	}
	batch := number(asyncTraining+"trigger_parameter_sync_step") * number(asyncTraining+"require_batches") *
		number(actor+"ppo_mini_batch_size")
	r.defaults[batchSizeKey] = strconv.Itoa(int(min(max(batch, 1), 1<<50)))
	if s := r.given[batchSizeKey]; dotted.Show(s.Value) == "0" {
		s.Value = nil
		r.given[batchSizeKey] = s
	}
}
