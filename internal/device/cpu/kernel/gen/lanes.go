package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// lanes is a value of 16 lanes: one 512-bit register, or two of 256 bits. Abreast, it is four registers.
type lanes []reg.VecVirtual

func (s isa) fresh() lanes {
	switch {
	case s.abreast && s.wide:
		return lanes{ZMM(), ZMM(), ZMM(), ZMM()}
	case s.abreast:
		return lanes{YMM(), YMM(), YMM(), YMM()}
	case s.wide:
		return lanes{ZMM()}
	}
	return lanes{YMM(), YMM()}
}

func (s isa) load(m Mem) lanes {
	x := s.fresh()
	for i, r := range x {
		VMOVUPS(m.Offset(s.vectorBytes()*i), r)
	}
	return x
}

func (s isa) store(x lanes, m Mem) {
	for i, r := range x {
		VMOVUPS(r, m.Offset(s.vectorBytes()*i))
	}
}

// splat gives every lane one value. It is one register, for all of a value's: only read it.
func (s isa) splat(from Op) lanes {
	x := s.fresh()
	VBROADCASTSS(from, x[0])
	return x[:1]
}

func (s isa) bits(b uint32) lanes     { return s.splat(s.constant(b)) }
func (s isa) number(f float32) lanes  { return s.bits(math.Float32bits(f)) }
func (s isa) param(name string) lanes { return s.splat(slot(Param(name))) }

func (s isa) zero() lanes {
	x := s.fresh()
	for _, r := range x {
		VXORPS(r, r, r)
	}
	return x
}

// into emits dst = x op y.
func into(dst lanes, op func(...Op), x, y lanes) lanes {
	for i := range dst {
		op(y[i%len(y)], x[i%len(x)], dst[i])
	}
	return dst
}

func (s isa) add(x, y lanes) lanes { return into(s.fresh(), VADDPS, x, y) }
func (s isa) sub(x, y lanes) lanes { return into(s.fresh(), VSUBPS, x, y) }
func (s isa) mul(x, y lanes) lanes { return into(s.fresh(), VMULPS, x, y) }
func (s isa) and(x, y lanes) lanes { return into(s.fresh(), VANDPS, x, y) }

// accumulate adds each 16 lanes of x to sum, in order.
func accumulate(sum, x lanes) {
	for ; len(x) > 0; x = x[len(sum):] {
		into(sum, VADDPS, sum, x[:len(sum)])
	}
}

func (s isa) shift(op func(...Op), x lanes, by uint64) lanes {
	y := s.fresh()
	for i := range x {
		op(Imm(by), x[i], y[i])
	}
	return y
}

// fold reduces x to its first lane: lane i with lane i+8, then i+4, i+2 and i+1.
func (s isa) fold(op func(...Op), x lanes) reg.VecVirtual {
	y, high, r := YMM(), XMM(), XMM()
	if s.wide {
		VEXTRACTF32X8(Imm(1), x[0], y)
		op(y, x[0].AsY(), y)
	} else {
		op(x[1], x[0], y)
	}
	VEXTRACTF128(Imm(1), y, high)
	op(high, y.AsX(), r)
	VMOVHLPS(r, r, high)
	op(high, r, r)
	VMOVSHDUP(r, high)
	op(high, r, r)
	return r
}

// slot returns where an argument or result lies. Load and Store would move a
// float32 by SSE, which stalls some CPUs between AVX instructions.
func slot(c gotypes.Component) Mem {
	basic, err := c.Resolve()
	if err != nil {
		panic(err)
	}
	return basic.Addr
}

func result(x reg.VecVirtual, index int) { VMOVSS(x, slot(ReturnIndex(index))) }

// atLeast returns max(lowest, x), and keeps a NaN in x.
func (s isa) atLeast(lowest float32, x lanes) lanes {
	return into(s.fresh(), VMAXPS, s.number(lowest), x)
}

// exp follows the portable exp step by step, for x already in [-88, 88]. It overwrites x.
func (s isa) exp(x lanes) lanes {
	magic := s.number(0x1.8p23 + 127)
	t := s.add(s.mul(x, s.number(math.Log2E)), magic)
	n := s.sub(t, magic)
	r, high := x, s.number(0x1.63p-1)
	for i := range r {
		VFNMADD231PS(high[0], n[i], r[i]) // that product is exact, so fusing changes nothing
	}
	r = s.sub(r, s.mul(n, s.number(math.Ln2-0x1.63p-1)))
	p := s.number(0.00829031)
	for _, c := range []float32{0.04189793, 0.16667636, 0.4999915, 0.9999997, 1} {
		p = s.add(s.mul(p, r), s.number(c))
	}
	return s.mul(p, s.shift(VPSLLD, t, 23))
}

// round follows the portable Round.
func (s isa) round(x lanes) lanes {
	odd := s.and(s.shift(VPSRLD, x, 16), s.bits(1))
	return s.keep(into(s.fresh(), VPADDD, into(odd, VPADDD, odd, x), s.bits(0x7fff)), -56, 0xffff0000)
}

// keep returns the masked bits of x, or 0 where it is below 2 to the power floor.
func (s isa) keep(x lanes, floor int, mask uint32) lanes {
	exponent, tiny := s.and(x, s.bits(0x7f800000)), s.bits(uint32(127+floor)<<23-1)
	if s.wide {
		kept := s.bits(mask)[0]
		for i, r := range x {
			large := K()
			VPCMPGTD(tiny[0], exponent[i], large)
			VANDPS_Z(kept, r, large, r)
		}
		return x
	}
	return s.and(s.and(x, into(exponent, VPCMPGTD, exponent, tiny)), s.bits(mask))
}
