// Package exact has float64 functions that give the same bits on every machine. The standard library's do not: it has
// assembly for some CPUs, and the compiler fuses a*b+c on others. Here every product is converted before it is added,
// which by the Go specification forbids fusing.
//
// The results are within a few units in the last place of the true values.
package exact

import "math"

// ln 2 and pi/2 in pieces short enough that a whole multiple of each is exact.
const (
	ln2High    = 0x1.62e42feep-1
	ln2Low     = math.Ln2 - ln2High
	halfPiHigh = 0x1.921fb5p0
	halfPiMid  = 0x1.110b46p-26
	halfPiLow  = math.Pi/2 - halfPiHigh - halfPiMid
)

// Exp returns e to the power x.
func Exp(x float64) float64 {
	switch {
	case math.IsNaN(x):
		return x
	case x < -746:
		return 0
	case x > 710:
		return math.Inf(1)
	}
	n := math.Round(x * math.Log2E)
	r := x - float64(n*ln2High) - float64(n*ln2Low)
	sum := 1.0
	for k := 14.0; k > 0; k-- {
		sum = 1 + sum*r/k
	}
	return math.Ldexp(sum, int(n))
}

// Log returns the natural logarithm of x.
func Log(x float64) float64 {
	if !(x > 0) || math.IsInf(x, 1) {
		return math.Log(x) // NaN or an infinity
	}
	m, e := math.Frexp(x)
	if m < math.Sqrt2/2 {
		m, e = m+m, e-1
	}
	// ln m = 2 atanh(s), and |s| < 0.172.
	s := (m - 1) / (m + 1)
	sum := 0.0
	for k := 23.0; k > 0; k -= 2 {
		sum = 2/k + float64(sum*s*s)
	}
	n := float64(e)
	return float64(n*ln2High) + (float64(sum*s) + float64(n*ln2Low))
}

// Pow returns x to the power y, for x > 0.
func Pow(x, y float64) float64 { return Exp(float64(y * Log(x))) }

// Sincos returns the sine and cosine of x, for |x| < 2^27.
func Sincos(x float64) (sin, cos float64) {
	n := math.Round(x * (2 / math.Pi))
	r := x - float64(n*halfPiHigh) - float64(n*halfPiMid) - float64(n*halfPiLow)
	r2 := r * r
	s, c := 1.0, 1.0
	for k := 16.0; k > 0; k -= 2 {
		s = 1 - float64(s*(r2/(k*(k+1))))
		c = 1 - float64(c*(r2/(k*(k-1))))
	}
	s = float64(s * r)
	switch int64(n) & 3 {
	case 0:
		return s, c
	case 1:
		return c, -s
	case 2:
		return -s, -c
	}
	return -c, s
}
