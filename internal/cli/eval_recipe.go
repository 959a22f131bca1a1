package cli

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"treepo/engine"
	"treepo/internal/options"
	"treepo/internal/options/dotted"
	"treepo/internal/sys/badinput"
	"treepo/sampling"
	"treepo/trainer/config"
	"treepo/trainer/reward"
)

const modelKeys, rolloutKeys = "actor_rollout_ref.model.", "actor_rollout_ref.rollout."

// An evalRecipe is the config of --set with eval's flags written into it, so that it alone describes a validation.
type evalRecipe struct {
	*config.Config
	flags      *evalOptions
	byFlag     map[string]bool // the options that a flag or --config has set
	used       []string        // patterns of the keys that have an effect
	overridden []string        // the keys of the options that a flag has set
	changes    []config.Change // what --set has changed from the defaults

	fitsContext     bool // neither a flag nor the recipe limits the response, so the context may shorten it
	hadModelRewards bool // the recipe has a reward model or a teacher, which eval does not load
}

func newEvalRecipe(o *evalOptions, flags *pflag.FlagSet) (*evalRecipe, error) {
	c, _, err := loadConfig(o.Set, "")
	switch {
	case err != nil:
		return nil, badinput.Mark(err)
	case o.N < 1 || o.N > 1<<16:
		return nil, sampling.Invalid("n", "is %d; use 1 to 65536", o.N)
	case o.Limit < 0:
		return nil, sampling.Invalid("limit", "is %d; use 1 or more, or 0 for all rows", o.Limit)
	case o.MaxTokens < 0:
		return nil, sampling.Invalid("max_tokens", "is %d; use 1 or more", o.MaxTokens)
	}
	r := &evalRecipe{Config: c, flags: o, byFlag: map[string]bool{}}
	defaults := options.Of(new(engine.Options), new(defaultEvalOptions()))
	for i, set := range options.Of(&o.model, o) {
		r.byFlag[set.Name] = flags.Changed(set.Flag()) || set.Value() != defaults[i].Value()
	}
	r.used = strings.Fields(`rewards.* custom_reward_function.* reward_model.sandbox_fusion.* data.prompt_key
		data.reward_fn_key data.ground_truth_key data.apply_chat_template* data.filter_overlong_prompts data.truncation
		*.multi_turn.* *.rollout.agent.* *.structured_outputs.* *.tokenizer_path *.custom_chat_template`)
	if c.Data.FilterOverlongPrompts || c.Data.Truncation != "error" || c.UsesAgentFunction() || c.UsesEnvironment() {
		r.used = append(r.used, "data.max_prompt_length")
	}
	r.changes = c.Diff(config.Default())
	r.hadModelRewards = c.UsesRewardModel() || c.Distillation.Enabled
	c.RewardModel.Enable, c.Distillation.Enabled = false, false
	if err := r.applyModel(); err != nil {
		return nil, err
	}
	r.applyData()
	r.applySampling()
	switch _, params := c.ValSampling(); {
	case len(c.Data.ValFiles) == 0 && !c.UsesBlankRows():
		return nil, badinput.Errorf("there is no --data; give a file of prompts with their ground truth")
	case slices.ContainsFunc(c.Data.ValFiles, func(data string) bool { return sameFile(data, o.Out) }):
		return nil, sampling.Invalid("out", "is a file of prompts; choose another name")
	default:
		return r, params.Validate(func(id int32) bool { return id >= 0 })
	}
}

// takes reports whether the recipe decides an option: it has one of the keys, and no flag overrides it.
func (r *evalRecipe) takes(option string, keys ...string) bool {
	if r.byFlag[option] && option != "model" { // a recipe is meant to be used with other models
		r.overridden = append(r.overridden, keys...)
	}
	if r.byFlag[option] || !r.Given(keys...) {
		return false
	}
	r.used = append(r.used, keys...)
	return true
}

// bind gives an option and its key the same value: the flag's, or else the recipe's, or else the flag's default.
func bind[T any](r *evalRecipe, option string, flag *T, key string, field *T) {
	if r.takes(option, key) {
		*flag = *field
	}
	*field = *flag
}

// tokenizesHere reports whether eval needs the model's own files even with --url.
func (r *evalRecipe) tokenizesHere() bool {
	return r.HasAgent() || r.ActorRolloutRef.Model.CustomChatTemplate != ""
}

// applyModel sets the options of the model in this process.
func (r *evalRecipe) applyModel() error {
	o, m, url := &r.flags.model, &r.ActorRolloutRef.Model, r.flags.URL
	if m.TokenizerPath == m.Path {
		m.TokenizerPath = ""
	}
	switch {
	case url != "" && m.TokenizerPath != "":
		return badinput.Errorf("%stokenizer_path has no effect on the server at --url, which decodes the responses; "+
			"give --model, or serve a checkpoint of that recipe and remove the key", modelKeys)
	case url != "" && !r.tokenizesHere():
		return nil
	case url != "" && m.Path == "":
		return badinput.Errorf("tools, an environment, an agent function and a custom chat template need the "+
			"tokenizer of the model at --url; add --set %spath=MODEL, or give --model in place of --url", modelKeys)
	case url != "":
		*o, r.used = engine.Options{Model: m.Path, Device: "cpu", Threads: 1}, append(r.used, modelKeys+"path")
	case !r.takes("model", modelKeys+"path") || m.Path == "":
	case r.byFlag["lora_adapter"]:
		o.Model = m.Path
		notef("scoring the adapter %s on %s", o.LoRAAdapter, m.Path)
	default:
		o.Model = m.Path
		notef("scoring %s, the model that the recipe starts from; give a checkpoint as --model", m.Path)
	}
	bind(r, "max_position_embeddings", &o.MaxPositionEmbeddings, modelKeys+"override_config.max_position_embeddings",
		&m.MaxPositionEmbeddings)
	bind(r, "trust_control_tokens", &o.TrustControlTokens, "data.trust_control_tokens", &r.Data.TrustControlTokens)
	if url != "" {
		return nil
	}
	if !r.byFlag["model"] {
		bind(r, "lora_adapter", &o.LoRAAdapter, modelKeys+"lora_adapter_path", &m.LoRAAdapterPath)
	}
	bind(r, "max_model_len", &o.MaxModelLen, rolloutKeys+"max_model_len", &r.ActorRolloutRef.Rollout.MaxModelLen)
	bind(r, "device", &o.Device, "trainer.device", &r.Trainer.Device)
	bind(r, "precision", &o.Precision, modelKeys+"precision", &m.Precision)
	bind(r, "threads", &o.Threads, "trainer.threads", &r.Trainer.Threads)
	return promptAsTrained(*o, &r.Data)
}

func (r *evalRecipe) applyData() {
	o, d := r.flags, &r.Data
	bind(r, "data", (*[]string)(&o.Data), "data.val_files", &d.ValFiles)
	if r.takes("limit", "data.val_max_samples") {
		r.used = append(r.used, "data.shuffle", "data.seed")
	} else {
		d.ValMaxSamples, d.Shuffle = o.Limit, false
	}
	// A recipe with validation files has a validation to match, even if it leaves the length at its default.
	byRecipe := r.takes("max_tokens", "data.max_response_length") || r.Given("data.val_files") || r.UsesEnvironment()
	if o.MaxTokens > 0 || !byRecipe {
		d.MaxResponseLength, r.fitsContext = cmp.Or(o.MaxTokens, evalMaxTokens), o.MaxTokens == 0
	}
	if dir := r.Trainer.ValidationDataDir; dir != "" && r.takes("out", "trainer.validation_data_dir") {
		o.Out = filepath.Join(dir, "eval.jsonl") // the files of a run's steps stay as they are
		_ = os.MkdirAll(dir, 0o777)              // a failure is reported when the file is created
	}
}

func (r *evalRecipe) applySampling() {
	const val = rolloutKeys + "val_kwargs."
	o, rollout, v := r.flags, &r.ActorRolloutRef.Rollout, &r.ActorRolloutRef.Rollout.ValKwargs
	bind(r, "n", &o.N, val+"n", &v.N)
	bind(r, "top_p", &o.TopP, val+"top_p", &v.TopP)
	bind(r, "top_k", &o.TopK, val+"top_k", &v.TopK)
	bind(r, "stop", (*[]string)(&o.Stop), rolloutKeys+"stop", &rollout.Stop)
	bind(r, "ignore_eos", &o.IgnoreEOS, rolloutKeys+"ignore_eos", &rollout.IgnoreEOS)
	if !r.takes("seed", rolloutKeys+"seed", "trainer.seed") {
		rollout.Seed = &o.Seed
	}
	// A greedy validation says nothing of how to draw the several samples that --n asks for.
	keys := []string{val + "do_sample", val + "temperature"}
	if !r.byFlag["n"] {
		keys = append(keys, val+"n")
	}
	if r.byFlag["n"] && (!v.DoSample || v.Temperature == 0) || !r.takes("temperature", keys...) {
		v.DoSample, v.Temperature = true, *cmp.Or(o.Temperature, new(float64(min(v.N-1, 1))))
	}
	if v.N > 1 && (!v.DoSample || v.Temperature == 0) {
		notef("warning: the %d samples of a prompt are greedy, and so all the same; "+
			"set --temperature, or %sdo_sample and temperature", v.N, val)
	}
}

// noteUnused names the keys of --set that have no effect, though their author may expect one. A recipe's training
// keys are not among those.
func (r *evalRecipe) noteUnused() {
	expected := append([]string{"reward_model.*", "distillation.*"}, r.overridden...)
	for _, arg := range r.flags.Set {
		settings, _ := dotted.ParseArgument(arg) // a recipe's name has none
		for _, s := range settings {
			expected = append(expected, s.Key)
		}
	}
	var unused []string
	for _, change := range r.changes {
		fits := func(pattern string) bool { return dotted.Match(pattern, change.Key) }
		if r.Given(change.Key) && slices.ContainsFunc(expected, fits) &&
			!slices.ContainsFunc(r.used, fits) {
			unused = append(unused, change.Key)
		}
	}
	if unused != nil {
		notef("eval does not use these keys, or has a flag that overrides them: %s", strings.Join(unused, ", "))
	}
}

// explain adds the cure to the error of a row that only the recipe's reward model or teacher could score.
func (r *evalRecipe) explain(err error) error {
	if !r.hadModelRewards || !errors.Is(err, reward.ErrUnknownSource) {
		return err
	}
	return badinput.Errorf("%w; eval loads no reward model or teacher, so for a row that needs one, "+
		"use treepo train with trainer.val_only=true", err)
}
