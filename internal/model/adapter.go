package model

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"treepo/internal/device"
)

// An adapter adds scale * (x A^T) B^T to some parts of a projection. It is never merged into the
// weight, where bf16 would round most of it away; the sampler and the trainer run these same operations.
type adapter struct {
	down         device.Matrix // the parts' A, one below the other
	parts        []adapterPart
	inputs, rank int
	scale        float32

	low, lowPart, input device.Buffer // scratch: x A^T, one part's share of that, and a copy of x
}

type adapterPart struct {
	up             device.Matrix // B
	first, outputs int           // its columns of the projection
	delta          device.Buffer // scratch
}

// scratchKey names a buffer that all adapters share.
type scratchKey struct {
	use     string
	columns int
}

// layOutAdapters gives the projections empty adapters. It calls scratch for each buffer that one needs.
func (w *Weights) layOutAdapters(lora *LoRA, scratch func(scratchKey) device.Buffer) {
	w.lora = lora
	for i := range w.layers {
		for _, p := range w.layers[i].projections() {
			a := &adapter{
				parts: make([]adapterPart, 0, len(p.tensors)), inputs: p.tensors[0].Shape[1], rank: lora.Rank,
				scale: lora.scale(),
			}
			down, first := parameter{matrix: &a.down}, 0
			for _, t := range p.tensors {
				module, outputs := strings.TrimSuffix(t.Name, ".weight"), t.Shape[0]
				if slices.Contains(lora.Modules, module) {
					a.parts = append(a.parts, adapterPart{
						first: first, outputs: outputs, delta: scratch(scratchKey{"wide", outputs}),
					})
					down.tensors = append(down.tensors, Tensor{
						peftPrefix + module + downSuffix, []int{a.rank, a.inputs},
					})
					w.adapters = append(w.adapters, parameter{
						tensors: []Tensor{{peftPrefix + module + upSuffix, []int{outputs, a.rank}}},
						matrix:  &a.parts[len(a.parts)-1].up,
					})
				}
				first += t.Shape[0]
			}
			if len(a.parts) > 0 {
				a.low = scratch(scratchKey{"low", len(a.parts) * a.rank})
				a.lowPart = scratch(scratchKey{"part", a.rank})
				a.input = scratch(scratchKey{"wide", a.inputs})
				p.adapter, w.adapters = a, append(w.adapters, down)
			}
		}
	}
}

// AdapterSizes returns the number of the adapters' weights, and the bytes of their scratch for each row.
func (c *Config) AdapterSizes(lora *LoRA) (weights, rowBytes int64) {
	w, buffers := c.layout(), map[scratchKey]bool{}
	w.layOutAdapters(lora, func(key scratchKey) device.Buffer {
		if !buffers[key] {
			buffers[key], rowBytes = true, rowBytes+4*int64(key.columns)
		}
		return nil
	})
	return count(tensorsOf(w.adapters)), rowBytes
}

// Adapt adds adapters, for batches of up to maxRows rows. From then on only they learn. They are
// those of lora.Dir, or else zero until Initialize.
func (w *Weights) Adapt(ctx context.Context, d device.Device, lora *LoRA, maxRows int) (err error) {
	buffers := map[scratchKey]device.Buffer{}
	w.layOutAdapters(lora, func(key scratchKey) device.Buffer {
		if buffers[key] == nil && err == nil {
			buffers[key], err = d.NewBuffer(maxRows, key.columns)
		}
		return buffers[key]
	})
	for _, p := range w.adapters {
		err = cmp.Or(err, p.allocate(d))
	}
	if err != nil {
		return err
	}
	return w.ReadAdapters(ctx, d, device.Served)
}

// LoRA describes the adapters, or is nil.
func (w *Weights) LoRA() *LoRA { return w.lora }

// Base returns the same weights without their adapters.
func (w *Weights) Base() *Weights {
	base := *w
	base.layers, base.lora, base.adapters = slices.Clone(w.layers), nil, nil
	for i := range base.layers {
		for _, p := range base.layers[i].projections() {
			p.adapter = nil
		}
	}
	return &base
}

func (m *core) linear(dst, x device.Buffer, p *projection) {
	d, a := m.device, p.adapter
	d.Linear(dst, x, p.Projection)
	if a == nil {
		return
	}
	d.Linear(a.low, x, device.Projection{Weight: a.down})
	for i, part := range a.parts {
		d.Splice(a.lowPart, a.low, device.Span{From: i * a.rank, Columns: a.rank, Scale: 1})
		d.Linear(part.delta, a.lowPart, device.Projection{Weight: part.up})
		d.Splice(dst, part.delta, device.Span{To: part.first, Columns: part.outputs, Scale: a.scale, Add: true})
	}
}

// linearBackward replaces x by its gradient.
func (m *core) linearBackward(x, dy device.Buffer, p *projection) {
	d, a := m.device, p.adapter
	if a == nil {
		d.LinearBackward(x, dy, p.Projection)
		return
	}
	d.Linear(a.low, x, device.Projection{Weight: a.down})
	for i, part := range a.parts {
		d.Splice(a.lowPart, a.low, device.Span{From: i * a.rank, Columns: a.rank, Scale: 1})
		d.Splice(part.delta, dy, device.Span{From: part.first, Columns: part.outputs, Scale: a.scale})
		d.LinearBackward(a.lowPart, part.delta, device.Projection{Weight: part.up})
		d.Splice(a.low, a.lowPart, device.Span{To: i * a.rank, Columns: a.rank, Scale: 1})
	}
	d.Splice(a.input, x, device.Span{Columns: a.inputs, Scale: 1})
	d.LinearBackward(a.input, a.low, device.Projection{Weight: a.down})
	d.LinearBackward(x, dy, p.Projection)
	d.Splice(x, a.input, device.Span{Columns: a.inputs, Scale: 1, Add: true})
}
