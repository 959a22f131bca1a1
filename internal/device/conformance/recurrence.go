package conformance

import "treepo/internal/device"

// addRun adds the run of a sequence's rows from one position to another, which are about to be added. In the tree,
// run i has state i. After it, each branch goes on in a copy of its state.
func (r *run) addRun(b *device.Batch, from, to int32) {
	i := int32(len(b.Runs))
	run := device.Run{
		First: int32(len(b.Rows)), Rows: to - from, Kept: to - from, Parent: device.None, From: device.None, To: i,
	}
	if b == r.next {
		run.From, run.To = i+int32(len(r.tree.Runs)), i+int32(len(r.tree.Runs))
		run.Kept = 1 - i%2
		b.StateCopies = append(b.StateCopies, device.PageCopy{From: i + 1, To: run.To})
	} else if i > 0 {
		run.Parent, run.From = from-1, 0
	}
	b.Runs = append(b.Runs, run)
}

func (r *run) deltaRule() {
	s := r.Recurrent
	if s.ValueHeads == 0 {
		return
	}
	conv, aLog, dtBias := r.vector(s.Channels()*s.Taps), r.vector(s.ValueHeads), r.vector(s.ValueHeads)
	rates := r.normal(s.ValueHeads, 1)
	for h := range rates {
		rates[h] -= 3 // so that a state lasts
	}
	r.Import(aLog.handle, device.Served, 0, rates)
	w := device.DeltaWeights{Conv: conv.handle, ALog: aLog.handle, DtBias: dtBias.handle}
	newCache := func(layers int) device.Cache {
		s.Layers = layers
		return must(r.NewCache(device.CacheShape{
			Layers: 1, Heads: 1, KVHeads: 1, HeadDim: 2, Recurrent: s, States: 2 * len(r.tree.Runs),
		}, r.pages))
	}
	step := func(c device.Cache, rows int) (x device.Buffer) {
		x, y := r.buffer(rows, s.Inputs()), r.buffer(rows, s.ValueHeads*s.ValueDim)
		r.DeltaRule(y, x, w, c, s.Layers-1)
		r.note("DeltaRule", float, r.Read(y)...)
		return x
	}
	c, rows := newCache(1), len(r.tree.Rows)
	x := step(c, rows)
	r.DeltaRuleBackward(x, r.buffer(rows, s.ValueHeads*s.ValueDim), w, c)
	r.note("DeltaRuleBackward", float, r.Read(x)...)
	for _, w := range []weight{conv, aLog, dtBias} {
		r.note("DeltaRuleBackward's weight", float, r.slot(w, device.Gradient)...)
	}

	c = newCache(2)
	step(c, rows)
	r.wait()
	r.Load(r.next)
	r.CopyPages(c)
	for range 2 { // the second reads what the first has kept
		step(c, len(r.next.Rows))
	}
}
