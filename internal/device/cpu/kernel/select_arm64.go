//go:build !fullprecision

package kernel

import "golang.org/x/sys/cpu"

// accelerated has NEON for the matmuls, which are most of the work. The kernels on one row are the portable ones.
func accelerated() []*Set {
	s := portable()
	s.name, s.spin, s.spinTerms = "neon", spinNEON, 4
	s.tiles = []tile{tileNEONx1, tileNEONx2, tileNEONx3, tileNEONx4, tileNEONx5}
	if cpu.ARM64.HasASIMDDP {
		s.int8.tiles = []int8Tile{int8TileNEONx1, int8TileNEONx2, int8TileNEONx3, int8TileNEONx4, int8TileNEONx5}
		s.int8.spin, s.int8.spinTerms = int8SpinNEON, 16
	}
	return []*Set{s}
}

func tileNEONx1(a *uint32, b *uint16, c *float32, ahead, aheadStep, aStride, cStride, blocks uintptr, add bool)
func tileNEONx2(a *uint32, b *uint16, c *float32, ahead, aheadStep, aStride, cStride, blocks uintptr, add bool)
func tileNEONx3(a *uint32, b *uint16, c *float32, ahead, aheadStep, aStride, cStride, blocks uintptr, add bool)
func tileNEONx4(a *uint32, b *uint16, c *float32, ahead, aheadStep, aStride, cStride, blocks uintptr, add bool)
func tileNEONx5(a *uint32, b *uint16, c *float32, ahead, aheadStep, aStride, cStride, blocks uintptr, add bool)
func spinNEON(rounds uintptr)

func int8TileNEONx1(a, b *uint32, c, scales *float32, ahead, aheadStep, aStride, cStride, blocks uintptr, add bool)
func int8TileNEONx2(a, b *uint32, c, scales *float32, ahead, aheadStep, aStride, cStride, blocks uintptr, add bool)
func int8TileNEONx3(a, b *uint32, c, scales *float32, ahead, aheadStep, aStride, cStride, blocks uintptr, add bool)
func int8TileNEONx4(a, b *uint32, c, scales *float32, ahead, aheadStep, aStride, cStride, blocks uintptr, add bool)
func int8TileNEONx5(a, b *uint32, c, scales *float32, ahead, aheadStep, aStride, cStride, blocks uintptr, add bool)
func int8SpinNEON(rounds uintptr)
