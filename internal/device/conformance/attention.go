package conformance

import (
	"cmp"
	"math"
	"slices"

	"treepo/internal/device"
)

// tokens are few, so that they repeat.
const tokens = 11

func (r *run) makeBatches() {
	r.tree, r.next = new(device.Batch), new(device.Batch)
	newPage := func() int32 {
		r.pages++
		return int32(r.pages - 1)
	}
	extend := func(b *device.Batch, table []int32, from, to int) []int32 {
		r.addRun(b, int32(from), int32(to))
		for position := from; position < to; position++ {
			if position%device.PageSize == 0 {
				table = append(table, newPage())
			}
			b.Rows = append(b.Rows, device.Row{
				Token: r.random.Int32N(tokens), Position: int32(position), Table: int32(len(b.Pages)),
			})
		}
		b.Pages = append(b.Pages, table...)
		return table
	}
	prompt, partial := extend(r.tree, nil, 0, r.Prompt), r.Prompt%device.PageSize
	var tables [][]int32
	for i, length := range r.Branches {
		table := slices.Clone(prompt)
		if i > 0 && partial > 0 {
			table[len(table)-1] = newPage()
			for row := r.Prompt - partial; row < r.Prompt; row++ {
				r.tree.Mirrors = append(r.tree.Mirrors, device.Mirror{Row: int32(row), Page: table[len(table)-1]})
			}
		}
		tables = append(tables, extend(r.tree, table, r.Prompt, r.Prompt+length))
	}
	slices.SortStableFunc(r.tree.Mirrors, func(a, b device.Mirror) int { return cmp.Compare(a.Row, b.Row) })
	for i, table := range tables {
		for range 2 { // the second copy is of the first
			r.next.Copies = append(r.next.Copies, device.PageCopy{From: table[len(table)-1], To: newPage()})
			table[len(table)-1] = int32(r.pages - 1)
		}
		extend(r.next, table, r.Prompt+r.Branches[i], r.Prompt+r.Branches[i]+1)
	}
	for row := len(r.tree.Rows) - 1; row >= 0; row -= 1 + len(r.tree.Rows)/6 {
		r.tree.SampleRequests = append(r.tree.SampleRequests, device.SampleRequest{
			Row: int32(row), Given: int32(2 * (row % 20)), Temperature: 0.8, Report: device.Tempered,
		})
		if n := len(r.tree.SampleRequests); n%2 == 0 { // it allows each even id below 64
			r.tree.SampleRequests[n-1].Mask = []uint32{0x5555_55ff, 0xf555_5555}
		}
	}
	if r.Recurrent.ValueHeads == 0 {
		r.tree.Runs, r.next.Runs, r.next.StateCopies = nil, nil, nil
	}
	r.maxRows = max(len(r.tree.Rows), len(r.requests()))
}

// A layer is what attention needs beside its input.
type layer struct {
	shape       device.CacheShape
	attention   device.Attention
	cache       device.Cache
	frequencies device.Vector
	weights     []weight
	norms       [2]device.Norm
}

func (r *run) newLayer(layers int) (l layer) {
	l.shape = device.CacheShape{Layers: layers, Heads: r.Heads, KVHeads: r.KVHeads, HeadDim: r.HeadDim}
	l.attention = device.Attention{Scale: float32(1 / math.Sqrt(float64(r.HeadDim))), Window: r.Window}
	frequencies := make([]float32, (r.HeadDim-r.Unrotated)/2)
	for i := range frequencies {
		frequencies[i] = float32(math.Pow(1e4, -float64(i)/float64(len(frequencies))))
	}
	l.cache, l.frequencies = must(r.NewCache(l.shape, r.pages)), must(r.NewVector(frequencies))
	for i := 0; r.HeadNorms && i < len(l.norms); i++ {
		l.weights = append(l.weights, r.vector(r.HeadDim))
		l.norms[i] = device.Norm{Weight: l.weights[i].handle, Epsilon: 0.01, Offset: r.NormOffset}
	}
	return l
}

func (r *run) attend(l layer, rows int) (qkv, rotated, angles, attended device.Buffer) {
	width := (r.Heads + 2*r.KVHeads) * r.HeadDim
	qkv, rotated, angles = r.buffer(rows, width), r.buffer(rows, width), r.buffer(rows, r.HeadDim-r.Unrotated)
	r.Angles(angles, l.frequencies, 0.9)
	r.note("Angles", float/100, r.Read(angles)...)
	r.RotateStore(rotated, qkv, angles, l.norms[0], l.norms[1], l.cache, l.shape.Layers-1)
	r.note("RotateStore", float, r.Read(rotated)...)
	attended = r.buffer(rows, r.Heads*r.HeadDim)
	r.Attend(attended, rotated, l.cache, l.shape.Layers-1, l.attention)
	r.note("Attend", mixed, r.Read(attended)...)
	return qkv, rotated, angles, attended
}

func (r *run) attention() {
	l, rows := r.newLayer(1), len(r.tree.Rows)
	qkv, rotated, angles, attended := r.attend(l, rows)
	sampled, training := r.Read(attended), *r.tree
	training.Backward = true
	r.Load(&training)
	r.Attend(attended, rotated, l.cache, 0, l.attention)
	for i, v := range r.Read(attended) {
		sampled[i] -= v
	}
	r.note("Attend's difference before a backward pass", exact, sampled...)
	r.KeepAttended(attended)
	r.AttendBackward(rotated, r.buffer(rows, r.Heads*r.HeadDim), l.cache, l.attention)
	r.note("AttendBackward", mixed, r.Read(rotated)...)
	d := r.buffer(rows, (r.Heads+2*r.KVHeads)*r.HeadDim)
	r.RotateBackward(d, qkv, angles, l.norms[0], l.norms[1], l.shape)
	r.note("RotateBackward", float, r.Read(d)...)
	for _, w := range l.weights {
		r.note("RotateBackward's weight", float, r.slot(w, device.Gradient)...)
	}
}

func (r *run) decoding() {
	l := r.newLayer(2)
	r.attend(l, len(r.tree.Rows))
	r.wait()
	r.Load(r.next)
	r.CopyPages(l.cache)
	r.attend(l, len(r.next.Rows))
}
