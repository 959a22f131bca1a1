package cuda

import (
	"iter"
	"math/bits"
	"slices"

	"treepo/internal/device"
	"treepo/internal/device/cuda/driver"
)

// These mirror kernels/attend.cuh and attend.cu.
const (
	partKeys      = 8 * device.PageSize
	taskQueries   = 64
	attendThreads = 128
)

// partialBytes bounds the results of parts that wait for their fold. A row for which
// there is no room takes its keys in one task, with the same result.
const partialBytes = 256 << 20

// shortRun is the most rows of a sequence whose keys are split (split-KV), enough for a token and its speculative
// draft.
const shortRun = 17

type task struct{ firstQuery, queries, table, firstKey, endKey, split int32 }

// A planKey is what a step's tasks are for.
type planKey struct {
	shape device.CacheShape
	device.Attention
}

type attendPlan struct {
	planKey
	tasks int
}

type attendScratch struct {
	plans    [2]attendPlan // without a window, and with one
	tasks    []task
	slots    int
	partials block
}

func sheetBytes(s device.CacheShape) int { return device.PageSize * (headWidth(s) + 8) * 2 }
func slotBytes(s device.CacheShape) int  { return s.Heads * (headWidth(s) + 4) * 4 }

// stagesBytes returns the shared memory of each_page.
func stagesBytes(s device.CacheShape) int {
	if s.HeadDim > NarrowHeadDim {
		return 2 * 2 * sheetBytes(s)
	}
	return 2 * 4 * sheetBytes(s)
}

// Attend implements [device.Device].
func (d *Device) Attend(dst, qkv device.Buffer, handle device.Cache, layer int, attention device.Attention) {
	a, c, x := &d.attention, handle.(*cache), d.readFloats(qkv)
	logSums := d.step.batch.Backward && !d.conservative
	key, plan := planKey{c.CacheShape, attention}, &a.plans[min(attention.Window, 1)]
	if plan.planKey != key {
		if plan.tasks > 0 {
			d.submit(false) // its launches need the last plan
		}
		a.plan(&d.step, key, !logSums)
		*plan = attendPlan{key, len(a.tasks)}
	}
	out, partials := writeTiles(dst, x.rows), d.grow(&a.partials, a.slots*slotBytes(c.CacheShape))
	if out.columns != stride(out.columns) {
		d.zero(out.address, out.bytes())
	}
	// Blocks to spare keep the launch the same while the sequences grow.
	blocks := roundUp(plan.tasks, 1<<max(0, bits.Len(uint(plan.tasks))-3))
	shape := driver.Shape{
		X: blocks, Y: c.KVHeads, Threads: attendThreads, SharedBytes: stagesBytes(c.CacheShape),
	}
	kernel := c.attend
	if logSums {
		kernel, partials = c.attendLogSums, out.end()
		dst.(*buffer).logSums = true
	}
	own := c.layer(layer, attention.Window)
	d.launch(kernel, shape, out, x, partials, own, attention.Scale, d.inStep(0))
	if a.slots > 0 {
		d.launch("attend_fold", eachColumn(x.rows, out.columns/2), out, partials, own, d.inStep(0))
	}
}

// runs yields the bounds of each run of rows that follow one another in a sequence.
func runs(rows []row) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		for from, to := 0, 1; from < len(rows); to++ {
			if to == len(rows) || rows[to].table != rows[from].table || rows[to].position != rows[to-1].position+1 {
				if !yield(from, to) {
					return
				}
				from = to
			}
		}
	}
}

// appendWhole adds the tasks of a run over all the keys that it sees, the longest first.
func appendWhole(tasks []task, rows []row, from, to, group int, a device.Attention) []task {
	for end := to * group; end > from*group; end -= taskQueries {
		first := max(from*group, end-taskQueries)
		tasks = append(tasks, task{
			firstQuery: int32(first), queries: int32(end - first), table: rows[from].table,
			firstKey: a.FirstKey(rows[first/group].position) / device.PageSize * device.PageSize,
			endKey:   rows[(end-1)/group].position + 1,
		})
	}
	return tasks
}

// plan makes the step's tasks. If asked to, it splits the keys of each short run. A row has a slot for
// each part up to its own, whatever the window, so that the step's plans agree on the slots.
func (a *attendScratch) plan(s *step, key planKey, split bool) {
	shape := key.shape
	rows, group, mostParts := s.rows(), shape.Heads/shape.KVHeads, 0
	a.tasks, a.slots = a.tasks[:0], 0
	for from, to := range runs(rows) {
		parts := int(rows[to-1].position)/partKeys + 1
		whole := !split || to-from > shortRun || (a.slots+(to-from)*parts)*slotBytes(shape) > partialBytes
		for r := from; r < to; r++ {
			rows[r].partial = -1
			if !whole {
				rows[r].partial = int32(a.slots)
				a.slots += parts
				mostParts = max(mostParts, parts)
			}
		}
		if whole {
			a.tasks = appendWhole(a.tasks, rows, from, to, group, key.Attention)
		}
	}
	for part := range mostParts {
		a.sharePart(s, int32(part*partKeys), group, key.Attention)
	}
	tasks := add(s, a.tasks)
	recast[list](s.words[:runsAt])[min(key.Window, 1)] = tasks
}

// sharePart adds the tasks of one part: one for each run of rows that have the same pages there.
func (a *attendScratch) sharePart(s *step, firstKey int32, group int, attention device.Attention) {
	rows := s.rows()
	endKey := func(r row) int32 { return min(r.position+1, firstKey+partKeys) }
	pages := func(r row) []int32 {
		if r.partial < 0 || r.position < firstKey || attention.FirstKey(r.position) >= firstKey+partKeys {
			return nil
		}
		return s.words[r.table+firstKey/device.PageSize : r.table+(endKey(r)-1)/device.PageSize+1]
	}
	for from, to := 0, 1; from < len(rows); from, to = to, to+1 {
		longest := rows[from]
		if pages(longest) == nil {
			continue
		}
		for ; to < len(rows); to++ {
			n := min(len(pages(longest)), len(pages(rows[to])))
			if n == 0 || !slices.Equal(pages(longest)[:n], pages(rows[to])[:n]) {
				break
			}
			if rows[to].position > longest.position {
				longest = rows[to]
			}
		}
		for first := from * group; first < to*group; first += taskQueries {
			a.tasks = append(a.tasks, task{
				int32(first), int32(min(taskQueries, to*group-first)), longest.table, firstKey, endKey(longest), 1,
			})
		}
	}
}
