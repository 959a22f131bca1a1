package conformance

import (
	"math"

	"treepo/internal/device"
	"treepo/internal/sys/collective"
)

// sharding doubles the gradients, and takes each matrix's last rows through a shard and back.
func (r *run) sharding(weights []weight) {
	var gradients []collective.Memory
	for _, w := range weights {
		gradient := r.Slot(w.handle, device.Gradient)
		term := must(r.NewMemory(gradient.Bytes))
		r.Add(term, gradient)
		r.Add(gradient, term)
		gradients = append(gradients, gradient)
	}
	squares := 0.0
	for _, sum := range must(r.SumSquares(gradients)) {
		squares += sum
	}
	r.note("Add and SumSquares", float, float32(math.Sqrt(squares)))
	for _, w := range weights {
		rows, columns := r.Shape(w.handle)
		if rows <= device.ShardRows {
			continue
		}
		rows -= device.ShardRows
		shard := weight{r.NewShard(w.handle, rows), rows * columns}
		r.Place(shard.handle, device.Served, must(r.NewMemory(r.Slot(shard.handle, device.Served).Bytes)))
		r.CopyRows(shard.handle, 0, w.handle, device.ShardRows, rows)
		r.note("CopyRows", exact, r.slot(shard, device.Served)...)
		r.CopyRows(w.handle, device.ShardRows, shard.handle, 0, rows)
	}
}
