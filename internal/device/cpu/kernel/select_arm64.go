//go:build !fullprecision

package kernel

// accelerated has NEON for the matmuls, which are most of the work. The kernels on one row are the portable ones.
func accelerated() []*Set {
	s := portable()
	s.name, s.spin, s.spinTerms = "neon", spinNEON, 4
	s.tiles = []tile{tileNEONx1, tileNEONx2, tileNEONx3, tileNEONx4, tileNEONx5}
	return []*Set{s}
}

func tileNEONx1(a *uint32, b *uint16, c *float32, ahead, aheadStep, aStride, cStride, blocks uintptr, add bool)
func tileNEONx2(a *uint32, b *uint16, c *float32, ahead, aheadStep, aStride, cStride, blocks uintptr, add bool)
func tileNEONx3(a *uint32, b *uint16, c *float32, ahead, aheadStep, aStride, cStride, blocks uintptr, add bool)
func tileNEONx4(a *uint32, b *uint16, c *float32, ahead, aheadStep, aStride, cStride, blocks uintptr, add bool)
func tileNEONx5(a *uint32, b *uint16, c *float32, ahead, aheadStep, aStride, cStride, blocks uintptr, add bool)
func spinNEON(rounds uintptr)
