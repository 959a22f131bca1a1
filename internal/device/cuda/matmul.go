package cuda

import (
	"treepo/internal/device"
	"treepo/internal/device/cuda/driver"
)

// rowBytes is the size of one block of one row of tiles.
const rowBytes = 2 * blockColumns

// A matmul is the kernels' Matmul: out = left * right transposed.
type matmul struct {
	out         floats
	left, right tiles
	bias        driver.Address
	add         bool
	// settled lets the kernel fetch the right side while earlier kernels still run, so none of them may write it.
	settled bool
}

// A tiling is one of the matmul's kernels. They all give the same bits.
type tiling struct {
	kernel        string
	height, width int
}

func hopperTilings() [6]tiling {
	return [...]tiling{
		{"matmul_sm90_64x32", 64, 32}, {"matmul_sm90_64x64", 64, 64}, {"matmul_sm90_64x128", 64, 128},
		{"matmul_sm90_128x64", 128, 64}, {"matmul_sm90_128x128", 128, 128}, {"matmul_sm90_128x256", 128, 256},
	}
}

func plainTilings() [2]tiling {
	return [...]tiling{{"matmul_sm80_64x32", 64, 32}, {"matmul_sm80_128x128", 128, 128}}
}

func (t tiling) tiles(p *matmul) int {
	return ceil(p.out.rows, t.height) * ceil(p.out.columns, t.width)
}

// leftRows is how many rows of the left side a tile fetches.
func (t tiling) leftRows(p *matmul) int { return min(t.height, roundUp(p.out.rows, 8)) }

// Linear implements [device.Device].
func (d *Device) Linear(dst, src device.Buffer, p device.Projection) {
	x := d.readTiles(src.(*buffer))
	d.project(writeFloats(dst, x.rows), x, parameterOf(p.Weight), parameterOf(p.Bias).slots[device.Served])
}

// project multiplies by a weight. One that is offloaded crosses the bus once, and not for each tile.
func (d *Device) project(out floats, x tiles, weight parameter, bias driver.Address) {
	right := weight.tiles()
	if weight.offloaded {
		right = d.scratchTiles(&d.fetched, weight.rows, weight.columns)
		if d.fetchedOf != weight.tiles() { // the head is wanted for one slice of rows after another
			d.fetchedOf = weight.tiles()
			d.launch("slice_tiles", eachChunk(right.rows, right.columns), right, d.fetchedOf, 0)
		}
	}
	settled := !weight.offloaded && !d.queue.writesWeights
	d.multiply(matmul{out: out, left: x, right: right, bias: bias, settled: settled})
}

func (d *Device) multiply(p matmul) {
	if p.out.rows > 0 {
		d.multiplyBy(d.chooseTiling(&p), &p)
	}
}

func (d *Device) chooseTiling(p *matmul) tiling {
	if !d.hopper {
		small, large := plainTilings()[0], plainTilings()[1]
		if p.out.rows <= small.height || 3*large.tiles(p) < d.gpu.Multiprocessors {
			return small
		}
		return large
	}
	var best tiling
	least := 0
	for _, t := range hopperTilings() {
		// The cycles for a block of terms: of the tensor cores, of shared memory, or of the way from L2.
		const bytesPerCycle = 40
		cycles := max(t.height/16*max(t.width/2, 16+t.width/4), (t.leftRows(p)+t.width)*rowBytes/bytesPerCycle)
		cycles *= ceil(t.tiles(p), d.gpu.Multiprocessors)
		if least == 0 || cycles < least {
			best, least = t, cycles
		}
	}
	return best
}

func (d *Device) multiplyBy(t tiling, p *matmul) {
	tiles := t.tiles(p)
	if !d.hopper {
		stages := 3
		if t.height == 64 {
			stages = 6
		}
		shape := driver.Shape{
			X: tiles, Y: 1, Threads: 2 * t.height, SharedBytes: stages * (t.height + t.width) * rowBytes,
		}
		d.launch(t.kernel, shape, p.out, p.left, p.right, p.bias, p.add, p.settled)
		return
	}
	// A stage of about 24 KiB makes the cost of its barriers small, and the ring still long.
	const barrierBytes = 16
	blockBytes := (t.leftRows(p) + t.width) * rowBytes
	depth := max(1, 24<<10/blockBytes)
	if t.height == 64 && t.width <= 64 && blockBytes <= 12<<10 {
		depth = 4 // which such a tile multiplies as one group
	}
	stages := d.gpu.SharedBytes / (depth*blockBytes + barrierBytes)
	shape := driver.Shape{
		X: ceil(tiles, ceil(tiles, d.gpu.Multiprocessors)), Y: 1, Threads: 2*t.height + 32,
		SharedBytes: stages * (depth*blockBytes + barrierBytes),
	}
	d.launch(t.kernel, shape, p.out, p.left, p.right, p.bias, p.add, p.settled, stages, depth)
}
