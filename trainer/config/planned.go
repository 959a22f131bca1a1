package config

// planned holds the keys of features that the trainer lacks. They are read and
// printed like any other, so that a script can be checked with --dry-run, and
// [Config.Runnable] refuses a config that turns their feature on. To build a
// feature, move its keys to [Config], and drop its refusal from features.
type planned struct {
	TokenizerPath      string `key:"actor_rollout_ref.model.tokenizer_path" path:"true"`
	CustomChatTemplate string `key:"actor_rollout_ref.model.custom_chat_template"`

	Sandbox struct {
		URL           string `key:"url"`
		MaxConcurrent int    `key:"max_concurrent" default:"64" in:"[1,)"`
		MemoryLimitMB int    `key:"memory_limit_mb" default:"1024" in:"[1,)"`
	} `key:"reward_model.sandbox_fusion"`

	CustomReward struct {
		Path   string         `key:"path" path:"true"`
		Name   string         `key:"name" default:"compute_score"`
		Kwargs map[string]any `key:"reward_kwargs"`
	} `key:"custom_reward_function"`
}
