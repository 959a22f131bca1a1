//go:build !fullprecision

package kernel

import (
	"time"

	"golang.org/x/sys/cpu"
)

func accelerated() []*Set {
	switch {
	case !cpu.X86.HasAVX2 || !cpu.X86.HasFMA:
		return nil
	case cpu.X86.HasAVXVNNI:
		return append(wideSets(), avxVNNI(), avx2())
	}
	return append(wideSets(), avx2())
}

// wideSets returns the AVX-512 sets that this CPU runs.
func wideSets() []*Set {
	if !cpu.X86.HasAVX512F || !cpu.X86.HasAVX512DQ || !cpu.X86.HasAVX512VL {
		return nil
	}
	paired, fma := avx512BF16(), avx512()
	switch {
	case !hasBF16() || !agree(paired, fma):
		return []*Set{fma}
	case pace(paired) > pace(fma):
		// Not every CPU with VDPBF16PS runs it faster than two FMAs. The bits are
		// the same, so the clock may choose.
		return []*Set{fma, paired}
	}
	return []*Set{paired, fma}
}

// pace returns the best time of a few runs of one matmul.
func pace(s *Set) time.Duration {
	p, best := newProbe(s, 12, 256), time.Hour
	for range 100 {
		start := time.Now()
		p.run()
		best = min(best, time.Since(start))
	}
	return best
}

func avx2() *Set {
	return &Set{
		name: "avx2", blockWords: Block,
		tiles: []tile{
			tileAVX2x1, tileAVX2x2, tileAVX2x3, tileAVX2x4, tileAVX2x5, tileAVX2x6,
		},
		pack: packAVX2, weigh: weighAVX2, dot: dotAVX2, scale: scaleAVX2, blend: blendAVX2,
		rotate: rotateAVX2, swiGLU: swiGLUAVX2, max: maxAVX2, expSum: expSumAVX2, narrow: narrowAVX2,
		slope: slopeAVX2, swiGLUBackward: swiGLUBackwardAVX2, adamW: adamWAVX2, interleave: interleaveAVX2,
		transpose: transposeAVX2, sigmoid: sigmoidAVX2, readStrip: readStripAVX2, updateStrip: updateStripAVX2,
		spin: spinAVX2, spinTerms: 8, skim: skimAVX2, int8: avx2Int8(),
	}
}

func avx2Int8() int8Kernels {
	return int8Kernels{
		tiles:     []int8Tile{int8TileAVX2x1, int8TileAVX2x2, int8TileAVX2x3, int8TileAVX2x4},
		rotateRow: rotateRowAVX2, roundRow: roundRowAVX2,
		rotateColumns: rotateColumnsAVX2, roundColumns: roundColumnsAVX2, widen: widenAVX2,
		spin: int8SpinAVX2, spinTerms: 32,
	}
}

// unsigned is the flip of the tiles that use VPDPBUSD.
const unsigned = 0x80808080

func avxVNNI() *Set {
	s := avx2()
	s.name, s.int8.flip, s.int8.spin = "avxvnni", unsigned, int8SpinAVXVNNI
	s.int8.tiles = []int8Tile{
		int8TileAVXVNNIx1, int8TileAVXVNNIx2, int8TileAVXVNNIx3,
		int8TileAVXVNNIx4, int8TileAVXVNNIx5, int8TileAVXVNNIx6,
	}
	return s
}

func avx512Int8() int8Kernels {
	if !cpu.X86.HasAVX512VNNI || !cpu.X86.HasAVX512BW {
		return avx2Int8()
	}
	return int8Kernels{
		tiles: []int8Tile{
			int8TileAVX512x1, int8TileAVX512x2, int8TileAVX512x3, int8TileAVX512x4,
			int8TileAVX512x5, int8TileAVX512x6, int8TileAVX512x7, int8TileAVX512x8,
			int8TileAVX512x9, int8TileAVX512x10, int8TileAVX512x11, int8TileAVX512x12,
		},
		flip: unsigned, rotateRow: rotateRowAVX512, roundRow: roundRowAVX512,
		rotateColumns: rotateColumnsAVX512, roundColumns: roundColumnsAVX512, widen: widenAVX512,
		spin: int8SpinAVX512, spinTerms: 64,
	}
}

func avx512() *Set {
	return &Set{
		name: "avx512", blockWords: Block,
		tiles: []tile{
			tileAVX512x1, tileAVX512x2, tileAVX512x3, tileAVX512x4, tileAVX512x5, tileAVX512x6, tileAVX512x7,
			tileAVX512x8, tileAVX512x9, tileAVX512x10, tileAVX512x11, tileAVX512x12, tileAVX512x13, tileAVX512x14,
		},
		pack: packAVX512, weigh: weighAVX512, dot: dotAVX512, scale: scaleAVX512, blend: blendAVX512,
		rotate: rotateAVX512, swiGLU: swiGLUAVX512, max: maxAVX512, expSum: expSumAVX512, narrow: narrowAVX512,
		slope: slopeAVX512, swiGLUBackward: swiGLUBackwardAVX512, adamW: adamWAVX512, interleave: interleaveAVX512,
		transpose: transposeAVX2, sigmoid: sigmoidAVX512, readStrip: readStripAVX512, updateStrip: updateStripAVX512,
		spin: spinAVX512, spinTerms: 16, skim: skimAVX2, int8: avx512Int8(),
	}
}

func avx512BF16() *Set {
	s := avx512()
	s.name, s.blockWords, s.pack, s.weigh = "avx512bf16", Block/2, packBF16, weighBF16
	s.spin, s.spinTerms = spinBF16, 32
	s.tiles = []tile{
		tileBF16x1, tileBF16x2, tileBF16x3, tileBF16x4, tileBF16x5, tileBF16x6, tileBF16x7,
		tileBF16x8, tileBF16x9, tileBF16x10, tileBF16x11, tileBF16x12,
	}
	return s
}
