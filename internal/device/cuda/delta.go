package cuda

import (
	"slices"
	"strconv"

	"treepo/internal/device"
	"treepo/internal/device/cuda/driver"
)

// maxStateDim is the widest head of linear attention that the kernels take.
const maxStateDim = 128

type deltaScratch struct {
	mixed, gates         block
	errors, heads, terms block // of the backward pass
}

// stateWidth returns what the kernels pad a head to.
func stateWidth(s device.StateShape) int {
	if max(s.KeyDim, s.ValueDim) <= 32 {
		return 32
	}
	return maxStateDim
}

// eachColumn is the shape of a launch with a thread for each column.
func eachColumn(rows, columns int) driver.Shape {
	return driver.Shape{X: rows, Y: ceil(columns, 256), Threads: min(256, roundUp(columns, 32))}
}

// eachLine is the shape of a launch with a block for each 32 lines of each value head of each tree of runs.
func (d *Device) eachLine(s device.StateShape) driver.Shape {
	return driver.Shape{X: len(d.step.trees) - 1, Y: s.ValueHeads * stateWidth(s) / 32, Threads: stateWidth(s)}
}

// prepareDelta takes each row as far as the recurrence. It returns the kernels' Delta.
func (d *Device) prepareDelta(x floats, w device.DeltaWeights, c *cache, layer int) []any {
	s, heads := c.Recurrent, 2*c.Recurrent.KeyHeads+c.Recurrent.ValueHeads
	served := func(v device.Vector) driver.Address { return parameterOf(v).slots[device.Served] }
	delta := []any{
		x, served(w.Conv), served(w.ALog), served(w.DtBias), c.states() + driver.Address(4*layer*s.LayerFloats()),
		uint64(s.Bytes() / 4), d.grow(&d.delta.mixed, 4*x.rows*heads*stateWidth(s)),
		d.grow(&d.delta.gates, 8*x.rows*s.ValueHeads), d.inStep(0),
		s.KeyHeads, s.ValueHeads, s.KeyDim, s.ValueDim, s.Taps, stateWidth(s),
	}
	d.launch("delta_prepare", eachHead(x.rows, heads), delta...)
	return slices.Clip(delta)
}

// DeltaRule implements [device.Recurrence].
func (d *Device) DeltaRule(dst, src device.Buffer, w device.DeltaWeights, handle device.Cache, layer int) {
	c, x := handle.(*cache), d.readFloats(src)
	s, delta := c.Recurrent, d.prepareDelta(x, w, c, layer)
	d.launch("delta_history", eachColumn(len(d.step.batch.Runs), s.Channels()), delta...)
	d.launch("delta_rule_"+strconv.Itoa(stateWidth(s)), d.eachLine(s),
		append(delta, writeFloats(dst, x.rows), s.ValueDim, false)...)
}

// DeltaRuleBackward implements [device.Recurrence].
func (d *Device) DeltaRuleBackward(src, dOut device.Buffer, w device.DeltaWeights, handle device.Cache) {
	c, x, runs := handle.(*cache), d.readFloats(src), d.step.batch.Runs
	s, width, states := c.Recurrent, stateWidth(c.Recurrent), 0
	for _, run := range runs {
		states = max(states, int(run.To)+1)
	}
	starts, readers := device.Readers(d.step.links, s.Taps)
	startsAt, readersAt := add(&d.step, starts).at, add(&d.step, readers).at
	delta, suffix := d.prepareDelta(x, w, c, 0), strconv.Itoa(width)

	errors, lineBytes := d.scratchFloats(&d.delta.errors, x.rows, s.ValueHeads*width), 4*s.ValueHeads*width
	heads := d.grow(&d.delta.heads, (4*x.rows+len(runs)+states*width)*lineBytes)
	line := func(i int) driver.Address { return heads + driver.Address(i*lineBytes) }
	matrices := line(4*x.rows + len(runs))
	back := slices.Clip(append(delta, d.readFloats(dOut), errors,
		line(0), line(x.rows), line(2*x.rows), line(3*x.rows), line(4*x.rows), matrices))
	d.launch("delta_rule_"+suffix, d.eachLine(s), append(delta, errors, width, true)...)
	for _, kernel := range []string{"delta_columns_back_", "delta_rows_back_"} {
		d.zero(matrices, states*width*lineBytes)
		d.launch(kernel+suffix, d.eachLine(s), back...)
	}

	aLogTerms := d.scratchFloats(&d.back.terms[0], x.rows, s.ValueHeads)
	dtBiasTerms := d.scratchFloats(&d.back.terms[1], x.rows, s.ValueHeads)
	d.launch("delta_gates_back", eachHead(len(runs), s.ValueHeads), append(back, aLogTerms, dtBiasTerms)...)
	d.sumRows(w.ALog, aLogTerms)
	d.sumRows(w.DtBias, dtBiasTerms)

	const groupRows = 64
	dSums := d.scratchFloats(&d.delta.terms, x.rows, s.Channels())
	tapTerms := d.scratchFloats(&d.back.terms[0], ceil(x.rows, groupRows), s.Channels()*s.Taps)
	d.launch("delta_prepare_back", eachHead(x.rows, 2*s.KeyHeads+s.ValueHeads), append(back, dSums)...)
	d.launch("delta_taps_back", eachColumn(tapTerms.rows, tapTerms.columns),
		append(delta, tapTerms, dSums, groupRows)...)
	d.sumRows(w.Conv, tapTerms)
	d.launch("delta_inputs_back", eachColumn(x.rows, s.Channels()),
		append(delta, dSums, int(startsAt), int(readersAt))...)
}
