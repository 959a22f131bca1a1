package model

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestDitherPicksANeighbourAndKeepsTheMean(t *testing.T) {
	const n, gap = 100_000, 0x1p-7 // between bf16 values from 1 to 2
	for _, share := range []float32{0.01, 0.3, 0.5, 0.9} {
		for _, sign := range []float32{1, -1} {
			values := slices.Repeat([]float32{sign * (1 + share*gap)}, n)
			dither(values, "w", 0)
			moved := 0.0
			for _, v := range values {
				if v == sign*(1+gap) {
					moved++
				} else if v != sign {
					t.Fatalf("%v is not a neighbour of %v", v, sign*(1+share*gap))
				}
			}
			// The count is binomial.
			if want := n * float64(share); math.Abs(moved-want) > 5*math.Sqrt(want*float64(1-share)) {
				t.Errorf("%v of %d values moved, want about %v", moved, n, want)
			}
		}
	}
}

func TestDitherKeepsBF16ValuesAndNeverOverflows(t *testing.T) {
	var values []float32
	for bits := range uint32(1 << 16) {
		values = append(values, math.Float32frombits(bits<<16))
	}
	dither(values, "w", 0)
	for i, v := range values {
		if got := math.Float32bits(v); got != uint32(i)<<16 {
			t.Fatalf("%#x became %#x", i<<16, got)
		}
	}
	huge := slices.Repeat([]float32{math.MaxFloat32, -math.MaxFloat32}, 50)
	dither(huge, "w", 0)
	if slices.ContainsFunc(huge, func(v float32) bool { return math.Abs(float64(v)) != 0x1.fep127 }) {
		t.Errorf("got %v, want the largest finite bf16 values", huge)
	}
}

func TestDitherDependsOnlyOnTheNameThePlaceAndTheValue(t *testing.T) {
	random, values := rand.New(rand.NewPCG(1, 1)), make([]float32, 5000)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	whole, pieces, renamed, larger := slices.Clone(values), slices.Clone(values), slices.Clone(values), values
	for i := range larger {
		larger[i] += 1e-3
	}
	dither(whole, "w", 0)
	dither(pieces[777:], "w", 777)
	dither(pieces[:777], "w", 0)
	dither(renamed, "v", 0)
	dither(larger, "w", 0)
	if !slices.Equal(whole, pieces) || slices.Equal(whole, renamed) {
		t.Error("the pieces must not matter, and the name must")
	}
	for i := range whole {
		if larger[i] < whole[i] {
			t.Fatalf("weight %d grew, and its rounded value fell from %v to %v", i, whole[i], larger[i])
		}
	}
}
