package cuda

import (
	"fmt"
	"strconv"

	"treepo/internal/device"
	"treepo/internal/device/cuda/driver"
)

const (
	// MaxHeadDim is the widest head that the kernels take.
	MaxHeadDim = 256
	// NarrowHeadDim is the widest that they take in one slice.
	NarrowHeadDim = 128
)

// A cache starts out holding anything: attention reads no slot before it is stored.
// Its states follow its pages.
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
	window  int
}

func headWidth(s device.CacheShape) int { return Sizes().HeadWidth(s) }
func pageBytes(s device.CacheShape) int { return int(Sizes().PageBytes(s)) }

func (c *cache) bytes() int {
	return c.pages*pageBytes(c.CacheShape) + c.States*int(c.Recurrent.Bytes())
}

func (c *cache) states() driver.Address {
	return c.address + driver.Address(c.pages*pageBytes(c.CacheShape))
}

func (c *cache) layer(layer, window int) cacheLayer {
	return cacheLayer{c.CacheShape, c.address + driver.Address(layer*pageBytes(c.CacheShape)/c.Layers), window}
}

// NewCache implements [device.Device].
func (d *Device) NewCache(s device.CacheShape, pages int) (device.Cache, error) {
	switch stateDim := max(s.Recurrent.KeyDim, s.Recurrent.ValueDim); {
	case s.HeadDim > MaxHeadDim:
		return nil, fmt.Errorf("head_dim is %d, and the GPU's kernels take up to %d; run this model on the device cpu",
			s.HeadDim, MaxHeadDim)
	case stateDim > maxStateDim:
		return nil, fmt.Errorf("linear_key_head_dim or linear_value_head_dim is %d, and the GPU's kernels take up to "+
			"%d; run this model on the device cpu", stateDim, maxStateDim)
	case d.conservative && s.HeadDim > NarrowHeadDim:
		return nil, leftOut(fmt.Sprint("a head_dim of ", s.HeadDim))
	case d.conservative && s.Recurrent.Layers > 0:
		return nil, leftOut("linear attention")
	}
	width := strconv.Itoa(headWidth(s))
	c := &cache{
		s, 0, pages, "attend_" + width, "attend_logsums_" + width,
		"queries_back_" + width, "queries_back_kept_" + width, "page_back_" + width,
	}
	var err error
	c.address, err = d.memory.transient(c.bytes())
	return c, err
}

// CopyPages implements [device.Device].
func (d *Device) CopyPages(handle device.Cache) {
	c := handle.(*cache)
	d.copyEach(c.address, pageBytes(c.CacheShape), d.step.batch.Copies)
	d.copyEach(c.states(), int(c.Recurrent.Bytes()), d.step.batch.StateCopies)
}

func (d *Device) copyEach(first driver.Address, bytes int, copies []device.PageCopy) {
	if len(copies) > 0 {
		chunks, at := bytes/16, add(&d.step, copies).at
		d.launch("copy_pages", driver.Shape{X: ceil(chunks, 256), Y: 1, Threads: 256}, first, uint64(chunks),
			d.inStep(int(at)), len(copies))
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
		c.layer(layer, 0), d.inStep(0))
}
