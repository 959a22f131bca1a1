package cpu

import (
	"treepo/internal/device"
	"treepo/internal/device/cpu/kernel"
)

// GELU's tanh form is x * sigmoid(x * (geluLinear + geluCubic * x^2)).
const (
	geluLinear = 1.5957691216057308 // the root of 8/pi
	geluCubic  = 0.044715 * geluLinear
)

// GLU implements [device.Device].
func (d *Device) GLU(dst, gateUp device.Buffer, a device.Activation) {
	src := gateUp.(*buffer)
	d.glu = gluOp{d.kernels, written(dst, src.rows), src, a}
	d.eachRowOfLeft(d.glu.dst, &d.glu)
}

type gluOp struct {
	kernels    *kernel.Set
	dst, src   *buffer
	activation device.Activation
}

func (op *gluOp) row(r, _ int) {
	k, dst, x := op.kernels, op.dst.row(r), op.src.row(r)
	gate, up := x[:len(x)/2], x[len(x)/2:]
	switch op.activation {
	case device.SiLU:
		k.SwiGLU(dst, gate, up)
	case device.GELU:
		geluSigmoid(k, dst, gate)
		k.Scale(dst, dst, gate, 1)
		k.Scale(dst, dst, up, 1)
	case device.Sigmoid:
		k.Sigmoid(dst, gate)
		k.Scale(dst, dst, up, 1)
	}
}

// geluSigmoid writes GELU(x) / x.
func geluSigmoid(k *kernel.Set, dst, x []float32) {
	k.Scale(dst, x, x, 1)
	k.Slope(dst, x, dst, geluCubic, geluLinear)
	k.Sigmoid(dst, dst)
}

// GLUBackward implements [device.Training].
func (d *Device) GLUBackward(gateUp, dOut device.Buffer, a device.Activation) {
	k, src, dOuts := d.kernels, gateUp.(*buffer), dOut.(*buffer)
	d.inGroups(src.rows, cheapRows, func(r, worker int) {
		x, dy, w := src.row(r), dOuts.row(r), &d.workers[worker]
		gate, up := x[:len(dy)], x[len(dy):]
		if a == device.SiLU {
			k.SwiGLUBackward(gate, up, dy)
			return
		}
		w.row, w.strip = grown(w.row, len(dy)), grown(w.strip, len(dy))
		value, slope := w.row, w.strip
		if a == device.Sigmoid {
			k.Sigmoid(value, gate)
			k.Slope(slope, value, value, -1, 1)
		} else {
			geluSigmoid(k, value, gate)
			k.Scale(slope, gate, gate, 1)
			k.Slope(slope, gate, slope, 3*geluCubic, geluLinear)
			k.Slope(slope, slope, value, -1, 1)
			k.Slope(slope, value, slope, 1, 1)
			k.Scale(value, value, gate, 1)
		}
		k.Scale(gate, slope, up, 1)
		k.Scale(gate, gate, dy, 1)
		k.Scale(up, value, dy, 1)
	})
}
