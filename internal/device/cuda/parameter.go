package cuda

import (
	"math"

	"treepo/internal/device"
	"treepo/internal/device/cuda/driver"
)

// A parameter's slots are floats, except that a matrix is served as tiles. A vector is one row.
type parameter struct {
	rows, columns int
	vector        bool
	offloaded     bool // it is served from the host's memory
	slots         [device.ExpAvgSq + 1]driver.Address
}

// parameterOf returns one with no slots for a nil handle.
func parameterOf(handle device.Parameter) parameter {
	if p, ok := handle.(*parameter); ok {
		return *p
	}
	return parameter{}
}

func (p parameter) tiles() tiles              { return tiles{p.slots[device.Served], p.rows, p.columns} }
func (p parameter) slot(s device.Slot) floats { return floats{p.slots[s], p.rows, p.columns} }

// NewVector implements [device.Device].
func (d *Device) NewVector(values []float32) (device.Vector, error) {
	p := &parameter{rows: 1, columns: len(values), vector: true}
	if err := d.addSlot(p, device.Served, p.slot(device.Served).bytes(), false); err != nil {
		return nil, err
	}
	d.importFloats(p.slot(device.Served), values)
	return p, d.err
}

// NewMatrix implements [device.Device].
func (d *Device) NewMatrix(outputs, inputs int) (device.Matrix, error) {
	p := &parameter{rows: outputs, columns: inputs, offloaded: d.offload}
	return p, d.addSlot(p, device.Served, p.tiles().bytes(), d.offload)
}

// addSlot gives a parameter a slot of zeros.
func (d *Device) addSlot(p *parameter, s device.Slot, bytes int, pinned bool) (err error) {
	var address driver.Address
	if s == device.Gradient {
		address, err = d.memory.transient(bytes)
	} else {
		address, err = d.memory.lasting(bytes, pinned)
	}
	if err != nil {
		return err
	}
	p.slots[s] = address
	d.zero(address, bytes)
	return d.finish()
}

// Train implements [device.Training].
func (d *Device) Train(handle device.Parameter, offload bool) (err error) {
	p := handle.(*parameter)
	for s := device.Master; s <= device.ExpAvgSq && err == nil; s++ {
		err = d.addSlot(p, s, p.slot(s).bytes(), offload)
	}
	return err
}

// part returns a float32 slot from the element first on, shaped so that values elements fill whole rows.
func (p parameter) part(s device.Slot, first, values int) floats {
	if p.vector {
		return floats{p.slots[s] + driver.Address(4*first), 1, values}
	}
	return p.slot(s).from(first / p.columns)
}

// Import implements [device.Device].
func (d *Device) Import(handle device.Parameter, s device.Slot, first int, values []float32) {
	p := parameterOf(handle)
	switch {
	case s != device.Served:
	case p.vector:
		rounded := make([]float32, len(values))
		for i, v := range values {
			bits := math.Float32bits(v)
			rounded[i] = math.Float32frombits((bits + 0x7fff + bits>>16&1) &^ 0xffff)
		}
		values = rounded
	default:
		d.importTiles(p.tiles(), first/p.columns, values)
		return
	}
	d.importFloats(p.part(s, first, len(values)), values)
}

// Export implements [device.Device].
func (d *Device) Export(handle device.Parameter, s device.Slot, first int, values []float32) {
	if p := parameterOf(handle); s == device.Served && !p.vector {
		d.exportTiles(values, p.tiles(), first/p.columns)
	} else {
		d.exportFloats(values, p.part(s, first, len(values)))
	}
}
