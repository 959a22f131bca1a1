package trainer

import (
	"cmp"
	"fmt"
	"strings"

	"treepo/engine"
	"treepo/internal/device"
	"treepo/internal/device/backend"
	"treepo/internal/device/parallel"
	"treepo/internal/model"
	"treepo/internal/sys/badinput"
	"treepo/internal/sys/ram"
	"treepo/internal/train/learner"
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

	ranks, localRanks, samplers int // in the run, on this machine, and that share a forward pass
}

func findHardware(deviceName string, host ram.Limit) (hardware, error) {
	name, err := backend.Parse(deviceName)
	if err != nil {
		return hardware{}, badinput.Errorf("trainer.device %w", err)
	}
	sizes, gpu, err := name.Preview()
	if err != nil {
		return hardware{}, fmt.Errorf("trainer.device=%s: %w", deviceName, err)
	}
	return hardware{sizes, host, gpu, 1, 1, 1}, nil
}

// A plan is how a run's engine is opened, and the memory that the run takes.
type plan struct {
	engine  engine.Options
	context int // most tokens in a prompt and its response
	specs   []*roleSpec

	onGPU     bool
	actor     learner.Memory // on the device
	transient int64          // the most of any role
	rest      int64          // on the device
	beside    int64          // on the host, beside a GPU
}

// planMemory sizes the roles from their configs alone, and refuses a run that cannot fit.
func planMemory(c *config.Config, specs []*roleSpec, h hardware, out *console) (plan, error) {
	m := specs[0].config
	if n := c.ActorRolloutRef.Rollout.MaxModelLen; n > m.Context {
		return plan{}, badinput.Errorf("actor_rollout_ref.rollout.max_model_len is %d, but the model's context is %d; "+
			"lower it, or raise actor_rollout_ref.model.override_config.max_position_embeddings", n, m.Context)
	}
	if h.localRanks > 1 {
		h.host = ram.Limit{Bytes: h.host.Bytes / int64(h.localRanks), Of: "share of each rank in the " + h.host.Of}
	}
	limit := h.host
	if h.sizes.OwnMemory {
		limit = ram.Limit{Bytes: max(1, h.gpu), Of: "GPU"}
	}
	p := newPlan(c, specs, h, limit.Bytes)
	p.engine.Model, p.engine.Progress = specs[0].dir, out.notices
	if limit.Bytes > 0 && p.total() > limit.Bytes {
		return plan{}, badinput.Errorf("this run needs about %v of memory (%v), but the %s has %v; %s",
			ram.Bytes(p.total()), p, limit.Of, ram.Bytes(limit.Bytes), p.hint(c, limit.Bytes))
	}
	if h.host.Bytes > 0 && p.beside > h.host.Bytes {
		return plan{}, badinput.Errorf("beside the GPU's memory this run needs about %v, but the %s has %v; "+
			"turn off %s, or lower data.train_batch_size",
			ram.Bytes(p.beside), h.host.Of, ram.Bytes(h.host.Bytes), offloadKey)
	}
	each := ""
	if h.ranks > 1 {
		each = " on each rank"
	}
	out.notef("%s with %.3gM parameters: about %v of memory%s (%v)",
		m.Architecture, float64(m.Parameters())/1e6, ram.Bytes(p.total()), each, p)
	return p, nil
}

// newPlan lets limit size the KV cache alone, which changes no result.
func newPlan(c *config.Config, specs []*roleSpec, h hardware, limit int64) plan {
	sizes := h.sizes
	data, rollout, m := &c.Data, &c.ActorRolloutRef.Rollout, specs[0].config
	shape, _ := c.TrainSampling()
	if n := rollout.MaxNumSeqs; n > 0 { // a step never has more, and the buffers follow this number
		sizes.Sequences = int(min(int64(n), 1<<16,
			max(int64(sizes.Sequences), product(data.GenBatchSize, shape.MaxWidth))))
	}
	p := plan{context: cmp.Or(rollout.MaxModelLen, m.Context), onGPU: sizes.OwnMemory, specs: specs}
	if c.SFT.Enable {
		p.context = min(p.context, c.SFT.MaxLength)
	}
	prompt, response := min(data.MaxPromptLength, p.context), min(shape.Budget(), p.context)
	longest := min(prompt+min(data.MaxResponseLength, p.context), p.context)
	host := int64(baseBytes)
	if !c.Trainer.ValOnly {
		host += product(data.TrainBatchSize, shape.MaxWidth, response, bytesPerToken)
	}
	for _, role := range specs {
		o := &role.options
		o.LongestPath = min(prompt+response, p.context)
		if role.lengthFrom != nil {
			o.LongestPath = role.lengthFrom(longest)
		}
		miniBatch := product(min(role.groups, data.TrainBatchSize), prompt+shape.MaxWidth*response)
		o.MicroBatchTokens = max(int(min(int64(o.MicroBatchTokens), miniBatch)), o.LongestPath)
		host += p.add(role, sizes)
	}
	if h.samplers > 1 { // a copy of the rows that this rank samples with
		p.actor.Weights += p.actor.Weights / int64(h.samplers)
	}
	if !p.onGPU {
		p.rest += host
	} else {
		buffers, scratch := m.PassBytes(sizes, sizes.Sequences+sizes.PrefillRows, model.KeepNothing)
		p.beside, p.rest = host, buffers+scratch
	}

	p.engine = engine.Options{
		Device: c.Trainer.Device, Threads: c.Trainer.Threads, MaxModelLen: cmp.Or(rollout.MaxModelLen, longest),
	}
	p.engine.MaxNumSeqs, p.engine.SpeculativeTokens = sizes.Sequences, rollout.SpeculativeTokens
	p.engine.TrustControlTokens = c.Data.TrustControlTokens
	p.engine.MaxPositionEmbeddings = c.ActorRolloutRef.Model.MaxPositionEmbeddings
	pages := (p.engine.MaxModelLen + device.PageSize - 1) / device.PageSize
	onePath := product(pages, int(sizes.PageBytes(parallel.LargestShare(m.CacheShape, h.samplers))))
	onePath += m.Recurrent.Bytes()
	cache := min(cachedPaths*onePath, cacheBytes)
	if p.onGPU {
		cache = max(p.transient, min(cachedPaths*onePath, limit-p.total()+p.transient))
	} else if limit > 0 {
		cache = min(cache, (limit-p.total())/2)
	}
	p.engine.KVCacheMemory = cmp.Or(rollout.KVCacheMemory, ram.Bytes(max(cache, onePath)))
	if p.onGPU && int64(p.engine.KVCacheMemory) < p.transient { // what finds no room in the cache is each role's own
		for _, role := range specs[1:] {
			role.bytes += max(0, role.transient-int64(p.engine.KVCacheMemory))
		}
	}
	return p
}

// add counts a role's memory on the device, and returns what it offloads.
func (p *plan) add(role *roleSpec, sizes device.Sizes) (offloaded int64) {
	m := learner.Estimate(role.config, sizes, role.options)
	if role.idle() {
		m = learner.Memory{Weights: m.Weights}
	}
	offloaded = m.Host
	m.Activations += m.Exchange
	if p.onGPU && role.options.Offload {
		offloaded += m.Offloadable
		m.Optimizer -= m.Offloadable
	}
	p.transient, role.transient = max(p.transient, m.Transient), m.Transient
	if role == p.specs[0] {
		p.actor = m
		return offloaded
	}
	p.actor.Scratch = max(p.actor.Scratch, m.Scratch)
	role.bytes = m.Weights + m.Optimizer + m.Activations
	if p.onGPU {
		role.bytes -= m.Transient
	}
	return offloaded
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
func (p plan) floor() int64 { return p.actor.Weights + p.actor.Optimizer }

// cache is what the KV cache adds. On a GPU it takes turns with what only an update needs.
func (p plan) cache() int64 {
	if p.onGPU {
		return max(p.transient, int64(p.engine.KVCacheMemory)) - p.actor.Transient
	}
	return int64(p.engine.KVCacheMemory)
}

func (p plan) total() int64 {
	total := p.floor() + p.rest + p.actor.Activations + p.actor.Scratch + p.cache()
	for _, role := range p.specs {
		total += role.bytes
	}
	return total
}

func (p plan) String() string {
	var parts []string
	add := func(name string, bytes int64) {
		if bytes > 0 {
			parts = append(parts, fmt.Sprintf("%s %v", name, ram.Bytes(bytes)))
		}
	}
	add("weights", p.actor.Weights)
	add("optimizer", p.actor.Optimizer)
	add("activations", p.actor.Activations+p.actor.Scratch)
	for _, role := range p.specs {
		add(role.name, role.bytes)
	}
	add("KV cache", p.cache())
	add("the rest", p.rest)
	if p.onGPU {
		return fmt.Sprintf("%s; between updates the cache has %v; %v on the host",
			strings.Join(parts, ", "), p.engine.KVCacheMemory, ram.Bytes(p.beside))
	}
	return strings.Join(parts, ", ")
}

func (p plan) hint(c *config.Config, limit int64) string {
	hints := []string{
		"lower actor_rollout_ref.actor.ppo_max_token_len_per_gpu, data.max_response_length, " +
			"data.max_prompt_length or data.train_batch_size",
	}
	if c.ActorRolloutRef.Rollout.KVCacheMemory > 0 {
		hints = append(hints, "lower actor_rollout_ref.rollout.kv_cache_memory")
	}
	if !c.ActorRolloutRef.Model.EnableGradientCheckpointing {
		hints = append(hints, "set actor_rollout_ref.model.enable_gradient_checkpointing=true")
	}
	if p.onGPU && !c.ActorRolloutRef.Model.EnableActivationOffload {
		hints = append(hints, "set actor_rollout_ref.model.enable_activation_offload=true")
	}
	if p.onGPU && c.UsesReference() && !c.UsesLoRA() && !c.ActorRolloutRef.Ref.ParamOffload {
		hints = append(hints, "set actor_rollout_ref.ref.fsdp_config.param_offload=true")
	}
	if c.UsesReference() && !c.UsesLoRA() {
		hints = append(hints, "turn off actor_rollout_ref.actor.use_kl_loss and algorithm.use_kl_in_reward")
	}
	if c.UsesCritic() {
		hints = append(hints, "take an algorithm.adv_estimator that needs no critic")
	}
	if p.onGPU {
		hints = append(hints, "run on more ranks")
	}
	if !c.UsesLoRA() {
		hints = append(hints, "set actor_rollout_ref.model.lora_rank")
	}
	hint := strings.Join(hints, "; or ")
	if p.onGPU && !c.ActorRolloutRef.Actor.OptimizerOffload {
		return "set " + offloadKey + "=true; or " + hint
	}
	if p.floor() > limit {
		return "the weights and the optimizer alone do not fit, so give it more memory or a smaller " +
			"actor_rollout_ref.model.path; to shrink the other parts, " + hint
	}
	return hint
}
