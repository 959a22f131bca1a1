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
	TotalPrompts    int             `key:"rollout.total_rollout_steps" unset:"0" in:"[1,)" help:"end the run once its steps have trained on so many prompts, if total_epochs has not"`
	Prime           Prime           // its keys lie in several sections
	Rewards         reward.Options  // and so do these

	prime bool             // the keys select PRIME
	given []dotted.Setting // each key as it was spelt, with its final value
}

// Data says which prompts a run draws, and how many.
type Data struct {
	TrainFiles              []string       `key:"train_files" path:"true" help:"Parquet or JSONL files of training prompts"`
	ValFiles                []string       `key:"val_files" path:"true" help:"files of validation prompts"`
	TrainBatchSize          int            `key:"train_batch_size" default:"1024" in:"[1,)" help:"prompts in a step"`
	GenBatchSize            int            `key:"gen_batch_size" default:"${data.train_batch_size}" in:"[1,)" help:"prompts in a round of the group filter"`
	MaxPromptLength         int            `key:"max_prompt_length" default:"512" in:"[1,)" help:"most tokens in a prompt"`
	MaxResponseLength       int            `key:"max_response_length" default:"512" in:"[1,)" help:"most tokens in a response"`
	PromptKey               string         `key:"prompt_key" default:"prompt" help:"the column of prompts"`
	RewardFnKey             string         `key:"reward_fn_key" default:"data_source" help:"the column that picks the reward"`
	GroundTruthKey          string         `key:"ground_truth_key" help:"the column of truths; unset takes reward_model.ground_truth or ground_truth"`
	Shuffle                 bool           `key:"shuffle" default:"true" help:"draw each epoch's prompts in a new order"`
	Seed                    int64          `key:"seed" default:"${trainer.seed}" help:"seeds the order of the prompts"`
	TrainMaxSamples         int            `key:"train_max_samples" default:"-1" in:"[-1,)" help:"use only this many training rows; -1 and 0 use all"`
	ValMaxSamples           int            `key:"val_max_samples" default:"-1" in:"[-1,)" help:"use only this many validation rows; -1 and 0 use all"`
	FilterOverlongPrompts   bool           `key:"filter_overlong_prompts" default:"false" help:"drop prompts over max_prompt_length when the data is read"`
	Truncation              string         `key:"truncation" default:"error" oneof:"error left right middle" help:"what becomes of an overlong prompt that is not dropped: left keeps its end, right its start, middle half of each"`
	ApplyChatTemplate       *bool          `key:"apply_chat_template" help:"send a prompt that is a text as a user's message; unset does so if the model has a chat template and the text is not a rendered chat, or follows the checkpoint"`
	ApplyChatTemplateKwargs map[string]any `key:"apply_chat_template_kwargs" help:"variables for the chat template, such as enable_thinking"`
	TrustControlTokens      bool           `key:"trust_control_tokens" default:"false" help:"make control tokens of text such as <|im_start|> in users' messages and tools' results, as transformers does"`
}

// ActorRolloutRef holds the policy, its training, its sampling and its reference.
type ActorRolloutRef struct {
	Model   Model   `key:"model"`
	Actor   Actor   `key:"actor"`
	Rollout Rollout `key:"rollout"`
	Ref     Ref     `key:"ref"`

	NCCLTimeout float64 `key:"nccl_timeout" unset:"-1" empty:"unset" in:"[0,)" help:"seconds that a rank waits for the others, to start or to exchange data; unset is 600"`
}

// Model is the policy's starting point.
type Model struct {
	Path                        string `key:"path" path:"true" help:"a Hugging Face folder, or a hub name as owner/name[@revision]"`
	EnableGradientCheckpointing bool   `key:"enable_gradient_checkpointing" default:"true" help:"recompute activations in the backward pass, to save memory"`
	EnableActivationOffload     bool   `key:"enable_activation_offload" default:"false" help:"on a GPU, keep what that starts from in the host's memory"`
	TokenizerPath               string `key:"tokenizer_path" path:"true" help:"a folder or a hub name whose tokenizer and chat template replace the model's"`
	CustomChatTemplate          string `key:"custom_chat_template" help:"a Jinja text that replaces the chat template; checkpoints carry it"`
	MaxPositionEmbeddings       int    `key:"override_config.max_position_embeddings" unset:"0" in:"[2,16777216]" help:"the model's context, in place of that in its config.json"`

	LoRARank        int      `key:"lora_rank" default:"0" in:"[0,4096]" help:"train only LoRA adapters of this rank; 0 trains all the weights"`
	LoRAAlpha       float64  `key:"lora_alpha" default:"16" in:"[0,)" help:"an adapter's output is multiplied by this over the rank"`
	TargetModules   []string `key:"target_modules" default:"all-linear" help:"the projections to adapt: the ends of their names, or one regular expression"`
	ExcludeModules  []string `key:"exclude_modules" help:"projections to leave out, named likewise"`
	LoRAAdapterPath string   `key:"lora_adapter_path" path:"true" help:"a PEFT folder to start from, whose own rank, alpha and modules then count"`
}

// Ref is the frozen policy that KL is measured from.
type Ref struct {
	ModelPath    string `key:"model.path" path:"true" help:"the reference policy; unset takes the actor's starting weights"`
	ParamOffload bool   `key:"fsdp_config.param_offload" default:"false" help:"on a GPU, keep its weights in the host's memory"`
}

// Actor says how the policy is updated.
type Actor struct {
	PPOMiniBatchSize      int     `key:"ppo_mini_batch_size" default:"256" in:"[1,)" help:"prompts in an optimizer step"`
	PPOEpochs             int     `key:"ppo_epochs" default:"1" in:"[1,)" help:"passes over each batch"`
	Shuffle               bool    `key:"shuffle" default:"false" help:"deal the groups into mini-batches in a new order each pass"`
	DataLoaderSeed        *int64  `key:"data_loader_seed" help:"seeds that order; unset takes trainer.seed"`
	PPOMaxTokenLenPerGPU  int     `key:"ppo_max_token_len_per_gpu" default:"16384" in:"[1,)" help:"most tokens in a micro-batch"`
	GradClip              float64 `key:"grad_clip" default:"1.0" in:"(0,)" help:"largest L2 norm of the gradient"`
	ClipRatio             float64 `key:"clip_ratio" default:"0.2" in:"[0,)" help:"the default of both clips"`
	ClipRatioLow          float64 `key:"clip_ratio_low" default:"${actor_rollout_ref.actor.clip_ratio}" in:"[0,)" help:"the importance ratio is clipped at 1 minus this"`
	ClipRatioHigh         float64 `key:"clip_ratio_high" default:"${actor_rollout_ref.actor.clip_ratio}" in:"[0,)" help:"the importance ratio is clipped at 1 plus this"`
	ClipRatioC            float64 `key:"clip_ratio_c" default:"3.0" in:"(1,)" help:"the dual clip: the largest ratio that counts where the advantage is negative"`
	LossAggMode           string  `key:"loss_agg_mode" default:"token-mean" oneof:"token-mean token-sum seq-mean-token-sum seq-mean-token-mean seq-mean-token-sum-norm" help:"how the tokens' terms add up to the loss"`
	LossMode              string  `key:"policy_loss.loss_mode" default:"vanilla" oneof:"vanilla gspo cispo" help:"the surrogate: PPO's, GSPO's or CISPO's"`
	CalculateSumPiSquared bool    `key:"calculate_sum_pi_squared" default:"false" help:"report the variance_proxy/ metrics; optimal_token_baseline always does"`
	LossScaleFactor       float64 `key:"loss_scale_factor" unset:"0" in:"(0,)" help:"the divisor of seq-mean-token-sum-norm; unset takes data.max_response_length"`
	EntropyCoeff          float64 `key:"entropy_coeff" default:"0" help:"weight of the entropy bonus"`
	UseKLLoss             bool    `key:"use_kl_loss" default:"false" help:"add KL from the reference policy to the loss"`
	KLLossCoef            float64 `key:"kl_loss_coef" default:"0.001" in:"[0,)" help:"weight of the KL loss"`
	KLLossType            string  `key:"kl_loss_type" default:"low_var_kl" help:"estimator of the KL loss: kl, k1, abs, mse, k2, low_var_kl or k3, each also with a final +"`
	TreeSubgroupOpt       int     `key:"tree_subgroup_opt" unset:"-1" in:"[1,)" help:"the tree advantage uses only this many levels; unset uses all"`
	OptimizerOffload      bool    `key:"fsdp_config.optimizer_offload" default:"false" help:"on a GPU, keep the master weights and AdamW's moments in the host's memory"`
	Optim                 Optim   `key:"optim"`
}

// Optim is AdamW and its schedule.
type Optim struct {
	LR                 float64    `key:"lr" default:"1e-6" in:"[0,)" help:"learning rate"`
	Betas              [2]float64 `key:"betas" default:"[0.9, 0.999]" in:"[0,1)" help:"decay of AdamW's two moments"`
	Eps                float64    `key:"eps" default:"1e-8" unset:"0" in:"[1e-30,)" help:"added to AdamW's divisor"`
	WeightDecay        float64    `key:"weight_decay" default:"0.01" in:"[0,)" help:"AdamW's weight decay"`
	LRWarmupSteps      int        `key:"lr_warmup_steps" default:"-1" help:"steps of linear warm-up; a negative number takes the ratio"`
	LRWarmupStepsRatio float64    `key:"lr_warmup_steps_ratio" default:"0" in:"[0,1]" help:"warm-up as a share of the run"`
	LRSchedulerType    string     `key:"lr_scheduler_type" default:"constant" oneof:"constant cosine linear" help:"the rate after the warm-up"`
	MinLRRatio         float64    `key:"min_lr_ratio" default:"0" in:"[0,1]" help:"where the decay ends, as a share of lr"`
	NumCycles          float64    `key:"num_cycles" default:"0.5" in:"[0,1000000]" help:"periods of the cosine in the run"`
}

// Rollout says how responses are sampled. [Config.TrainSampling] and
// [Config.ValSampling] give it in the engine's terms. A field with a request tag
// is that option of a rollout request, and takes its help text and limits.
type Rollout struct {
	InferMode               string    `key:"infer_mode" default:"vanilla" oneof:"vanilla tree" help:"sample each response alone, or as a tree; validation never uses trees"`
	N                       int       `key:"n" default:"1" in:"[1,65536]" help:"responses to each prompt"`
	DoSample                bool      `key:"do_sample" default:"true" help:"false always takes the likeliest token"`
	Temperature             float64   `key:"temperature" default:"1.0" request:"temperature"`
	TopP                    float64   `key:"top_p" default:"1.0" request:"top_p"`
	TopK                    int       `key:"top_k" default:"-1" request:"top_k"`
	IgnoreEOS               bool      `key:"ignore_eos" default:"false" request:"ignore_eos"`
	Stop                    []string  `key:"stop" request:"stop"`
	Seed                    *int64    `key:"seed" help:"seeds the sampling; unset takes trainer.seed"`
	MaxNumSeqs              int       `key:"max_num_seqs" default:"0" in:"[0,)" help:"most sequences in a step of the sampler; 0 takes 256, or 512 on a GPU"`
	MaxModelLen             int       `key:"max_model_len" unset:"0" in:"[2,)" help:"most tokens in a prompt and its response; unset takes the model's context"`
	KVCacheMemory           ram.Bytes `key:"kv_cache_memory" default:"0" help:"size of the KV cache, such as 512MiB; 0 is automatic"`
	TensorModelParallelSize int       `key:"tensor_model_parallel_size" unset:"-1" empty:"unset" in:"[0,)" help:"ranks that share each forward pass of a rollout; it changes no result, and unset is 1"`
	Replicas                []string  `key:"replicas" help:"addresses of treepo servers of the same model, which then grow the trees"`
	ValKwargs               ValKwargs `key:"val_kwargs"`

	SpeculativeTokens int `key:"speculative_tokens" default:"0" in:"[0,64]" help:"most draft tokens for a sequence in a step that has rows to spare; they change no result"`

	MultiTurn         MultiTurn         `key:"multi_turn"`
	Agent             Agent             `key:"agent"`
	StructuredOutputs StructuredOutputs `key:"structured_outputs"`

	TreeGrowth                    string  `key:"tree_growth" default:"treepo" request:"growth" help:"the rule by which a tree grows: treepo, independent, split, entropy, adaptive, tree_grpo or arpo; any but the first sets infer_mode=tree; under tool_agent the default is split"`
	TreeInitialWidth              int     `key:"tree_initial_width" default:"0" request:"initial_width"`
	TreeMaxWidth                  int     `key:"tree_max_width" unset:"-1" request:"max_width" help:"trajectories in each tree; unset takes n"`
	TreeFixedStepDiv              int     `key:"tree_fixed_step_div" default:"2" request:"fixed_step_width"`
	TreeMaxTokenPerStep           int     `key:"tree_max_token_per_step" default:"512" request:"max_token_per_step"`
	TreeMaxDepth                  int     `key:"tree_max_depth" default:"6" request:"max_depth" help:"most segments in a trajectory; unless it is set, it rises until data.max_response_length fits"`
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
	DoSample    bool    `key:"do_sample" default:"false" help:"false always takes the likeliest token"`
	Temperature float64 `key:"temperature" default:"0" request:"temperature"`
	TopP        float64 `key:"top_p" default:"1.0" request:"top_p"`
	TopK        int     `key:"top_k" default:"-1" request:"top_k"`
}

// Algorithm says how rewards become advantages.
type Algorithm struct {
	AdvEstimator       string            `key:"adv_estimator" default:"gae" help:"gae (PPO), grpo, tree_reinforce_plus_plus_baseline (TreePO), rloo, reinforce_plus_plus, reinforce_plus_plus_baseline, optimal_token_baseline, prime or node"`
	Gamma              float64           `key:"gamma" default:"1.0" in:"[0,1]" help:"the discount of gae and reinforce_plus_plus"`
	Lam                float64           `key:"lam" default:"1.0" in:"[0,1]" help:"GAE's lambda"`
	ZeroTail           bool              `key:"zero_tail" default:"false" help:"OTB has no baseline where only one response of a group goes on"`
	NodePrior          float64           `key:"node_prior" default:"1.0" in:"[0,)" help:"in the estimator node, a parent's value counts as so many rows of its child"`
	NormAdvByStdInGRPO bool              `key:"norm_adv_by_std_in_grpo" default:"true" help:"divide GRPO's advantage by the group's deviation"`
	AdvEstimatorParam  AdvEstimatorParam `key:"adv_estimator_param"`
	UseKLInReward      bool              `key:"use_kl_in_reward" default:"false" help:"take KL from the reference policy off the reward"`
	KLPenalty          string            `key:"kl_penalty" default:"kl" help:"estimator of the KL penalty, named as in kl_loss_type"`
	KLCtrl             KLCtrl            `key:"kl_ctrl"`
	FilterGroups       FilterGroups      `key:"filter_groups"`
	RolloutCorrection  RolloutCorrection `key:"rollout_correction"`
}

// AdvEstimatorParam tunes the tree advantage.
type AdvEstimatorParam struct {
	AdvWeightStrategy string `key:"adv_weight_strategy" default:"average" oneof:"average group_size" help:"how the tree advantage weighs its levels"`
	SubtreeStdDS      bool   `key:"subtree_std_ds" default:"false" help:"the tree advantage skips sub-groups whose rewards are all equal"`
}

// KLCtrl sets the coefficient of the KL penalty.
type KLCtrl struct {
	Type     string  `key:"type" default:"fixed" oneof:"fixed adaptive" help:"keep the coefficient, or steer it towards target_kl"`
	KLCoef   float64 `key:"kl_coef" default:"0.001" in:"[0,)" help:"the penalty's coefficient at the start"`
	TargetKL float64 `key:"target_kl" default:"0.1" in:"(0,)" help:"the KL that adaptive control aims for"`
	Horizon  int     `key:"horizon" default:"10000" in:"[1,)" help:"responses over which adaptive control moves the coefficient by at most a fifth"`
}

// FilterGroups is DAPO's dynamic sampling.
type FilterGroups struct {
	Enable           bool   `key:"enable" default:"false" help:"drop groups whose responses all have the same metric, and sample more"`
	Metric           string `key:"metric" help:"acc, score, reward or seq_reward (after the overlong penalty), seq_final_reward (after the KL penalty too), or a part of the reward; unset takes reward"`
	MaxNumGenBatches int    `key:"max_num_gen_batches" default:"0" help:"stop the run if this many rounds do not fill a batch; 0 or less allows as many as all the epochs hold, and stops at a pass over the data that gives no group"`
}

// RewardModel is a model that scores responses, or PRIME's, and what else shapes the scores.
type RewardModel struct {
	Enable           bool           `key:"enable" default:"false" help:"score responses by a model"`
	Path             string         `key:"model.path" path:"true" help:"a sequence classifier with one label; under PRIME, a language model with the actor's tokenizer"`
	InputTokenizer   string         `key:"model.input_tokenizer" default:"actor" path:"true" help:"actor, or the actor's path: the classifier reads the text, under its own tokenizer and chat template; null: it reads the actor's ids"`
	OptimizerOffload bool           `key:"model.fsdp_config.optimizer_offload" default:"false" help:"on a GPU, keep the state of PRIME's optimizer in the host's memory"`
	MaxLength        int            `key:"max_length" unset:"0" in:"[1,)" help:"the classifier reads only this many tokens; unset takes twice the actor's longest path and 256 more, within its context"`
	RuleWeight       float64        `key:"rule_weight" default:"0" help:"add this much of the rule's score to the classifier's"`
	OverlongBuffer   OverlongBuffer `key:"overlong_buffer"`
	MaxRespLen       int            `key:"reward_kwargs.max_resp_len" default:"${data.max_response_length}" in:"[1,)" help:"the length at which the overlong penalty is whole"`
	ShuffleRewards   bool           `key:"shuffle_rewards" default:"false" help:"a control experiment: permute the scores over the batch, so that nothing can be learnt"`
}

// Reward holds the one key of verl's section that has no older spelling with the same meaning.
type Reward struct {
	Manager string `key:"reward_manager.name" oneof:"naive dapo prime" help:"only dapo applies the overlong penalty; unset applies it too, unless the buffer is set under reward.reward_kwargs"`
}

// OverlongBuffer is DAPO's penalty on responses near the length limit.
type OverlongBuffer struct {
	Enable        bool    `key:"enable" default:"false" help:"penalize responses that end inside the buffer"`
	Len           int     `key:"len" default:"0" in:"[0,)" help:"tokens in the buffer, which ends at max_resp_len"`
	PenaltyFactor float64 `key:"penalty_factor" default:"0" in:"[0,)" help:"the penalty at the buffer's end"`
	Log           bool    `key:"log" default:"false" help:"report the penalty among the metrics"`
}

// Trainer says how long a run lasts, where it runs and what it writes.
type Trainer struct {
	Seed                int64     `key:"seed" default:"0" help:"seeds the whole run"`
	TotalEpochs         int       `key:"total_epochs" default:"30" in:"[1,)" help:"passes over the training prompts"`
	TotalTrainingSteps  int       `key:"total_training_steps" unset:"0" in:"[1,)" help:"steps in the run, in place of total_epochs"`
	CriticWarmup        int       `key:"critic_warmup" default:"0" in:"[0,)" help:"steps before this one do not update the actor"`
	ValBeforeTrain      bool      `key:"val_before_train" default:"true" help:"validate before the first step"`
	ValOnly             bool      `key:"val_only" default:"false" help:"validate, and stop"`
	TestFreq            int       `key:"test_freq" default:"-1" help:"steps between validations; the last step always validates, and with -1 or 0 only it does"`
	SaveFreq            int       `key:"save_freq" default:"-1" help:"steps between checkpoints; the last step always saves, and with -1 or 0 only it does"`
	SaveIntervalMinutes float64   `key:"save_interval_minutes" default:"30" in:"[0,)" help:"after this long without a checkpoint, save one that the next replaces; 0 never does"`
	SaveCheckpoints     bool      `key:"save_checkpoints" default:"true" help:"false saves no checkpoint at all, so the trained weights are lost"`
	ProjectName         string    `key:"project_name" default:"treepo" help:"names the folder of related runs"`
	ExperimentName      string    `key:"experiment_name" default:"run" help:"names the run"`
	DefaultLocalDir     string    `key:"default_local_dir" default:"checkpoints/${trainer.project_name}/${trainer.experiment_name}" path:"true" help:"the folder for metrics and checkpoints"`
	ResumeMode          string    `key:"resume_mode" default:"auto" oneof:"auto disable resume_path" help:"go on from the folder's last checkpoint, from none, or from resume_from_path"`
	ResumeFromPath      string    `key:"resume_from_path" path:"true" help:"a global_step_N folder"`
	MaxActorCkptToKeep  int       `key:"max_actor_ckpt_to_keep" unset:"0" in:"[1,)" help:"keep only this many checkpoints; unset keeps all"`
	MaxCriticCkptToKeep int       `key:"max_critic_ckpt_to_keep" unset:"0" in:"[1,)" help:"keep the critic in only this many of those; unset keeps it in all"`
	Logger              []string  `key:"logger" default:"[console, tensorboard]" help:"where metrics go besides metrics.jsonl: console, tensorboard, wandb"`
	Python              string    `key:"python" default:"python3" help:"a Python that has treepo's package and wandb, for that logger"`
	LogTrees            int       `key:"log_trees" unset:"-1" in:"[0,)" help:"keep the first so many trees of each step for the web page; unset keeps those that fit log_trees_bytes"`
	LogTreesBytes       ram.Bytes `key:"log_trees_bytes" default:"0" help:"size of the trees that a step keeps while log_trees is unset; 0 is 4MiB up to step 500, and 2000MiB divided by the step after that"`
	LogValGenerations   int       `key:"log_val_generations" default:"0" in:"[0,)" help:"responses to show at each validation"`
	RolloutDataDir      string    `key:"rollout_data_dir" path:"true" help:"write each step's responses here, as text and ids, with their scores"`
	ValidationDataDir   string    `key:"validation_data_dir" path:"true" help:"write each validation's responses and scores here"`
	Device              string    `key:"device" default:"auto" help:"auto, cpu, cuda or cuda:N; auto takes a GPU if there is one, and npu means auto"`
	NGPUsPerNode        int       `key:"n_gpus_per_node" unset:"-1" empty:"unset" in:"[0,)" help:"ranks to start on this machine, as far as it has GPUs; it changes no result"`
	NNodes              int       `key:"nnodes" unset:"-1" empty:"unset" in:"[0,)" help:"machines on which a launcher starts those ranks"`
	Threads             int       `key:"threads" default:"0" in:"[0,)" help:"compute threads of each rank; 0 shares out the CPUs that the process may use"`
	ServePort           int       `key:"serve_port" unset:"-1" in:"[0,65535]" help:"serve the live policy on this port; 0 takes a free one, unset is off"`
	ServeHost           string    `key:"serve_host" default:"127.0.0.1" help:"the address to serve on"`
	V1                  V1        `key:"v1"`
}

// Nano is the run that needs no download.
type Nano struct {
	Enable          bool    `key:"enable" default:"false" help:"create a tiny model, warm it up and generate its tasks, in place of a model path and data files"`
	Task            string  `key:"task" default:"countdown" oneof:"countdown calculator" help:"what it learns; the second brings its own tool, unless the run names some"`
	WarmupSteps     int     `key:"warmup_steps" default:"750" in:"[0,)" help:"supervised steps before RL"`
	WarmupBatchSize int     `key:"warmup_batch_size" default:"32" in:"[1,)" help:"solutions in a supervised step"`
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
