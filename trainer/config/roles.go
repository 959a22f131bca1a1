package config

// Critic is PPO's value model: a language model under a head that gives one number.
type Critic struct {
	Enable                      *bool   `key:"enable" help:"train a critic; unset does so only under adv_estimator=gae"`
	Path                        string  `key:"model.path" default:"${actor_rollout_ref.model.path}" path:"true" help:"a language model with the actor's tokenizer, or a saved critic"`
	EnableGradientCheckpointing bool    `key:"model.enable_gradient_checkpointing" default:"true" help:"recompute activations in the backward pass, to save memory; if unset, a CPU run does so only if it would otherwise take over half of the memory"`
	EnableActivationOffload     bool    `key:"model.enable_activation_offload" default:"false" help:"on a GPU with gradient checkpointing, offload each layer's saved input to CPU memory"`
	MaxPositionEmbeddings       int     `key:"model.override_config.max_position_embeddings" unset:"0" in:"[2,16777216]" help:"the model's context length, in place of the value in its config.json"`
	OptimizerOffload            bool    `key:"model.fsdp_config.optimizer_offload" default:"false" help:"on a GPU, keep the critic's optimizer state in CPU memory"`
	CliprangeValue              float64 `key:"cliprange_value" default:"0.5" in:"[0,)" help:"PPO's value clipping: how far a prediction may move from its value at rollout time"`
	GradClip                    float64 `key:"grad_clip" default:"1.0" in:"(0,)" help:"clip the gradient to this L2 norm"`
	PPOMaxTokenLenPerGPU        int     `key:"ppo_max_token_len_per_gpu" default:"32768" in:"[1,)" help:"most tokens in a micro-batch"`
	PPOMiniBatchSize            int     `key:"ppo_mini_batch_size" default:"${actor_rollout_ref.actor.ppo_mini_batch_size}" in:"[1,)" help:"prompts in each mini-batch, which is one optimizer step"`
	PPOEpochs                   int     `key:"ppo_epochs" default:"${actor_rollout_ref.actor.ppo_epochs}" in:"[1,)" help:"passes over each batch"`
	Shuffle                     bool    `key:"shuffle" default:"${actor_rollout_ref.actor.shuffle}" help:"shuffle the groups before each pass splits them into mini-batches"`
	DataLoaderSeed              *int64  `key:"data_loader_seed" help:"seeds the shuffling of mini-batches; unset takes trainer.seed"`
	LossAggMode                 string  `key:"loss_agg_mode" default:"${actor_rollout_ref.actor.loss_agg_mode}" oneof:"token-mean token-sum seq-mean-token-sum seq-mean-token-mean seq-mean-token-sum-norm" help:"how per-token losses are aggregated over a mini-batch"`
	Optim                       Optim   `key:"optim"`
}

// Prime holds the keys that only PRIME has. With rloo, any of them selects it.
type Prime struct {
	OversampleFactor   float64 `key:"data.oversample_factor" default:"4" in:"[1,1000]" help:"sample this many times train_batch_size prompts, and train on the groups that the filters prefer"`
	FilterAccuracy     bool    `key:"data.filter_accuracy" default:"true" help:"prefer groups whose mean acc lies between accuracy_lower_bound and accuracy_upper_bound"`
	AccuracyLowerBound float64 `key:"data.accuracy_lower_bound" default:"0.2" help:"the lowest mean acc of a preferred group"`
	AccuracyUpperBound float64 `key:"data.accuracy_upper_bound" default:"0.8" help:"the highest mean acc of a preferred group"`
	FilterTruncate     bool    `key:"data.filter_truncate" default:"true" help:"prefer groups with no response at the length limit"`
	RewardDPOCoef      float64 `key:"algorithm.reward_dpo_coef" default:"5" help:"weight of the process rewards in the advantage"`
	RewardGTCoef       float64 `key:"algorithm.reward_gt_coef" default:"5" help:"weight of the outcome reward, acc, in the advantage"`
	Granularity        string  `key:"reward_model.prime_granularity" default:"token" oneof:"token whole" help:"give each token its own process reward, or give their sum to the last token"`
	Norm               string  `key:"reward_model.prime_norm" default:"batch_norm" oneof:"batch_norm none" help:"batch_norm divides the process rewards by the batch's largest absolute return"`
	Lambda             float64 `key:"reward_model.lambda" default:"0" in:"[0,1]" help:"0 rewards each token with its own log-ratio; above 0, the later tokens' rewards are added with this discount, as in GAE"`
	UseGT              bool    `key:"reward_model.prime_use_gt" default:"false" help:"with lambda above 0, set the last token's reward so that a response's rewards add up to acc"`
	MiniBatchSize      int     `key:"reward_model.mini_batch_size" default:"${actor_rollout_ref.actor.ppo_mini_batch_size}" in:"[1,)" help:"responses in an optimizer step of the reward model"`
	RefPath            string  `key:"reward_model.model.ref_path" default:"${reward_model.model.path}" path:"true" help:"the frozen reference against which the reward model's log-ratios are measured"`
	RefType            string  `key:"reward_model.model.ref_type" default:"freeze" oneof:"freeze" help:"the kind of reference; treepo supports only a frozen one"`
	Update             string  `key:"reward_model.model.update" default:"before" oneof:"none before after reverse" help:"when the reward model trains on a batch: before it scores the batch, after it, or never (none); reverse is like after, and also reports its accuracy before the update"`
	BetaTrain          float64 `key:"reward_model.model.beta_train" default:"0.05" help:"the beta of the implicit reward, which is beta x the log-ratio of the reward model to its reference"`
	LossType           string  `key:"reward_model.model.loss_type" default:"ce" oneof:"ce dpo bon_acc bon_rm" help:"the reward model's loss"`
	Optim              Optim   `key:"reward_model.model.optim"`
	GradClip           float64 `key:"reward_model.model.optim.grad_clip" default:"10" in:"(0,)" help:"clip the reward model's gradient to this L2 norm"`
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

// UsesPrime reports whether the algorithm is PRIME.
func (c *Config) UsesPrime() bool {
	estimator := c.Algorithm.AdvEstimator
	return estimator == "prime" || c.prime && (estimator == "rloo" || estimator == "rloo_vectorized")
}

// UsesCritic reports whether a run trains a critic.
func (c *Config) UsesCritic() bool {
	if enable := c.Critic.Enable; enable != nil {
		return *enable
	}
	return c.Algorithm.AdvEstimator == "gae"
}

// UsesReference reports whether a run measures KL from a reference policy.
func (c *Config) UsesReference() bool {
	return c.ActorRolloutRef.Actor.UseKLLoss || c.KLPenalty() != nil
}

// UsesRewardModel reports whether a classifier scores the responses.
func (c *Config) UsesRewardModel() bool { return c.RewardModel.Enable && !c.UsesPrime() }

// UsesLoRA reports whether the actor learns only adapters.
func (c *Config) UsesLoRA() bool {
	return c.ActorRolloutRef.Model.LoRARank > 0 || c.ActorRolloutRef.Model.LoRAAdapterPath != ""
}

// UsesSumPiSquared reports whether the sampler reports each token's sum of squared probabilities.
func (c *Config) UsesSumPiSquared() bool {
	return c.ActorRolloutRef.Actor.CalculateSumPiSquared || c.Algorithm.AdvEstimator == otbEstimator
}
