package cpu

import (
	"treepo/internal/device"
	"treepo/internal/device/cpu/kernel"
)

// NormBackward implements [device.Training].
func (d *Device) NormBackward(dSum, sum, dOut device.Buffer, n device.Norm) {
	total, x, dy := dSum.(*buffer), sum.(*buffer), dOut.(*buffer)
	d.sumRows(x.rows, x.columns, vectorSlot(n.Weight, device.Gradient), func(r int, dWeight, scratch []float32) {
		normalizeBackward(d.kernels, dy.row(r), x.row(r), n, dWeight, scratch)
		d.kernels.Add(total.row(r), dy.row(r))
	})
}

// normalizeBackward replaces dy by the gradient of x, and adds to dWeight.
func normalizeBackward(k *kernel.Set, dy, x []float32, n device.Norm, dWeight, scratch []float32) {
	inverse := inverseRMS(k, x, n.Epsilon)
	k.Scale(scratch, x, dy, inverse)
	k.Add(dWeight, scratch)
	k.Scale(dy, dy, served(n.Weight), inverse)
	k.Blend(dy, x, 1, -k.Dot(dy, x)*inverse*inverse/float32(len(x)))
}

// SwiGLUBackward implements [device.Training].
func (d *Device) SwiGLUBackward(gateUp, dOut device.Buffer) {
	src, dy := gateUp.(*buffer), dOut.(*buffer)
	d.inGroups(src.rows, cheapRows, func(r, _ int) {
		x := src.row(r)
		d.kernels.SwiGLUBackward(x[:len(x)/2], x[len(x)/2:], dy.row(r))
	})
}

// RotateBackward implements [device.Training].
func (d *Device) RotateBackward(
	dOut, qkv, angles device.Buffer, queryNorm, keyNorm device.Norm, shape device.CacheShape,
) {
	dy, x, turns, dim := dOut.(*buffer), qkv.(*buffer), angles.(*buffer), shape.HeadDim
	heads := func(from, to int, n device.Norm) {
		d.sumRows(x.rows, dim, vectorSlot(n.Weight, device.Gradient), func(r int, dWeight, scratch []float32) {
			for h := from; h < to; h++ {
				head := dy.row(r)[h*dim:][:dim]
				// With its halves exchanged, a rotation turns the other way.
				d.kernels.Rotate(head[dim/2:], head[:dim/2], turns.row(r), turns.row(r)[dim/2:])
				if n.Weight != nil {
					normalizeBackward(d.kernels, head, x.row(r)[h*dim:][:dim], n, dWeight, scratch)
				}
			}
		})
	}
	heads(0, shape.Heads, queryNorm)
	heads(shape.Heads, shape.Heads+shape.KVHeads, keyNorm)
}

// EmbedBackward implements [device.Training]. A task owns a block of columns of every token.
func (d *Device) EmbedBackward(dOut device.Buffer, table device.Matrix) {
	dy, m := dOut.(*buffer), table.(*matrix)
	if m.slots[device.Gradient] == nil {
		return
	}
	d.inGroups(dy.stride/kernel.Block, 1, func(block, _ int) {
		first := block * kernel.Block
		for r, row := range d.batch.Rows {
			gradient := m.output(device.Gradient, int(row.Token))[first*kernel.Block:]
			for k, v := range dy.padded(r)[first:][:kernel.Block] {
				gradient[k*kernel.Block] += v
			}
		}
	})
}
