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
	case !cpu.X86.HasAVX512F || !cpu.X86.HasAVX512DQ || !cpu.X86.HasAVX512VL:
		return []*Set{avx2()}
	}
	paired, fma := avx512BF16(), avx512()
	switch {
	case !hasBF16() || !agree(paired, fma):
		return []*Set{fma, avx2()}
	case pace(paired) > pace(fma):
		// Not every CPU with VDPBF16PS runs it faster than two FMAs. The bits are
		// the same, so the clock may choose.
		return []*Set{fma, paired, avx2()}
	}
	return []*Set{paired, fma, avx2()}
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
		spin: spinAVX2, spinTerms: 8, skim: skimAVX2,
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
		spin: spinAVX512, spinTerms: 16, skim: skimAVX2,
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
