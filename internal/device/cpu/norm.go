package cpu

import (
	"math"

	"treepo/internal/device"
	"treepo/internal/device/cpu/kernel"
)

// A norm is a [device.Norm] with its offset added. It has no factors where that has no weight.
type norm struct {
	factors []float32
	epsilon float32
}

// normOf may use one of the device's two lists of factors, until the next operation.
func (d *Device) normOf(n device.Norm, list int) norm {
	weight := served(n.Weight)
	if weight == nil || n.Offset == 0 {
		return norm{weight, n.Epsilon}
	}
	d.factors[list] = grown(d.factors[list], len(weight))
	for i, w := range weight {
		d.factors[list][i] = w + n.Offset
	}
	return norm{d.factors[list], n.Epsilon}
}

func (n norm) apply(k *kernel.Set, dst, x []float32) { k.Scale(dst, x, n.factors, n.inverseRMS(k, x)) }

func (n norm) inverseRMS(k *kernel.Set, x []float32) float32 {
	return float32(1 / math.Sqrt(float64(float32(k.Dot(x, x)/float32(len(x)))+n.epsilon)))
}

// backward replaces dy by the gradient of x, and adds to dWeight.
func (n norm) backward(k *kernel.Set, dy, x, dWeight, scratch []float32) {
	inverse := n.inverseRMS(k, x)
	k.Scale(scratch, x, dy, inverse)
	k.Add(dWeight, scratch)
	k.Scale(dy, dy, n.factors, inverse)
	k.Blend(dy, x, 1, -k.Dot(dy, x)*inverse*inverse/float32(len(x)))
}

// AddNorm implements [device.Device].
func (d *Device) AddNorm(dst, sum, residual, delta device.Buffer, n device.Norm) {
	src := residual.(*buffer)
	added, _ := delta.(*buffer)
	d.addNorm = addNormOp{d.kernels, written(dst, src.rows), written(sum, src.rows), src, added, d.normOf(n, 0)}
	d.eachRowOfLeft(d.addNorm.dst, &d.addNorm)
}

type addNormOp struct {
	kernels                   *kernel.Set
	dst, sum, residual, delta *buffer
	norm                      norm
}

func (op *addNormOp) row(r, _ int) {
	x := op.sum.row(r)
	if op.sum != op.residual {
		copy(x, op.residual.row(r))
	}
	if op.delta != nil {
		op.kernels.Add(x, op.delta.row(r))
	}
	op.norm.apply(op.kernels, op.dst.row(r), x)
}

// NormBackward implements [device.Training].
func (d *Device) NormBackward(dSum, sum, dOut device.Buffer, n device.Norm) {
	total, x, dy, norm := dSum.(*buffer), sum.(*buffer), dOut.(*buffer), d.normOf(n, 0)
	d.sumRows(x.rows, x.columns, vectorSlot(n.Weight, device.Gradient), func(r int, dWeight, scratch []float32) {
		norm.backward(d.kernels, dy.row(r), x.row(r), dWeight, scratch)
		d.kernels.Add(total.row(r), dy.row(r))
	})
}

// HeadNorm implements [device.Device].
func (d *Device) HeadNorm(dst, src device.Buffer, n device.Norm) {
	x := src.(*buffer)
	d.headNorm = headNormOp{d.kernels, written(dst, x.rows), x, d.normOf(n, 0)}
	d.eachRow(x.rows, cheapRows, &d.headNorm)
}

type headNormOp struct {
	kernels  *kernel.Set
	dst, src *buffer
	norm     norm
}

func (op *headNormOp) row(r, _ int) {
	for at, dim := 0, len(op.norm.factors); at < op.src.columns; at += dim {
		op.norm.apply(op.kernels, op.dst.row(r)[at:], op.src.row(r)[at:][:dim])
	}
}

// HeadNormBackward implements [device.Training].
func (d *Device) HeadNormBackward(src, dOut device.Buffer, n device.Norm) {
	x, dy, norm := src.(*buffer), dOut.(*buffer), d.normOf(n, 0)
	dim := len(norm.factors)
	d.sumRows(x.rows, dim, vectorSlot(n.Weight, device.Gradient), func(r int, dWeight, head []float32) {
		for at := 0; at < x.columns; at += dim {
			copy(head, x.row(r)[at:])
			dx, inverse := x.row(r)[at:][:dim], norm.inverseRMS(d.kernels, head)
			d.kernels.Scale(dx, head, dy.row(r)[at:], inverse)
			d.kernels.Add(dWeight, dx)
			d.kernels.Scale(dx, dy.row(r)[at:][:dim], norm.factors, inverse)
			d.kernels.Blend(dx, head, 1, -d.kernels.Dot(dx, head)*inverse*inverse/float32(dim))
		}
	})
}
