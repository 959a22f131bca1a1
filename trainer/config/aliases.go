package config

import (
	"slices"
	"strings"

	"treepo/internal/options/dotted"
)

// Sections, as prefixes of keys.
const (
	roles   = "actor_rollout_ref."
	model   = roles + "model."
	actor   = roles + "actor."
	rollout = roles + "rollout."
)

// An alias is another spelling of a key, or of a section if it ends in a dot.
type alias struct{ old, current string }

// aliases are applied in order, so one may lead to a later one.
func aliases() []alias {
	list := []alias{
		{"reward.custom_reward_function.", "custom_reward_function."},
		{"reward.reward_model.", "reward_model."},
		{"reward.reward_kwargs.", "reward_model.reward_kwargs."},
		{"reward.sandbox_fusion.", "reward_model.sandbox_fusion."},
		{"sandbox_fusion.", "reward_model.sandbox_fusion."},
		{"reward_model.reward_manager", managerKey},
		{"reward_model.model_path", "reward_model.model.path"},
		{"reward_model.reward_kwargs.overlong_buffer_cfg.", "reward_model.overlong_buffer."},
		{"custom_reward_function.overlong_buffer.", "reward_model.overlong_buffer."},
		{model + "lora.rank", model + "lora_rank"},
		{model + "lora.alpha", model + "lora_alpha"},
		{roles + "tree_random_first_div_max", rollout + "tree_random_first_div_max"},
		{rollout + "repetition_es_policy", rollout + "tree_repetition_es_policy"},
		{actor + "optim.clip_grad", actor + "grad_clip"},
		{actor + "megatron.optimizer_offload", actor + "fsdp_config.optimizer_offload"},
		{"critic.fsdp.optimizer_offload", "critic.model.fsdp_config.optimizer_offload"},
		{"critic.megatron.optimizer_offload", "critic.model.fsdp_config.optimizer_offload"},
		{"critic.optim.clip_grad", "critic.grad_clip"},
		{"reward_model.model.optim.clip_grad", "reward_model.model.optim.grad_clip"},
	}
	for _, optim := range []string{actor + "optim.", "critic.optim.", "reward_model.model.optim."} {
		list = append(list,
			alias{optim + "warmup_style", optim + "lr_scheduler_type"},
			alias{optim + "lr_decay_style", optim + "lr_scheduler_type"},
			alias{optim + "decay_type", optim + "lr_scheduler_type"},
			alias{optim + "override_optimizer_config.eps", optim + "eps"})
	}
	return list
}

// canonical returns the spelling under which a field holds a key.
func canonical(key string) string {
	for _, a := range aliases() {
		if rest, ok := strings.CutPrefix(key, a.old); ok && (rest == "" || strings.HasSuffix(a.old, ".")) {
			key = a.current + rest
		}
	}
	return key
}

// dropPlaceholders lets a recipe be verl's whole config, which lists some keys under two names.
// It drops the name that is null, or that holds the default of the LoRA section (FSDP's or Megatron's) not in use.
func dropPlaceholders(settings []dotted.Setting) []dotted.Setting {
	unused := map[string]string{model + "lora.rank": "0", model + "lora.alpha": "32"}
	if usesMegatronLoRA(settings) {
		unused = map[string]string{model + "lora_rank": "0", model + "lora_alpha": "16"}
	}
	isPlaceholder := func(s dotted.Setting) bool {
		return s.Where != "" && (s.Value == nil || dotted.Show(s.Value) == unused[s.Key])
	}
	spelling := make(map[string]string)
	for _, s := range settings {
		if s.Where != "" && !isPlaceholder(s) {
			spelling[canonical(s.Key)] = s.Key
		}
	}
	return slices.DeleteFunc(slices.Clone(settings), func(s dotted.Setting) bool {
		other, set := spelling[canonical(s.Key)]
		return set && other != s.Key && isPlaceholder(s)
	})
}

// usesMegatronLoRA reports whether LoRA is turned on by lora.rank, under which verl's alpha is 32 and not 16.
func usesMegatronLoRA(settings []dotted.Setting) bool {
	return slices.ContainsFunc(settings, func(s dotted.Setting) bool {
		return s.Key == model+"lora.rank" && s.Value != nil && dotted.Show(s.Value) != "0"
	})
}

// checkSpellings refuses a recipe that gives a key two values under two names. Among arguments, the later one wins.
func checkSpellings(settings []dotted.Setting) error {
	seen := make(map[string]dotted.Setting)
	for _, s := range settings {
		first, ok := seen[canonical(s.Key)]
		if ok && s.Where != "" && first.Key != s.Key && dotted.Show(first.Value) != dotted.Show(s.Value) {
			return s.Errorf("is another name for %s, which has another value in %s; keep one", first.Key, first.Where)
		}
		seen[canonical(s.Key)] = s
	}
	return nil
}
