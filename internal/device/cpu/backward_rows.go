package cpu

import (
	"treepo/internal/device"
	"treepo/internal/device/cpu/kernel"
)

// RotateBackward implements [device.Training].
func (d *Device) RotateBackward(
	dOut, qkv, angles device.Buffer, queryNorm, keyNorm device.Norm, shape device.CacheShape,
) {
	dy, x, dim := dOut.(*buffer), qkv.(*buffer), shape.HeadDim
	turns, _ := angles.(*buffer)
	heads := func(from, to int, n device.Norm) {
		norm := d.normOf(n, 0)
		d.sumRows(x.rows, dim, vectorSlot(n.Weight, device.Gradient), func(r int, dWeight, scratch []float32) {
			for h := from; h < to; h++ {
				head := dy.row(r)[h*dim:][:dim]
				if turns != nil { // with its halves exchanged, a rotation turns the other way
					half := turns.columns / 2
					d.kernels.Rotate(head[half:2*half], head[:half], turns.row(r), turns.row(r)[half:])
				}
				if n.Weight != nil {
					norm.backward(d.kernels, head, x.row(r)[h*dim:][:dim], dWeight, scratch)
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
