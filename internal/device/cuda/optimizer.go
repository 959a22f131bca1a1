package cuda

import (
	"treepo/internal/device"
	"treepo/internal/device/cuda/driver"
)

// sumOver launches a sweep over each of some runs of float32, and adds the figures that its blocks leave, in order.
func (d *Device) sumOver(
	bytes []int, launch func(i int, shape driver.Shape, figures driver.Address),
) ([]float64, error) {
	starts := make([]int, len(bytes)+1)
	for i, size := range bytes {
		starts[i+1] = starts[i] + sweep(size/16).X
	}
	d.sampleCount = 0
	figures := d.grow(&d.results, 8*starts[len(bytes)])
	for i, size := range bytes {
		launch(i, sweep(size/16), figures+driver.Address(8*starts[i]))
	}
	if err := d.finish(); err != nil {
		return nil, err
	}
	sums := make([]float64, len(bytes))
	for i := range sums {
		for _, figure := range view[float64](d.results, starts[i+1])[starts[i]:] {
			sums[i] += figure
		}
	}
	return sums, nil
}

// Zero implements [device.Training].
func (d *Device) Zero(all []device.Parameter, s device.Slot) error {
	for _, handle := range all {
		slot := parameterOf(handle).slot(s)
		d.zero(slot.address, slot.bytes())
	}
	return d.finish()
}

// AdamW implements [device.Training].
func (d *Device) AdamW(all []device.Parameter, s device.Step) (int64, error) {
	c := s.Constants()
	bytes := make([]int, len(all))
	for i, handle := range all {
		bytes[i] = parameterOf(handle).slot(device.Gradient).bytes()
	}
	counts, err := d.sumOver(bytes, func(i int, shape driver.Shape, figures driver.Address) {
		p := parameterOf(all[i])
		var vector driver.Address
		if p.vector {
			vector = p.slots[device.Served]
		}
		d.launchWeightWrite("adamw", shape, figures, p.tiles(), vector, p.slots[device.Master],
			p.slots[device.Gradient], p.slots[device.ExpAvg], p.slots[device.ExpAvgSq],
			c.Scale, c.Beta1, c.Rest1, c.Beta2, c.Rest2, c.Root, c.Epsilon, c.Decay, c.StepLen)
	})
	changed := 0.0
	for _, count := range counts {
		changed += count
	}
	return int64(changed), err
}
