package model

import (
	"cmp"
	"context"

	"treepo/internal/device"
)

// WithStartingAdapters returns the same base weights under a second copy of the adapters, as their folder has them.
// The copy shares the scratch of w's adapters, so the two must not run at once.
func (w *Weights) WithStartingAdapters(ctx context.Context, d device.Device) (_ *Weights, err error) {
	start := w.Base()
	start.layOutAdapters(w.lora, new(allocator))
	for p, a := range start.adapterOf {
		own := w.adapterOf[p]
		a.low, a.lowPart, a.input = own.low, own.lowPart, own.input
		for i := range a.parts {
			a.parts[i].delta = own.parts[i].delta
		}
	}
	for _, p := range start.adapters {
		err = cmp.Or(err, p.allocate(d))
	}
	if err != nil {
		return nil, err
	}
	return start, start.ReadAdapters(ctx, d, device.Served)
}
