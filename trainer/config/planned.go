package config

// planned holds the keys of features that the trainer lacks. They are read and
// printed like any other, so that a script can be checked with --dry-run, and
// [Config.Runnable] refuses a config that turns their feature on. To build a
// feature, move its keys to [Config], and drop its refusal from features.
type planned struct {
	TokenizerPath      string `key:"actor_rollout_ref.model.tokenizer_path" path:"true"`
	CustomChatTemplate string `key:"actor_rollout_ref.model.custom_chat_template"`
	DatasetPath        string `key:"data.custom_cls.path" path:"true"`
	DatasetName        string `key:"data.custom_cls.name"`
}
