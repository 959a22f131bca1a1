package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"treepo/internal/device"
	"treepo/internal/device/cpu"
	"treepo/internal/hub"
	"treepo/internal/model"
	"treepo/internal/policy"
	"treepo/sampling"
)

// Open loads a model, downloading it if need be, and starts an engine. The context
// bounds the loading only. A bad option is a [*sampling.FieldError].
func Open(ctx context.Context, o Options) (*Engine, error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	d, err := cpu.Open(o.Threads)
	if err != nil {
		return nil, err
	}
	o.Threads = d.Threads()
	return open(ctx, o, d)
}

// open makes the device the engine's, or closes it.
func open(ctx context.Context, o Options, d device.Device) (*Engine, error) {
	o.KVCacheMemory, o.MaxNumSeqs, o.PrefillChunk = cmp.Or(o.KVCacheMemory, 2<<30), cmp.Or(o.MaxNumSeqs, 256), cmp.Or(o.PrefillChunk, 512)
	e := new(Engine)
	if err := e.load(ctx, o, d); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	e.start()
	return e, nil
}

func (o Options) validate() error {
	if o.Model == "" {
		return sampling.Invalid("model", "is empty; give a Hugging Face folder, or a hub name as owner/name")
	}
	if o.Device != "" && o.Device != "auto" && o.Device != "cpu" {
		return sampling.Invalid("device", "is %q, but this build has only the CPU back end; use auto or cpu", o.Device)
	}
	for _, n := range []struct {
		field       string
		value, most int64
	}{
		{"threads", int64(o.Threads), 1024}, {"kv_cache_memory", int64(o.KVCacheMemory), 1 << 44}, {"max_model_len", int64(o.MaxModelLen), 1 << 24},
		{"max_num_seqs", int64(o.MaxNumSeqs), 1 << 16}, {"prefill_chunk", int64(o.PrefillChunk), 1 << 16},
	} {
		if n.value < 0 || n.value > n.most {
			return sampling.Invalid(n.field, "is %d; use 1 to %d, or 0 for the default", n.value, n.most)
		}
	}
	return nil
}

// badModel marks an error as [ErrBadModel], and keeps its words.
type badModel struct{ error }

func (b badModel) Unwrap() []error { return []error{b.error, ErrBadModel} }

func (e *Engine) load(ctx context.Context, o Options, d device.Device) error {
	dir, err := hub.Resolve(ctx, o.Model, o.Progress)
	if errors.Is(err, hub.ErrNotFound) {
		return badModel{err}
	} else if err != nil {
		return err
	}
	p, err := policy.Read(dir)
	if err != nil {
		return badModel{err}
	}
	c := p.Config
	pageBytes := d.PageBytes(c.CacheShape)
	pages := int(min(int64(o.KVCacheMemory)/pageBytes, 1<<24))
	maxModelLen, err := o.context(c.Context, pages, pageBytes)
	if err != nil {
		return err
	}
	if err := p.Load(ctx, d); err != nil {
		if ctx.Err() != nil || errors.Is(err, device.ErrNoMemory) {
			return err
		}
		return badModel{err}
	}
	if e.model, err = model.New(d, c, p.Vocabulary, o.MaxNumSeqs+o.PrefillChunk); err != nil {
		return fmt.Errorf("%w; lower max_num_seqs or prefill_chunk", err)
	}
	if e.cache, err = d.NewCache(c.CacheShape, pages); err != nil {
		return fmt.Errorf("%w; lower kv_cache_memory", err)
	}
	e.policy, e.scheduler = p, newScheduler(pages, o.MaxNumSeqs, o.PrefillChunk)
	e.info = Info{
		Architecture: c.Architecture, Parameters: c.Parameters(), MaxModelLen: maxModelLen, EOS: p.EOS,
		Device: d.String(), Threads: o.Threads, WeightMemory: Bytes(2 * c.Parameters()), CacheMemory: Bytes(int64(pages) * pageBytes),
	}
	return nil
}

// context returns the most tokens on a path. The cache must hold one such path alone.
func (o Options) context(trained, pages int, pageBytes int64) (int, error) {
	held := pages * device.PageSize
	switch {
	case o.MaxModelLen > trained:
		return 0, sampling.Invalid("max_model_len", "is %d, but the model's context is %d; lower it", o.MaxModelLen, trained)
	case max(o.MaxModelLen, 1) > held:
		need := int64((max(o.MaxModelLen, 1)+device.PageSize-1)/device.PageSize) * pageBytes
		return 0, sampling.Invalid("kv_cache_memory", "is %v, which holds %d tokens; raise it to %d bytes or more, or lower max_model_len", o.KVCacheMemory, held, need)
	case o.MaxModelLen == 0 && held < trained && o.Progress != nil:
		fmt.Fprintf(o.Progress, "the KV cache holds %d of the model's %d tokens of context; raise kv_cache_memory for more\n", held, trained)
	}
	return cmp.Or(o.MaxModelLen, min(trained, held)), nil
}
