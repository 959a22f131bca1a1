package cpu

import (
	"math"

	"treepo/internal/device"
	"treepo/internal/device/cpu/kernel"
)

// projectBackwardInt8 is projectBackward for an int8 matrix. Each pass has scales of its own, and is far too short for
// its sums to overflow, however large the vocabulary or the micro-batch.
func (d *Device) projectBackwardInt8(x, dy *buffer, weight *matrix) {
	if weight.slots[device.Gradient] != nil {
		rows := kernel.PadInt8(ceil(x.rows, ceil(x.rows, passRows)))
		for first := 0; first < x.rows; first += rows {
			n := min(rows, x.rows-first)
			d.addWeightGradientInt8(weight, x.slice(first, n), dy.slice(first, n))
		}
	}
	d.flipInt8(weight)
	for first := 0; first < dy.stride; first += passOutputs {
		d.packRows(dy, first, min(passOutputs, dy.stride-first), true)
		d.multiply(d.flippedPass(weight, first), x.output(first > 0), nil)
	}
	x.clearPadding()
}

// addWeightGradientInt8 adds the transpose of x times dy. The terms are the rows.
func (d *Device) addWeightGradientInt8(weight *matrix, x, dy buffer) {
	xFactors, dyFactors := d.balance(x, dy)
	op := &d.matmul
	op.shape(d.kernels, d.workers, x.stride, x.rows, true)
	op.packed = grown(op.packed, op.cut(kernel.Block))
	right := panels{count: weight.panels(), stride: kernel.Int8PanelSize(x.rows)}
	d.back.panels = grown(d.back.panels, right.count*right.stride)
	right.data = d.back.panels
	columns := func(b buffer, block int, factors []float32) kernel.Columns {
		return kernel.Columns{Data: b.data[block*kernel.Block:], Stride: b.stride, Terms: b.rows, Factors: factors}
	}
	d.inGroups(op.tiles+right.count, 1, func(i, worker int) {
		if q, p := &d.workers[worker].quantizer, i-op.tiles; p < 0 {
			op.int8Tile(i).PackColumns(q, columns(x, i, xFactors))
		} else {
			q.Panel(d.kernels, right.data[p*right.stride:], columns(dy, p, dyFactors))
		}
	})
	d.multiply(right, output{weight.slots[device.Gradient], kernel.Block, weight.panelSize(), true}, nil)
}

// balance returns a factor for each row of x and for each row of dy. They leave each token's product as it is, and
// give its two rows the same magnitude. Otherwise a token with huge activations and a tiny gradient, as a sequence's
// first token has, would set the scales, and its rounding errors would drown the other tokens.
func (d *Device) balance(x, dy buffer) (xFactors, dyFactors []float32) {
	n := kernel.PadInt8(x.rows)
	d.back.partials = grown(d.back.partials, 2*n)
	clear(d.back.partials)
	xFactors, dyFactors = d.back.partials[:n], d.back.partials[n:]
	d.inGroups(x.rows, 4*cheapRows, func(r, _ int) {
		xTop, dyTop := d.kernels.Magnitude(x.padded(r)), d.kernels.Magnitude(dy.padded(r))
		if min(xTop, dyTop) < 0x1p-56 { // the product is 0, or NaN if the other row is not finite
			return
		}
		factor := math.Sqrt(float64(dyTop) / float64(xTop))
		xFactors[r], dyFactors[r] = float32(factor), float32(1/factor)
	})
	return xFactors, dyFactors
}

// flippedPass returns the int8 panels of a weight's inputs, whose terms are the outputs of the pass from first on.
func (d *Device) flippedPass(weight *matrix, first int) panels {
	count := ceil(weight.inputs, kernel.Block)
	return panels{
		d.back.flippedData[first/passOutputs*count*kernel.Int8PanelSize(passOutputs):], count,
		kernel.Int8PanelSize(min(passOutputs, weight.outputs-first)),
	}
}

// flipInt8 quantizes a weight's bf16 along its outputs, for flippedPass. Like flip, it keeps the last one.
func (d *Device) flipInt8(weight *matrix) {
	if d.back.flipped == weight {
		return
	}
	passes, count := ceil(weight.outputs, passOutputs), ceil(weight.inputs, kernel.Block)
	d.back.flipped = weight
	d.back.flippedData = grown(d.back.flippedData, passes*count*kernel.Int8PanelSize(min(passOutputs, weight.outputs)))
	d.inGroups(passes*count, 1, func(i, worker int) {
		w, first, block := &d.workers[worker], i/count*passOutputs, i%count
		strip := w.quantizer.Strip(kernel.Pad(min(passOutputs, weight.outputs-first)))
		w.strip = grown(w.strip, square)
		for p := range strip.Terms / kernel.Block {
			d.kernels.WidenPanel(w.strip, weight.panel(first/kernel.Block + p)[block*square:][:square])
			d.kernels.Transpose(strip.Data[p*square:], kernel.Block, w.strip, kernel.Block, kernel.Block)
		}
		pass := d.flippedPass(weight, first)
		w.quantizer.Panel(d.kernels, pass.data[block*pass.stride:], strip)
	})
}
