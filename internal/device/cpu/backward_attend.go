package cpu

import (
	"treepo/internal/device"
	"treepo/internal/device/cpu/kernel"
)

const (
	// spanQueries bounds the query heads of a span.
	spanQueries = 96
	// waveTerms bounds what the first phase leaves for the second, so that it is still in a cache.
	waveTerms = 1 << 20
)

// attendBackward is the gradient of attention, in two phases so that each sum has one owner.
// In the first a task is a span of queries: it computes the weights P again, the
// gradient dS of the scores, and that of its queries. In the second a task is a page:
// it adds up what each span's P and dS mean for its values and keys.
type attendBackward struct {
	*Device
	device.Attention
	cache     *cache
	qkv, dOut *buffer
	group     int // query heads for each KV head
	width     int // of a head, padded

	flipped  cache     // the pages, with each block's terms and columns exchanged
	gradient []float32 // [page][KV head][keys, values][element][slot]

	spans    []rowSpan
	readers  [][]pageReader // by page, in this wave
	panels   []kernel.Term  // dS and P, with the queries as terms
	operands []uint32       // the queries and the outputs' gradients, transposed
}

// A rowSpan is adjacent rows of one sequence, within one page.
type rowSpan struct {
	first, rows int
	pages       []int32 // that it reads
	firstKey    int32   // of the first of those
	terms       int     // its queries of one KV head, padded
	// Where its scratch starts. Panels are [KV head][page][dS, P], operands [KV head][Q, dOut].
	panels, operands int
}

type pageReader struct {
	span  *rowSpan
	index int // of the page among the span's
}

// KeepAttended implements [device.Training]. The CPU computes what it needs again.
func (d *Device) KeepAttended(device.Buffer) {}

// AttendBackward implements [device.Training].
func (d *Device) AttendBackward(qkv, dOut device.Buffer, handle device.Cache, attention device.Attention) {
	a, c := &d.back.attention, handle.(*cache)
	a.Device, a.cache, a.qkv, a.dOut = d, c, qkv.(*buffer), dOut.(*buffer)
	a.Attention = attention
	a.group, a.width = c.Heads/c.KVHeads, kernel.Pad(c.HeadDim)
	a.preparePages(a.cutSpans())
	for spans := a.spans; len(spans) > 0; {
		wave := a.planWave(spans)
		d.inGroups(len(wave)*c.KVHeads, 1, func(task, worker int) {
			a.queriesBackward(&d.workers[worker], &wave[task%len(wave)], task/len(wave))
		})
		d.inGroups(len(a.readers)*c.KVHeads, 1, func(task, _ int) {
			a.pageBackward(task%len(a.readers), task/len(a.readers))
		})
		spans = spans[len(wave):]
	}
	d.inGroups(len(d.batch.Rows), device.PageSize, func(r, _ int) { a.collect(r) })
}

// cutSpans returns the number of pages in use.
func (a *attendBackward) cutSpans() (pages int) {
	a.spans = a.spans[:0]
	rows := a.batch.Rows
	for r, row := range rows {
		if r == 0 || row.Table != rows[r-1].Table || row.Position%device.PageSize == 0 ||
			(a.spans[len(a.spans)-1].rows+1)*a.group > spanQueries {
			skipped := a.FirstKey(row.Position) / device.PageSize
			read := a.batch.Pages[row.Table:][skipped : row.Position/device.PageSize+1]
			a.spans = append(a.spans, rowSpan{first: r, pages: read, firstKey: skipped * device.PageSize})
			pages = max(pages, int(read[len(read)-1])+1)
		}
		s := &a.spans[len(a.spans)-1]
		s.rows++
		s.terms = kernel.Pad(s.rows * a.group)
	}
	return pages
}

func (a *attendBackward) preparePages(pages int) {
	size := pageSize(a.cache.CacheShape)
	a.flipped = cache{CacheShape: a.cache.CacheShape, data: grown(a.flipped.data, pages*size), half: a.cache.half}
	a.gradient = grown(a.gradient, pages*size)
	for len(a.readers) < pages {
		a.readers = append(a.readers, nil)
	}
	a.readers = a.readers[:pages]
	a.inGroups(pages, 1, func(page, _ int) {
		clear(a.gradient[page*size:][:size])
		for at := page * size; at < (page+1)*size; at += square {
			kernel.Flip(a.flipped.data[at:], a.cache.data[at:])
		}
	})
}

// planWave lays out the scratch of the first few spans, and returns those.
func (a *attendBackward) planWave(spans []rowSpan) []rowSpan {
	for page := range a.readers {
		a.readers[page] = a.readers[page][:0]
	}
	n, panels, operands, heads := 0, 0, 0, a.cache.KVHeads
	for ; n < len(spans) && (panels < waveTerms || n*heads < 4*a.Threads()); n++ {
		s := &spans[n]
		s.panels, s.operands = panels, operands
		panels += heads * len(s.pages) * 2 * s.terms * kernel.Block
		operands += heads * 2 * a.kernels.OperandWords(a.width, s.terms)
		for index, page := range s.pages {
			a.readers[page] = append(a.readers[page], pageReader{s, index})
		}
	}
	a.panels, a.operands = grown(a.panels, panels), grown(a.operands, operands)
	return spans[:n]
}

// The two sides of a span's scratch: Q and dS make the keys' gradient, dOut and P the values'.
const (
	keySide = iota
	valueSide
)

// panel returns a span's panel for one of its pages, and all that follow it.
func (a *attendBackward) panel(s *rowSpan, head, index, side int) kernel.Panel {
	return a.panels[s.panels+((head*len(s.pages)+index)*2+side)*s.terms*kernel.Block:]
}

func (a *attendBackward) operand(s *rowSpan, head, side int) kernel.Operand {
	return a.kernels.Operand(a.operands[s.operands+(head*2+side)*a.kernels.OperandWords(a.width, s.terms):],
		a.width, s.terms)
}

func (a *attendBackward) pageGradient(page, head, side int) []float32 {
	return a.gradient[((page*a.cache.KVHeads+head)*2+side)*a.cache.half:][:a.cache.half]
}

// spanScratch is one worker's. Query q is head q%group of the span's row q/group.
type spanScratch struct {
	heads   []float32    // [query][width]
	matmuls [2][]float32 // [query][key], by side: dP and then dS; the scores and then P
	words   []uint32
}

func (a *attendBackward) queryOf(b *buffer, s *rowSpan, head, q int) []float32 {
	return b.row(s.first + q/a.group)[(head*a.group+q%a.group)*a.cache.HeadDim:][:a.cache.HeadDim]
}

func (a *attendBackward) queriesBackward(w *workerScratch, s *rowSpan, head int) {
	k, t, n, keys := a.kernels, &w.span, s.rows*a.group, len(s.pages)*device.PageSize
	stride := keys + cacheLine/4
	t.heads = grown(t.heads, n*a.width)
	t.words = grown(t.words, k.OperandWords(n, max(keys, a.width)))
	for side := range t.matmuls {
		t.matmuls[side] = grown(t.matmuls[side], s.terms*stride)
		clear(t.matmuls[side][n*stride:])
	}
	dS, p := t.matmuls[keySide], t.matmuls[valueSide]

	left := a.packHeads(w, s, head, keySide, a.qkv)
	for index, page := range s.pages {
		pageKeys, _ := a.cache.head(page, 0, head)
		_, flippedValues := a.flipped.head(page, 0, head)
		left.Multiply(0, n, pageKeys, kernel.Output{Data: p[index*device.PageSize:], Stride: stride}, flippedValues)
	}
	left = a.packHeads(w, s, head, valueSide, a.dOut)
	for index, page := range s.pages {
		flippedKeys, flippedValues := a.flipped.head(page, 0, head)
		left.Multiply(0, n, flippedValues, kernel.Output{Data: dS[index*device.PageSize:], Stride: stride}, flippedKeys)
	}

	left = k.Operand(t.words, n, keys)
	for q := range n {
		position := a.batch.Rows[s.first+q/a.group].Position
		from, to := a.FirstKey(position)-s.firstKey, position+1-s.firstKey
		a.softmaxBackward(dS[q*stride:][:keys], p[q*stride:][:keys], from, to)
		left.Pack(q, dS[q*stride:][:keys])
	}
	for side, x := range t.matmuls {
		for q := 0; q < s.terms; q += 2 {
			k.PackPair(a.panel(s, head, 0, side), 2*s.terms*kernel.Block, q, x[q*stride:][:keys], x[(q+1)*stride:])
		}
	}

	for index, page := range s.pages {
		flippedKeys, _ := a.flipped.head(page, 0, head)
		for column := 0; column < a.width; column += kernel.Block {
			out := kernel.Output{Data: t.heads[column:], Stride: a.width, Add: index > 0}
			left.Blocks(index, index+1).Multiply(0, n, flippedKeys[column*device.PageSize:], out, nil)
		}
	}
	for q := range n {
		copy(a.queryOf(a.qkv, s, head, q), t.heads[q*a.width:])
	}
}

// packHeads returns a span's heads from src as an operand, and leaves their transpose
// for the second phase.
func (a *attendBackward) packHeads(w *workerScratch, s *rowSpan, head, side int, src *buffer) kernel.Operand {
	t, n := &w.span, s.rows*a.group
	left, transposed := a.kernels.Operand(t.words, n, a.width), a.operand(s, head, side)
	for q := range n {
		padded := t.heads[q*a.width:][:a.width]
		clear(padded[copy(padded, a.queryOf(src, s, head, q)):])
		left.Pack(q, padded)
	}
	for first := 0; first < a.width; first += kernel.Block {
		w.packColumns(a.kernels, t.heads[first:], a.width, n, func(column int, terms []float32) {
			transposed.Pack(first+column, terms)
		})
	}
	return left
}

// softmaxBackward turns a query's scores into weights, and the weights' gradient into the scores'.
// It sees the keys from..to.
func (a *attendBackward) softmaxBackward(d, scores []float32, from, to int32) {
	k, scale := a.kernels, a.Scale
	fill(scores[:from], minusInfinity())
	fill(scores[to:], minusInfinity())
	clear(d[:from])
	clear(d[to:])
	sum, _ := k.ExpSum(scores, scores, k.Max(scores), scale)
	k.Blend(scores, scores, 1/sum, 0)
	k.Slope(d, scores, d, scale, -k.Dot(scores, d)*scale)
}

func (a *attendBackward) pageBackward(page, head int) {
	for _, side := range [...]int{keySide, valueSide} {
		out := kernel.Output{Data: a.pageGradient(page, head, side), Stride: device.PageSize, Add: true}
		for _, r := range a.readers[page] {
			a.operand(r.span, head, side).Multiply(0, a.width, a.panel(r.span, head, r.index, side), out, nil)
		}
	}
}

// collect gives a row the gradient of its keys and values, from each page that it stored them in.
func (a *attendBackward) collect(r int) {
	c, row := a.cache, a.batch.Rows[r]
	dst := a.qkv.row(r)[c.Heads*c.HeadDim:]
	clear(dst)
	add := func(page int32) {
		for i := range 2 * c.KVHeads {
			src := a.pageGradient(int(page), i%c.KVHeads, i/c.KVHeads)[row.Position%device.PageSize:]
			for e, sum := range dst[i*c.HeadDim:][:c.HeadDim] {
				dst[i*c.HeadDim+e] = sum + src[e*device.PageSize]
			}
		}
	}
	add(a.batch.Pages[row.Table+row.Position/device.PageSize])
	for _, m := range mirrorsOf(a.batch, r) {
		add(m.Page)
	}
}
