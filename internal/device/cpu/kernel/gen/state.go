package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

// The kernels of linear attention. Their twins are in state.go.

// eachStripRow adds up probe[i] times what row gives for each 16 columns of the strip's row i, and stores that in out.
func (s isa) eachStripRow(start func(index Mem), row func(at Mem, half int) lanes) {
	i, strip := GP64(), Load(Param("strip").Base(), GP64())
	probe, sums := slice("probe", i), [2]lanes{s.zero(), s.zero()}
	XORQ(i, i)
	repeat("row", Load(Param("probe").Len(), GP64()), func() {
		start(probe)
		p := s.splat(probe)
		for half, sum := range sums {
			x := row(Mem{Base: strip, Disp: 64 * half}, half)
			accumulate(sum, into(x, VMULPS, x, p))
		}
		ADDQ(U32(4*panelColumns), strip)
		INCQ(i)
	})
	out := arg("out")
	for half, sum := range sums {
		s.store(sum, Mem{Base: out, Disp: 64 * half})
	}
	done()
}

func (s isa) readStrip() {
	s.function("readStrip", "(out *[32]float32, strip, probe []float32)")
	s.eachStripRow(func(Mem) {}, func(at Mem, _ int) lanes {
		PREFETCHT0(at.Offset(2048)) // a state comes from memory, once in each step
		return s.load(at)
	})
}

func (s isa) updateStrip() {
	s.function("updateStrip", "(out, right *[32]float32, strip, left, probe []float32, decay float32)")
	lefts, right := Load(Param("left").Base(), GP64()), Mem{Base: arg("right")}
	decay, floor := s.param("decay"), s.number(0x1p-60)
	var left lanes
	s.eachStripRow(func(index Mem) {
		index.Base = lefts
		left = s.splat(index)
	}, func(at Mem, half int) lanes {
		x, added := s.load(at), s.load(right.Offset(64*half))
		into(x, VADDPS, into(x, VMULPS, x, decay), into(added, VMULPS, added, left))
		s.store(into(x, VSUBPS, into(x, VADDPS, x, floor), floor), at)
		return x
	})
}
