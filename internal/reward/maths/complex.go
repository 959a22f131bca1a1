package maths

import (
	"math"
	"math/big"
	"math/cmplx"
)

const precision = 512 // bits

// A point is a complex number, rounded to precision. Its parts are never changed.
type point struct{ re, im *big.Float }

func float() *big.Float { return new(big.Float).SetPrec(precision) }

func pointOf(z complex128) point {
	return point{float().SetFloat64(real(z)), float().SetFloat64(imag(z))}
}

func (a point) add(b point) point { return point{float().Add(a.re, b.re), float().Add(a.im, b.im)} }
func (a point) neg() point        { return point{float().Neg(a.re), float().Neg(a.im)} }

func (a point) mul(b point) point {
	re, im := float().Mul(a.re, b.re), float().Mul(a.re, b.im)
	return point{re.Sub(re, float().Mul(a.im, b.im)), im.Add(im, float().Mul(a.im, b.re))}
}

func (a point) over(x *big.Float) point { return point{float().Quo(a.re, x), float().Quo(a.im, x)} }

func (a point) norm() *big.Float {
	return float().Add(float().Mul(a.re, a.re), float().Mul(a.im, a.im))
}

// inverse needs a point other than 0.
func (a point) inverse() point { return point{a.re, float().Neg(a.im)}.over(a.norm()) }

// shift multiplies by 2^n.
func (a point) shift(n int) point {
	return point{float().SetMantExp(a.re, n), float().SetMantExp(a.im, n)}
}

// size is about log2 of the distance from 0: at most half a bit less.
func (a point) size() float64 {
	size := math.Inf(-1)
	for _, part := range []*big.Float{a.re, a.im} {
		var mantissa big.Float
		exponent := part.MantExp(&mantissa)
		m, _ := mantissa.Float64()
		size = max(size, float64(exponent)+math.Log2(math.Abs(m)))
	}
	return size
}

// seriesLoss is more bits than exp and log can lose, on the sizes that they are given.
const seriesLoss = 64

// exp sums the series on a halved point, and squares the result as often.
func (a point) exp() point {
	const small = 20 // the halved point is below 2^-small
	halvings := int(max(0, a.size()+small+1))
	a = a.shift(-halvings)
	sum, term := pointOf(1), pointOf(1)
	for n := 1; n <= precision/small; n++ {
		term = term.mul(a).over(big.NewFloat(float64(n)))
		sum = sum.add(term)
	}
	for range halvings {
		sum = sum.mul(sum)
	}
	return sum
}

// log is the principal one, of a point other than 0. Each of Halley's steps triples the right digits.
func (a point) log() point {
	scale := int(a.size())
	near := a.shift(-scale)
	re, _ := near.re.Float64()
	im, _ := near.im.Float64()
	if a.im.Sign() == 0 {
		im = 0 // not -0, which lies below the cut
	}
	y := pointOf(cmplx.Log(complex(re, im)) + complex(float64(scale)*math.Ln2, 0))
	for range 3 {
		e := y.exp()
		y = y.add(a.add(e.neg()).mul(a.add(e).inverse()).shift(1))
	}
	return y
}
