package cpu

import (
	"math"

	"treepo/internal/device"
	"treepo/internal/device/cpu/kernel"
	"treepo/internal/sys/exact"
)

// unitEpsilon is added to the squared length of a query or key.
const unitEpsilon = 1e-6

// A state is a float32 matrix as strips of columns.
type state struct {
	kernels *kernel.Set
	data    []float32
}

// padded returns the strip of x that begins at column, padded with zeros.
func padded(x []float32, column int) (strip [kernel.Block]float32) {
	copy(strip[:], x[column:])
	return strip
}

// read sets out to S^T probe.
func (s state) read(out, probe []float32, w *workerScratch) {
	for column := 0; column < len(out); column += kernel.Block {
		s.kernels.ReadStrip(&w.sums, s.data[column*len(probe):], probe)
		copy(out[column:], w.sums[:])
	}
}

// update sets S to decay S + left right^T. If out is not nil, it then sets out to S^T probe.
func (s state) update(decay float32, left, right, out, probe []float32, w *workerScratch) {
	for column := 0; column < len(right); column += kernel.Block {
		w.right = padded(right, column)
		s.kernels.UpdateStrip(&w.sums, &w.right, s.data[column*len(left):], left, probe, decay)
		copy(out[min(column, len(out)):], w.sums[:])
	}
}

// A token is what a row gives a value head.
type token struct {
	query, key, value []float32
	gates
}

type gates struct{ beta, decay float32 }

// step applies a token to the state, strip by strip to stay in the L1 cache. errors, if not nil, gets v - P^T k.
func (s state) step(t token, out, errors []float32, w *workerScratch) {
	for column := 0; column < len(t.value); column += kernel.Block {
		strip := s.data[column*len(t.key):]
		s.kernels.ReadStrip(&w.sums, strip, t.key)
		w.right = padded(t.value, column)
		s.kernels.Blend(w.right[:], w.sums[:], 1, -t.decay)
		copy(errors[min(column, len(errors)):], w.right[:])
		s.kernels.Blend(w.right[:], w.right[:], t.beta, 0)
		s.kernels.UpdateStrip(&w.sums, &w.right, strip, t.key, t.query, t.decay)
		copy(out[min(column, len(out)):], w.sums[:])
	}
}

// A deltaOp first prepares each row. Then a task is a value head of a tree of runs.
type deltaOp struct {
	*Device
	device.StateShape
	cache    *cache
	layer    int
	dst, src *buffer

	taps          []float32 // [tap][channel]
	rates, dtBias []float64 // for each value head; a rate is exp(ALog)
	links         []device.Link
	trees         []int32
	mixed         buffer  // queries, keys and values, as the recurrence takes them
	gates         []gates // [row][value head]
}

// DeltaRule implements [device.Recurrence].
func (d *Device) DeltaRule(dst, src device.Buffer, w device.DeltaWeights, c device.Cache, layer int) {
	op := d.prepareDelta(src.(*buffer), w, c.(*cache), layer)
	op.dst = written(dst, op.src.rows)
	d.pool.do((len(op.trees)-1)*op.ValueHeads, op)
}

func (d *Device) prepareDelta(src *buffer, w device.DeltaWeights, c *cache, layer int) *deltaOp {
	op := &d.delta
	op.Device, op.StateShape, op.cache, op.layer, op.src = d, c.Recurrent, c, layer, src
	op.links, op.trees = d.batch.Links(op.links), d.batch.Trees(op.trees)
	channels, conv := op.Channels(), served(w.Conv)
	op.taps = grown(op.taps, len(conv))
	for tap := range op.Taps {
		for channel := range channels {
			op.taps[tap*channels+channel] = conv[channel*op.Taps+tap]
		}
	}
	op.rates, op.dtBias = grown(op.rates, op.ValueHeads), grown(op.dtBias, op.ValueHeads)
	for h := range op.ValueHeads {
		op.rates[h], op.dtBias[h] = exact.Exp(float64(served(w.ALog)[h])), float64(served(w.DtBias)[h])
	}
	op.mixed.resize(src.rows, channels)
	op.gates = grown(op.gates, src.rows*op.ValueHeads)
	d.eachRow(src.rows, 1, op)
	return op
}

// history returns the convolution's input from age tokens before a state's last token.
func (op *deltaOp) history(state int32, age int) []float32 {
	return op.cache.state(state, op.layer)[age*op.Channels():][:op.Channels()]
}

// input returns the channels of the token age positions before a row, or nil if that is before the sequence's start.
func (op *deltaOp) input(row int32, age int) []float32 {
	for ; age > 0; age-- {
		switch link := op.links[row]; {
		case link.Row != device.None:
			row = link.Row
		case link.State != device.None:
			return op.history(link.State, age-1)
		default:
			return nil
		}
	}
	return op.src.row(int(row))[:op.Channels()]
}

func (op *deltaOp) tap(tap int) []float32 { return op.taps[tap*op.Channels():][:op.Channels()] }

// convolve writes a row's convolution.
func (op *deltaOp) convolve(dst, scratch []float32, row int) {
	clear(dst)
	for tap := range op.Taps {
		if x := op.input(int32(row), op.Taps-1-tap); x != nil {
			op.kernels.Scale(scratch, x, op.tap(tap), 1)
			op.kernels.Add(dst, scratch)
		}
	}
}

// unit returns the factor for head h of a row's queries and keys, and the inverse of its length.
func (op *deltaOp) unit(h int, head []float32) (factor, inverse float32) {
	inverse = float32(1 / math.Sqrt(float64(op.kernels.Dot(head, head)+unitEpsilon)))
	if h < op.KeyHeads {
		return float32(inverse * float32(1/math.Sqrt(float64(op.KeyDim)))), inverse
	}
	return inverse, inverse
}

// gateInputs returns a row's b and a.
func (op *deltaOp) gateInputs(row int) (b, a []float32) {
	both := op.src.row(row)[op.Inputs()-2*op.ValueHeads:]
	return both[:op.ValueHeads], both[op.ValueHeads:]
}

func sigmoid(x float64) float64 { return 1 / (1 + exact.Exp(-x)) }

// logDecay returns the logarithm of value head h's decay, for its gate input a.
func (op *deltaOp) logDecay(h int, a float32) float64 {
	x := float64(a) + op.dtBias[h]
	return float64(-op.rates[h] * (max(x, 0) + exact.Log(1+exact.Exp(-math.Abs(x)))))
}

func (op *deltaOp) row(r, worker int) {
	k, x, w := op.kernels, op.mixed.row(r), &op.workers[worker]
	w.row = grown(w.row, len(x))
	op.convolve(x, w.row, r)
	k.Sigmoid(w.row, x)
	k.Scale(x, x, w.row, 1)
	for h := range 2 * op.KeyHeads {
		head := x[h*op.KeyDim:][:op.KeyDim]
		factor, _ := op.unit(h, head)
		k.Blend(head, head, factor, 0)
	}
	b, a := op.gateInputs(r)
	for h := range op.ValueHeads {
		g := gates{beta: float32(sigmoid(float64(b[h])))}
		if log := op.logDecay(h, a[h]); !(log < -28) { // less would make products subnormal
			g.decay = float32(exact.Exp(log))
		}
		op.gates[r*op.ValueHeads+h] = g
	}
}

// split returns value head h's query, key and value among a row's channels.
func (op *deltaOp) split(x []float32, h int) (query, key, value []float32) {
	at, keys := h/(op.ValueHeads/op.KeyHeads)*op.KeyDim, op.KeyHeads*op.KeyDim
	return x[at:][:op.KeyDim], x[keys+at:][:op.KeyDim], x[2*keys+h*op.ValueDim:][:op.ValueDim]
}

func (op *deltaOp) token(row int32, h int) token {
	query, key, value := op.split(op.mixed.row(int(row)), h)
	return token{query, key, value, op.gates[int(row)*op.ValueHeads+h]}
}

func (op *deltaOp) runsOf(tree int) []device.Run {
	return op.batch.Runs[op.trees[tree]:op.trees[tree+1]]
}

func (op *deltaOp) run(task, worker int) {
	h, w := task%op.ValueHeads, &op.workers[worker]
	head := func(state int32) []float32 {
		return op.cache.state(state, op.layer)[op.HistoryFloats()+h*op.HeadFloats():][:op.HeadFloats()]
	}
	w.strip = grown(w.strip, op.HeadFloats())
	for _, run := range op.runsOf(task / op.ValueHeads) {
		s, keeps := state{op.kernels, w.strip}, run.To != device.None
		if keeps {
			s.data = head(run.To)
		}
		if run.From == device.None {
			clear(s.data)
		} else if run.From != run.To {
			copy(s.data, head(run.From))
		}
		for row := run.First; row < run.First+run.Rows; row++ {
			if keeps && row == run.First+run.Kept {
				s.data = w.strip[:copy(w.strip, s.data)]
			}
			s.step(op.token(row, h), op.dst.row(int(row))[h*op.ValueDim:][:op.ValueDim], nil, w)
		}
		if h == 0 && keeps && run.Kept > 0 {
			op.storeHistory(run)
		}
	}
}

// storeHistory goes from the oldest input on, as it may move those of the same state.
func (op *deltaOp) storeHistory(run device.Run) {
	for age := op.Taps - 2; age >= 0; age-- {
		dst := op.history(run.To, age)
		clear(dst[copy(dst, op.input(run.First+run.Kept-1, age)):])
	}
}
