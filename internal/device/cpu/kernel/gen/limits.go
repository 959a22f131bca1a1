package main

import (
	. "github.com/mmcloughlin/avo/build"
)

// The kernels that only find the machine's limits.

const spinSums = 12

// spin emits the matmuls' instruction on independent sums, with no memory.
func (s isa) spin() {
	s.function("spin", "(rounds uintptr)")
	t := tilePass{isa: s, rows: spinSums, vectors: 1}
	for n := range spinSums + 2 {
		VXORPS(t.register(n), t.register(n), t.register(n))
	}
	repeat("round", arg("rounds"), func() {
		for n := range spinSums {
			if s.bf16 {
				t.dotBF16(t.weight(0), t.term(), t.register(n))
			} else {
				VFMADD231PS(t.weight(0), t.term(), t.register(n))
			}
		}
	})
	done()
}

// skim emits a load of each line, behind a prefetch.
func (s isa) skim() {
	s.function("skim", "(x []float32)")
	i := GP64()
	x := slice("x", i)
	sweep("line", "x", i, func() {
		PREFETCHT1(x.Offset(4096))
		VMOVUPS(x, YMM())
	})
	done()
}
