package model

import (
	"fmt"

	"treepo/internal/device"
)

// experts are a mixture of small MLPs, of which a router picks some for each token.
type experts struct {
	layer       int
	router      device.Projection
	gateUp, out projection
}

const (
	logitsBuffer       bufferName = "router logits"
	routedBuffer       bufferName = "routed"
	routedGateUpBuffer bufferName = "routed gate, up"
	routedInnerBuffer  bufferName = "routed inner"
)

func (b *experts) layOut(w *Weights, prefix string) {
	c := w.config
	w.addSmallMatrix(&b.router.Weight, Tensor{prefix + "mlp.gate.weight", []int{c.Router.Experts, c.Hidden}})
	var prefixes []string
	for e := range c.Router.Experts {
		prefixes = append(prefixes, fmt.Sprintf("%smlp.experts.%d.", prefix, e))
	}
	b.gateUp.routed, b.out.routed = true, true
	w.addStack(&b.gateUp, prefixes, c.Hidden, part{"gate_proj", c.expertInner}, part{"up_proj", c.expertInner})
	w.addStack(&b.out, prefixes, c.expertInner, part{"down_proj", c.Hidden})
}

func (*experts) buffers(c *Config) []bufferSpec {
	return []bufferSpec{
		{name: routedGateUpBuffer, columns: 2 * c.expertInner, routed: true, kept: true},
		{name: logitsBuffer, columns: c.Router.Experts, kept: true},
		{name: routedBuffer, columns: c.Hidden, routed: true},
		{name: routedInnerBuffer, columns: c.expertInner, routed: true},
	}
}

func (b *experts) up(m *core, a buffers) {
	m.routes = m.layerRoutes[b.layer]
	m.device.Linear(a[logitsBuffer], m.normed, b.router)
	m.device.Route(m.routes, a[logitsBuffer])
	m.device.Dispatch(a[routedBuffer], m.normed, m.routes)
	m.linear(a[routedGateUpBuffer], a[routedBuffer], &b.gateUp)
}

func (b *experts) down(m *core, a buffers, dst device.Buffer) {
	m.gated(a[routedBuffer], a[routedInnerBuffer], a[routedGateUpBuffer], m.config.activation, &b.out)
	m.device.Combine(dst, a[routedBuffer], m.routes)
}

func (b *experts) backward(m *core, a buffers, dOut device.Buffer) {
	d, routed, inner, gateUp := m.device, a[routedBuffer], a[routedInnerBuffer], a[routedGateUpBuffer]
	m.routes = m.layerRoutes[b.layer]
	d.Route(m.routes, a[logitsBuffer])
	m.gated(routed, inner, gateUp, m.config.activation, &b.out)
	d.CombineBackward(routed, dOut, a[logitsBuffer], m.routes)
	m.linearBackward(inner, routed, &b.out)
	d.GLUBackward(gateUp, inner, m.config.activation)
	d.Dispatch(routed, m.normed, m.routes)
	m.linearBackward(routed, gateUp, &b.gateUp)
	d.LinearBackward(m.normed, a[logitsBuffer], b.router)
	d.DispatchBackward(m.normed, routed, m.routes)
}

// RoutesPerToken returns how many experts [Model.ReadRoutes] gives for a row, or 0 if the model has none.
func (c *Config) RoutesPerToken() int { return c.Layers * c.Router.TopK }

// ReadRoutes writes the routed experts of each row r of the last, finished step into row(r), as [layer][TopK] with the
// likeliest first. It leaves the entries of dense layers unchanged.
func (m *Model) ReadRoutes(row func(r int) []uint16) {
	topK := m.config.Router.TopK
	for layer, routes := range m.layerRoutes {
		if routes == nil {
			continue
		}
		chosen := m.device.ReadRoutes(routes)
		for r := range len(chosen) / topK {
			dst := row(r)[layer*topK:]
			for i, expert := range chosen[r*topK:][:topK] {
				dst[i] = uint16(expert)
			}
		}
	}
}
