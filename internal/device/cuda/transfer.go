package cuda

import (
	"treepo/internal/device"
	"treepo/internal/device/cuda/driver"
)

// stagingValues is how many values cross the bus at a time, unless a row has more.
const stagingValues = 1 << 20

// stage moves whole rows through pinned memory. launch enqueues the kernel that reads
// or writes a piece there.
func (d *Device) stage(values []float32, columns int, toGPU bool, launch func(host driver.Address, first, rows int)) {
	step := max(1, stagingValues/max(1, columns)) * columns
	for at := 0; at < len(values); at += step {
		piece := values[at:min(len(values), at+step)]
		d.grow(&d.staging, 4*len(piece))
		if d.err != nil {
			return
		}
		staged := view[float32](d.staging, len(piece))
		if toGPU {
			copy(staged, piece)
		}
		launch(d.staging.address, at/columns, len(piece)/columns)
		if d.finish() == nil && !toGPU {
			copy(piece, staged)
		}
	}
}

// ImportBF16 implements [device.BF16Importer]. The host fills one half of the staging while the GPU reads the other.
func (d *Device) ImportBF16(handle device.Parameter, first int, raw []byte) bool {
	p := parameterOf(handle)
	if d.conservative || p.vector || p.columns%8 != 0 {
		return false
	}
	row := 2 * p.columns
	step := min(len(raw), max(1, 4*stagingValues/row)*row)
	d.grow(&d.staging, 2*step)
	for at := 0; at < len(raw) && d.err == nil; at += step {
		piece, half := raw[at:min(len(raw), at+step)], at/step%2*step
		copy(view[byte](d.staging, 2*step)[half:], piece)
		d.drain()
		d.launchWeightWrite("import_bf16", eachChunk(len(piece)/row, p.columns), p.tiles(),
			d.staging.address+driver.Address(half), first/p.columns+at/row)
		d.submit(false)
	}
	d.drain()
	return true
}

func (d *Device) importFloats(dst floats, values []float32) {
	d.stage(values, dst.columns, true, func(host driver.Address, first, rows int) {
		d.launch("copy_floats", eachRow(rows, dst.columns, 256), dst.from(first).address, stride(dst.columns), host,
			dst.columns, dst.columns)
	})
}

func (d *Device) exportFloats(values []float32, src floats) {
	d.stage(values, src.columns, false, func(host driver.Address, first, rows int) {
		d.launch("copy_floats", eachRow(rows, src.columns, 256), host, src.columns, src.from(first).address,
			stride(src.columns), src.columns)
	})
}

func (d *Device) importTiles(dst tiles, top int, values []float32) {
	d.stage(values, dst.columns, true, func(host driver.Address, first, rows int) {
		d.launchWeightWrite("import_tiles", eachChunk(rows, dst.columns), dst, host, top+first)
	})
}

func (d *Device) exportTiles(values []float32, src tiles, top int) {
	d.stage(values, src.columns, false, func(host driver.Address, first, rows int) {
		d.launch("export_tiles", eachRow(rows, src.columns, 256), host, src, top+first)
	})
}
