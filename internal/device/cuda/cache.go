package cuda

import (
	"fmt"
	"strconv"

	"treepo/internal/device"
	"treepo/internal/device/cuda/driver"
)

// MaxHeadDim is the widest head that the kernels take.
const MaxHeadDim = 128

// A cache starts out holding anything: attention reads no slot before it is stored.
type cache struct {
	device.CacheShape
	address driver.Address
	pages   int

	// The kernels for its width.
	attend, attendLogSums                              string
	queriesBackward, queriesBackwardKept, pageBackward string
}

// A cacheLayer is the kernels' Cache.
type cacheLayer struct {
	device.CacheShape
	address driver.Address
}

func headWidth(s device.CacheShape) int { return Sizes().HeadWidth(s) }
func pageBytes(s device.CacheShape) int { return int(Sizes().PageBytes(s)) }

func (c *cache) layer(layer int) cacheLayer {
	return cacheLayer{c.CacheShape, c.address + driver.Address(layer*pageBytes(c.CacheShape)/c.Layers)}
}

// NewCache implements [device.Device].
func (d *Device) NewCache(s device.CacheShape, pages int) (device.Cache, error) {
	if s.HeadDim > MaxHeadDim {
		return nil, fmt.Errorf("head_dim is %d, and the GPU's kernels take up to %d; run this model on the device cpu",
			s.HeadDim, MaxHeadDim)
	}
	address, err := d.memory.transient(pages * pageBytes(s))
	width := strconv.Itoa(headWidth(s))
	return &cache{
		s, address, pages, "attend_" + width, "attend_logsums_" + width,
		"queries_back_" + width, "queries_back_kept_" + width, "page_back_" + width,
	}, err
}

// CopyPages implements [device.Device].
func (d *Device) CopyPages(handle device.Cache) {
	c, copies := handle.(*cache), add(&d.step, d.step.batch.Copies)
	if copies.count > 0 {
		chunks := pageBytes(c.CacheShape) / 16
		d.launch("copy_pages", driver.Shape{X: ceil(chunks, 256), Y: 1, Threads: 256}, c.address, uint64(chunks),
			d.inStep(int(copies.at)), int(copies.count))
	}
}

// eachHead is the shape of a launch with a warp for each head of each row.
func eachHead(rows, heads int) driver.Shape {
	return driver.Shape{X: rows, Y: ceil(heads, 8), Threads: 32 * ceil(heads, ceil(heads, 8))}
}

// RotateStore implements [device.Device].
func (d *Device) RotateStore(
	dst, qkv, angles device.Buffer, queryNorm, keyNorm device.Norm, handle device.Cache, layer int,
) {
	c, x := handle.(*cache), d.readFloats(qkv)
	d.launch("rotate_store", eachHead(x.rows, c.Heads+2*c.KVHeads),
		writeFloats(dst, x.rows), x, d.readFloats(angles), normOf(queryNorm), normOf(keyNorm),
		c.layer(layer), d.inStep(0))
}
