package model

import "treepo/internal/device"

// attention is causal softmax attention, over a window or over all keys. If it is gated, q_proj has a gate after each
// query head, whose sigmoid multiplies that head's output.
type attention struct {
	spec       layerSpec
	cacheLayer int

	qkv, out           projection
	queryNorm, keyNorm device.Norm
}

const (
	qkvBuffer      bufferName = "qkv"
	rotatedBuffer  bufferName = "rotated"
	attendedBuffer bufferName = "attended"

	withGatesBuffer     bufferName = "qkv with gates"
	gateAttendedBuffer  bufferName = "gate, attended"
	gatedAttendedBuffer bufferName = "gated attended"
)

func (c *Config) queryWidth() int { return c.Heads * c.HeadDim }
func (c *Config) qkvWidth() int   { return (c.Heads + 2*c.KVHeads) * c.HeadDim }

func (b *attention) layOut(w *Weights, prefix string) {
	c, prefix := w.config, prefix+"self_attn."
	queries, keys := c.queryWidth(), c.KVHeads*c.HeadDim
	if c.gatedAttention {
		queries *= 2
	}
	w.addProjection(&b.qkv, prefix, c.Hidden, c.qkvBias,
		part{"q_proj", queries}, part{"k_proj", keys}, part{"v_proj", keys})
	if c.headNorms {
		w.addNorm(&b.queryNorm, prefix+"q_norm", c.HeadDim)
		w.addNorm(&b.keyNorm, prefix+"k_norm", c.HeadDim)
	}
	w.addProjection(&b.out, prefix, c.queryWidth(), c.outBias, part{"o_proj", c.Hidden})
}

func (*attention) buffers(c *Config) []bufferSpec {
	specs := []bufferSpec{
		{name: attendedBuffer, columns: c.queryWidth(), kept: true},
		{name: rotatedBuffer, columns: c.qkvWidth()},
		{name: qkvBuffer, columns: c.qkvWidth(), kept: true, within: rotatedBuffer},
	}
	if !c.gatedAttention {
		return specs
	}
	return append([]bufferSpec{
		{name: gateAttendedBuffer, columns: 2 * c.queryWidth(), kept: true},
		{name: withGatesBuffer, columns: c.qkvWidth() + c.queryWidth()},
		{name: gatedAttendedBuffer, columns: c.queryWidth()},
	}, specs...)
}

// gateSpans say where a gated projection's queries, its keys and values, and its gates go.
func (c *Config) gateSpans() (queries, keysAndValues, gates device.Span) {
	queries = span(0, 0, c.HeadDim)
	queries.Repeats, queries.ToStep, queries.FromStep = c.Heads-1, c.HeadDim, 2*c.HeadDim
	gates = queries
	gates.From = c.HeadDim
	return queries, span(c.queryWidth(), 2*c.queryWidth(), c.qkvWidth()-c.queryWidth()), gates
}

func span(to, from, columns int) device.Span {
	return device.Span{To: to, From: from, Columns: columns, Scale: 1}
}

// reversed returns the span that copies back.
func reversed(s device.Span) device.Span {
	s.To, s.From, s.ToStep, s.FromStep = s.From, s.To, s.FromStep, s.ToStep
	return s
}

func (b *attention) scores(c *Config) device.Attention {
	return device.Attention{Scale: c.scoreScale, Window: b.spec.window}
}

func (b *attention) angles(m *core) device.Buffer {
	if b.spec.rope == noRope {
		return nil
	}
	return m.angles[b.spec.rope]
}

func (b *attention) up(m *core, a buffers) {
	d, c := m.device, m.config
	if c.gatedAttention {
		queries, keysAndValues, gates := c.gateSpans()
		m.linear(a[withGatesBuffer], m.normed, &b.qkv)
		d.Splice(a[qkvBuffer], a[withGatesBuffer], queries)
		d.Splice(a[qkvBuffer], a[withGatesBuffer], keysAndValues)
		d.Splice(a[gateAttendedBuffer], a[withGatesBuffer], gates)
	} else {
		m.linear(a[qkvBuffer], m.normed, &b.qkv)
	}
	layer := m.cacheLayer(b.cacheLayer)
	d.RotateStore(a[rotatedBuffer], a[qkvBuffer], b.angles(m), b.queryNorm, b.keyNorm, m.cache, layer)
	d.Attend(a[attendedBuffer], a[rotatedBuffer], m.cache, layer, b.scores(c))
	if c.gatedAttention {
		d.Splice(a[gateAttendedBuffer], a[attendedBuffer], span(c.queryWidth(), 0, c.queryWidth()))
	}
}

func (b *attention) down(m *core, a buffers, dst device.Buffer) {
	if m.config.gatedAttention {
		m.gated(dst, a[gatedAttendedBuffer], a[gateAttendedBuffer], device.Sigmoid, &b.out)
	} else {
		m.linear(dst, a[attendedBuffer], &b.out)
	}
}

func (b *attention) backward(m *core, a buffers, dOut device.Buffer) {
	d, c, attended, rotated := m.device, m.config, a[attendedBuffer], a[rotatedBuffer]
	d.KeepAttended(attended)
	if c.gatedAttention {
		m.gatedBackward(a[gatedAttendedBuffer], a[gateAttendedBuffer], dOut, device.Sigmoid, &b.out)
		d.Splice(attended, a[gateAttendedBuffer], span(0, c.queryWidth(), c.queryWidth()))
	} else {
		m.linearBackward(attended, dOut, &b.out)
	}
	d.RotateStore(rotated, a[qkvBuffer], b.angles(m), b.queryNorm, b.keyNorm, m.cache, 0)
	d.AttendBackward(rotated, attended, m.cache, b.scores(c))
	d.RotateBackward(rotated, a[qkvBuffer], b.angles(m), b.queryNorm, b.keyNorm, c.CacheShape)
	dProjected := rotated
	if c.gatedAttention {
		queries, keysAndValues, gates := c.gateSpans()
		dProjected = a[withGatesBuffer]
		d.Splice(dProjected, rotated, reversed(queries))
		d.Splice(dProjected, rotated, reversed(keysAndValues))
		d.Splice(dProjected, a[gateAttendedBuffer], reversed(gates))
	}
	m.linearBackward(m.normed, dProjected, &b.qkv)
}
