package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"treepo/engine"
	"treepo/internal/data/dataset"
	"treepo/internal/options"
	"treepo/internal/options/dotted"
	"treepo/internal/sys/badinput"
	"treepo/internal/train/overlay"
	"treepo/trainer/config"
)

const (
	modelKeys   = "actor_rollout_ref.model."
	rolloutKeys = "actor_rollout_ref.rollout."

	validateInstead = "use treepo train with trainer.val_only=true"
)

// An evalRecipe is the config of --set, and a record of the keys that eval has taken from it.
type evalRecipe struct {
	*config.Config
	given, used []string
	byFlag      map[string]bool // the options that a flag or --config has set
}

func newEvalRecipe(o *evalOptions, model *engine.Options, flags *pflag.FlagSet) (*evalRecipe, error) {
	c, _, err := loadConfig(o.Set, "")
	if err != nil {
		return nil, badinput.Mark(err)
	}
	rollout := &c.ActorRolloutRef.Rollout
	_, params := c.ValSampling()
	if c.UsesAgentFunction() || rollout.Agent.DefaultAgentLoop == "tool_agent" || params.StructuredOutputs != nil {
		return nil, badinput.Mark(errors.New("--set asks for an agent or for structured outputs, which eval does not run; " +
			validateInstead))
	}
	c.Rewards.Log = os.Stderr
	r := &evalRecipe{Config: c, given: c.Given(), byFlag: map[string]bool{}}
	defaults := options.Of(new(engine.Options), new(defaultEvalOptions()))
	for i, set := range options.Of(model, o) {
		r.byFlag[set.Name] = flags.Changed(set.Flag()) || set.Value() != defaults[i].Value()
	}
	// These always apply, through the scorer and the reader of prompts.
	r.used = strings.Fields(
		`rewards.* custom_reward_function.* reward_model.sandbox_fusion.* data.prompt_key data.reward_fn_key
		data.ground_truth_key data.apply_chat_template*`)
	return r, nil
}

// takes reports whether the recipe decides an option: it has one of the keys, and no flag beats it.
func (r *evalRecipe) takes(option string, keys ...string) bool {
	if r.byFlag[option] || !slices.ContainsFunc(keys, func(key string) bool { return slices.Contains(r.given, key) }) {
		return false
	}
	r.used = append(r.used, keys...)
	return true
}

func take[T any](r *evalRecipe, option string, into *T, key string, value T) {
	if r.takes(option, key) {
		*into = value
	}
}

// applyModel sets what concerns a model in this process.
func (r *evalRecipe) applyModel(o *engine.Options) {
	m, rollout := &r.ActorRolloutRef.Model, &r.ActorRolloutRef.Rollout
	if !r.byFlag["model"] {
		take(r, "lora_adapter", &o.LoRAAdapter, modelKeys+"lora_adapter_path", m.LoRAAdapterPath)
	}
	if r.takes("model", modelKeys+"path") && m.Path != "" {
		o.Model = m.Path
		if r.byFlag["lora_adapter"] {
			notef("scoring the adapter %s on %s", o.LoRAAdapter, m.Path)
		} else {
			notef("scoring %s, the model that the recipe starts from; give a checkpoint as --model", m.Path)
		}
	}
	take(r, "max_position_embeddings", &o.MaxPositionEmbeddings, modelKeys+"override_config.max_position_embeddings",
		m.MaxPositionEmbeddings)
	take(r, "max_model_len", &o.MaxModelLen, rolloutKeys+"max_model_len", rollout.MaxModelLen)
	take(r, "trust_control_tokens", &o.TrustControlTokens, "data.trust_control_tokens", r.Data.TrustControlTokens)
	take(r, "device", &o.Device, "trainer.device", r.Trainer.Device)
	take(r, "threads", &o.Threads, "trainer.threads", r.Trainer.Threads)
}

// replaceTokenizer gives the model the recipe's tokenizer and chat template. It returns a folder to remove, or "".
func (r *evalRecipe) replaceTokenizer(ctx context.Context, o *engine.Options, url string) (string, error) {
	m := r.ActorRolloutRef.Model
	if m.TokenizerPath == m.Path {
		m.TokenizerPath = ""
	}
	if url != "" && m.TokenizerPath+m.CustomChatTemplate != "" {
		return "", badinput.Errorf("--set replaces the tokenizer or the chat template, which the server at --url would not " +
			"use; give --model, or serve a checkpoint of that recipe and remove the keys")
	}
	r.used = append(r.used, modelKeys+"tokenizer_path", modelKeys+"custom_chat_template")
	dir, err := overlay.Make(ctx, cmp.Or(o.Model, defaultModel), m.TokenizerPath, m.CustomChatTemplate, os.Stderr)
	if err != nil {
		return "", badinput.Mark(err)
	}
	o.Model = cmp.Or(dir, o.Model)
	return dir, nil
}

// applySampling makes eval sample as the recipe's validation does.
func (r *evalRecipe) applySampling(o *evalOptions) {
	const val = rolloutKeys + "val_kwargs."
	shape, params := r.ValSampling()
	take(r, "data", (*[]string)(&o.Data), "data.val_files", r.Data.ValFiles)
	take(r, "n", &o.N, val+"n", shape.MaxWidth)
	take(r, "max_tokens", &o.MaxTokens, "data.max_response_length", shape.MaxTokens)
	take(r, "top_p", &o.TopP, val+"top_p", params.TopP)
	take(r, "top_k", &o.TopK, val+"top_k", params.TopK)
	take(r, "stop", &o.Stop, rolloutKeys+"stop", params.Stop)
	take(r, "ignore_eos", &o.IgnoreEOS, rolloutKeys+"ignore_eos", params.IgnoreEOS)
	if seed := r.ActorRolloutRef.Rollout.Seed; seed != nil {
		take(r, "seed", &o.Seed, rolloutKeys+"seed", *seed)
	} else {
		take(r, "seed", &o.Seed, "trainer.seed", r.Trainer.Seed)
	}
	// A greedy validation says nothing of how to draw the several samples that --n asks for.
	keys := []string{val + "do_sample", val + "temperature"}
	if !r.byFlag["n"] {
		keys = append(keys, val+"n")
	}
	if (params.Temperature > 0 || !r.byFlag["n"]) && r.takes("temperature", keys...) {
		o.Temperature = &params.Temperature
	}
	if o.N > 1 && o.params().Temperature == 0 {
		notef("warning: the %d samples of a prompt are greedy, and so all the same; "+
			"set --temperature, or %sdo_sample and temperature", o.N, val)
	}
	if dir := r.Trainer.ValidationDataDir; dir != "" && r.takes("out", "trainer.validation_data_dir") {
		o.Out = filepath.Join(dir, "eval.jsonl") // the files of a run's steps stay as they are
		_ = os.MkdirAll(dir, 0o777)              // creating the file says what is wrong
	}
}

func (r *evalRecipe) encoder() *dataset.Encoder {
	d := &r.Data
	e := encoderOf(d)
	// A run refuses an overlong prompt for want of memory, which is no reason here.
	if d.FilterOverlongPrompts || d.Truncation != "error" {
		e.MaxLength = d.MaxPromptLength
		e.DropOverlong = d.FilterOverlongPrompts
		e.Truncation = d.Truncation
		r.used = append(r.used, "data.max_prompt_length", "data.filter_overlong_prompts", "data.truncation")
	}
	return e
}

// noteUnused names the keys that are set to other than their defaults, and that eval has not taken.
func (r *evalRecipe) noteUnused() {
	var unused []string
	for _, change := range r.Diff(config.Default()) {
		isUsed := slices.ContainsFunc(r.used, func(pattern string) bool { return dotted.Match(pattern, change.Key) })
		if !isUsed && slices.Contains(r.given, change.Key) {
			unused = append(unused, change.Key)
		}
	}
	if unused != nil {
		notef("eval does not use these keys, or has a flag that beats them: %s", strings.Join(unused, ", "))
	}
}
