//go:build !fullprecision

package cpu

import (
	"treepo/internal/device"
	"treepo/internal/device/cpu/kernel"
)

var _ device.BF16Importer = (*Device)(nil)

// ImportBF16 implements [device.BF16Importer].
func (d *Device) ImportBF16(p device.Parameter, first int, raw []byte) bool {
	m, ok := p.(*matrix)
	if !ok || m.inputs%(2*kernel.Block) != 0 || first%m.panelSize() != 0 || len(raw)%(2*m.panelSize()) != 0 {
		return false
	}
	d.back.flipped = nil
	size := 2 * m.panelSize()
	d.inGroups(len(raw)/size, 1, func(i, worker int) {
		p, w := first/m.panelSize()+i, &d.workers[worker]
		bf16 := w.bf16Panel(m, p)
		d.kernels.PackOutputs(bf16, raw[i*size:][:size])
		if m.isInt8() {
			w.quantize(d.kernels, m.int8Panel(p), bf16)
		}
	})
	return true
}
