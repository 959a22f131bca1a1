package model

import "treepo/internal/device"

// attention takes a layer from its input, residual + delta, to its heads' outputs.
// a.attended is [rows, Heads*HeadDim].
func (m *core) attention(l *layer, a *activations, residual, delta device.Buffer, cache device.Cache, cacheLayer int) {
	d := m.device
	d.AddNorm(m.normed, a.input, residual, delta, l.attentionNorm)
	m.linear(a.qkv, m.normed, &l.qkv)
	d.RotateStore(m.rotated, a.qkv, m.angles, l.queryNorm, l.keyNorm, cache, cacheLayer)
	d.Attend(a.attended, m.rotated, cache, cacheLayer)
}

// attentionOut is the output projection. It ends the block, whose output is a.input + m.delta.
func (m *core) attentionOut(l *layer, a *activations) { m.linear(m.delta, a.attended, &l.out) }

// attentionBackward takes dResidual from the block's output to its input.
// What is cheap is recomputed, and each buffer then becomes its own gradient.
func (p *Pass) attentionBackward(l *layer, a *activations) {
	d := p.device
	d.KeepAttended(a.attended)
	p.linearBackward(a.attended, p.dResidual, &l.out)
	d.RotateStore(p.rotated, a.qkv, p.angles, l.queryNorm, l.keyNorm, p.cache, 0)
	d.AttendBackward(p.rotated, a.attended, p.cache)
	d.RotateBackward(p.rotated, a.qkv, p.angles, l.queryNorm, l.keyNorm, p.config.CacheShape)
	d.AddNorm(p.normed, a.input, a.input, nil, l.attentionNorm)
	p.linearBackward(p.normed, p.rotated, &l.qkv)
	d.NormBackward(p.dResidual, a.input, p.normed, l.attentionNorm)
}
