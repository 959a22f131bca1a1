package model

import (
	"cmp"

	"treepo/internal/device"
)

// Keep says what a [Pass] keeps of its forward half for its backward half.
type Keep int

// The choices.
const (
	KeepNothing Keep = iota // it only scores
	KeepInputs              // each layer's input, from which the rest is computed again
	KeepAll
)

// A Pass runs whole sequences forward and backward, by the sampler's own operations.
// A batch brings all the keys and values that it reads, so one layer of cache serves.
type Pass struct {
	core
	keep   Keep
	layers []activations
	cache  device.Cache

	output    device.Buffer // the residual stream after the last layer
	dResidual device.Buffer
	scalars   device.Buffer // what a scalar head gives each row
}

// NewPass makes room for batches of up to maxRows rows, in the first maxRows pages.
func NewPass(d device.Device, c *Config, v device.Vocabulary, maxRows int, keep Keep) (*Pass, error) {
	p := &Pass{core: newCore(d, c, v, maxRows), keep: keep, layers: make([]activations, c.Layers)}
	for i := range p.layers {
		if i == 0 || keep == KeepAll {
			p.layers[i] = activations{p.buffer(c.Hidden), p.buffer(c.Hidden), p.buffer(c.qkvWidth()), p.buffer(c.queryWidth()), p.buffer(2 * c.Intermediate)}
			continue
		}
		if p.layers[i] = p.layers[0]; keep == KeepInputs {
			p.layers[i].input = p.buffer(c.Hidden)
		}
	}
	p.output, p.dResidual = p.buffer(c.Hidden), p.buffer(c.Hidden)
	if c.Scalar {
		p.scalars = p.buffer(1)
	}
	shape := c.CacheShape
	shape.Layers = 1
	var err error
	p.cache, err = d.NewCache(shape, maxRows)
	return p, cmp.Or(p.err, err)
}

// Score runs a batch forward, and gives use the results of its sample requests, a slice at a time.
// A scalar head's output stands in the place of the log-prob.
func (p *Pass) Score(w *Weights, batch *device.Batch, use func(first int, samples []device.SampleResult)) error {
	if p.forward(w, batch); p.config.Scalar {
		return p.scoreScalars(w, batch, use)
	}
	return p.scoreTokens(w, batch, use)
}

func (p *Pass) forward(w *Weights, batch *device.Batch) {
	d := p.device
	residual, delta := p.layers[0].input, device.Buffer(nil)
	p.embed(residual, w, batch)
	for i := range w.layers {
		l, a := &w.layers[i], &p.layers[i]
		p.attention(l, a, residual, delta, p.cache, 0)
		p.mlpUp(l, a)
		p.mlpDown(l, a)
		residual, delta = a.middle, p.delta
	}
	d.AddNorm(p.normed, p.output, residual, delta, w.norm)
}

func (p *Pass) scoreScalars(w *Weights, batch *device.Batch, use func(first int, samples []device.SampleResult)) error {
	p.device.Linear(p.scalars, p.normed, w.score)
	scalars := p.device.Read(p.scalars)
	if _, err := p.device.Wait(); err != nil {
		return err
	}
	samples := make([]device.SampleResult, len(batch.SampleRequests))
	for i, request := range batch.SampleRequests {
		samples[i].Logprob = scalars[request.Row]
	}
	use(0, samples)
	return nil
}

func (p *Pass) scoreTokens(w *Weights, batch *device.Batch, use func(first int, samples []device.SampleResult)) error {
	d := p.device
	d.Clear(p.delta)
	requests, headRows := len(batch.SampleRequests), d.Sizes().HeadRows
	slices := (requests + headRows - 1) / headRows
	for i := range slices {
		from, to := requests*i/slices, requests*(i+1)/slices
		d.Score(p.normed, w.head, p.vocabulary, from, to)
		samples, err := d.Wait()
		if err != nil {
			return err
		}
		use(from, samples)
	}
	return nil
}

// ForwardBackward runs a batch forward and backward, and adds to the weights' gradients. loss
// returns the loss gradients of a slice of the sample requests.
func (p *Pass) ForwardBackward(w *Weights, batch *device.Batch, loss func(first int, samples []device.SampleResult) []device.LossGrad) error {
	d, dNormed := p.device, p.delta
	err := p.Score(w, batch, func(first int, samples []device.SampleResult) {
		if !p.config.Scalar {
			d.ScoreBackward(dNormed, loss(first, samples))
			return
		}
		lossGrads := make([]float32, len(batch.Rows))
		for i, s := range loss(first, samples) {
			lossGrads[batch.SampleRequests[i].Row] = float32(s.Logprob)
		}
		d.Write(p.scalars, lossGrads)
		d.LinearBackward(p.normed, p.scalars, w.score)
		dNormed = p.normed
	})
	if err != nil {
		return err
	}
	d.Clear(p.dResidual)
	d.NormBackward(p.dResidual, p.output, dNormed, w.norm)
	for i := len(w.layers) - 1; i >= 0; i-- {
		l, a := &w.layers[i], &p.layers[i]
		if p.keep != KeepAll && i < len(w.layers)-1 {
			p.attention(l, a, a.input, nil, p.cache, 0)
			p.mlpUp(l, a)
		}
		p.layerBackward(l, a)
	}
	d.EmbedBackward(p.dResidual, w.embedding)
	_, err = d.Wait()
	return err
}

// layerBackward takes dResidual from a layer's output to its input. What is cheap to
// compute is computed again, and each buffer then becomes its own gradient.
func (p *Pass) layerBackward(l *layer, a *activations) {
	d := p.device
	d.SwiGLU(p.inner, a.gateUp)
	p.linearBackward(p.inner, p.dResidual, &l.down)
	d.SwiGLUBackward(a.gateUp, p.inner)
	d.AddNorm(p.normed, a.middle, a.middle, nil, l.mlpNorm)
	p.linearBackward(p.normed, a.gateUp, &l.gateUp)
	d.NormBackward(p.dResidual, a.middle, p.normed, l.mlpNorm)

	p.linearBackward(a.attended, p.dResidual, &l.out)
	d.RotateStore(p.rotated, a.qkv, p.angles, l.queryNorm, l.keyNorm, p.cache, 0)
	d.AttendBackward(p.rotated, a.attended, p.cache)
	d.RotateBackward(p.rotated, a.qkv, p.angles, l.queryNorm, l.keyNorm, p.config.CacheShape)
	d.AddNorm(p.normed, a.input, a.input, nil, l.attentionNorm)
	p.linearBackward(p.normed, p.rotated, &l.qkv)
	d.NormBackward(p.dResidual, a.input, p.normed, l.attentionNorm)
}
