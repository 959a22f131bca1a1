// Package config defines a training run's settings under verl's keys, and reads
// them from a YAML recipe and dotted overrides. It opens no model and no data.
//
// A field's tags are its key's one definition: the name, the default, the
// allowed values and the help text. A default such as ${data.train_batch_size}
// follows that key when the config is loaded, not when a field is assigned
// later. Where a field has an unset tag, that value stands for null.
package config

import (
	"treepo/internal/options/dotted"
	"treepo/internal/sys/ram"
	"treepo/trainer/reward"
)

// Config is every setting of a run. Get one from [Load] or [Default].
type Config struct {
	Data            Data            `key:"data"`
	ActorRolloutRef ActorRolloutRef `key:"actor_rollout_ref"`
	Critic          Critic          `key:"critic"`
	Algorithm       Algorithm       `key:"algorithm"`
	RewardModel     RewardModel     `key:"reward_model"`
	Reward          Reward          `key:"reward"`
	Trainer         Trainer         `key:"trainer"`
	Nano            Nano            `key:"nano"`
	Distillation    Distillation    `key:"distillation"`
	SFT             SFT             `key:"sft"`
	AsyncTraining   AsyncTraining   `key:"async_training"`
	TotalPrompts    int             `key:"rollout.total_rollout_steps" unset:"0" in:"[1,)" help:"end the run after training on this many prompts, unless total_epochs ends it first"`
	Prime           Prime           // its keys are full paths, in several sections
	Rewards         reward.Options  // its keys are full paths too

	prime bool             // the keys select PRIME
	given []dotted.Setting // each key as it was spelt, with its final value
}

// Data says which prompts a run draws, and how many.
type Data struct {
	TrainFiles              []string       `key:"train_files" path:"true" help:"Parquet or JSONL files of training prompts"`
	ValFiles                []string       `key:"val_files" path:"true" help:"Parquet or JSONL files of validation prompts"`
	TrainBatchSize          int            `key:"train_batch_size" default:"1024" in:"[1,)" help:"prompts in each training step"`
	GenBatchSize            int            `key:"gen_batch_size" default:"${data.train_batch_size}" in:"[1,)" help:"prompts sampled in each round of dynamic sampling (algorithm.filter_groups)"`
	MaxPromptLength         int            `key:"max_prompt_length" default:"512" in:"[1,)" help:"most tokens in a prompt"`
	MaxResponseLength       int            `key:"max_response_length" default:"512" in:"[1,)" help:"most tokens in a response"`
	PromptKey               string         `key:"prompt_key" default:"prompt" help:"the column of prompts"`
	RewardFnKey             string         `key:"reward_fn_key" default:"data_source" help:"the column that picks the reward"`
	GroundTruthKey          string         `key:"ground_truth_key" help:"the column of ground truths; unset takes reward_model.ground_truth or ground_truth"`
	Shuffle                 bool           `key:"shuffle" default:"true" help:"draw each epoch's prompts in a new order"`
	Seed                    int64          `key:"seed" default:"${trainer.seed}" help:"seeds the order of the prompts"`
	TrainMaxSamples         int            `key:"train_max_samples" default:"-1" in:"[-1,)" help:"use only this many training rows; -1 and 0 use all"`
	ValMaxSamples           int            `key:"val_max_samples" default:"-1" in:"[-1,)" help:"use only this many validation rows; -1 and 0 use all"`
	FilterOverlongPrompts   bool           `key:"filter_overlong_prompts" default:"false" help:"drop prompts over max_prompt_length when the data is read"`
	Truncation              string         `key:"truncation" default:"error" oneof:"error left right middle" help:"how to shorten an overlong prompt that is not dropped: left removes its start, right its end, and middle its middle"`
	ApplyChatTemplate       *bool          `key:"apply_chat_template" help:"wrap a plain-text prompt in the chat template as a user message; unset does so if the model has a template and the text is not a rendered chat already, and a resumed run follows its checkpoint"`
	ApplyChatTemplateKwargs map[string]any `key:"apply_chat_template_kwargs" help:"variables for the chat template, such as enable_thinking"`
	TrustControlTokens      bool           `key:"trust_control_tokens" default:"false" help:"tokenize text such as <|im_start|> in user messages and tool results as special tokens, as transformers does"`
}

// ActorRolloutRef holds the policy, its training, its sampling and its reference.
type ActorRolloutRef struct {
	Model   Model   `key:"model"`
	Actor   Actor   `key:"actor"`
	Rollout Rollout `key:"rollout"`
	Ref     Ref     `key:"ref"`

	NCCLTimeout float64 `key:"nccl_timeout" unset:"-1" empty:"unset" in:"[0,)" help:"seconds that a rank waits for the other ranks, at startup or in a collective; unset is 600"`
}

// Model is the policy's starting point.
type Model struct {
	Path                        string `key:"path" path:"true" help:"a Hugging Face folder, or a hub name as owner/name[@revision]"`
	Precision                   string `key:"precision" default:"bf16" oneof:"bf16 int8" help:"the matmuls of the sampler and of every role, forward and backward; int8 (W8A8) is faster, and saves the same bf16 model"`
	EnableGradientCheckpointing bool   `key:"enable_gradient_checkpointing" default:"true" help:"recompute activations in the backward pass, to save memory; if unset, a CPU run does so only if it would otherwise take over half of the memory"`
	EnableActivationOffload     bool   `key:"enable_activation_offload" default:"false" help:"on a GPU with gradient checkpointing, offload each layer's saved input to CPU memory"`
	TokenizerPath               string `key:"tokenizer_path" path:"true" help:"a folder or a hub name whose tokenizer and chat template replace the model's"`
	CustomChatTemplate          string `key:"custom_chat_template" help:"a Jinja template that replaces the model's chat template; it is saved in checkpoints"`
	MaxPositionEmbeddings       int    `key:"override_config.max_position_embeddings" unset:"0" in:"[2,16777216]" help:"the model's context length, in place of the value in its config.json"`

	LoRARank        int      `key:"lora_rank" default:"0" in:"[0,4096]" help:"train only LoRA adapters of this rank; 0 trains all the weights"`
	LoRAAlpha       float64  `key:"lora_alpha" default:"16" in:"[0,)" help:"an adapter's output is scaled by lora_alpha / lora_rank"`
	TargetModules   []string `key:"target_modules" default:"all-linear" help:"the projections that get adapters: a list of name suffixes, or one regular expression; all-linear leaves out lm_head, which may be listed beside it"`
	ExcludeModules  []string `key:"exclude_modules" help:"the projections that get no adapter, named as in target_modules"`
	LoRAAdapterPath string   `key:"lora_adapter_path" path:"true" help:"a PEFT adapter folder to start from; its own rank, alpha and target modules are used"`
}

// Ref is the frozen policy that KL is measured from.
type Ref struct {
	ModelPath    string `key:"model.path" path:"true" help:"the reference policy; unset takes the actor's starting weights"`
	ParamOffload bool   `key:"fsdp_config.param_offload" default:"false" help:"on a GPU, keep the reference policy's weights in CPU memory"`
}

// Actor says how the policy is updated.
type Actor struct {
	PPOMiniBatchSize      int     `key:"ppo_mini_batch_size" default:"256" in:"[1,)" help:"prompts in each mini-batch, which is one optimizer step"`
	PPOEpochs             int     `key:"ppo_epochs" default:"1" in:"[1,)" help:"passes over each batch"`
	Shuffle               bool    `key:"shuffle" default:"false" help:"shuffle the groups before each pass splits them into mini-batches"`
	DataLoaderSeed        *int64  `key:"data_loader_seed" help:"seeds the shuffling of mini-batches; unset takes trainer.seed"`
	PPOMaxTokenLenPerGPU  int     `key:"ppo_max_token_len_per_gpu" default:"16384" in:"[1,)" help:"most tokens in a micro-batch"`
	GradClip              float64 `key:"grad_clip" default:"1.0" in:"(0,)" help:"clip the gradient to this L2 norm"`
	ClipRatio             float64 `key:"clip_ratio" default:"0.2" in:"[0,)" help:"the default of clip_ratio_low and clip_ratio_high"`
	ClipRatioLow          float64 `key:"clip_ratio_low" default:"${actor_rollout_ref.actor.clip_ratio}" in:"[0,)" help:"the importance ratio is clipped at 1 minus this"`
	ClipRatioHigh         float64 `key:"clip_ratio_high" default:"${actor_rollout_ref.actor.clip_ratio}" in:"[0,)" help:"the importance ratio is clipped at 1 plus this"`
	ClipRatioC            float64 `key:"clip_ratio_c" default:"3.0" in:"(1,)" help:"dual-clip PPO: the upper bound on the importance ratio of a token whose advantage is negative"`
	LossAggMode           string  `key:"loss_agg_mode" default:"token-mean" oneof:"token-mean token-sum seq-mean-token-sum seq-mean-token-mean seq-mean-token-sum-norm" help:"how per-token losses are aggregated over a mini-batch"`
	LossMode              string  `key:"policy_loss.loss_mode" default:"vanilla" oneof:"vanilla gspo cispo" help:"the policy loss: PPO's clipped surrogate (vanilla), GSPO or CISPO"`
	CalculateSumPiSquared bool    `key:"calculate_sum_pi_squared" default:"false" help:"report the variance_proxy/ metrics; optimal_token_baseline always does"`
	LossScaleFactor       float64 `key:"loss_scale_factor" unset:"0" in:"(0,)" help:"the divisor of seq-mean-token-sum-norm; unset takes data.max_response_length"`
	EntropyCoeff          float64 `key:"entropy_coeff" default:"0" help:"weight of the entropy bonus"`
	UseKLLoss             bool    `key:"use_kl_loss" default:"false" help:"add KL from the reference policy to the loss"`
	KLLossCoef            float64 `key:"kl_loss_coef" default:"0.001" in:"[0,)" help:"weight of the KL loss"`
	KLLossType            string  `key:"kl_loss_type" default:"low_var_kl" help:"estimator of the KL loss: kl, k1, abs, mse, k2, low_var_kl or k3, each also with a final +"`
	TreeSubgroupOpt       int     `key:"tree_subgroup_opt" unset:"-1" in:"[1,)" help:"TreePO's advantage uses only this many levels of the tree; unset uses all"`
	OptimizerOffload      bool    `key:"fsdp_config.optimizer_offload" default:"false" help:"on a GPU, keep the float32 master weights and AdamW's moments in CPU memory"`
	Optim                 Optim   `key:"optim"`
}

// Optim is AdamW and its schedule.
type Optim struct {
	LR                 float64    `key:"lr" default:"1e-6" in:"[0,)" help:"learning rate"`
	Betas              [2]float64 `key:"betas" default:"[0.9, 0.999]" in:"[0,1)" help:"decay of AdamW's two moments"`
	Eps                float64    `key:"eps" default:"1e-8" unset:"0" in:"[1e-30,)" help:"AdamW's epsilon"`
	WeightDecay        float64    `key:"weight_decay" default:"0.01" in:"[0,)" help:"AdamW's weight decay"`
	LRWarmupSteps      int        `key:"lr_warmup_steps" default:"-1" help:"steps of linear warm-up; a negative number takes lr_warmup_steps_ratio"`
	LRWarmupStepsRatio float64    `key:"lr_warmup_steps_ratio" default:"0" in:"[0,1]" help:"the warm-up as a fraction of the run's steps"`
	LRSchedulerType    string     `key:"lr_scheduler_type" default:"constant" oneof:"constant cosine linear" help:"the learning rate's schedule after the warm-up"`
	MinLRRatio         float64    `key:"min_lr_ratio" default:"0" in:"[0,1]" help:"the final learning rate, as a fraction of lr"`
	NumCycles          float64    `key:"num_cycles" default:"0.5" in:"[0,1000000]" help:"periods of the cosine schedule in the run; 0.5 decays once"`
}

// Rollout says how responses are sampled. [Config.TrainSampling] and
// [Config.ValSampling] give it in the engine's terms. A field with a request tag
// is that option of a rollout request, and takes its help text and limits.
type Rollout struct {
	InferMode               string    `key:"infer_mode" default:"vanilla" oneof:"vanilla tree" help:"vanilla samples a group's responses independently, and tree grows them as one tree by tree_growth; validation always samples independently"`
	N                       int       `key:"n" default:"1" in:"[1,65536]" help:"responses to each prompt"`
	DoSample                bool      `key:"do_sample" default:"true" help:"false decodes greedily"`
	Temperature             float64   `key:"temperature" default:"1.0" request:"temperature"`
	TopP                    float64   `key:"top_p" default:"1.0" request:"top_p"`
	TopK                    int       `key:"top_k" default:"-1" request:"top_k"`
	IgnoreEOS               bool      `key:"ignore_eos" default:"false" request:"ignore_eos"`
	Stop                    []string  `key:"stop" request:"stop"`
	Seed                    *int64    `key:"seed" help:"seeds the sampling; unset takes trainer.seed"`
	MaxNumSeqs              int       `key:"max_num_seqs" default:"0" in:"[0,)" help:"most sequences that the engine decodes at once; 0 takes 256, or 512 on a GPU"`
	MaxModelLen             int       `key:"max_model_len" unset:"0" in:"[2,)" help:"most tokens in a prompt and its response; unset takes the model's context"`
	KVCacheMemory           ram.Bytes `key:"kv_cache_memory" default:"0" help:"size of the KV cache, such as 512MiB; 0 is automatic"`
	TensorModelParallelSize int       `key:"tensor_model_parallel_size" unset:"-1" empty:"unset" in:"[0,)" help:"tensor parallelism: the ranks that share each forward pass of a rollout; it changes no result, and unset is 1"`
	Replicas                []string  `key:"replicas" help:"URLs of treepo servers of the same model; they sample the rollouts, and get the new weights after each step"`
	ValKwargs               ValKwargs `key:"val_kwargs"`

	SpeculativeTokens int `key:"speculative_tokens" default:"0" in:"[0,64]" help:"speculative decoding: most draft tokens for each sequence, used only while few sequences are decoding; it changes no result"`

	MultiTurn         MultiTurn         `key:"multi_turn"`
	Agent             Agent             `key:"agent"`
	StructuredOutputs StructuredOutputs `key:"structured_outputs"`
	CustomGrowth      Hook              `key:"custom_growth"`

	TreeGrowth                    string  `key:"tree_growth" default:"treepo" request:"growth" help:"the growth rule, which decides where a tree forks: auto (recommended: split with adv_estimator=fork, or for multi-turn episodes independent with grpo), treepo, independent, split, entropy, adaptive, tree_grpo, arpo, or custom (custom_growth); setting it implies infer_mode=tree; under tool_agent the default is split"`
	TreeInitialWidth              int     `key:"tree_initial_width" default:"0" request:"initial_width"`
	TreeMaxWidth                  int     `key:"tree_max_width" unset:"-1" request:"max_width" help:"trajectories in each tree; unset takes n"`
	TreeFixedStepDiv              int     `key:"tree_fixed_step_div" default:"2" request:"fixed_step_width"`
	TreeMaxTokenPerStep           int     `key:"tree_max_token_per_step" default:"512" request:"max_token_per_step"`
	TreeMaxDepth                  int     `key:"tree_max_depth" default:"6" request:"max_depth" help:"most segments in a trajectory; unless you set it, it is raised until a response of data.max_response_length fits"`
	TreeRandomFirstDivMin         int     `key:"tree_random_first_div_min" unset:"-1" request:"random_first_div_min"`
	TreeRandomFirstDivMax         int     `key:"tree_random_first_div_max" unset:"-1" request:"random_first_div_max"`
	TreeDivergenceBudgetControl   string  `key:"tree_divergence_budget_control" default:"by_fixed_div" request:"divergence_budget_control"`
	TreeDivPolicy                 string  `key:"tree_div_policy" default:"fixed_avg" request:"divergence_policy"`
	TreeLogprobDivTemperature     float64 `key:"tree_logprob_div_temperature" default:"1.0" request:"logprob_div_temperature"`
	TreeFallbackTrajPolicy        string  `key:"tree_fallback_traj_policy" default:"finished_first" request:"fallback_traj_policy"`
	TreeFallbackPolicy            string  `key:"tree_fallback_policy" default:"random" request:"fallback_policy"`
	TreeMaxFallbackWindow         int     `key:"tree_max_fallback_window" unset:"-1" request:"max_fallback_window"`
	TreeAnswerDetector            string  `key:"tree_answer_detector" default:"boxed" request:"answer_detector"`
	TreeBoxedEOSPolicy            string  `key:"tree_boxed_eos_policy" default:"boxed_as_eos" request:"boxed_eos_policy"`
	TreeRepetitionESPolicy        string  `key:"tree_repetition_es_policy" default:"least_prioritized" request:"repetition_es_policy"`
	TreeForceAnswerRemainingToken int     `key:"tree_force_answer_remaining_token" unset:"-1" request:"force_answer_remaining_token"`
	TreeAnswerStartTag            string  `key:"tree_answer_start_tag" request:"answer_start_tag"`
	TreeNLogprob                  int     `key:"tree_n_logprob" default:"0" request:"entropy_top_k"`
}

// ValKwargs says how validation samples.
type ValKwargs struct {
	N           int     `key:"n" default:"1" in:"[1,65536]" help:"responses to each validation prompt"`
	DoSample    bool    `key:"do_sample" default:"false" help:"false decodes greedily"`
	Temperature float64 `key:"temperature" default:"0" request:"temperature"`
	TopP        float64 `key:"top_p" default:"1.0" request:"top_p"`
	TopK        int     `key:"top_k" default:"-1" request:"top_k"`
}

// Algorithm says how rewards become advantages.
type Algorithm struct {
	AdvEstimator       string            `key:"adv_estimator" default:"gae" help:"the advantage estimator: gae (PPO), grpo, tree_reinforce_plus_plus_baseline (TreePO), rloo, reinforce_plus_plus, reinforce_plus_plus_baseline, optimal_token_baseline, prime, node, fork, or custom (algorithm.custom_advantage); tree_growth=auto changes the default"`
	Gamma              float64           `key:"gamma" default:"1.0" in:"[0,1]" help:"the discount factor of gae and reinforce_plus_plus"`
	Lam                float64           `key:"lam" default:"1.0" in:"[0,1]" help:"GAE's lambda"`
	ZeroTail           bool              `key:"zero_tail" default:"false" help:"under optimal_token_baseline, use a baseline of 0 at the positions that only one response of the group reaches"`
	NodePrior          float64           `key:"node_prior" default:"1.0" in:"[0,)" help:"under adv_estimator=node, shrink each node's mean reward towards its parent's value, which counts as this many extra trajectories"`
	NormAdvByStdInGRPO bool              `key:"norm_adv_by_std_in_grpo" default:"true" help:"divide GRPO's advantage by the standard deviation of the group's rewards; false is Dr. GRPO"`
	AdvEstimatorParam  AdvEstimatorParam `key:"adv_estimator_param"`
	CustomAdvantage    Hook              `key:"custom_advantage"`
	UseKLInReward      bool              `key:"use_kl_in_reward" default:"false" help:"subtract a penalty for KL from the reference policy from each token's reward"`
	KLPenalty          string            `key:"kl_penalty" default:"kl" help:"estimator of the KL penalty, named as in kl_loss_type"`
	KLCtrl             KLCtrl            `key:"kl_ctrl"`
	FilterGroups       FilterGroups      `key:"filter_groups"`
	RolloutCorrection  RolloutCorrection `key:"rollout_correction"`
}

// AdvEstimatorParam tunes the tree advantage.
type AdvEstimatorParam struct {
	AdvWeightStrategy string `key:"adv_weight_strategy" default:"average" oneof:"average group_size" help:"TreePO's advantage weights the levels of the tree equally (average), or by the size of each sub-group"`
	SubtreeStdDS      bool   `key:"subtree_std_ds" default:"false" help:"TreePO's advantage skips sub-groups whose rewards are all equal"`
}

// KLCtrl sets the coefficient of the KL penalty.
type KLCtrl struct {
	Type     string  `key:"type" default:"fixed" oneof:"fixed adaptive" help:"keep the KL penalty's coefficient fixed, or adapt it so that the KL approaches target_kl"`
	KLCoef   float64 `key:"kl_coef" default:"0.001" in:"[0,)" help:"the KL penalty's coefficient at the start of the run"`
	TargetKL float64 `key:"target_kl" default:"0.1" in:"(0,)" help:"the KL that adaptive control aims for"`
	Horizon  int     `key:"horizon" default:"10000" in:"[1,)" help:"adaptive control changes the coefficient by at most 20% in this many responses"`
}

// FilterGroups is DAPO's dynamic sampling.
type FilterGroups struct {
	Enable           bool   `key:"enable" default:"false" help:"DAPO's dynamic sampling: drop groups whose responses all have the same metric, and sample more to fill the batch"`
	Metric           string `key:"metric" help:"what must differ within a group: acc, score, reward or seq_reward (after the overlong penalty), seq_final_reward (after the KL penalty too), or another value that the reward reports; unset takes reward"`
	MaxNumGenBatches int    `key:"max_num_gen_batches" default:"0" help:"stop the run if this many rounds of sampling do not fill a batch; with 0 or less it stops after as many rounds as all epochs hold, or after a whole pass over the data that keeps no group"`
}

// RewardModel names a classifier that scores responses, or PRIME's reward model, and holds the reward shaping.
type RewardModel struct {
	Enable           bool           `key:"enable" default:"false" help:"score responses with a reward model"`
	Path             string         `key:"model.path" path:"true" help:"a sequence classifier with one label; under PRIME, a language model with the actor's tokenizer"`
	InputTokenizer   string         `key:"model.input_tokenizer" default:"actor" path:"true" help:"with actor or the actor's path, the reward model reads the decoded chat under its own tokenizer and chat template; with null it reads the actor's token ids"`
	OptimizerOffload bool           `key:"model.fsdp_config.optimizer_offload" default:"false" help:"on a GPU, keep the optimizer state of PRIME's reward model in CPU memory"`
	MaxLength        int            `key:"max_length" unset:"0" in:"[1,)" help:"the reward model reads only this many tokens; unset takes 2 x the actor's longest sequence + 256, up to its context length"`
	RuleWeight       float64        `key:"rule_weight" default:"0" help:"the weight with which the rule-based reward is added to the reward model's score"`
	OverlongBuffer   OverlongBuffer `key:"overlong_buffer"`
	MaxRespLen       int            `key:"reward_kwargs.max_resp_len" default:"${data.max_response_length}" in:"[1,)" help:"the response length at which the overlong penalty reaches penalty_factor"`
	ShuffleRewards   bool           `key:"shuffle_rewards" default:"false" help:"a control experiment: shuffle the scores within each batch, so that nothing can be learnt"`
}

// Reward holds the one key of verl's reward section that is not an alias of a key under reward_model.
type Reward struct {
	Manager string `key:"reward_manager.name" oneof:"naive dapo prime" help:"verl's reward manager: dapo applies the overlong penalty, and naive and prime do not; unset applies it, unless a key under reward.reward_kwargs is set"`
}

// OverlongBuffer is DAPO's penalty on responses near the length limit.
type OverlongBuffer struct {
	Enable        bool    `key:"enable" default:"false" help:"DAPO's overlong penalty: penalize responses that come within len tokens of max_resp_len"`
	Len           int     `key:"len" default:"0" in:"[0,)" help:"the penalty grows linearly over this many tokens before max_resp_len"`
	PenaltyFactor float64 `key:"penalty_factor" default:"0" in:"[0,)" help:"the penalty of a response of max_resp_len tokens"`
	Log           bool    `key:"log" default:"false" help:"report the overlong penalty as a metric"`
}

// Trainer says how long a run lasts, where it runs and what it writes.
type Trainer struct {
	Seed                int64     `key:"seed" default:"0" help:"seeds the whole run"`
	TotalEpochs         int       `key:"total_epochs" default:"30" in:"[1,)" help:"passes over the training prompts"`
	TotalTrainingSteps  int       `key:"total_training_steps" unset:"0" in:"[1,)" help:"steps in the run, in place of total_epochs"`
	CriticWarmup        int       `key:"critic_warmup" default:"0" in:"[0,)" help:"train only the critic before this step"`
	ValBeforeTrain      bool      `key:"val_before_train" default:"true" help:"validate before the first step"`
	ValOnly             bool      `key:"val_only" default:"false" help:"validate, and stop"`
	TestFreq            int       `key:"test_freq" default:"-1" help:"steps between validations; the last step always validates, and with -1 or 0 only it does"`
	SaveFreq            int       `key:"save_freq" default:"-1" help:"steps between checkpoints; the last step always saves, and with -1 or 0 only it does"`
	SaveIntervalMinutes float64   `key:"save_interval_minutes" default:"30" in:"[0,)" help:"after this many minutes without a checkpoint, save an interim one, which the next checkpoint replaces; 0 turns this off"`
	SaveCheckpoints     bool      `key:"save_checkpoints" default:"true" help:"false saves no checkpoint at all, so the trained weights are lost"`
	ProjectName         string    `key:"project_name" default:"treepo" help:"names the folder of related runs"`
	ExperimentName      string    `key:"experiment_name" default:"run" help:"names the run"`
	DefaultLocalDir     string    `key:"default_local_dir" default:"checkpoints/${trainer.project_name}/${trainer.experiment_name}" path:"true" help:"the folder for metrics and checkpoints"`
	ResumeMode          string    `key:"resume_mode" default:"auto" oneof:"auto disable resume_path" help:"auto resumes from the folder's last checkpoint, disable starts a new run, and resume_path resumes from resume_from_path"`
	ResumeFromPath      string    `key:"resume_from_path" path:"true" help:"the global_step_N folder to resume from"`
	MaxActorCkptToKeep  int       `key:"max_actor_ckpt_to_keep" unset:"0" in:"[1,)" help:"keep only this many checkpoints; unset keeps all"`
	MaxCriticCkptToKeep int       `key:"max_critic_ckpt_to_keep" unset:"0" in:"[1,)" help:"keep the critic's weights in only this many checkpoints; unset keeps them in all"`
	Logger              []string  `key:"logger" default:"[console, tensorboard]" help:"where metrics go besides metrics.jsonl: console, tensorboard, wandb"`
	Python              string    `key:"python" default:"python3" help:"the Python interpreter of the wandb logger; it needs the packages treepo and wandb"`
	LogTrees            int       `key:"log_trees" unset:"-1" in:"[0,)" help:"keep this many trees of each step for the web page; unset keeps as many as fit in log_trees_bytes"`
	LogTreesBytes       ram.Bytes `key:"log_trees_bytes" default:"0" help:"disk space for each step's trees while log_trees is unset; 0 is 4MiB up to step 500, and 2000MiB / step after that"`
	LogValGenerations   int       `key:"log_val_generations" default:"0" in:"[0,)" help:"responses to show at each validation"`
	RolloutDataDir      string    `key:"rollout_data_dir" path:"true" help:"write each step's responses to this folder, as text and token ids, with their scores"`
	ValidationDataDir   string    `key:"validation_data_dir" path:"true" help:"write each validation's responses and scores to this folder"`
	Device              string    `key:"device" default:"auto" help:"auto, cpu, cuda or cuda:N; auto takes a GPU if there is one, and npu means auto"`
	NGPUsPerNode        int       `key:"n_gpus_per_node" unset:"-1" empty:"unset" in:"[0,)" help:"ranks to start on this machine, up to its number of GPUs; it changes no result"`
	NNodes              int       `key:"nnodes" unset:"-1" empty:"unset" in:"[0,)" help:"machines on which a launcher such as torchrun starts ranks"`
	Threads             int       `key:"threads" default:"0" in:"[0,)" help:"compute threads of each rank; 0 divides the available CPUs among the ranks"`
	ServePort           int       `key:"serve_port" unset:"-1" in:"[0,65535]" help:"serve the policy on this port while it trains; 0 takes a free port, and unset serves nothing"`
	ServeHost           string    `key:"serve_host" default:"127.0.0.1" help:"the address on which serve_port listens"`
	V1                  V1        `key:"v1"`
}

// Nano sets up a tiny model and its task, for a run that needs no download.
type Nano struct {
	Enable          bool    `key:"enable" default:"false" help:"create a tiny model, warm it up and generate its tasks, in place of a model path and data files"`
	Task            string  `key:"task" default:"countdown" oneof:"countdown calculator" help:"the task of the tiny model; calculator brings its own tool, unless the config names tools"`
	WarmupSteps     int     `key:"warmup_steps" default:"750" in:"[0,)" help:"supervised steps before RL"`
	WarmupBatchSize int     `key:"warmup_batch_size" default:"32" in:"[1,)" help:"worked solutions in each supervised step"`
	WarmupLR        float64 `key:"warmup_lr" default:"3e-3" in:"(0,)" help:"learning rate of the supervised steps"`
}

// Ranks returns the number of ranks that the config names, or 0.
func (c *Config) Ranks() int {
	const most = 1 << 20
	if c.Trainer.NGPUsPerNode <= 0 && c.Trainer.NNodes <= 0 {
		return 0
	}
	return min(max(1, c.Trainer.NGPUsPerNode), most) * min(max(1, c.Trainer.NNodes), most)
}
