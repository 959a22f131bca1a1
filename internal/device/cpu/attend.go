package cpu

import (
	"math"

	"treepo/internal/device"
	"treepo/internal/device/cpu/kernel"
)

const (
	// Keys are split into parts at fixed positions. A part's softmax uses its own maximum, and the parts are combined
	// from left to right (online softmax). So attention is batch-invariant: a query's result does not depend on the
	// others.
	partPages = 4
	partKeys  = partPages * device.PageSize

	// taskQueries bounds the query heads that read a page together.
	taskQueries = 84
)

// Attend implements [device.Device]. A task is one KV head for some adjacent rows.
func (d *Device) Attend(dst, qkv device.Buffer, handle device.Cache, layer int, a device.Attention) {
	op, c, rows := &d.attention, handle.(*cache), len(d.batch.Rows)
	op.kernels = d.kernels
	op.batch = d.batch
	op.dst = written(dst, rows)
	op.qkv = qkv.(*buffer)
	op.cache = c
	op.layer = layer
	op.group, op.Attention = c.Heads/c.KVHeads, a
	spans := ceil(2*d.Threads(), c.KVHeads)
	op.span = max(1, min(taskQueries/op.group, ceil(rows, spans)))
	op.spans = ceil(rows, op.span)
	d.pool.do(op.spans*c.KVHeads, op)
}

type attendOp struct {
	kernels  *kernel.Set
	batch    *device.Batch
	dst, qkv *buffer
	cache    *cache
	layer    int
	device.Attention

	group       int // query heads for each KV head
	span, spans int // rows in a task, and tasks for each KV head
	scratch     []attendScratch
}

// attendScratch is one worker's. Query q is head q%group of the task's row q/group.
type attendScratch struct {
	*attendOp
	rows        []device.Row
	head, width int // the KV head, and its padded size

	queries, weights         kernel.Operand
	queryWords, weightWords  []uint32
	padded, scores           []float32
	partOut, out             []float32 // [query][width]: of this part, and of all so far
	top, sum, partSum, gains []float32
	runs                     []run
}

// A run is adjacent queries that read the same page.
type run struct {
	from, to int   // queries
	slot     int   // the page's place in the part
	page     int32 // and in the cache
	next     int32 // the page in that place in the next part, or -1
}

func (op *attendOp) run(task, worker int) {
	s, dim := &op.scratch[worker], op.cache.HeadDim
	first := task % op.spans * op.span
	s.start(op, op.batch.Rows[first:min(first+op.span, len(op.batch.Rows))], task/op.spans)
	head := func(b *buffer, q int) []float32 {
		return b.row(first + q/op.group)[(s.head*op.group+q%op.group)*dim:][:dim]
	}
	for q := range s.top {
		copy(s.padded, head(op.qkv, q))
		s.queries.Pack(q, s.padded)
	}
	firstKey, lastKey := int32(math.MaxInt32), int32(0)
	for _, row := range s.rows {
		firstKey, lastKey = min(firstKey, op.FirstKey(row.Position)), max(lastKey, row.Position)
	}
	for part := int(firstKey / partKeys); part <= int(lastKey/partKeys); part++ {
		if !s.findRuns(part) {
			continue
		}
		s.score()
		s.weigh(part)
		s.mix()
		s.fold(part)
	}
	for q, sum := range s.sum {
		out := s.out[q*s.width:][:s.width]
		op.kernels.Blend(out, out, 1/sum, 0)
		copy(head(op.dst, q), out)
	}
}

func (s *attendScratch) start(op *attendOp, rows []device.Row, head int) {
	s.attendOp, s.rows, s.head, s.width = op, rows, head, kernel.Pad(op.cache.HeadDim)
	k, n := op.kernels, len(rows)*op.group
	s.queryWords = grown(s.queryWords, k.OperandWords(n, s.width))
	s.weightWords = grown(s.weightWords, k.OperandWords(n, partKeys))
	s.queries = k.Operand(s.queryWords, n, s.width)
	s.weights = k.Operand(s.weightWords, n, partKeys)
	s.padded, s.scores = grown(s.padded, s.width), grown(s.scores, n*partKeys)
	s.partOut, s.out = grown(s.partOut, n*s.width), grown(s.out, n*s.width)
	s.top = grown(s.top, n)
	s.sum = grown(s.sum, n)
	s.partSum = grown(s.partSum, n)
	s.gains = grown(s.gains, kernel.Pad(2*n))
	clear(s.padded)
	clear(s.out)
	clear(s.sum)
	for q := range s.top {
		s.top[q] = minusInfinity()
	}
}

// pageOf returns the page with this index in a row's table, or -1 if the row sees none of it.
func (s *attendScratch) pageOf(row device.Row, index int) int32 {
	if index*device.PageSize > int(row.Position) || index < int(s.FirstKey(row.Position)/device.PageSize) {
		return -1
	}
	return s.batch.Pages[int(row.Table)+index]
}

// findRuns lists the part's runs, slot by slot, and reports whether it has any.
func (s *attendScratch) findRuns(part int) bool {
	s.runs = s.runs[:0]
	for slot := range partPages {
		index, last := part*partPages+slot, int32(-1)
		for r, row := range s.rows {
			page := s.pageOf(row, index)
			if page >= 0 && page == last {
				s.runs[len(s.runs)-1].to += s.group
			} else if page >= 0 {
				s.runs = append(s.runs, run{r * s.group, (r + 1) * s.group, slot, page, s.pageOf(row, index+partPages)})
			}
			last = page
		}
	}
	return len(s.runs) > 0
}

func (s *attendScratch) score() {
	for _, r := range s.runs {
		keys, values := s.cache.head(r.page, s.layer, s.head)
		out := kernel.Output{Data: s.scores[r.slot*device.PageSize:], Stride: partKeys}
		s.queries.Multiply(r.from, r.to, keys, out, values)
	}
}

// visible returns the keys of a part that a row sees. It sees none unless from is below to.
func (s *attendScratch) visible(row device.Row, part int) (from, to int) {
	return max(0, int(s.FirstKey(row.Position))-part*partKeys), min(partKeys, int(row.Position)+1-part*partKeys)
}

// weigh turns scores into weights. For query q it leaves in gains[2q] and gains[2q+1]
// how far the maxima of the earlier parts and of this one lie below the larger.
func (s *attendScratch) weigh(part int) {
	for r, row := range s.rows {
		from, to := s.visible(row, part)
		for q := r * s.group; from < to && q < (r+1)*s.group; q++ {
			scores := s.scores[q*partKeys:][:kernel.Pad(to)]
			fill(scores[:from], minusInfinity())
			fill(scores[to:], minusInfinity())
			var top float32
			top, s.partSum[q] = s.weights.Weigh(q, scores, s.Scale)
			larger := max(top, s.top[q])
			s.gains[2*q], s.gains[2*q+1], s.top[q] = s.top[q]-larger, top-larger, larger
		}
	}
}

func (s *attendScratch) mix() {
	const panelSize = kernel.Block * device.PageSize
	windowed := s.Window > 0 // then a query's first page may be in any slot
	if windowed {
		clear(s.partOut)
	}
	for _, r := range s.runs {
		_, values := s.cache.head(r.page, s.layer, s.head)
		ahead := values
		if r.next >= 0 {
			ahead, _ = s.cache.head(r.next, s.layer, s.head)
		}
		weights := s.weights.Blocks(r.slot, r.slot+1)
		for column := 0; column < s.width; column += kernel.Block {
			at := column * device.PageSize
			out := kernel.Output{Data: s.partOut[column:], Stride: s.width, Add: r.slot > 0 || windowed}
			weights.Multiply(r.from, r.to, values[at:], out, ahead[at:][:panelSize])
		}
	}
}

func (s *attendScratch) fold(part int) {
	s.kernels.ExpSum(s.gains, s.gains, 0, s.Scale)
	for r, row := range s.rows {
		from, to := s.visible(row, part)
		for q := r * s.group; from < to && q < (r+1)*s.group; q++ {
			old, added := s.gains[2*q], s.gains[2*q+1]
			s.sum[q] = float32(s.sum[q]*old) + float32(s.partSum[q]*added)
			s.kernels.Blend(s.out[q*s.width:], s.partOut[q*s.width:][:s.width], old, added)
		}
	}
}

func fill(x []float32, value float32) {
	for i := range x {
		x[i] = value
	}
}

func minusInfinity() float32 { return math.Float32frombits(0xff800000) }
