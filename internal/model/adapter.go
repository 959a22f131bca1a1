package model

import (
	"cmp"
	"context"
	"slices"

	"treepo/internal/device"
)

// An adapter is the LoRA of one fused projection: it adds scale * (x A^T) B^T to some of its parts. It is never merged
// into the weight, where bf16 would round most of it away; the sampler and the trainer run these same operations.
type adapter struct {
	down         stack // the parts' A, one below the other
	parts        []adapterPart
	inputs, rank int
	scale        float32

	low, lowPart, input device.Buffer // scratch: x A^T, one part's share of that, and a copy of x
}

type adapterPart struct {
	up             stack         // B
	first, outputs int           // its columns of the projection
	delta          device.Buffer // scratch
}

// layOutAdapters gives the projections empty adapters, whose scratch they share. An adapter on one of a layer's
// experts means one on each.
func (w *Weights) layOutAdapters(lora *LoRA, memory *allocator) {
	w.lora, w.adapterOf = lora, map[*projection]*adapter{}
	c, chosen, made := w.config, map[string]bool{}, map[bufferSpec]device.Buffer{}
	for _, module := range lora.Modules {
		chosen[module] = true
	}
	for _, p := range w.projections {
		scratch := func(use bufferName, columns int) device.Buffer {
			spec := bufferSpec{name: use, columns: columns, routed: p.routed}
			if _, ok := made[spec]; !ok {
				made[spec] = memory.buffer(spec.rows(c, memory.maxRows), columns)
			}
			return made[spec]
		}
		newStack := func() stack { return stack{make([]device.Matrix, len(p.matrices)), p.routed} }
		a := &adapter{down: newStack(), inputs: p.tensors[0][0].Shape[1], rank: lora.Rank, scale: lora.scale()}
		downs, first := make([][]Tensor, len(p.matrices)), 0
		for i, t := range p.tensors[0] {
			outputs := t.Shape[0]
			if slices.ContainsFunc(p.tensors, func(own []Tensor) bool { return chosen[c.moduleOf(own[i])] }) {
				part := adapterPart{up: newStack(), first: first, outputs: outputs, delta: scratch("wide", outputs)}
				for e, own := range p.tensors {
					name := peftPrefix + c.moduleOf(own[i])
					downs[e] = append(downs[e], Tensor{name + downSuffix, []int{a.rank, a.inputs}})
					w.adapters = append(w.adapters, parameter{
						tensors: []Tensor{{name + upSuffix, []int{outputs, a.rank}}}, matrix: &part.up.matrices[e],
					})
				}
				a.parts = append(a.parts, part)
			}
			first += outputs
		}
		if len(a.parts) == 0 {
			continue
		}
		a.low, a.lowPart = scratch("low", len(a.parts)*a.rank), scratch("part", a.rank)
		a.input = scratch("wide", a.inputs)
		for e, tensors := range downs {
			w.adapters = append(w.adapters, parameter{tensors: tensors, matrix: &a.down.matrices[e]})
		}
		w.adapterOf[p] = a
	}
}

// AdapterSizes returns the number of the adapters' weights, and the bytes of their scratch for each row.
func (c *Config) AdapterSizes(lora *LoRA) (weights, rowBytes int64) {
	w, memory := c.layout(), &allocator{maxRows: 1024} // the rows share the padding of the experts' groups
	w.layOutAdapters(lora, memory)
	return count(tensorsOf(w.adapters)), memory.bytes / int64(memory.maxRows)
}

// Adapt adds LoRA adapters, for batches of up to maxRows rows, and freezes the base weights. The adapters are loaded
// from lora.Dir, or else are zero until Initialize.
func (w *Weights) Adapt(ctx context.Context, d device.Device, lora *LoRA, maxRows int) error {
	memory := &allocator{device: d, maxRows: maxRows}
	w.layOutAdapters(lora, memory)
	if err := cmp.Or(memory.err, allocateAll(d, w.adapters)); err != nil {
		return err
	}
	return w.ReadAdapters(ctx, d, device.Served)
}

// WithStartingAdapters returns the same base weights under a second copy of the adapters, as their folder has them.
// The copy shares the scratch of w's adapters, so the two must not run at once.
func (w *Weights) WithStartingAdapters(ctx context.Context, d device.Device) (*Weights, error) {
	start := w.Base()
	start.layOutAdapters(w.lora, new(allocator))
	for p, a := range start.adapterOf {
		own := w.adapterOf[p]
		a.low, a.lowPart, a.input = own.low, own.lowPart, own.input
		for i := range a.parts {
			a.parts[i].delta = own.parts[i].delta
		}
	}
	if err := allocateAll(d, start.adapters); err != nil {
		return nil, err
	}
	return start, start.ReadAdapters(ctx, d, device.Served)
}

// Base returns the same weights without their adapters.
func (w *Weights) Base() *Weights {
	base := *w
	base.lora, base.adapters, base.adapterOf = nil, nil, nil
	return &base
}

func (m *core) multiply(dst, x device.Buffer, s stack, bias device.Vector) {
	if s.routed {
		m.device.GroupedLinear(dst, x, s.matrices, m.routes)
	} else {
		m.device.Linear(dst, x, device.Projection{Weight: s.matrices[0], Bias: bias})
	}
}

func (m *core) multiplyBackward(x, dy device.Buffer, s stack, bias device.Vector) {
	if s.routed {
		m.device.GroupedLinearBackward(x, dy, s.matrices, m.routes)
	} else {
		m.device.LinearBackward(x, dy, device.Projection{Weight: s.matrices[0], Bias: bias})
	}
}

func (m *core) linear(dst, x device.Buffer, p *projection) {
	d, a := m.device, m.weights.adapterOf[p]
	m.multiply(dst, x, p.stack, p.bias)
	if a == nil {
		return
	}
	m.multiply(a.low, x, a.down, nil)
	for i, part := range a.parts {
		d.Splice(a.lowPart, a.low, span(0, i*a.rank, a.rank))
		m.multiply(part.delta, a.lowPart, part.up, nil)
		d.Splice(dst, part.delta, device.Span{To: part.first, Columns: part.outputs, Scale: a.scale, Add: true})
	}
}

// linearBackward replaces x by its gradient.
func (m *core) linearBackward(x, dy device.Buffer, p *projection) {
	d, a := m.device, m.weights.adapterOf[p]
	if a == nil {
		m.multiplyBackward(x, dy, p.stack, p.bias)
		return
	}
	m.multiply(a.low, x, a.down, nil)
	for i, part := range a.parts {
		d.Splice(a.lowPart, a.low, span(0, i*a.rank, a.rank))
		d.Splice(part.delta, dy, device.Span{From: part.first, Columns: part.outputs, Scale: a.scale})
		m.multiplyBackward(a.lowPart, part.delta, part.up, nil)
		d.Splice(a.low, a.lowPart, span(i*a.rank, 0, a.rank))
	}
	d.Splice(a.input, x, span(0, 0, a.inputs))
	m.multiplyBackward(a.input, a.low, a.down, nil)
	m.multiplyBackward(x, dy, p.stack, p.bias)
	d.Splice(x, a.input, device.Span{Columns: a.inputs, Scale: 1, Add: true})
}
