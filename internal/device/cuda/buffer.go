package cuda

import (
	"errors"

	"treepo/internal/device"
	"treepo/internal/device/cuda/driver"
)

// blockColumns is what a matrix's columns are padded to.
const blockColumns = 64

// A grid is a matrix in one of the two layouts of kernels/base.cuh.
type (
	grid struct {
		address       driver.Address
		rows, columns int
	}
	floats grid
	tiles  grid
)

func stride(columns int) int { return roundUp(columns, blockColumns) }

func (f floats) bytes() int { return 4 * f.rows * stride(f.columns) }
func (t tiles) bytes() int  { return 2 * roundUp(t.rows, 8) * stride(t.columns) }

func (t tiles) end() driver.Address { return t.address + driver.Address(t.bytes()) }

// from returns the rows of f that start at row.
func (f floats) from(row int) floats {
	return floats{f.address + driver.Address(4*row*stride(f.columns)), f.rows - row, f.columns}
}

func (d *Device) scratchFloats(b *block, rows, columns int) floats {
	return floats{d.grow(b, floats{0, rows, columns}.bytes()), rows, columns}
}

func (d *Device) scratchTiles(b *block, rows, columns int) tiles {
	return tiles{d.grow(b, tiles{0, rows, columns}.bytes()), rows, columns}
}

// eachChunk is the shape of a launch with a thread for each eight columns.
func eachChunk(rows, columns int) driver.Shape { return eachColumn(rows, stride(columns)/8) }

// eachRow is the shape of a launch with a block for each row. Its threads set the order of a sum.
func eachRow(rows, columns, mostThreads int) driver.Shape {
	return driver.Shape{
		X: rows, Y: 1, Threads: min(mostThreads, roundUp(stride(columns)/8, 32)), SharedBytes: foldBytes,
	}
}

// A buffer has the layout that the last operation wrote. What only matmuls read is written rounded.
type buffer struct {
	grid
	rounded bool
	logSums bool // of attention follow its tiles
}

// NewBuffer implements [device.Device].
func (d *Device) NewBuffer(maxRows, columns int) (device.Buffer, error) {
	bytes := floats{0, roundUp(maxRows, 8), columns}.bytes() // twice what its tiles take
	if d.offload {
		address, err := d.memory.lasting(bytes, true)
		return &buffer{grid: grid{address, 0, columns}}, err
	}
	address, err := d.memory.transient(bytes)
	return &buffer{grid: grid{address, 0, columns}}, err
}

func writeFloats(handle device.Buffer, rows int) floats {
	b := handle.(*buffer)
	*b = buffer{grid: grid{b.address, rows, b.columns}}
	return floats(b.grid)
}

func writeTiles(handle device.Buffer, rows int) tiles {
	b := handle.(*buffer)
	*b = buffer{grid: grid{b.address, rows, b.columns}, rounded: true}
	return tiles(b.grid)
}

// readFloats gives no matrix for a nil handle.
func (d *Device) readFloats(handle device.Buffer) floats {
	b, ok := handle.(*buffer)
	if !ok {
		return floats{}
	}
	if b.rounded {
		d.ok(errors.New("cuda: an operation that needs float32 was given a rounded buffer"))
	}
	return floats(b.grid)
}

// readTiles returns a buffer as the left side of a matmul.
func (d *Device) readTiles(b *buffer) tiles {
	if b.rounded {
		return tiles(b.grid)
	}
	dst := d.scratchTiles(&d.operand, b.rows, b.columns)
	d.launch("round_floats", eachChunk(b.rows, b.columns), dst, floats(b.grid))
	return dst
}

// Clear implements [device.Training].
func (d *Device) Clear(dst device.Buffer) {
	f := writeFloats(dst, len(d.step.batch.Rows))
	d.zero(f.address, f.bytes())
}

// Write implements [device.Device].
func (d *Device) Write(dst device.Buffer, values []float32) {
	d.importFloats(writeFloats(dst, len(values)/dst.(*buffer).columns), values)
}

// Read implements [device.Device].
func (d *Device) Read(src device.Buffer) []float32 {
	b := src.(*buffer)
	values := make([]float32, b.rows*b.columns)
	if b.rounded {
		d.exportTiles(values, tiles(b.grid), 0)
	} else {
		d.exportFloats(values, floats(b.grid))
	}
	return values
}
