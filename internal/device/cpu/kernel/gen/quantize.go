package main

import (
	"fmt"
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The kernels that rotate and round for int8. Each is the twin of the function of its name in int8_portable.go.

func (s isa) vector() reg.VecVirtual { return s.fresh()[0] }

// loadEach loads n registers.
func (s isa) loadEach(n int, at func(i int) Mem) lanes {
	x := make(lanes, n)
	for i := range x {
		x[i] = s.vector()
		VMOVUPS(at(i), x[i])
	}
	return x
}

// table returns a register whose 32-bit lanes are a function of their number.
func (s isa) table(name string, lane func(i int) uint32) reg.VecVirtual {
	data := GLOBL(name+s.name, RODATA|NOPTR)
	for i := range s.vectorBytes() / 4 {
		DATA(4*i, U32(lane(i)))
	}
	return s.loadEach(1, func(int) Mem { return data })[0]
}

// butterflies are the rounds of the Hadamard transform that pair whole registers.
func (s isa) butterflies(x lanes) {
	for step := 1; step < len(x); step *= 2 {
		for i := 0; i < len(x); i = (i + step + 1) &^ step {
			difference := s.vector()
			VSUBPS(x[i+step], x[i], difference)
			VADDPS(x[i+step], x[i], x[i])
			x[i+step] = difference
		}
	}
}

// raise sets top to the larger of itself and the magnitudes of x, which it overwrites.
func raise(top reg.VecVirtual, x, mask lanes) {
	for _, r := range x {
		VANDPS(mask[0], r, r)
		VPMAXUD(r, top, top)
	}
}

// eachSpan emits a loop that takes i over x, so many elements at a time.
func eachSpan(elements int, i reg.Register, body func()) {
	n := Load(Param("x").Len(), GP64())
	XORQ(i, i)
	Label("span")
	body()
	ADDQ(U32(elements), i)
	CMPQ(i, n)
	JLT(LabelRef("span"))
}

func (s isa) rotateRow() {
	s.function("rotateRow", "(dst, x []float32) (top float32)")
	i, width := GP64(), s.vectorBytes()/4
	dst, x, top, mask := slice("dst", i), slice("x", i), s.zero(), s.bits(0x7fffffff)
	var signs lanes // of the rounds within a register
	for step := 1; step < width; step *= 2 {
		signs = append(signs, s.table(fmt.Sprint("signs", step), func(i int) uint32 {
			return math.Float32bits(float32(1 - 2*(i/step%2)))
		}))
	}
	eachSpan(int8Block, i, func() {
		block := s.loadEach(int8Block/width, func(i int) Mem { return x.Offset(i * s.vectorBytes()) })
		for round, sign := range signs {
			for _, r := range block {
				partner, order := s.vector(), Imm([]uint64{0xb1, 0x4e}[round%2])
				switch {
				case round < 2:
					VPERMILPS(order, r, partner)
				case s.wide:
					VSHUFF32X4(order, r, r, partner)
				default:
					VPERM2F128(Imm(1), r, r, partner)
				}
				VFMADD213PS(partner, sign, r) // that product is exact
			}
		}
		s.butterflies(block)
		s.store(block, dst)
		for n := range block {
			raise(top[n%len(top)], block[n:n+1], mask)
		}
	})
	result(s.fold(VPMAXUD, top), 0)
	done()
}

// roundFour rounds four registers in place, and returns them as int8. Each 128 bits of the result has four
// lanes of the first register, then of the second, and so on.
func (s isa) roundFour(x lanes, inverse reg.VecVirtual) reg.VecVirtual {
	for _, r := range x {
		VMULPS(inverse, r, r)
		VCVTPS2DQ(r, r)
	}
	low, high := s.vector(), s.vector()
	VPACKSSDW(x[1], x[0], low)
	VPACKSSDW(x[3], x[2], high)
	VPACKSSWB(high, low, low)
	return low
}

func (s isa) roundRow() {
	s.function("roundRow", "(dst *uint32, stride uintptr, x []float32, inverse float32, flip uint32)")
	i, dst, stride, size := GP64(), arg("dst"), arg("stride"), s.vectorBytes()
	x, inverse, flip := slice("x", i), s.param("inverse"), s.param("flip")
	order := s.table("rowOrder", func(i int) uint32 { return uint32(i%(size/16)*4 + i/(size/16)) })
	eachSpan(int8Block, i, func() {
		for at := 0; at < int8Block; at += size {
			bytes := s.roundFour(s.loadEach(4, func(i int) Mem { return x.Offset(4*at + i*size) }), inverse[0])
			VPERMD(bytes, order, bytes)
			VXORPS(flip[0], bytes, bytes)
			VMOVUPS(bytes, Mem{Base: dst, Disp: at})
		}
		ADDQ(stride, dst)
	})
	done()
}

// rotateColumns takes three rounds on each 8 adjacent terms, and then three on the terms that lie 8 apart.
func (s isa) rotateColumns() {
	s.function("rotateColumns", "(dst, src *float32, srcStride uintptr, tops *[32]float32)")
	dst, src, stride, count := arg("dst"), arg("src"), arg("srcStride"), GP64()
	MOVQ(U32(8), count)
	repeat("near", count, func() {
		row := GP64()
		for offset := 0; offset < groupBytes; offset += s.vectorBytes() {
			MOVQ(src, row)
			x := make(lanes, 8)
			for t := range x {
				x[t] = s.vector()
				VMOVUPS(Mem{Base: row, Disp: offset}, x[t])
				ADDQ(stride, row)
			}
			s.butterflies(x)
			for t, r := range x {
				VMOVUPS(r, Mem{Base: dst, Disp: t*groupBytes + offset})
			}
		}
		MOVQ(row, src)
		ADDQ(U32(8*groupBytes), dst)
	})
	dst, tops, mask := arg("dst"), arg("tops"), s.bits(0x7fffffff)
	top := s.loadEach(groupBytes/s.vectorBytes(), func(v int) Mem { return Mem{Base: tops, Disp: v * s.vectorBytes()} })
	MOVQ(U32(8), count)
	repeat("far", count, func() {
		for v := range top {
			at := func(t int) Mem { return Mem{Base: dst, Disp: 8*t*groupBytes + v*s.vectorBytes()} }
			x := s.loadEach(8, at)
			s.butterflies(x)
			for t, r := range x {
				VMOVUPS(r, at(t))
			}
			raise(top[v], x, mask)
		}
		ADDQ(U32(groupBytes), dst)
	})
	s.store(top, Mem{Base: tops})
	done()
}

func (s isa) roundColumns() {
	s.function("roundColumns", "(dst *uint32, x []float32, inverses *[32]float32, offsets *[32]int32, flip uint32)")
	i, dst, inverses, size := GP64(), arg("dst"), arg("inverses"), s.vectorBytes()
	x, flip := slice("x", i), s.param("flip")
	order := s.table("columnOrder", func(i int) uint32 { return 0x0c080400 + 0x01010101*uint32(i%4) })
	sums := append(s.zero(), s.zero()...)
	eachSpan(4*panelColumns, i, func() {
		for v, sum := range sums {
			inverse := s.loadEach(1, func(int) Mem { return Mem{Base: inverses, Disp: v * size} })
			group := s.loadEach(4, func(t int) Mem { return x.Offset(t*groupBytes + v*size) })
			bytes := s.roundFour(group, inverse[0])
			VPSHUFB(order, bytes, bytes)
			VXORPS(flip[0], bytes, bytes)
			VMOVUPS(bytes, Mem{Base: dst, Disp: v * size})
			VPADDD(group[1], group[0], group[0])
			VPADDD(group[3], group[2], group[2])
			VPADDD(group[2], group[0], group[0])
			VPSUBD(group[0], sum, sum)
		}
		ADDQ(U32(groupBytes), dst)
	})
	for _, sum := range sums {
		VPSLLD(Imm(7), sum, sum)
	}
	s.store(sums, Mem{Base: arg("offsets")})
	done()
}

func (s isa) widen() {
	s.function("widen", "(x []float32, pairs *uint16)")
	i, pairs, high := GP64(), arg("pairs"), s.bits(0xffff0000)
	x := slice("x", i)
	eachSpan(2*panelColumns, i, func() {
		for offset := 0; offset < pairBytes; offset += 64 {
			both := s.load(Mem{Base: pairs, Disp: offset})
			s.store(s.shift(VPSLLD, both, 16), x.Offset(offset))
			s.store(s.and(both, high), x.Offset(pairBytes+offset))
		}
		ADDQ(U32(pairBytes), pairs)
	})
	done()
}
