package cuda

import (
	"math"

	"treepo/internal/device"
	"treepo/internal/device/cuda/driver"
)

// sumOver launches a sweep over each parameter, whose blocks each leave a figure, and adds those in order.
func (d *Device) sumOver(
	all []device.Parameter, launch func(p parameter, shape driver.Shape, figures driver.Address),
) (float64, error) {
	d.sampleCount = 0
	figures, n := d.grow(&d.results, 8*sweepBlocks*len(all)), 0
	for _, handle := range all {
		p := parameterOf(handle)
		shape := sweep(p.slot(device.Gradient).bytes() / 16)
		launch(p, shape, figures+driver.Address(8*n))
		n += shape.X
	}
	if err := d.finish(); err != nil {
		return 0, err
	}
	total := 0.0
	for _, figure := range view[float64](d.results, n) {
		total += figure
	}
	return total, nil
}

// GradientNorm implements [device.Training].
func (d *Device) GradientNorm(all []device.Parameter) (float64, error) {
	squares, err := d.sumOver(all, func(p parameter, shape driver.Shape, figures driver.Address) {
		gradient := p.slot(device.Gradient)
		d.launch("sum_squares", shape, figures, gradient.address, uint64(gradient.bytes()/16))
	})
	return math.Sqrt(squares), err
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
	d.back.flippedOf = tiles{}
	c := s.Constants()
	changed, err := d.sumOver(all, func(p parameter, shape driver.Shape, figures driver.Address) {
		var vector driver.Address
		if p.vector {
			vector = p.slots[device.Served]
		}
		d.launch("adamw", shape, figures, p.tiles(), vector, p.slots[device.Master], p.slots[device.Gradient],
			p.slots[device.ExpAvg], p.slots[device.ExpAvgSq],
			c.Scale, c.Beta1, c.Rest1, c.Beta2, c.Rest2, c.Root, c.Epsilon, c.Decay, c.StepLen)
	})
	return int64(changed), err
}
