package cuda

import (
	"slices"

	"treepo/internal/device"
	"treepo/internal/device/cuda/driver"
)

// noteBytes is the size of a Note in kernels/attend_back.cu.
const noteBytes = 16

// A backPlan is where the step has the tasks of attention's gradient, and each page's readers.
type backPlan struct {
	planKey
	tasks, readers list
}

type readers struct {
	firstKey int32
	runs     list
}

func planBackward(s *step, p planKey) backPlan {
	rows, group := s.rows(), p.shape.Heads/p.shape.KVHeads
	var tasks []task
	var pages []readers
	var queries [][]list // by page
	for from, to := range runs(rows) {
		tasks = appendWhole(tasks, rows, from, to, group, p.Attention)
		firstKey := p.FirstKey(rows[from].position) / device.PageSize * device.PageSize
		for key := firstKey; key <= rows[to-1].position; key += device.PageSize {
			page := int(s.words[rows[from].table+key/device.PageSize])
			for len(pages) <= page {
				pages, queries = append(pages, readers{}), append(queries, nil)
			}
			first := from + int(max(0, key-rows[from].position))
			end := to
			if p.Window > 0 {
				end = min(to, from+int(key-rows[from].position)+device.PageSize-1+p.Window)
			}
			run, before := list{int32(first * group), int32((end - first) * group)}, queries[page]
			if n := len(before) - 1; n >= 0 && before[n].at+before[n].count == run.at {
				run, before = list{before[n].at, before[n].count + run.count}, before[:n]
			}
			pages[page].firstKey, queries[page] = key, append(before, run)
		}
	}
	for page := range pages {
		pages[page].runs = add(s, queries[page])
	}
	return backPlan{p, add(s, tasks), add(s, pages)}
}

// KeepAttended implements [device.Training].
func (d *Device) KeepAttended(attended device.Buffer) {
	src := attended.(*buffer)
	if !src.logSums {
		return
	}
	whole := d.scratchFloats(&d.back.attended, roundUp(src.rows, 8), stride(src.columns))
	d.launch("copy_floats", eachRow(whole.rows, whole.columns, 256), whole.address, whole.columns, src.address,
		whole.columns, whole.columns)
	d.back.kept = tiles{whole.address, src.rows, src.columns}
}

// AttendBackward implements [device.Training].
func (d *Device) AttendBackward(qkv, dOut device.Buffer, handle device.Cache, attention device.Attention) {
	b, c, x := &d.back, handle.(*cache), d.readFloats(qkv)
	key, plan := planKey{c.CacheShape, attention}, &b.plans[min(attention.Window, 1)]
	if plan.planKey != key {
		*plan = planBackward(&d.step, key)
	}
	heads, sheet := x.rows*c.Heads, sheetBytes(c.CacheShape)
	side := heads * headWidth(c.CacheShape) * 2
	queries := d.grow(&b.queries, 2*side+heads*noteBytes)
	dPages := d.grow(&b.dPages, 2*int(plan.readers.count)*pageBytes(c.CacheShape))
	const unused = 0
	common := []any{
		x, d.readFloats(dOut), c.layer(0, attention.Window), d.inStep(0), queries, queries + driver.Address(side),
		queries + driver.Address(2*side), dPages, attention.Scale, unused,
	}
	each := func(kernel string, l list, sharedBytes int, more ...any) {
		shape := driver.Shape{X: int(l.count), Y: c.KVHeads, Threads: attendThreads, SharedBytes: sharedBytes}
		d.launch(kernel, shape, slices.Concat(common, []any{d.inStep(int(l.at))}, more)...)
	}
	if b.kept.address != 0 {
		each(c.queriesBackwardKept, plan.tasks, stagesBytes(c.CacheShape), b.kept, b.kept.end())
	} else {
		each(c.queriesBackward, plan.tasks, stagesBytes(c.CacheShape))
	}
	b.kept = tiles{}
	querySheets := 4 // in all stages
	if c.HeadDim > NarrowHeadDim {
		querySheets = 1
	}
	each(c.pageBackward, plan.readers, 2*sheet+querySheets*(2*sheet+device.PageSize*noteBytes))
	d.launch("collect_back", eachRow(x.rows, 8*c.KVHeads*c.HeadDim, 256), common...)
}
