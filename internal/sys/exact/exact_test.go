package exact

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestCloseToTheStandardLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 20000 {
		x, angle := 1400*random.Float64()-700, math.Ldexp(random.Float64()-0.5, random.IntN(24))
		sin, cos := Sincos(angle)
		for name, gap := range map[string]float64{
			"Exp": Exp(x)/math.Exp(x) - 1, "Log": Log(math.Exp(x))/math.Log(math.Exp(x)) - 1,
			"sin": sin - math.Sin(angle), "cos": cos - math.Cos(angle),
		} {
			if !(math.Abs(gap) < 2e-15) {
				t.Fatalf("%s is off by %v at %v or the angle %v", name, gap, x, angle)
			}
		}
	}
}

func TestLimits(t *testing.T) {
	if Exp(0) != 1 || Log(1) != 0 || Exp(math.Inf(-1)) != 0 || !math.IsInf(Exp(1000), 1) || !math.IsInf(Log(0), -1) ||
		!math.IsNaN(Log(-1)) {
		t.Error(Exp(0), Log(1), Exp(math.Inf(-1)), Exp(1000), Log(0), Log(-1))
	}
}
