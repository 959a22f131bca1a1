package objective

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"treepo/internal/testing/vectors"
)

func randomToken(rng *rand.Rand) Token {
	return Token{
		Logprob: -4 * rng.Float64(), OldLogprob: -4 * rng.Float64(), RefLogprob: -4 * rng.Float64(),
		Entropy: rng.Float64(), Advantage: rng.NormFloat64(), Weight: rng.Float64(),
	}
}

func TestDerivativesMatchDifferences(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, name := range []string{"k1", "abs", "k2", "k2+", "k3"} {
		kl, _ := ParseKL(name)
		p := &Policy{ClipLow: 0.2, ClipHigh: 0.28, ClipC: 3, EntropyCoeff: 0.3, KL: kl, KLCoef: 0.7}
		for range 500 {
			token := randomToken(rng)
			loss := func(dLogprob, dEntropy float64) float64 {
				var totals Totals
				moved := token
				moved.Logprob, moved.Entropy = token.Logprob+dLogprob, token.Entropy+dEntropy
				p.Add(&totals, moved)
				return p.Loss(&totals)
			}
			const h = 1e-7
			dLogprob, dEntropy := p.Add(new(Totals), token)
			vectors.Close(t, name+" dLogprob", dLogprob, (loss(h, 0)-loss(-h, 0))/(2*h))
			vectors.Close(t, name+" dEntropy", dEntropy, (loss(0, h)-loss(0, -h))/(2*h))
		}
	}
}

func TestMicroBatchesAddUp(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	p := &Policy{ClipLow: 0.2, ClipHigh: 0.2, ClipC: 3}
	masks := [][]int32{slices.Repeat([]int32{1}, 3), slices.Repeat([]int32{1}, 200), {}, slices.Repeat([]int32{1}, 41)}
	weights, _ := Weights("token-mean", masks, 0)
	var split, plain float64
	for i, row := range masks {
		var alone, unweighted Totals
		for range row {
			token := randomToken(rng)
			token.Weight = weights[i]
			p.Add(&alone, token)
			token.Weight = 1
			p.Add(&unweighted, token)
		}
		split, plain = split+p.Loss(&alone), plain+p.Loss(&unweighted)
	}
	vectors.Close(t, "the sum of the responses' losses", split, plain/244)
}

func TestAddAllocatesNothing(t *testing.T) {
	kl, _ := ParseKL("k3")
	p, token := &Policy{ClipC: 3, KL: kl, KLCoef: 1}, randomToken(rand.New(rand.NewPCG(5, 6)))
	var totals Totals
	if n := testing.AllocsPerRun(10, func() { p.Add(&totals, token) }); n != 0 {
		t.Errorf("Add allocates %v times", n)
	}
}

func TestOnPolicyRatioIsExactlyOne(t *testing.T) {
	var p Policy // clips of width 0 would bind on any other ratio
	if d, _ := p.Add(new(Totals), Token{Logprob: -1.3, OldLogprob: -1.3, Advantage: 0.7, Weight: 1}); d != -0.7 {
		t.Errorf("dLogprob = %v, want -0.7", d)
	}
}

// The optimizer skips a step by its gradient, so a clip must not hide a NaN.
func TestNaNReachesTheDerivative(t *testing.T) {
	p := Policy{ClipLow: 0.2, ClipHigh: 0.2, ClipC: 3}
	for _, advantage := range []float64{-1, 0, 1} {
		if d, _ := p.Add(new(Totals), Token{Logprob: math.NaN(), Advantage: advantage, Weight: 1}); !math.IsNaN(d) {
			t.Errorf("with the advantage %v, dLogprob = %v", advantage, d)
		}
	}
}

func TestSchedule(t *testing.T) {
	cosine := Schedule{LR: 2, Warmup: 4, Steps: 12, Cycles: 0.5, MinRatio: 0.1}
	for done, want := range map[int]float64{0: 0, 1: 0.5, 4: 2, 6: 1.1 + 0.9/math.Sqrt2, 8: 1.1, 12: 0.2} {
		vectors.Close(t, "cosine", cosine.At(done), want)
	}
	if got := (Schedule{LR: 3e-4, Steps: 10}).At(7); got != 3e-4 {
		t.Errorf("constant = %v", got)
	}
	vectors.Close(t, "a run that is all warm-up", Schedule{LR: 1, Warmup: 3, Steps: 3, Cycles: 0.5}.At(3), 1)
}

func TestDAPO(t *testing.T) {
	for tokens, want := range map[int]float64{0: 0, 6656: 0, 6912: 0.5, 7168: 1} {
		if got := (Overlong{MaxLength: 7168, Buffer: 512, Factor: 1}).Penalty(tokens); got != want {
			t.Errorf("%d tokens cost %v, want %v", tokens, got, want)
		}
	}
	if got := (Overlong{}).Penalty(100); got != 0 {
		t.Errorf("the zero value costs %v", got)
	}
	if KeepGroup(nil) || KeepGroup([]float64{0.1, 0.1, 0.1}) || !KeepGroup([]float64{0}) ||
		!KeepGroup([]float64{1, 1, 1 + 1e-15}) {
		t.Error("the filter must keep a group of one, and one with any difference, and no other")
	}
}

func TestBadNames(t *testing.T) {
	for _, name := range []string{"", "full", "+", "k3++"} {
		if _, err := ParseKL(name); err == nil {
			t.Errorf("ParseKL accepts %q", name)
		}
	}
	for _, mode := range []string{"mean", "seq-mean-token-sum-norm"} {
		if _, err := Weights(mode, nil, 0); err == nil {
			t.Errorf("Weights accepts %q with no length", mode)
		}
	}
}
