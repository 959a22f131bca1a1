//go:build !fullprecision

package kernel

import (
	"math"
	"math/bits"
	"unsafe"
)

// A Term is a factor of a matrix product: a bf16.
type Term = uint16

// Round returns x as a bf16, rounded to nearest even, or 0 if that is below 2^-56.
//
// The floor makes every product a multiple of 2^-126, so no sum of products is
// subnormal. VDPBF16PS, which flushes subnormals, then agrees with an FMA that
// keeps them, and no kernel has to touch the floating-point mode.
func Round(x float32) Term {
	b := math.Float32bits(x)
	b += 0x7fff + b>>16&1
	if b&0x7f800000 < (127-56)<<23 {
		return 0
	}
	return Term(b >> 16)
}

// Widen returns a term's value.
func Widen(t Term) float32 { return math.Float32frombits(uint32(t) << 16) }

// Finite turns an infinity or NaN into the largest term of its sign.
func Finite(t Term) Term { return t&0x8000 | min(t&0x7fff, 0x7f7f) }

// Replace copies src, which is whole blocks, over dst, and counts the terms that differed.
func Replace(dst, src []Term) (changed int) {
	const low = 0x7fff7fff7fff7fff
	words := func(t []Term) []uint64 { return unsafe.Slice((*uint64)(unsafe.Pointer(&t[0])), len(t)/4) }
	to := words(dst[:len(src)])
	for i, word := range words(src) {
		differ := to[i] ^ word
		changed += bits.OnesCount64((differ&low + low | differ) &^ low) // a field's top bit, if it has any
		to[i] = word
	}
	return changed
}
