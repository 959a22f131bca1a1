package cpu

import (
	"slices"

	"treepo/internal/device"
	"treepo/internal/device/cpu/kernel"
)

// deltaBackward is the gradient of the delta rule. It keeps a state only where a run ends. With G the gradient of
// S, P = decay S before a token, and e = v - P^T k, a tree takes three passes:
//
//	forward   S, for e
//	backward  G += q do^T,  u = G^T k,  dv = beta u,  dbeta = u.e,  dk = beta G e,  G = decay (G - k dv^T)
//	forward   S transposed, for dk -= P dv and dq = S do
//
// The gradient of log(decay) is <G, P>. Within a run it is the next token's, plus q.dq - v.dv.
type deltaBackward struct {
	*deltaOp
	dOut   *buffer
	dMixed buffer
	dGates []gates // in log(decay)
}

// deltaScratch is one worker's, for a value head of a tree.
type deltaScratch struct {
	states, gradients [2][]float32 // for each run: as it lies, and transposed
	errors            []float32    // [row][ValueDim]
	dLast             []float32    // for each run, <G, S> of its children
	key, value        []float32
}

// DeltaRuleBackward implements [device.Recurrence].
func (d *Device) DeltaRuleBackward(x, dOut device.Buffer, w device.DeltaWeights, c device.Cache) {
	b := &d.back.delta
	b.deltaOp, b.dOut = d.prepareDelta(x.(*buffer), w, c.(*cache), 0), dOut.(*buffer)
	rows, channels, group := b.src.rows, b.Channels(), b.ValueHeads/b.KeyHeads
	b.dMixed.resize(rows, channels)
	clear(b.dMixed.data)
	b.dGates = grown(b.dGates, len(b.gates))
	d.inGroups((len(b.trees)-1)*b.KeyHeads, 1, func(task, worker int) {
		for h := range group {
			b.headBackward(b.runsOf(task/b.KeyHeads), task%b.KeyHeads*group+h, &d.workers[worker])
		}
	})
	b.gatesBackward(w)
	d.inGroups(rows, 1, b.activationBackward)
	b.convolutionBackward(vectorSlot(w.Conv, device.Gradient))
}

func (b *deltaBackward) headBackward(runs []device.Run, h int, w *workerScratch) {
	k, t := b.kernels, &w.delta
	first, last := runs[0].First, runs[len(runs)-1]
	sizes := [2]int{b.HeadFloats(), b.ValueDim * kernel.Pad(b.KeyDim)}
	for side, size := range sizes {
		t.states[side] = grown(t.states[side], len(runs)*size)
		t.gradients[side] = grown(t.gradients[side], len(runs)*size)
		clear(t.gradients[side])
	}
	t.errors = grown(t.errors, int(last.First+last.Rows-first)*b.ValueDim)
	t.dLast, t.key, t.value = grown(t.dLast, len(runs)), grown(t.key, b.KeyDim), grown(t.value, b.ValueDim)
	of := func(all [2][]float32, side, run int) state {
		return state{k, all[side][run*sizes[side]:][:sizes[side]]}
	}
	parent := func(run int) int {
		i, _ := slices.BinarySearchFunc(runs, runs[run].Parent+1, func(r device.Run, end int32) int {
			return int(r.First + r.Rows - end)
		})
		return i
	}
	begin := func(side, run int) state {
		s := of(t.states, side, run)
		clear(s.data)
		if run > 0 {
			copy(s.data, of(t.states, side, parent(run)).data)
		}
		return s
	}
	errors := func(row int32) []float32 { return t.errors[int(row-first)*b.ValueDim:][:b.ValueDim] }

	for i, run := range runs {
		s := begin(0, i)
		for row := run.First; row < run.First+run.Rows; row++ {
			s.step(b.token(row, h), nil, errors(row), w)
		}
	}
	for i, run := range slices.Backward(runs) {
		g, transposed, decay := of(t.gradients, 0, i), of(t.gradients, 1, i), float32(1)
		t.dLast[i] = k.Dot(g.data, of(t.states, 0, i).data)
		for row := run.First + run.Rows - 1; row >= run.First; row-- {
			decay = b.tokenBackward(g, transposed, decay, row, h, errors(row), w)
		}
		for side := 0; i > 0 && side < len(sizes); side++ {
			k.Blend(of(t.gradients, side, parent(i)).data, of(t.gradients, side, i).data, 1, decay)
		}
	}
	for i, run := range runs {
		s := begin(1, i)
		for row := run.First; row < run.First+run.Rows; row++ {
			b.tokenForward(s, row, h, errors(row), w)
		}
		sum := t.dLast[i]
		for row := int(run.First + run.Rows - 1); row >= int(run.First); row-- {
			sum += b.dGates[row*b.ValueHeads+h].decay
			b.dGates[row*b.ValueHeads+h].decay = sum
		}
	}
}

func (b *deltaBackward) dOutOf(row int32, h int) []float32 {
	return b.dOut.row(int(row))[h*b.ValueDim:][:b.ValueDim]
}

// tokenBackward takes G, which still lacks the next token's decay, past a token. It returns this token's decay.
// It multiplies the errors by beta.
func (b *deltaBackward) tokenBackward(
	g, transposed state, decay float32, row int32, h int, errors []float32, w *workerScratch,
) float32 {
	k, t, dOut := b.kernels, b.token(row, h), b.dOutOf(row, h)
	_, dKey, dValue := b.split(b.dMixed.row(int(row)), h)
	g.update(decay, t.query, dOut, dValue, t.key, w)
	b.dGates[int(row)*b.ValueHeads+h].beta = k.Dot(dValue, errors)
	k.Blend(dValue, dValue, t.beta, 0)
	k.Blend(errors, errors, t.beta, 0)
	transposed.update(decay, dOut, t.query, w.delta.key, errors, w)
	k.Add(dKey, w.delta.key)
	negated := w.delta.value
	copy(negated, dValue)
	k.Blend(negated, negated, -1, 0)
	g.update(1, t.key, negated, nil, t.key, w)
	transposed.update(1, negated, t.key, nil, negated, w)
	return t.decay
}

// tokenForward takes the transposed state past a token, given its errors times beta.
func (b *deltaBackward) tokenForward(s state, row int32, h int, errors []float32, w *workerScratch) {
	k, t, own := b.kernels, b.token(row, h), w.delta.key
	dQuery, dKey, dValue := b.split(b.dMixed.row(int(row)), h)
	s.read(own, dValue, w)
	k.Blend(dKey, own, 1, -t.decay)
	s.update(t.decay, errors, t.key, own, b.dOutOf(row, h), w)
	k.Add(dQuery, own)
	b.dGates[int(row)*b.ValueHeads+h].decay = k.Dot(t.query, own) - k.Dot(t.value, dValue)
}

// gatesBackward replaces b and a by their gradients.
func (b *deltaBackward) gatesBackward(w device.DeltaWeights) {
	heads, rows := b.ValueHeads, b.src.rows
	b.sumRows(rows, heads, vectorSlot(w.ALog, device.Gradient), func(r int, sum, _ []float32) {
		_, a := b.gateInputs(r)
		for h := range heads {
			sum[h] += float32(b.dGates[r*heads+h].decay * float32(b.logDecay(h, a[h])))
		}
	})
	b.sumRows(rows, heads, vectorSlot(w.DtBias, device.Gradient), func(r int, sum, _ []float32) {
		betas, a := b.gateInputs(r)
		for h := range heads {
			beta, dGates := b.gates[r*heads+h].beta, b.dGates[r*heads+h]
			betas[h] = dGates.beta * beta * (1 - beta)
			a[h] = float32(dGates.decay * float32(-b.rates[h]*sigmoid(float64(a[h])+b.dtBias[h])))
			sum[h] += a[h]
		}
	})
}

// activationBackward takes a row of dMixed back to the convolution's output.
func (b *deltaBackward) activationBackward(r, worker int) {
	k, w, dy := b.kernels, &b.workers[worker], b.dMixed.row(r)
	w.row, w.strip = grown(w.row, len(dy)), grown(w.strip, len(dy))
	sums, x := w.row, w.strip
	b.convolve(sums, x, r)
	k.Sigmoid(x, sums)
	k.Scale(x, x, sums, 1)
	for h := range 2 * b.KeyHeads {
		head, dHead := x[h*b.KeyDim:][:b.KeyDim], dy[h*b.KeyDim:][:b.KeyDim]
		factor, inverse := b.unit(h, head)
		k.Blend(dHead, head, factor, -k.Dot(dHead, head)*inverse*inverse*factor)
	}
	fill(x, 1)
	k.SwiGLUBackward(sums, x, dy)
	copy(dy, sums)
}

// convolutionBackward replaces the channels by their gradient. That of the weights may be nil.
func (b *deltaBackward) convolutionBackward(gradient []float32) {
	k, channels := b.kernels, b.Channels()
	for tap := 0; gradient != nil && tap < b.Taps; tap++ {
		total := make([]float32, channels)
		b.sumRows(b.src.rows, channels, total, func(r int, sum, scratch []float32) {
			if x := b.input(int32(r), b.Taps-1-tap); x != nil {
				k.Scale(scratch, x, b.dMixed.row(r), 1)
				k.Add(sum, scratch)
			}
		})
		for channel, v := range total {
			gradient[channel*b.Taps+tap] += v
		}
	}
	starts, readers := device.Readers(b.links, b.Taps)
	b.inGroups(b.src.rows, cheapRows, func(r, worker int) {
		w, dx := &b.workers[worker], b.src.row(r)[:channels]
		w.row = grown(w.row, channels)
		clear(dx)
		for _, reader := range readers[starts[r]:starts[r+1]] {
			k.Scale(w.row, b.dMixed.row(int(reader.Row)), b.tap(int(reader.Tap)), 1)
			k.Add(dx, w.row)
		}
	})
}
