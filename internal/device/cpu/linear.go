package cpu

import (
	"treepo/internal/device"
	"treepo/internal/device/cpu/kernel"
)

const (
	// bandWords bounds the rows that pass a panel together, so that they stay in the L2 cache.
	bandWords = 384 << 10 / 4
	// minBandTiles keeps a band of long rows tall enough to hide the reading of the weights.
	minBandTiles = 4
	// streamAhead is how many weights ahead a product of one tile prefetches.
	streamAhead = 2048
)

// Linear implements [device.Device].
func (d *Device) Linear(dst, src device.Buffer, p device.Projection) {
	x := src.(*buffer)
	d.project(written(dst, x.rows), x, p.Weight.(*matrix), vector(p.Bias))
}

// project cuts the rows into tiles and the tiles into bands. A task is one band
// times one panel; K is never cut, so no cut changes a sum.
func (d *Device) project(dst, src *buffer, weight *matrix, bias []float32) {
	if src.rows == 0 {
		return
	}
	op := &d.linear
	op.kernels, op.dst, op.src, op.weight, op.bias = d.kernels, dst, src, weight, bias
	op.tileRows = ceil(src.rows, ceil(src.rows, d.kernels.TileRows()))
	op.tiles = ceil(src.rows, op.tileRows)
	op.tileWords = d.kernels.OperandWords(op.tileRows, src.columns)
	op.bandTiles = ceil(op.tiles, ceil(op.tiles, max(minBandTiles, bandWords/op.tileWords)))
	op.packed = grown(op.packed, op.tiles*op.tileWords)
	d.eachRow(src.rows, op.tileRows, op)
	d.pool.do(ceil(op.tiles, op.bandTiles)*weight.panels(), op)
}

type linearOp struct {
	kernels  *kernel.Set
	dst, src *buffer
	weight   *matrix
	bias     []float32

	packed                                []uint32
	tiles, tileRows, tileWords, bandTiles int
}

func (op *linearOp) tile(t int) kernel.Operand {
	return op.kernels.Operand(op.packed[t*op.tileWords:], op.tileRows, op.src.columns)
}

// row rounds a row of the input into its tile.
func (op *linearOp) row(r int) { op.tile(r/op.tileRows).Pack(r%op.tileRows, op.src.padded(r)) }

func (op *linearOp) run(task, _ int) {
	w, dst := op.weight, op.dst
	p, first := task%w.panels(), task/w.panels()*op.bandTiles
	tiles, column := min(op.bandTiles, op.tiles-first), p*kernel.Block

	// One tile is bound by memory, and reads just ahead of itself. Several share the
	// fetching of the next panel.
	next := (p + 1) * w.panelSize()
	if tiles == 1 {
		next = p*w.panelSize() + streamAhead
	}
	ahead := w.data[min(next, len(w.data)):min(next+w.panelSize(), len(w.data))]

	for t := range tiles {
		top := (first + t) * op.tileRows
		rows := min(op.tileRows, dst.rows-top)
		out := kernel.Output{Data: dst.data[top*dst.stride+column:], Stride: dst.stride}
		op.tile(first+t).Multiply(0, rows, w.panel(p), out, ahead[len(ahead)*t/tiles:len(ahead)*(t+1)/tiles])
		if op.bias != nil {
			bias := op.bias[column:min(column+kernel.Block, len(op.bias))]
			for r := range rows {
				op.kernels.Add(out.Data[r*out.Stride:], bias)
			}
		}
	}
}
