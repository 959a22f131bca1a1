package cpu

import (
	"treepo/internal/device"
	"treepo/internal/device/cpu/kernel"
)

// A buffer's rows are padded to whole blocks, and the padding is always zero.
type buffer struct {
	data                  []float32
	rows, columns, stride int
}

func (b *buffer) row(r int) []float32    { return b.data[r*b.stride:][:b.columns] }
func (b *buffer) padded(r int) []float32 { return b.data[r*b.stride:][:b.stride] }

// written returns the buffer behind a handle, with the rows that an operation is about to write.
func written(handle device.Buffer, rows int) *buffer {
	b := handle.(*buffer)
	b.rows = rows
	return b
}

// NewBuffer implements [device.Device].
func (d *Device) NewBuffer(maxRows, columns int) (device.Buffer, error) {
	data, err := allocate[float32](&d.memory, maxRows*kernel.Pad(columns))
	return &buffer{data: data, columns: columns, stride: kernel.Pad(columns)}, err
}

// NewVector implements [device.Device].
func (d *Device) NewVector(values []float32) (device.Vector, error) {
	v, err := allocate[float32](&d.memory, len(values))
	copy(v, values)
	return v, err
}

// vector returns the values behind a handle, or nil for none.
func vector(handle device.Vector) []float32 {
	v, _ := handle.([]float32)
	return v
}

// A matrix is panels of kernel.Block outputs, end to end, padded with zeros.
type matrix struct {
	data            []uint16
	outputs, inputs int
}

func (m *matrix) panels() int    { return ceil(m.outputs, kernel.Block) }
func (m *matrix) panelSize() int { return kernel.Block * kernel.Pad(m.inputs) }

func (m *matrix) panel(p int) kernel.Panel { return m.data[p*m.panelSize():][:m.panelSize()] }

// NewMatrix implements [device.Device].
func (d *Device) NewMatrix(outputs, inputs int) (device.Matrix, error) {
	data, err := allocate[uint16](&d.memory, kernel.Pad(outputs)*kernel.Pad(inputs))
	return &matrix{data, outputs, inputs}, err
}

// Import implements [device.Device].
func (d *Device) Import(handle device.Matrix, firstRow int, values []float32) {
	m := handle.(*matrix)
	d.eachRow(len(values)/m.inputs, kernel.Block, importOp{m, firstRow, values})
}

type importOp struct {
	m        *matrix
	firstRow int
	values   []float32
}

func (op importOp) row(r int) {
	output := op.firstRow + r
	panel := op.m.panel(output / kernel.Block)[kernel.Index(0, output%kernel.Block):]
	for k, v := range op.values[r*op.m.inputs:][:op.m.inputs] {
		panel[kernel.Index(k, 0)] = kernel.Round(v)
	}
}
