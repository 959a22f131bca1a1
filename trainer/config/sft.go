package config

import (
	"errors"
	"slices"
	"strings"

	"treepo/internal/options/dotted"
)

// SFT is supervised fine-tuning on chats. [LoadSFT] reads it under the keys of verl's SFT trainer.
type SFT struct {
	Enable                 bool   `key:"enable" default:"false" help:"supervised fine-tuning on the assistant's turns of the chats in the data files; treepo sft sets it"`
	MessagesKey            string `key:"messages_key" default:"messages" help:"the column of chats"`
	ToolsKey               string `key:"tools_key" default:"tools" help:"the column of each chat's tools, if it has any"`
	EnableThinkingKey      string `key:"enable_thinking_key" default:"enable_thinking" help:"the column that gives the chat template's variable enable_thinking"`
	MaxLength              int    `key:"max_length" default:"1024" in:"[2,)" help:"most tokens in a chat"`
	IgnoreInputIDsMismatch bool   `key:"ignore_input_ids_mismatch" default:"false" help:"accept a chat that tokenizes differently turn by turn than as a whole, and train on the turn-by-turn tokens"`
}

// sftDefaults are the defaults in which verl's SFT trainer differs from its RL trainer, under the RL trainer's keys.
// The learning rate is not verl's 1e-3, which ruins a pretrained model in a few steps.
const sftDefaults = `
sft.enable: true
algorithm.adv_estimator: reinforce_plus_plus
data.train_batch_size: 256
data.max_prompt_length: ${sft.max_length}
data.max_response_length: ${sft.max_length}
actor_rollout_ref.actor.ppo_mini_batch_size: ${data.train_batch_size}
actor_rollout_ref.actor.ppo_max_token_len_per_gpu: 8192
actor_rollout_ref.actor.optim.lr: 1e-5
trainer: {total_epochs: 4, seed: 1, experiment_name: sft, val_before_train: false}
`

// sftLoRADefaults override sftDefaults under LoRA, whose adapters need a higher learning rate.
const sftLoRADefaults = `actor_rollout_ref.actor.optim.lr: 1e-4`

// sftKey returns the RL trainer's name for a key of verl's SFT trainer, or "" if it changes no result.
func sftKey(key string) string {
	for _, pattern := range strings.Fields(
		`engine engine.* profiler.* checkpoint.* optim _target_ defaults data.pad_mode
		data.num_workers data.balance_dp_token data.use_shm trainer.profile_interval`) {
		if dotted.Match(pattern, key) {
			return ""
		}
	}
	renamed := map[string]string{
		"data.max_token_len_per_gpu": actor + "ppo_max_token_len_per_gpu",
		"trainer.max_ckpt_to_keep":   "trainer.max_actor_ckpt_to_keep",
	}
	for _, f := range dotted.Fields(new(SFT)) {
		renamed["data."+f.Key] = "sft." + f.Key
	}
	switch section, _, _ := strings.Cut(key, "."); {
	case renamed[key] != "":
		return renamed[key]
	case section == "model":
		return roles + key
	case section == "optim":
		return actor + key
	}
	return key
}

// LoadSFT is [Load] for the arguments of "treepo sft".
func LoadSFT(args []string) (c *Config, notices []string, err error) {
	a, err := parseArguments(args)
	var recipe []dotted.Setting
	if err == nil && a.recipe != "" {
		recipe, err = readRecipe(a.recipe)
	}
	if err != nil {
		return nil, nil, err
	}
	defaults, _ := dotted.ParseYAML("the defaults", []byte(sftDefaults)) // a test loads them
	var settings []dotted.Setting
	unused := a.flags
	for _, s := range append(recipe, a.overrides...) {
		key := sftKey(s.Key)
		if text, _ := dotted.Text(s.Value); key == "" || s.Key == "data.enable_thinking_default" && text == "none" {
			unused = append(unused, s.Key)
			continue
		}
		s.Key = strings.Replace(key, "data.enable_thinking_default",
			"data.apply_chat_template_kwargs.enable_thinking", 1)
		settings = append(settings, s)
	}
	c, idle, err := resolve(slices.Concat(defaults, settings))
	if err == nil && c.UsesLoRA() {
		forLoRA, _ := dotted.ParseYAML("the defaults", []byte(sftLoRADefaults))
		c, idle, err = resolve(slices.Concat(defaults, forLoRA, settings))
	}
	if err != nil {
		return nil, nil, err
	}
	return c, c.notices(slices.Concat(unused, idle)), nil
}

func (c *Config) checkSFT() error {
	var p problems
	refuse := func(on bool, key string) {
		p.addIf(c.SFT.Enable && on, "supervised training (sft.enable) does not work with %s; turn that off", key)
	}
	refuse(c.UsesCritic(), "critic.enable, which "+estimatorKey+"=gae implies")
	refuse(c.UsesPrime(), estimatorKey+"=prime")
	refuse(c.ActorRolloutRef.Actor.UseKLLoss, actor+"use_kl_loss")
	refuse(c.KLPenalty() != nil, "algorithm.use_kl_in_reward")
	refuse(c.Algorithm.FilterGroups.Enable, "algorithm.filter_groups.enable")
	refuse(c.UsesRewardModel(), "reward_model.enable")
	refuse(c.Distillation.Enabled, "distillation.enabled")
	refuse(c.UsesAgentFunction(), rollout+"agent.function.path")
	refuse(len(c.ActorRolloutRef.Rollout.Replicas) > 0, rollout+"replicas")
	refuse(c.Nano.Enable, "nano.enable")
	p.addIf(c.SFT.Enable && c.Data.Truncation == "middle",
		"data.truncation is middle, which supervised training does not support; use error, left or right")
	return errors.Join(p...)
}
