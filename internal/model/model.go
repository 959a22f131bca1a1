// Package model is the transformer: its config, its weights, and its forward and
// backward passes as lists of device operations. One definition serves Llama, Qwen2 and
// Qwen3. It knows no kernel, no request and no page's owner.
package model

import (
	"cmp"

	"treepo/internal/device"
)

// core is what sampling and training have in common: the halves of a layer, and the
// buffers that no layer keeps.
type core struct {
	device      device.Device
	config      *Config
	vocabulary  device.Vocabulary
	frequencies device.Vector
	maxRows     int
	err         error // the first failure to allocate

	angles, normed, rotated, inner, delta device.Buffer
}

// activations are what a layer's backward pass needs of its forward pass.
type activations struct {
	input, middle         device.Buffer // the residual stream, before attention and before the MLP
	qkv, attended, gateUp device.Buffer
}

func newCore(d device.Device, c *Config, v device.Vocabulary, maxRows int) core {
	m := core{device: d, config: c, vocabulary: v, maxRows: maxRows}
	m.frequencies, m.err = d.NewVector(c.rope.frequencies(c.HeadDim))
	m.angles, m.normed, m.rotated = m.buffer(c.HeadDim), m.buffer(c.Hidden), m.buffer(c.qkvWidth())
	m.inner, m.delta = m.buffer(c.Intermediate), m.buffer(c.Hidden)
	return m
}

func (c *Config) queryWidth() int { return c.Heads * c.HeadDim }
func (c *Config) qkvWidth() int   { return (c.Heads + 2*c.KVHeads) * c.HeadDim }

func (m *core) buffer(columns int) device.Buffer {
	b, err := m.device.NewBuffer(m.maxRows, columns)
	m.err = cmp.Or(m.err, err)
	return b
}

func (m *core) embed(dst device.Buffer, w *Weights, batch *device.Batch) {
	m.device.Load(batch)
	m.device.Angles(m.angles, m.frequencies, m.config.rope.gain())
	m.device.Embed(dst, w.embedding)
}

// attention takes a layer from its input, residual + delta, to its heads' outputs.
func (m *core) attention(l *layer, a *activations, residual, delta device.Buffer, cache device.Cache, cacheLayer int) {
	d := m.device
	d.AddNorm(m.normed, a.input, residual, delta, l.attentionNorm)
	m.linear(a.qkv, m.normed, &l.qkv)
	d.RotateStore(m.rotated, a.qkv, m.angles, l.queryNorm, l.keyNorm, cache, cacheLayer)
	d.Attend(a.attended, m.rotated, cache, cacheLayer)
}

// mlpUp goes on as far as the MLP's wide activations.
func (m *core) mlpUp(l *layer, a *activations) {
	d := m.device
	m.linear(m.delta, a.attended, &l.out)
	d.AddNorm(m.normed, a.middle, a.input, m.delta, l.mlpNorm)
	m.linear(a.gateUp, m.normed, &l.gateUp)
}

// mlpDown ends the layer, whose output is a.middle + m.delta.
func (m *core) mlpDown(l *layer, a *activations) {
	m.device.SwiGLU(m.inner, a.gateUp)
	m.linear(m.delta, m.inner, &l.down)
}

// A Model runs the steps of sampling. All its layers share one set of activations.
type Model struct {
	core
	all, sampled activations
}

// New makes room for batches of up to maxRows rows, and as many sample requests.
func New(d device.Device, c *Config, v device.Vocabulary, maxRows int) (*Model, error) {
	m := &Model{core: newCore(d, c, v, maxRows)}
	gateUp := m.buffer(2 * c.Intermediate)
	for _, a := range []*activations{&m.all, &m.sampled} {
		residual := m.buffer(c.Hidden)
		*a = activations{residual, residual, m.rotated, m.buffer(c.queryWidth()), gateUp}
	}
	return m, m.err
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
		m.mlpUp(l, a)
		m.mlpDown(l, a)
		delta = m.delta
	}
	d.AddNorm(m.normed, a.middle, a.middle, delta, w.norm)
	d.Sample(m.normed, w.head, m.vocabulary)
}
