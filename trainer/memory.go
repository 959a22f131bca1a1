package trainer

import (
	"cmp"
	"fmt"
	"strings"

	"treepo/engine"
	"treepo/internal/device"
	"treepo/internal/learner"
	"treepo/internal/model"
	"treepo/internal/ram"
	"treepo/trainer/config"
)

const (
	baseBytes     = 128 << 20 // the program, its tokenizers and the engine's step
	bytesPerToken = 128       // what a batch keeps about each token of a response, with room for the collector

	// An automatic KV cache aims to hold this many whole paths, on a CPU within these bytes.
	cachedPaths = 1024
	cacheBytes  = 2 << 30

	offloadKey = "actor_rollout_ref.actor.fsdp_config.optimizer_offload"
)

// hardware is what a run has to fit in. A limit of 0 bytes is not known.
type hardware struct {
	sizes device.Sizes
	host  ram.Limit
	gpu   int64
}

// A plan is how a run's engine and actor are opened, and the memory that this takes.
type plan struct {
	engine  engine.Options
	actor   learner.Options
	context int // most tokens in a prompt and its response

	onGPU  bool
	memory learner.Memory // on the device
	rest   int64          // on the device
	beside int64          // on the host, beside a GPU
}

// plan reads only the model's config.json, and refuses a run that cannot fit.
func (t *Trainer) plan(dir, reference string, h hardware) (plan, error) {
	m, err := model.ReadConfig(dir)
	if err != nil {
		return plan{}, badInput{err}
	}
	if n := t.config.ActorRolloutRef.Rollout.MaxModelLen; n > m.Context {
		return plan{}, badInputf("actor_rollout_ref.rollout.max_model_len is %d, but the model's context is %d; lower it", n, m.Context)
	}
	limit := h.host
	if h.sizes.OwnMemory {
		limit = ram.Limit{Bytes: max(1, h.gpu), Of: "GPU"}
	}
	p := newPlan(t.config, m, reference, h.sizes, limit.Bytes)
	p.engine.Model, p.engine.Progress = dir, t.console.out
	if limit.Bytes > 0 && p.total() > limit.Bytes {
		return plan{}, badInputf("this run needs about %v of memory (%v), but the %s has %v; %s",
			engine.Bytes(p.total()), p, limit.Of, engine.Bytes(limit.Bytes), p.cure(t.config, limit.Bytes))
	}
	if h.host.Bytes > 0 && p.beside > h.host.Bytes {
		return plan{}, badInputf("beside the GPU's memory this run needs about %v, but the %s has %v; turn off %s, or lower data.train_batch_size",
			engine.Bytes(p.beside), h.host.Of, engine.Bytes(h.host.Bytes), offloadKey)
	}
	t.console.notef("%s with %.3gM parameters: about %v of memory (%v)", m.Architecture, float64(m.Parameters())/1e6, engine.Bytes(p.total()), p)
	return p, nil
}

// newPlan lets limit size the KV cache alone, which changes no result.
func newPlan(c *config.Config, m *model.Config, reference string, sizes device.Sizes, limit int64) plan {
	data, rollout, actor := &c.Data, &c.ActorRolloutRef.Rollout, &c.ActorRolloutRef.Actor
	shape, _ := c.TrainSampling()
	p := plan{context: cmp.Or(rollout.MaxModelLen, m.Context), onGPU: sizes.OwnMemory}
	prompt, response := min(data.MaxPromptLength, p.context), min(shape.Budget(), p.context)
	path := min(prompt+response, p.context)
	miniBatch := product(min(actor.PPOMiniBatchSize, data.TrainBatchSize), prompt+shape.MaxWidth*response)
	p.actor = learner.Options{
		MicroBatchTokens: max(int(min(int64(actor.PPOMaxTokenLenPerGPU), miniBatch)), path),
		LongestPath:      path,
		Recompute:        c.ActorRolloutRef.Model.EnableGradientCheckpointing,
		Reference:        reference,
		Offload:          actor.OptimizerOffload,
	}
	p.rest = baseBytes
	if p.memory = learner.Estimate(m, sizes, p.actor); c.Trainer.ValOnly {
		p.memory = learner.Memory{Weights: p.memory.Weights}
	} else {
		p.rest += product(data.TrainBatchSize, shape.MaxWidth, response, bytesPerToken)
	}
	if p.onGPU {
		buffers, scratch := m.PassBytes(sizes, sizes.Sequences+sizes.PrefillRows, model.KeepNothing)
		if p.beside, p.rest = p.rest, buffers+scratch; p.actor.Offload {
			p.beside, p.memory.Optimizer = p.beside+p.memory.Offloadable, p.memory.Optimizer-p.memory.Offloadable
		}
	}

	longest := min(prompt+min(data.MaxResponseLength, p.context), p.context)
	p.engine = engine.Options{Device: c.Trainer.Device, Threads: c.Trainer.Threads, MaxModelLen: cmp.Or(rollout.MaxModelLen, longest)}
	inPages := func(n int) int { return (n + device.PageSize - 1) / device.PageSize * device.PageSize } // a head is padded likewise
	onePath := product(inPages(p.engine.MaxModelLen), m.Layers, m.KVHeads, inPages(m.HeadDim), 2*2)     // a key and a value, in bf16
	cache := min(cachedPaths*onePath, cacheBytes)
	if p.onGPU {
		cache = max(p.memory.Transient, min(cachedPaths*onePath, limit-p.total()+p.memory.Transient))
	} else if limit > 0 {
		cache = min(cache, (limit-p.total())/2)
	}
	p.engine.KVCacheMemory = cmp.Or(rollout.KVCacheMemory, engine.Bytes(max(cache, onePath)))
	return p
}

// product stops at a size that no machine has, and does not overflow.
func product(factors ...int) int64 {
	n := 1.0
	for _, f := range factors {
		n *= float64(f)
	}
	return int64(min(n, 1<<52))
}

// floor is what no setting of the batch can lower.
func (p plan) floor() int64 { return p.memory.Weights + p.memory.Optimizer }

// cache is what the KV cache adds. On a GPU it takes turns with what only an update needs.
func (p plan) cache() int64 {
	if p.onGPU {
		return max(0, int64(p.engine.KVCacheMemory)-p.memory.Transient)
	}
	return int64(p.engine.KVCacheMemory)
}

func (p plan) total() int64 {
	return p.floor() + p.rest + p.memory.Reference + p.memory.Activations + p.cache()
}

func (p plan) String() string {
	var parts []string
	for _, part := range []struct {
		name  string
		bytes int64
	}{
		{"weights", p.memory.Weights}, {"optimizer", p.memory.Optimizer}, {"reference policy", p.memory.Reference},
		{"activations", p.memory.Activations}, {"KV cache", p.cache()}, {"the rest", p.rest},
	} {
		if part.bytes > 0 {
			parts = append(parts, fmt.Sprintf("%s %v", part.name, engine.Bytes(part.bytes)))
		}
	}
	if p.onGPU {
		return fmt.Sprintf("%s; between updates the cache has %v; %v on the host", strings.Join(parts, ", "), p.engine.KVCacheMemory, engine.Bytes(p.beside))
	}
	return strings.Join(parts, ", ")
}

func (p plan) cure(c *config.Config, limit int64) string {
	cures := []string{"lower actor_rollout_ref.actor.ppo_max_token_len_per_gpu, data.max_response_length, data.max_prompt_length or data.train_batch_size"}
	if c.ActorRolloutRef.Rollout.KVCacheMemory > 0 {
		cures = append(cures, "lower actor_rollout_ref.rollout.kv_cache_memory")
	}
	if !p.actor.Recompute {
		cures = append(cures, "set actor_rollout_ref.model.enable_gradient_checkpointing=true")
	}
	if p.memory.Reference > 0 {
		cures = append(cures, "turn off actor_rollout_ref.actor.use_kl_loss and algorithm.use_kl_in_reward")
	}
	cure := strings.Join(cures, "; or ")
	if p.onGPU && !p.actor.Offload {
		return "set " + offloadKey + "=true; or " + cure
	}
	if p.floor() > limit {
		return "the weights and the optimizer alone do not fit, so give it more memory or a smaller actor_rollout_ref.model.path; to shrink the other parts, " + cure
	}
	return cure
}
