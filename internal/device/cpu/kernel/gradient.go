package kernel

import (
	"math"
	"unsafe"
)

// The kernels of the backward pass and the optimizer, each with its portable twin.

// Slope sets dst to p * (x*a + b), the form of every gradient through a softmax.
func (s *Set) Slope(dst, p, x []float32, a, b float32) {
	pick(len(x), s.slope, slope)(dst[:len(x)], p[:len(x)], x, a, b)
}

func slope(dst, p, x []float32, a, b float32) {
	for i, v := range x {
		dst[i] = p[i] * (float32(v*a) + b)
	}
}

// SwiGLUBackward replaces gate and up by their gradients, given that of [Set.SwiGLU]'s result.
func (s *Set) SwiGLUBackward(gate, up, d []float32) {
	pick(len(gate), s.swiGLUBackward, swiGLUBackward)(gate, up[:len(gate)], d[:len(gate)])
}

func swiGLUBackward(gate, up, d []float32) {
	for i, g := range gate {
		sigmoid := float32(1 / (exp(min(88, max(-88, 0-g))) + 1))
		silu := float32(g * sigmoid)
		gate[i], up[i] = (float32((1-sigmoid)*silu)+sigmoid)*up[i]*d[i], silu*d[i]
	}
}

// An AdamStep is the constants of one step of AdamW. The generator knows their order.
type AdamStep struct {
	Scale          float32 // of the gradient
	Beta1, Rest1   float32 // Rest is 1 - Beta
	Beta2, Rest2   float32
	Root, Epsilon  float32 // the step's divisor is sqrt(variance) * Root + Epsilon
	Decay, StepLen float32
}

// AdamW updates the weights w and their moments, and zeroes the gradient g.
func (s *Set) AdamW(w, g, mean, variance []float32, c *AdamStep) {
	n := len(w)
	pick(n, s.adamW, adamW)(w, g[:n], mean[:n], variance[:n], &c.Scale)
}

func adamW(w, g, mean, variance []float32, constants *float32) {
	c := (*AdamStep)(unsafe.Pointer(constants))
	for i := range w {
		d := float32(g[i] * c.Scale)
		mean[i] = flush(float32(mean[i]*c.Beta1) + float32(d*c.Rest1))
		variance[i] = flush(float32(variance[i]*c.Beta2) + float32(d*d*c.Rest2))
		divisor := float32(float32(math.Sqrt(float64(variance[i])))*c.Root) + c.Epsilon
		w[i], g[i] = float32(w[i]*c.Decay)-float32(mean[i]/divisor*c.StepLen), 0
	}
}

// flush zeroes what is below 2^-90. The moments of a weight that gets no gradient
// would otherwise decay into subnormals, on which a CPU is a hundred times slower.
func flush(x float32) float32 {
	if math.Float32bits(x)&0x7f800000 < (127-90)<<23 {
		return 0
	}
	return x
}
