package model

import (
	"slices"

	"treepo/internal/device"
)

// Keep says what a [Pass] keeps of its forward half for its backward half.
type Keep int

// The choices.
const (
	KeepNothing      Keep = iota // it only scores
	KeepInputs                   // each layer's input, from which the rest is computed again
	KeepInputsOnHost             // the same, in the host's memory
	KeepAll
)

// A Pass runs whole sequences forward and backward, by the sampler's own operations.
// A batch brings all the keys and values that it reads, so one layer of cache serves.
type Pass struct {
	// StageDone must be set for ForwardBackward, which calls it at the end of each of [Weights.Stages].
	StageDone func(stage int)

	core
	keep   Keep
	layers []activations
	onHost []device.Buffer // each layer's input, under KeepInputsOnHost
	cache  device.Cache
	pages  int

	output    device.Buffer // the residual stream after the last layer
	dResidual device.Buffer
	scalars   device.Buffer // what a scalar head gives each row
}

func (c *Config) layOutPass(keep Keep) *Pass {
	return &Pass{core: core{config: c}, keep: keep, layers: make([]activations, c.Layers)}
}

// passBuffers lists what [NewPass] allocates and [Config.PassBytes] sums.
func (p *Pass) passBuffers() []bufferSpec {
	c, specs := p.config, p.buffers()
	for i := range p.layers {
		switch a := &p.layers[i]; {
		case i == 0 || p.keep == KeepAll:
			specs = append(specs, []bufferSpec{
				{&a.input, c.Hidden}, {&a.middle, c.Hidden}, {&a.qkv, c.qkvWidth()},
				{&a.attended, c.queryWidth()}, {&a.gateUp, 2 * c.Intermediate},
			}...)
		case p.keep == KeepInputs:
			specs = append(specs, bufferSpec{&a.input, c.Hidden})
		}
	}
	specs = append(specs, bufferSpec{&p.output, c.Hidden}, bufferSpec{&p.dResidual, c.Hidden})
	if c.Scalar {
		specs = append(specs, bufferSpec{&p.scalars, 1})
	}
	return specs
}

// NewPass makes room for batches of up to maxRows rows, which number their pages from 0.
func NewPass(d device.Device, c *Config, v device.Vocabulary, maxRows int, keep Keep) (*Pass, error) {
	p := c.layOutPass(keep)
	p.device, p.vocabulary = d, v
	if err := p.allocate(p.passBuffers(), maxRows); err != nil {
		return nil, err
	}
	for i := 1; i < c.Layers && keep != KeepAll; i++ { // they share the first layer's other buffers
		input := p.layers[i].input
		p.layers[i] = p.layers[0]
		if keep == KeepInputs {
			p.layers[i].input = input
		}
	}
	if err := p.makeCache(passPages(d.Sizes(), maxRows)); err != nil || keep != KeepInputsOnHost {
		return p, err
	}
	d.Offload(true)
	defer d.Offload(false)
	for range c.Layers {
		input, err := d.NewBuffer(maxRows, c.Hidden)
		if err != nil {
			return nil, err
		}
		p.onHost = append(p.onHost, input)
	}
	return p, nil
}

// passPages returns the size of a new pass's cache. The host's memory costs nothing until it is touched,
// so there each row may have a page. Elsewhere the cache grows if a tree forks nearly that often.
func passPages(sizes device.Sizes, maxRows int) int {
	if sizes.OwnMemory {
		return maxRows/8 + 1
	}
	return maxRows
}

func (p *Pass) makeCache(pages int) (err error) {
	shape := p.config.CacheShape
	shape.Layers, p.pages = 1, pages
	p.cache, err = p.device.NewCache(shape, pages)
	return err
}

// PassBytes estimates the memory of a [Pass] over full batches: its buffers, and the
// scratch that the device grows for it.
func (c *Config) PassBytes(sizes device.Sizes, maxRows int, keep Keep) (buffers, scratch int64) {
	rows := int64(maxRows)
	for _, spec := range c.layOutPass(keep).passBuffers() {
		buffers += 4 * rows * int64(spec.columns)
	}
	inner, keysAndValues := int64(c.Intermediate), int64(2*c.KVHeads*c.HeadDim)
	const pageCopies = 4 // the cache, its transpose and its gradient, half empty
	scratch = 4 * rows * (inner + pageCopies*keysAndValues)
	if sizes.OwnMemory {
		// There the pass's cache counts whole, and a matmul's sides are rounded whole.
		buffers += 2 * int64(passPages(sizes, maxRows)) * device.PageSize * keysAndValues
		scratch += 2 * rows * (inner + 2*int64(c.queryWidth()))
	}
	if sizes.OwnMemory && keep != KeepNothing { // a gradient's transpose, and attention's output
		scratch += max(4*rows*inner, 2*int64(sizes.HeadRows*c.Vocabulary)) + 4*rows*int64(c.queryWidth())
	}
	if c.Scalar {
		return buffers, scratch
	}
	head := 4 * int64(sizes.HeadRows) * int64(c.Vocabulary)
	if keep != KeepNothing {
		head += head/2 + 2*int64(c.Vocabulary)*int64(c.Hidden)
	}
	return buffers, scratch + head
}

// Score runs a batch forward, and gives use the results of its sample requests, a slice at a time.
// A scalar head's output stands in the place of the log-prob.
func (p *Pass) Score(w *Weights, batch *device.Batch, use func(first int, samples []device.SampleResult)) error {
	if pages := int(slices.Max(batch.Pages)) + 1; pages > p.pages {
		if err := p.makeCache(max(pages, 2*p.pages)); err != nil {
			return err
		}
	}
	p.forward(w, batch)
	if p.config.Scalar {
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
		if p.onHost != nil && batch.Backward {
			d.Splice(p.onHost[i], a.input, device.Span{Columns: p.config.Hidden, Scale: 1})
		}
		p.attentionOut(l, a)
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
	parts := (requests + headRows - 1) / headRows
	for i := range parts {
		from, to := requests*i/parts, requests*(i+1)/parts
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
func (p *Pass) ForwardBackward(
	w *Weights, batch *device.Batch, loss func(first int, samples []device.SampleResult) []device.LossGrad,
) error {
	d, dNormed := p.device, p.delta
	batch.Backward = true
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
	p.StageDone(0)
	for i := len(w.layers) - 1; i >= 0; i-- {
		l, a := &w.layers[i], &p.layers[i]
		if p.keep != KeepAll && i < len(w.layers)-1 {
			if p.onHost != nil {
				d.Splice(a.input, p.onHost[i], device.Span{Columns: p.config.Hidden, Scale: 1})
			}
			p.attention(l, a, a.input, nil, p.cache, 0)
			p.attentionOut(l, a)
			p.mlpUp(l, a)
		}
		p.mlpBackward(l, a)
		p.attentionBackward(l, a)
		p.StageDone(len(w.layers) - i)
	}
	d.EmbedBackward(p.dResidual, w.embedding)
	p.StageDone(len(w.layers) + 1)
	_, err = d.Wait()
	return err
}
