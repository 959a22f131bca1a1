package cpu

import (
	"treepo/internal/device"
	"treepo/internal/device/cpu/kernel"
	"treepo/internal/sys/exact"
)

// The operations that treat each row by itself.

// cheapRows is how many rows make a task worth handing to another thread.
const cheapRows = 4

type rowOp interface{ row(r, worker int) }

type rowTasks struct {
	op            rowOp
	rows, perTask int
	matmul        *matmulOp // packs each row once op has written it; or nil
}

func (d *Device) eachRow(rows, perTask int, op rowOp) {
	d.rows = rowTasks{op, rows, perTask, nil}
	d.pool.do(ceil(rows, perTask), &d.rows)
}

// eachRowOfLeft runs an operation whose result is the left side of the next matmul, and packs each row
// while it is in the L1 cache. That matmul then starts at once.
func (d *Device) eachRowOfLeft(dst *buffer, op rowOp) {
	if dst.rows == 0 {
		return
	}
	d.rows = rowTasks{op, dst.rows, cheapRows, d.shapeMatmul(dst.rows, dst.stride, dst.forInt8)}
	d.matmul.src, d.matmul.firstTerm = dst, 0
	d.pool.do(ceil(dst.rows, cheapRows), &d.rows)
	dst.packedBy = d.pool.jobs
}

func (t *rowTasks) run(task, worker int) {
	for r := task * t.perTask; r < min(t.rows, (task+1)*t.perTask); r++ {
		t.op.row(r, worker)
		if t.matmul != nil {
			t.matmul.row(r, worker)
		}
	}
}

// Embed implements [device.Device].
func (d *Device) Embed(dst device.Buffer, table device.Matrix) {
	rows := d.batch.Rows
	d.embed = embedOp{d.kernels, d.workers, written(dst, len(rows)), table.(*matrix), rows}
	d.eachRow(len(rows), cheapRows, &d.embed)
}

type embedOp struct {
	kernels *kernel.Set
	workers []workerScratch
	dst     *buffer
	table   *matrix
	rows    []device.Row
}

func (op *embedOp) row(r, worker int) {
	token := int(op.rows[r].Token)
	if op.table.isInt8() {
		op.workers[worker].dequantize(op.kernels, op.dst.row(r), op.table, token)
	} else {
		op.table.widen(op.dst.row(r), token)
	}
}

// Angles implements [device.Device].
func (d *Device) Angles(dst device.Buffer, frequencies device.Vector, gain float32) {
	rows := d.batch.Rows
	d.angles = anglesOp{written(dst, len(rows)), served(frequencies), gain, rows}
	d.eachRow(len(rows), cheapRows, &d.angles)
}

type anglesOp struct {
	dst         *buffer
	frequencies []float32
	gain        float32
	rows        []device.Row
}

func (op *anglesOp) row(r, _ int) {
	dst := op.dst.row(r)
	for i, f := range op.frequencies {
		// The angle is rounded to float32 first, as it was when the model was trained.
		sin, cos := exact.Sincos(float64(float32(op.rows[r].Position) * f))
		dst[i], dst[len(op.frequencies)+i] = float32(cos)*op.gain, float32(sin)*op.gain
	}
}

// Gather implements [device.Device].
func (d *Device) Gather(dst, src device.Buffer) {
	gather(dst, src.(*buffer), d.batch.SampleRequests)
}

func gather(dst device.Buffer, src *buffer, requests []device.SampleRequest) {
	rows := 0
	for i := range requests {
		if !requests[i].SameRow {
			rows++
		}
	}
	out, row := written(dst, rows), 0
	for i := range requests {
		if !requests[i].SameRow {
			copy(out.padded(row), src.padded(int(requests[i].Row)))
			row++
		}
	}
}

// Splice implements [device.Device].
func (d *Device) Splice(dst, src device.Buffer, s device.Span) {
	x := src.(*buffer)
	d.splice = spliceOp{d.kernels, written(dst, x.rows), x, s}
	d.eachRow(x.rows, 16*cheapRows, &d.splice)
}

type spliceOp struct {
	kernels  *kernel.Set
	dst, src *buffer
	device.Span
}

func (op *spliceOp) row(r, _ int) {
	for i := range 1 + op.Repeats {
		dst := op.dst.row(r)[op.To+i*op.ToStep:][:op.Columns]
		if !op.Add {
			clear(dst)
		}
		op.kernels.Blend(dst, op.src.row(r)[op.From+i*op.FromStep:][:op.Columns], 1, op.Scale)
	}
}
