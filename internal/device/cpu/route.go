package cpu

import (
	"slices"

	"treepo/internal/device"
	"treepo/internal/device/cpu/kernel"
)

// routes are [device.Routes]. Within an expert's group the rows keep their order, and there is no padding.
type routes struct {
	device.Router
	rows    int
	chosen  []int32  // [row][TopK], the likeliest first
	choices []choice // [row][TopK], by expert
	starts  []int    // of each expert's group, and then the end of the last
	sources []int32  // the row behind each place
}

type choice struct {
	expert, place int32
	weight        float32
}

func (r *routes) of(row int) []choice { return r.choices[row*r.TopK:][:r.TopK] }

// NewRoutes implements [device.Experts].
func (d *Device) NewRoutes(r device.Router, maxRows int) (device.Routes, error) {
	places := maxRows * r.TopK
	return &routes{
		Router: r, chosen: make([]int32, places), choices: make([]choice, places),
		starts: make([]int, r.Experts+1), sources: make([]int32, places),
	}, nil
}

// ReadRoutes implements [device.Experts].
func (d *Device) ReadRoutes(handle device.Routes) []int32 {
	r := handle.(*routes)
	return r.chosen[:r.rows*r.TopK]
}

// Route implements [device.Experts].
func (d *Device) Route(dst device.Routes, logits device.Buffer) {
	r, x := dst.(*routes), logits.(*buffer)
	r.rows = x.rows
	d.route = routeOp{d.kernels, r, x, d.workers}
	d.eachRow(x.rows, cheapRows, &d.route)

	// A counting sort, from the last place down.
	choices := r.choices[:r.rows*r.TopK]
	clear(r.starts)
	for _, c := range choices {
		r.starts[c.expert]++
	}
	for e := range r.Experts {
		r.starts[e+1] += r.starts[e]
	}
	for i, c := range slices.Backward(choices) {
		r.starts[c.expert]--
		choices[i].place = int32(r.starts[c.expert])
		r.sources[choices[i].place] = int32(i / r.TopK)
	}
}

type routeOp struct {
	kernels *kernel.Set
	routes  *routes
	logits  *buffer
	workers []workerScratch
}

func (op *routeOp) row(row, worker int) {
	r, logits, w := op.routes, op.logits.row(row), &op.workers[worker]
	chosen := r.chosen[row*r.TopK:][:0]
	for e, logit := range logits {
		at := len(chosen)
		for at > 0 && logit > logits[chosen[at-1]] {
			at--
		}
		if at < r.TopK {
			chosen = slices.Insert(chosen[:min(len(chosen), r.TopK-1)], at, int32(e))
		}
	}
	w.row = grown(w.row, len(logits))
	sum, _ := op.kernels.ExpSum(w.row, logits, op.kernels.Max(logits), 1)
	if r.Normalize {
		sum = 0
		for _, e := range chosen {
			sum += w.row[e]
		}
	}
	for i, e := range chosen {
		r.of(row)[i] = choice{expert: e, weight: w.row[e] / sum}
	}
	slices.SortFunc(r.of(row), func(a, b choice) int { return int(a.expert - b.expert) })
}

// Dispatch implements [device.Experts].
func (d *Device) Dispatch(dst, src device.Buffer, handle device.Routes) {
	r := handle.(*routes)
	d.dispatch = dispatchOp{r, written(dst, r.rows*r.TopK), src.(*buffer)}
	d.eachRow(r.rows*r.TopK, 4*cheapRows, &d.dispatch)
}

type dispatchOp struct {
	routes   *routes
	dst, src *buffer
}

func (op *dispatchOp) row(place, _ int) {
	copy(op.dst.row(place), op.src.row(int(op.routes.sources[place])))
}

// Combine implements [device.Experts].
func (d *Device) Combine(dst, src device.Buffer, handle device.Routes) {
	r := handle.(*routes)
	d.combine = combineOp{d.kernels, r, written(dst, r.rows), src.(*buffer)}
	d.eachRow(r.rows, cheapRows, &d.combine)
}

type combineOp struct {
	kernels  *kernel.Set
	routes   *routes
	dst, src *buffer
}

func (op *combineOp) row(row, _ int) {
	clear(op.dst.row(row))
	for _, c := range op.routes.of(row) {
		op.kernels.Blend(op.dst.row(row), op.src.row(int(c.place)), 1, c.weight)
	}
}

// CombineBackward implements [device.Experts].
func (d *Device) CombineBackward(src, dOut, routerLogits device.Buffer, handle device.Routes) {
	k, r, x, dy := d.kernels, handle.(*routes), src.(*buffer), dOut.(*buffer)
	d.inGroups(r.rows, cheapRows, func(row, worker int) {
		logits, w := routerLogits.(*buffer).row(row), &d.workers[worker]
		w.row = grown(w.row, r.TopK)
		var mean float32 // of the weights' gradients, under the weights
		for i, c := range r.of(row) {
			output := x.row(int(c.place))
			w.row[i] = float32(c.weight * k.Dot(output, dy.row(row)))
			mean += w.row[i]
			clear(output)
			k.Blend(output, dy.row(row), 1, c.weight)
		}
		if r.Normalize { // the softmax is then over the kept ones alone
			clear(logits)
			for _, c := range r.of(row) {
				logits[c.expert] = -c.weight * mean
			}
		} else {
			sum, _ := k.ExpSum(logits, logits, k.Max(logits), 1)
			k.Blend(logits, logits, -mean/sum, 0)
		}
		for i, c := range r.of(row) {
			logits[c.expert] += w.row[i]
		}
	})
}

// DispatchBackward implements [device.Experts].
func (d *Device) DispatchBackward(dx, dOut device.Buffer, handle device.Routes) {
	r := handle.(*routes)
	d.inGroups(r.rows, cheapRows, func(row, _ int) {
		for _, c := range r.of(row) {
			d.kernels.Add(dx.(*buffer).row(row), dOut.(*buffer).row(int(c.place)))
		}
	})
}
