// Package model is the transformer: its config, its weights, and its forward and
// backward passes as lists of device operations. One definition serves Llama, Qwen2 and
// Qwen3. It knows no kernel, no request and no page's owner.
package model

import (
	"treepo/internal/device"
)

// core is what sampling and training have in common: the blocks of a layer, and the buffers that no layer keeps.
type core struct {
	device      device.Device
	config      *Config
	vocabulary  device.Vocabulary
	frequencies device.Vector

	angles, normed, rotated, inner, delta device.Buffer
}

// activations are what a layer's backward pass needs of its forward pass.
type activations struct {
	input, middle         device.Buffer // the residual stream, before attention and before the MLP
	qkv, attended, gateUp device.Buffer
}

// A bufferSpec is a buffer to allocate, or to count: [rows, columns] of float32.
type bufferSpec struct {
	into    *device.Buffer
	columns int
}

func (m *core) buffers() []bufferSpec {
	c := m.config
	return []bufferSpec{
		{&m.angles, c.HeadDim}, {&m.normed, c.Hidden}, {&m.rotated, c.qkvWidth()},
		{&m.inner, c.Intermediate}, {&m.delta, c.Hidden},
	}
}

func (m *core) allocate(buffers []bufferSpec, maxRows int) (err error) {
	m.frequencies, err = m.device.NewVector(m.config.rope.frequencies(m.config.HeadDim))
	for i := 0; err == nil && i < len(buffers); i++ {
		*buffers[i].into, err = m.device.NewBuffer(maxRows, buffers[i].columns)
	}
	return err
}

func (c *Config) queryWidth() int { return c.Heads * c.HeadDim }
func (c *Config) qkvWidth() int   { return (c.Heads + 2*c.KVHeads) * c.HeadDim }

func (m *core) embed(dst device.Buffer, w *Weights, batch *device.Batch) {
	m.device.Load(batch)
	m.device.Angles(m.angles, m.frequencies, m.config.rope.gain())
	m.device.Embed(dst, w.embedding)
}

// A Model runs the steps of sampling. All its layers share one set of activations.
type Model struct {
	core
	all, sampled activations
}

// New makes room for batches of up to maxRows rows, and as many sample requests.
func New(d device.Device, c *Config, v device.Vocabulary, maxRows int) (*Model, error) {
	m := &Model{core: core{device: d, config: c, vocabulary: v}}
	all, sampled := &m.all, &m.sampled
	err := m.allocate(append(m.buffers(), []bufferSpec{
		{&all.gateUp, 2 * c.Intermediate},
		{&all.input, c.Hidden}, {&all.attended, c.queryWidth()},
		{&sampled.input, c.Hidden}, {&sampled.attended, c.queryWidth()},
	}...), maxRows)
	for _, a := range []*activations{all, sampled} {
		a.middle, a.qkv, a.gateUp = a.input, m.rotated, all.gateUp
	}
	return m, err
}

// Forward enqueues a step: it stores the rows' keys and values and makes the sample requests.
// The device's Wait gives the results.
func (m *Model) Forward(w *Weights, cache device.Cache, batch *device.Batch) {
	d, a, delta := m.device, &m.all, device.Buffer(nil)
	m.embed(a.input, w, batch)
	d.CopyPages(cache)
	for i := range w.layers {
		l := &w.layers[i]
		m.attention(l, a, a.middle, delta, cache, i)
		if i == len(w.layers)-1 {
			// The cache is complete: only the sampled rows need to go on.
			d.Gather(m.sampled.input, a.input)
			d.Gather(m.sampled.attended, a.attended)
			a = &m.sampled
		}
		m.attentionOut(l, a)
		m.mlpUp(l, a)
		m.mlpDown(l, a)
		delta = m.delta
	}
	d.AddNorm(m.normed, a.middle, a.middle, delta, w.norm)
	d.Sample(m.normed, w.head, m.vocabulary)
}
