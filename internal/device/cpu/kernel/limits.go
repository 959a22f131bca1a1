package kernel

import (
	"runtime"
	"unsafe"
)

// spinSums is how many vectors of sums a round of spin adds to.
const spinSums = 12

// Spin keeps the multipliers as busy as they can be for about a millisecond, and returns the operations done.
func (s *Set) Spin() float64 { return countSpin(s.spin, s.spinTerms) }

// SpinInt8 is [Set.Spin] with the instructions of the int8 matmul.
func (s *Set) SpinInt8() float64 { return countSpin(s.int8.spin, s.int8.spinTerms) }

func countSpin(spin func(rounds uintptr), terms int) float64 {
	const rounds = 1 << 18
	spin(rounds)
	return 2 * rounds * spinSums * float64(terms)
}

// Skim reads each cache line of x, which is whole lines.
func (s *Set) Skim(x []Term) {
	s.skim(unsafe.Slice((*float32)(unsafe.Pointer(&x[0])), len(x)*int(termBytes)/4))
}

func spin(rounds uintptr) {
	var p [spinSums]float32
	for range rounds {
		for i := range p {
			p[i] += p[i] * p[i]
		}
	}
}

// skim stands for a prefetch: it uses no value, so another thread may be writing them.
//
//go:norace
func skim(x []float32) {
	var sum float32
	for i := 0; i < len(x); i += lanes {
		sum += x[i]
	}
	runtime.KeepAlive(sum)
}
