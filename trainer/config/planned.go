package config

// planned holds the keys of features that the trainer lacks. They are read and
// printed like any other, so that a script can be checked with --dry-run, and
// [Config.Runnable] refuses a config that turns their feature on. To build a
// feature, move its keys to [Config], and drop its refusal from features.
type planned struct {
	TokenizerPath      string   `key:"actor_rollout_ref.model.tokenizer_path" path:"true"`
	CustomChatTemplate string   `key:"actor_rollout_ref.model.custom_chat_template"`
	LoRARank           int      `key:"actor_rollout_ref.model.lora_rank" default:"0" in:"[0,)"`
	LoRAAlpha          float64  `key:"actor_rollout_ref.model.lora_alpha" default:"16" in:"[0,)"`
	TargetModules      []string `key:"actor_rollout_ref.model.target_modules" default:"all-linear"`
	ExcludeModules     []string `key:"actor_rollout_ref.model.exclude_modules"`
	LoRAAdapterPath    string   `key:"actor_rollout_ref.model.lora_adapter_path" path:"true"`
	LossMode           string   `key:"actor_rollout_ref.actor.policy_loss.loss_mode" default:"vanilla" oneof:"vanilla gspo cispo"`
	SumPiSquared       bool     `key:"actor_rollout_ref.actor.calculate_sum_pi_squared" default:"false"`
	Gamma              float64  `key:"algorithm.gamma" default:"1.0" in:"[0,1]"`
	Lam                float64  `key:"algorithm.lam" default:"1.0" in:"[0,1]"`
	MaxCriticCkpt      int      `key:"trainer.max_critic_ckpt_to_keep" unset:"0" in:"[1,)"`

	Critic struct {
		Enable                *bool   `key:"enable"`
		Path                  string  `key:"model.path" default:"${actor_rollout_ref.model.path}" path:"true"`
		GradientCheckpointing bool    `key:"model.enable_gradient_checkpointing" default:"true"`
		CliprangeValue        float64 `key:"cliprange_value" default:"0.5" in:"[0,)"`
		GradClip              float64 `key:"grad_clip" default:"1.0" in:"(0,)"`
		MaxTokenLen           int     `key:"ppo_max_token_len_per_gpu" default:"32768" in:"[1,)"`
		MiniBatchSize         int     `key:"ppo_mini_batch_size" default:"${actor_rollout_ref.actor.ppo_mini_batch_size}"`
		Epochs                int     `key:"ppo_epochs" default:"${actor_rollout_ref.actor.ppo_epochs}"`
		Shuffle               bool    `key:"shuffle" default:"${actor_rollout_ref.actor.shuffle}"`
		LossAggMode           string  `key:"loss_agg_mode" default:"${actor_rollout_ref.actor.loss_agg_mode}"`
		Optim                 Optim   `key:"optim"`
	} `key:"critic"`

	RewardModel struct {
		Enable         bool   `key:"enable" default:"false"`
		Path           string `key:"model.path" path:"true"`
		InputTokenizer string `key:"model.input_tokenizer" path:"true"`
		MaxLength      int    `key:"max_length" unset:"0" in:"[1,)"`
		SandboxURL     string `key:"sandbox_fusion.url"`
		MaxConcurrent  int    `key:"sandbox_fusion.max_concurrent" default:"64" in:"[1,)"`
		MemoryLimitMB  int    `key:"sandbox_fusion.memory_limit_mb" default:"1024" in:"[1,)"`
	} `key:"reward_model"`

	CustomReward struct {
		Path   string         `key:"path" path:"true"`
		Name   string         `key:"name" default:"compute_score"`
		Kwargs map[string]any `key:"reward_kwargs"`
	} `key:"custom_reward_function"`

	Prime prime
}

// prime holds the keys that only PRIME has. With rloo, any of them selects it.
type prime struct {
	OversampleFactor   float64 `key:"data.oversample_factor" default:"4" in:"[1,)"`
	FilterAccuracy     bool    `key:"data.filter_accuracy" default:"true"`
	AccuracyLowerBound float64 `key:"data.accuracy_lower_bound" default:"0.2"`
	AccuracyUpperBound float64 `key:"data.accuracy_upper_bound" default:"0.8"`
	FilterTruncate     bool    `key:"data.filter_truncate" default:"true"`
	RewardDPOCoef      float64 `key:"algorithm.reward_dpo_coef" default:"5"`
	RewardGTCoef       float64 `key:"algorithm.reward_gt_coef" default:"5"`
	Granularity        string  `key:"reward_model.prime_granularity" default:"token" oneof:"token whole"`
	Norm               string  `key:"reward_model.prime_norm" default:"batch_norm" oneof:"batch_norm none"`
	Lambda             float64 `key:"reward_model.lambda" default:"0"`
	UseGT              bool    `key:"reward_model.prime_use_gt" default:"false"`
	MiniBatchSize      int     `key:"reward_model.mini_batch_size" default:"${actor_rollout_ref.actor.ppo_mini_batch_size}"`
	RefPath            string  `key:"reward_model.model.ref_path" default:"${reward_model.model.path}" path:"true"`
	RefType            string  `key:"reward_model.model.ref_type" default:"freeze" oneof:"freeze"`
	Update             string  `key:"reward_model.model.update" default:"before" oneof:"none before after reverse"`
	BetaTrain          float64 `key:"reward_model.model.beta_train" default:"0.05"`
	LossType           string  `key:"reward_model.model.loss_type" default:"ce" oneof:"ce dpo bon_acc bon_rm"`
	Optim              Optim   `key:"reward_model.model.optim"`
	GradClip           float64 `key:"reward_model.model.optim.grad_clip" default:"10" in:"(0,)"`
}

// roleDefaults returns the defaults that differ from their field's tag, as arguments spell them.
func roleDefaults(prime bool) map[string]string {
	defaults := map[string]string{"critic.optim.lr": "1e-5", "reward_model.model.optim.weight_decay": "0"}
	if prime {
		defaults[rollout+"n"] = "4"
		defaults[actor+"entropy_coeff"] = "0.001"
		defaults["data.truncation"] = "right"
		defaults["trainer.val_before_train"] = "false"
		defaults["reward_model.enable"] = "true"
		defaults["reward_model.model.path"] = "${" + model + "path}"
	}
	return defaults
}

func plannedEstimators() []string {
	return []string{"gae", "rloo", "rloo_vectorized", "reinforce_plus_plus", "reinforce_plus_plus_baseline", "optimal_token_baseline", "prime"}
}
