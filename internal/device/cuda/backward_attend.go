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
	shape          device.CacheShape
	tasks, readers list
}

type readers struct {
	firstKey int32
	runs     list
}

func planBackward(s *step, shape device.CacheShape) backPlan {
	rows, group := s.rows(), shape.Heads/shape.KVHeads
	var tasks []task
	var pages []readers
	var queries [][]list // by page
	for from, to := range runs(rows) {
		tasks = appendWhole(tasks, rows, from, to, group)
		for key := int32(0); key <= rows[to-1].position; key += device.PageSize {
			page := int(s.words[rows[from].table+key/device.PageSize])
			for len(pages) <= page {
				pages, queries = append(pages, readers{}), append(queries, nil)
			}
			first := from + int(max(0, key-rows[from].position))
			run, before := list{int32(first * group), int32((to - first) * group)}, queries[page]
			if n := len(before) - 1; n >= 0 && before[n].at+before[n].count == run.at {
				run, before = list{before[n].at, before[n].count + run.count}, before[:n]
			}
			pages[page].firstKey, queries[page] = key, append(before, run)
		}
	}
	for page := range pages {
		pages[page].runs = add(s, queries[page])
	}
	return backPlan{shape, add(s, tasks), add(s, pages)}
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
func (d *Device) AttendBackward(qkv, dOut device.Buffer, handle device.Cache) {
	b, c, x := &d.back, handle.(*cache), d.readFloats(qkv)
	if b.plan.shape != c.CacheShape {
		b.plan = planBackward(&d.step, c.CacheShape)
	}
	heads, sheet := x.rows*c.Heads, sheetBytes(c.CacheShape)
	side := heads * headWidth(c.CacheShape) * 2
	queries := d.grow(&b.queries, 2*side+heads*noteBytes)
	dPages := d.grow(&b.dPages, 2*int(b.plan.readers.count)*pageBytes(c.CacheShape))
	const unused = 0
	common := []any{
		x, d.readFloats(dOut), c.layer(0), d.inStep(0), queries, queries + driver.Address(side),
		queries + driver.Address(2*side), dPages, scoreScale(c.CacheShape), unused,
	}
	each := func(kernel string, l list, sharedBytes int, more ...any) {
		shape := driver.Shape{X: int(l.count), Y: c.KVHeads, Threads: attendThreads, SharedBytes: sharedBytes}
		d.launch(kernel, shape, slices.Concat(common, []any{d.inStep(int(l.at))}, more)...)
	}
	if b.kept.address != 0 {
		each(c.queriesBackwardKept, b.plan.tasks, 2*pageStages*sheet, b.kept, b.kept.end())
	} else {
		each(c.queriesBackward, b.plan.tasks, 2*pageStages*sheet)
	}
	b.kept = tiles{}
	each(c.pageBackward, b.plan.readers, 2*sheet+2*(4*sheet+taskQueries*noteBytes))
	d.launch("collect_back", eachRow(x.rows, 8*c.KVHeads*c.HeadDim, 256), common...)
}
