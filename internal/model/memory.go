package model

import "treepo/internal/device"

// PassBytes estimates the memory of a [Pass] over full batches: its buffers, and the
// scratch that the device grows for it.
func (c *Config) PassBytes(sizes device.Sizes, maxRows int, keep Keep) (buffers, scratch int64) {
	rows, hidden, qkv, inner := int64(maxRows), int64(c.Hidden), int64(c.qkvWidth()), int64(c.Intermediate)
	layer, keysAndValues := 2*hidden+qkv+int64(c.queryWidth())+2*inner, int64(2*c.KVHeads*c.HeadDim)
	perRow := layer + 4*hidden + qkv + inner
	switch keep {
	case KeepInputs:
		perRow += int64(c.Layers-1) * hidden
	case KeepAll:
		perRow += int64(c.Layers-1) * layer
	}
	const pageCopies = 4 // the cache, its transpose and its gradient, half empty
	buffers, scratch = 4*perRow*rows, 4*rows*(inner+pageCopies*keysAndValues)
	if sizes.OwnMemory {
		// There the pass's cache counts whole, a page for each row, and a matmul's sides are rounded whole.
		buffers, scratch = buffers+2*rows*device.PageSize*keysAndValues, scratch+2*rows*(inner+2*int64(c.queryWidth()))
	}
	if c.Scalar {
		return buffers, scratch
	}
	head := 4 * int64(sizes.HeadRows) * int64(c.Vocabulary)
	if keep != KeepNothing {
		head += head/2 + 2*int64(c.Vocabulary)*hidden
	}
	return buffers, scratch + head
}
