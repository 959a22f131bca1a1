package trainer

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"testing"

	"treepo/examples"
	"treepo/internal/device/cpu"
	"treepo/internal/device/cuda"
	"treepo/internal/sys/ram"
	"treepo/internal/train/plan"
	"treepo/internal/train/report"
	"treepo/trainer/config"
)

// qwen writes only the config.json of a Qwen2.5 model.
func qwen(t *testing.T, size string) string {
	t.Helper()
	dir := t.TempDir()
	write(t, filepath.Join(dir, "config.json"),
		fmt.Sprintf(`{"model_type": "qwen2", "hidden_size": %d, "intermediate_size": %d, "num_hidden_layers": %d,
		"num_attention_heads": %d, "num_key_value_heads": %d, "vocab_size": %d, "tie_word_embeddings": %t}`,
			map[string][]any{
				"0.5B": {896, 4864, 24, 14, 2, 151936, true},
				"3B":   {2048, 11008, 36, 16, 2, 151936, true},
				"7B":   {3584, 18944, 28, 28, 4, 152064, false},
			}[size]...))
	return dir
}

func TestARunThatCannotFitIsRefused(t *testing.T) {
	s := tiny(t).with("trainer.device=cpu") // on a GPU, little of it would be in the host's memory
	refusal := func(s recipe, bytes int64) string {
		t.Helper()
		_, err := s.open(t.Context(),
			Options{findMemory: func() ram.Limit { return ram.Limit{Bytes: bytes, Of: "container"} }})
		if !errors.Is(err, ErrBadInput) {
			t.Fatalf("got %v", err)
		}
		return err.Error()
	}
	contains(t, refusal(s.with("A.model.path="+qwen(t, "0.5B")), 2<<30),
		"needs about 9.", "the container has 2GiB", "the weights and the optimizer alone",
		"actor_rollout_ref.model.path", "data.max_response_length")
	contains(t, refusal(s.with("A.model.path="+qwen(t, "0.5B"), "A.model.enable_gradient_checkpointing=false",
		"A.actor.use_kl_loss=true", "data.max_response_length=2000"), 12<<30),
		"ppo_max_token_len_per_gpu", "enable_gradient_checkpointing=true", "use_kl_loss")
	contains(t, refusal(s.with("A.rollout.kv_cache_memory=4GiB"), 2<<30), "kv_cache_memory")
	contains(t, refusal(s.with(fmt.Sprint("data.train_batch_size=", math.MaxInt)), 2<<30), "data.train_batch_size")
}

func TestActivationsAreRecomputedOnlyIfAskedOrShortOfMemory(t *testing.T) {
	base := recipe{"data.train_files=x", "algorithm.adv_estimator=gae", "A.model.path=" + qwen(t, "0.5B")}
	for _, c := range []struct {
		keys recipe
		host int64
		want bool
	}{
		{base, 64 << 30, false},
		{base, 32 << 30, true},
		{base, 0, true}, // the limit is not known
		{base.with("A.model.enable_gradient_checkpointing=true"), 64 << 30, true},
		{base.with("critic.model.enable_gradient_checkpointing=true"), 64 << 30, true},
	} {
		loaded, err := c.keys.load()
		must(t, err)
		r := &roles{config: loaded, console: &report.Console{}}
		must(t, r.resolve(t.Context(), ""))
		h := plan.Hardware{Sizes: cpu.Sizes(), Host: ram.Limit{Bytes: c.host}, TensorParallel: 1}
		_, err = plan.Fit(loaded, r.sizes(), h, t.Logf)
		must(t, err)
		if actor, critic := r.specs[0].Options, r.specs[1].Options; actor.Recompute != c.want ||
			critic.Recompute != c.want {
			t.Errorf("%v in %d GiB: the options are %+v and %+v", c.keys, c.host>>30, actor, critic)
		}
	}
}

// The settings are those of verl's run_qwen3_8b_fsdp.sh, and two offloads.
func TestOffloadsFitQwen3Of8BOnOneH100(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "config.json"), `{"model_type": "qwen3", "hidden_size": 4096, "vocab_size": 151936,
		"intermediate_size": 12288, "num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8}`)
	c, _, err := config.Load(nil, []byte(`
data: {train_files: x, train_batch_size: 1024, max_prompt_length: 1024, max_response_length: 2048}
algorithm: {adv_estimator: grpo}
actor_rollout_ref:
  model: {path: `+dir+`, enable_activation_offload: true}
  actor: {ppo_max_token_len_per_gpu: 24576, use_kl_loss: true, fsdp_config: {optimizer_offload: true}}
  rollout: {n: 5}
  ref: {fsdp_config: {param_offload: true}}`))
	must(t, err)
	r := &roles{config: c, console: &report.Console{}}
	must(t, r.resolve(t.Context(), ""))
	const room = 70 << 30
	p := plan.Estimate(c, r.sizes(), plan.Hardware{Sizes: cuda.Sizes(), TensorParallel: 1}, room)
	t.Log(p)
	if p.Total() > room || p.BesideGPU < 14*r.specs[0].Config.Parameters() {
		t.Errorf("it takes %d GiB: %v", p.Total()>>30, p)
	}
}

func TestLargeRecipesStateTheirMemory(t *testing.T) {
	for name, size := range map[string]string{
		"countdown-qwen2.5-3b": "3B", "countdown-qwen2.5-3b-ppo": "3B", "treepo-qwen2.5-7b": "7B",
	} {
		recipe, _ := examples.Recipe(name)
		c, _, err := config.Load(nil, recipe)
		must(t, err)
		c.ActorRolloutRef.Model.Path = qwen(t, size)
		c.Critic.Path = c.ActorRolloutRef.Model.Path
		r := &roles{config: c, console: &report.Console{}}
		must(t, r.resolve(t.Context(), ""))
		p := plan.Estimate(c, r.sizes(), plan.Hardware{Sizes: cuda.Sizes(), TensorParallel: 1}, 0)
		contains(t, string(recipe), "NOT YET RUN",
			fmt.Sprintf("Memory: about %.0f GiB", math.Ceil(float64(p.Total())/(1<<30))),
			fmt.Sprintf("and %.0f GiB on the host", math.Ceil(float64(p.BesideGPU)/(1<<30))))
	}
}
