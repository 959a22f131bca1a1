// Package model is the transformer: its config, its weights, and its forward pass
// as a list of device operations. One definition serves Llama, Qwen2 and Qwen3. It
// knows no kernel, no request and no page's owner.
package model

import (
	"errors"

	"treepo/internal/device"
)

// A Model holds the activations of a step.
type Model struct {
	device      device.Device
	vocabulary  device.Vocabulary
	frequencies device.Vector
	gain        float32

	angles, residual, normed, qkv, attended, delta, gateUp, inner device.Buffer
	pickedResidual, pickedAttended                                device.Buffer
}

// New makes room for batches of up to maxRows rows, and as many picks.
func New(d device.Device, c *Config, v device.Vocabulary, maxRows int) (*Model, error) {
	frequencies, err := d.NewVector(c.rope.frequencies(c.HeadDim))
	buffer := func(columns int) device.Buffer {
		b, failure := d.NewBuffer(maxRows, columns)
		err = errors.Join(err, failure)
		return b
	}
	queries := c.Heads * c.HeadDim
	m := &Model{
		device: d, vocabulary: v, frequencies: frequencies, gain: c.rope.gain(),
		angles: buffer(c.HeadDim), residual: buffer(c.Hidden), normed: buffer(c.Hidden),
		qkv: buffer(queries + 2*c.KVHeads*c.HeadDim), attended: buffer(queries), delta: buffer(c.Hidden),
		gateUp: buffer(2 * c.Intermediate), inner: buffer(c.Intermediate),
		pickedResidual: buffer(c.Hidden), pickedAttended: buffer(queries),
	}
	return m, err
}

// Forward enqueues a step: it stores the rows' keys and values and makes the picks.
// The device's Wait gives the draws.
func (m *Model) Forward(w *Weights, cache device.Cache, batch *device.Batch) {
	d := m.device
	d.Load(batch)
	d.CopyPages(cache)
	d.Angles(m.angles, m.frequencies, m.gain)
	d.Embed(m.residual, w.embedding)

	residual, attended, delta := m.residual, m.attended, device.Buffer(nil)
	for i := range w.layers {
		l := &w.layers[i]
		d.AddNorm(m.normed, residual, delta, l.attentionNorm)
		d.Linear(m.qkv, m.normed, l.qkv)
		d.RotateStore(m.qkv, m.angles, l.queryNorm, l.keyNorm, cache, i)
		d.Attend(attended, m.qkv, cache, i)
		if i == len(w.layers)-1 {
			// The cache is complete: only the picked rows need to go on.
			d.Gather(m.pickedResidual, residual)
			d.Gather(m.pickedAttended, attended)
			residual, attended = m.pickedResidual, m.pickedAttended
		}
		d.Linear(m.delta, attended, l.out)

		d.AddNorm(m.normed, residual, m.delta, l.mlpNorm)
		d.Linear(m.gateUp, m.normed, l.gateUp)
		d.SwiGLU(m.inner, m.gateUp)
		d.Linear(m.delta, m.inner, l.down)
		delta = m.delta
	}
	d.AddNorm(m.normed, residual, delta, w.norm)
	d.Sample(m.normed, w.head, m.vocabulary)
}
