package parallel

import "treepo/internal/device"

// GroupedLinear implements [device.Experts]. Each rank has the same rows of every expert.
func (t *Tensor) GroupedLinear(dst, src device.Buffer, experts []device.Matrix, r device.Routes) {
	first := t.matrix(experts[0])
	if first == nil {
		t.Device.GroupedLinear(dst, src, experts, r)
		return
	}
	own := make([]device.Matrix, len(experts))
	for e, m := range experts {
		own[e] = t.matrix(m).own
	}
	t.gather(dst, t.Rows(src), first.spans, 1, func(part device.Buffer) { t.Device.GroupedLinear(part, src, own, r) })
}
