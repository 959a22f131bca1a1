package model

// mlpUp runs the residual add and norm, and the gate/up matmul. a.gateUp is [rows, 2*Intermediate].
func (m *core) mlpUp(l *layer, a *activations) {
	m.device.AddNorm(m.normed, a.middle, a.input, m.delta, l.mlpNorm)
	m.linear(a.gateUp, m.normed, &l.gateUp)
}

// mlpDown runs SwiGLU and the down matmul. It ends the layer, whose output is a.middle + m.delta.
func (m *core) mlpDown(l *layer, a *activations) {
	m.device.SwiGLU(m.inner, a.gateUp)
	m.linear(m.delta, m.inner, &l.down)
}

// mlpBackward takes dResidual from the block's output to its input.
// What is cheap is recomputed, and each buffer then becomes its own gradient.
func (p *Pass) mlpBackward(l *layer, a *activations) {
	d := p.device
	d.SwiGLU(p.inner, a.gateUp)
	p.linearBackward(p.inner, p.dResidual, &l.down)
	d.SwiGLUBackward(a.gateUp, p.inner)
	d.AddNorm(p.normed, a.middle, a.middle, nil, l.mlpNorm)
	p.linearBackward(p.normed, a.gateUp, &l.gateUp)
	d.NormBackward(p.dResidual, a.middle, p.normed, l.mlpNorm)
}
