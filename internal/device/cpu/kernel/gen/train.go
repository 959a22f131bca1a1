package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The kernels of training. Their twins are in gradient.go and layout.go.

func (s isa) slope() {
	s.function("slope", "(dst, p, x []float32, a, b float32)")
	i := GP64()
	dst, p, x, a, b := slice("dst", i), slice("p", i), slice("x", i), s.param("a"), s.param("b")
	sweep("loop", "x", i, func() { s.store(s.mul(s.load(p), s.add(s.mul(s.load(x), a), b)), dst) })
	done()
}

func (s isa) swiGLUBackward() {
	s.function("swiGLUBackward", "(gate, up, d []float32)")
	i := GP64()
	gate, up, d := slice("gate", i), slice("up", i), slice("d", i)
	s.sweepAbreast("gate", i, 16, true, func(s isa) {
		divisor := s.sigmoidDivisor(s.load(gate))
		sigmoid := into(divisor, VDIVPS, s.number(1), divisor)
		silu := s.mul(s.load(gate), sigmoid)
		s.store(s.mul(s.mul(s.add(s.mul(s.sub(s.number(1), sigmoid), silu), sigmoid), s.load(up)), s.load(d)), gate)
		s.store(s.mul(silu, s.load(d)), up)
	})
	done()
}

func (s isa) adamW() {
	const scale, beta1, rest1, beta2, rest2, root, epsilon, decay, stepLen = 0, 1, 2, 3, 4, 5, 6, 7, 8
	s.function("adamW", "(w, g, mean, variance []float32, constants *float32)")
	i, constants := GP64(), arg("constants")
	w, g, mean, variance := slice("w", i), slice("g", i), slice("mean", i), slice("variance", i)
	c := func(n int) lanes { return s.splat(Mem{Base: constants, Disp: 4 * n}) }
	sweep("loop", "w", i, func() {
		d := s.mul(s.load(g), c(scale))
		s.store(s.zero(), g)
		s.store(s.keep(s.add(s.mul(s.load(mean), c(beta1)), s.mul(d, c(rest1))), -90, 0xffffffff), mean)
		v := s.keep(s.add(s.mul(s.load(variance), c(beta2)), s.mul(s.mul(d, d), c(rest2))), -90, 0xffffffff)
		s.store(v, variance)
		for _, r := range v {
			VSQRTPS(r, r)
		}
		ratio := into(v, VDIVPS, s.load(mean), s.add(s.mul(v, c(root)), c(epsilon)))
		s.store(s.sub(s.mul(s.load(w), c(decay)), s.mul(ratio, c(stepLen))), w)
	})
	done()
}

func (s isa) interleave() {
	s.function("interleave", "(dst *uint16, dstStride uintptr, even, odd *float32, srcStride, blocks uintptr)")
	dst := arg("dst")
	dstStride := arg("dstStride")
	even := arg("even")
	odd := arg("odd")
	srcStride := arg("srcStride")
	repeat("block", arg("blocks"), func() {
		for offset := 0; offset < pairBytes; offset += 64 {
			low := s.shift(VPSRLD, s.round(s.load(Mem{Base: even, Disp: offset})), 16)
			s.store(into(low, VORPS, low, s.round(s.load(Mem{Base: odd, Disp: offset}))), Mem{Base: dst, Disp: offset})
		}
		ADDQ(dstStride, dst)
		ADDQ(srcStride, even)
		ADDQ(srcStride, odd)
	})
	done()
}

// transpose serves both instruction sets. It moves 8 rows of 4 columns at a time: the
// loads put rows r and r+4 into one register, so no shuffle has to cross its halves.
func (s isa) transpose() {
	s.function("transpose", "(dst *float32, dstStride uintptr, src *float32, srcStride, groups uintptr)")
	dst, dstStride, src, srcStride := arg("dst"), arg("dstStride"), arg("src"), arg("srcStride")
	three := GP64()
	LEAQ(Mem{Base: srcStride, Index: srcStride, Scale: 2}, three)
	row := func(base reg.Register, r, offset int) Mem {
		return []Mem{
			{Base: base}, {Base: base, Index: srcStride, Scale: 1}, {Base: base, Index: srcStride, Scale: 2},
			{Base: base, Index: three, Scale: 1},
		}[r].Offset(offset)
	}
	shuffle := func(op func(...Op), x, y reg.VecVirtual) reg.VecVirtual {
		return into(lanes{YMM()}, op, lanes{x}, lanes{y})[0]
	}
	repeat("group", arg("groups"), func() {
		lower, out := GP64(), GP64()
		LEAQ(Mem{Base: src, Index: srcStride, Scale: 4}, lower)
		MOVQ(dst, out)
		for offset := 0; offset < panelColumns*4; offset += 16 {
			var x [4]reg.VecVirtual
			for r := range x {
				x[r] = YMM()
				VBROADCASTF128(row(src, r, offset), x[r])
				VINSERTF128(Imm(1), row(lower, r, offset), x[r], x[r])
			}
			for _, unpack := range []func(...Op){VUNPCKLPS, VUNPCKHPS} {
				a, b := shuffle(unpack, x[0], x[1]), shuffle(unpack, x[2], x[3])
				for _, join := range []func(...Op){VUNPCKLPD, VUNPCKHPD} {
					VMOVUPS(shuffle(join, a, b), Mem{Base: out})
					ADDQ(dstStride, out)
				}
			}
		}
		LEAQ(Mem{Base: src, Index: srcStride, Scale: 8}, src)
		ADDQ(Imm(32), dst)
	})
	done()
}
