package maths

import (
	"math"
	"math/big"
)

// A value is a number: an exact fraction, or else a point with a bound on its error.
// Operations on values panic with [errUndefined] or [ErrTooHard].
type value struct {
	exact *big.Rat
	point
	radius float64 // log2 of the bound
}

const (
	maxBits = 1 << 16 // of a fraction's two parts, and of a point's size
	// Two values are equal only if their errors are certainBits below their size (below 1, if both may be 0).
	certainBits = 200
)

func fraction(r *big.Rat) value {
	if r.Num().BitLen()+r.Denom().BitLen() > maxBits {
		panic(ErrTooHard)
	}
	return value{exact: r}
}

func integer(n int64) value { return value{exact: big.NewRat(n, 1)} }

// near returns a point whose error is its own rounding, and those given.
func near(p point, radii ...float64) value {
	size := p.size()
	v := value{point: p, radius: size - precision + 3}
	for _, radius := range radii {
		v.radius = logSum(v.radius, radius)
	}
	if max(size, v.radius) > maxBits || size < -maxBits && !math.IsInf(size, -1) {
		panic(ErrTooHard)
	}
	// A part that is only noise would decide the side of a branch cut.
	if p.im.Sign() != 0 && float64(p.im.MantExp(nil)) <= v.radius+1 {
		v.im, v.radius = float(), v.radius+2
	}
	return v
}

func logSum(a, b float64) float64 {
	if math.IsInf(min(a, b), -1) {
		return max(a, b)
	}
	return max(a, b) + math.Log2(1+math.Exp2(-math.Abs(a-b)))
}

func (v value) rounded() value {
	if v.exact == nil {
		return v
	}
	return near(point{float().SetRat(v.exact), float()})
}

func (v value) mayBeZero() bool {
	if v.exact != nil {
		return v.exact.Sign() == 0
	}
	return v.size() <= v.radius+2
}

func (v value) negative() bool {
	v = v.rounded()
	return v.im.Sign() == 0 && v.re.Sign() < 0
}

func (v value) equals(w value) bool {
	if v.exact != nil && w.exact != nil {
		return v.exact.Cmp(w.exact) == 0
	}
	v, w = v.rounded(), w.rounded()
	gap, scale := v.plus(w.negated()), min(v.size(), w.size())
	if v.mayBeZero() && w.mayBeZero() {
		scale = 0
	}
	return gap.mayBeZero() && gap.radius <= scale-certainBits
}

func (v value) negated() value {
	if v.exact != nil {
		return value{exact: new(big.Rat).Neg(v.exact)}
	}
	return value{point: v.neg(), radius: v.radius}
}

func (v value) plus(w value) value {
	if v.exact != nil && w.exact != nil {
		return fraction(new(big.Rat).Add(v.exact, w.exact))
	}
	v, w = v.rounded(), w.rounded()
	return near(v.add(w.point), v.radius, w.radius)
}

func (v value) times(w value) value {
	if v.exact != nil && w.exact != nil {
		return fraction(new(big.Rat).Mul(v.exact, w.exact))
	}
	v, w = v.rounded(), w.rounded()
	return near(v.mul(w.point), v.radius+w.size()+0.5, w.radius+v.size()+0.5, v.radius+w.radius)
}

func (v value) by(w value) value {
	switch {
	case w.mayBeZero():
		panic(errUndefined)
	case w.exact != nil:
		return v.times(value{exact: new(big.Rat).Inv(w.exact)})
	}
	return v.times(near(w.inverse(), w.radius-2*w.size()+1))
}

func (v value) exponential() value {
	v = v.rounded()
	if v.size() > math.Log2(maxBits) || v.radius > -1 {
		panic(ErrTooHard)
	}
	e := v.exp()
	return near(e, e.size()+v.radius+1.5, e.size()-precision+seriesLoss)
}

func (v value) logarithm() value {
	if v.mayBeZero() {
		panic(errUndefined)
	}
	v = v.rounded()
	return near(v.log(), v.radius-v.size()+1, seriesLoss-precision)
}

func (v value) absolute() value {
	if v.exact != nil {
		return value{exact: new(big.Rat).Abs(v.exact)}
	}
	return near(point{float().Sqrt(v.norm()), float()}, v.radius)
}

// floor is of a real number. One that is within its error of a whole number is that number.
func (v value) floor() value {
	r := v.exact
	if r == nil {
		if v.im.Sign() != 0 {
			panic(errUndefined)
		} else if v.radius > -certainBits {
			panic(ErrTooHard)
		}
		r, _ = v.re.Rat(nil)
	}
	below := value{exact: new(big.Rat).SetInt(new(big.Int).Div(r.Num(), r.Denom()))}
	if above := below.plus(integer(1)); v.equals(above) {
		return above
	}
	return below
}

// power is the principal one, except that an odd root of a negative number is real.
func (v value) power(w value) value {
	switch r := w.exact; {
	case r != nil && r.IsInt():
		return v.wholePower(r.Num())
	case v.mayBeZero():
		w = w.rounded()
		if w.re.Sign() <= 0 || v.exact == nil && v.radius > -2*certainBits {
			panic(errUndefined)
		}
		return integer(0)
	case r != nil && r.Denom().IsInt64() && r.Denom().Int64() == 2 && v.rounded().im.Sign() == 0:
		return v.squareRoot().wholePower(r.Num())
	case r != nil && r.Denom().Bit(0) == 1 && r.Denom().BitLen() < 8 && v.negative():
		return v.negated().power(w).times(integer(-1).wholePower(r.Num()))
	}
	return v.logarithm().times(w).exponential()
}

// squareRoot is of a real number other than 0.
func (v value) squareRoot() value {
	if r := v.exact; r != nil && r.Sign() > 0 {
		root := new(big.Rat).SetFrac(new(big.Int).Sqrt(r.Num()), new(big.Int).Sqrt(r.Denom()))
		if new(big.Rat).Mul(root, root).Cmp(r) == 0 {
			return value{exact: root}
		}
	}
	v = v.rounded()
	root := point{float().Sqrt(float().Abs(v.re)), float()}
	if v.negative() {
		root.re, root.im = root.im, root.re
	}
	return near(root, v.radius-root.size())
}

func (v value) wholePower(n *big.Int) value {
	if n.Sign() < 0 {
		v, n = integer(1).by(v), new(big.Int).Neg(n)
	}
	if n.BitLen() > 64 {
		panic(ErrTooHard)
	}
	result := integer(1)
	for bit := n.BitLen() - 1; bit >= 0; bit-- {
		result = result.times(result)
		if n.Bit(bit) == 1 {
			result = result.times(v)
		}
	}
	return result
}

// count returns v as the argument of a factorial.
func (v value) count() int64 {
	const most = 5000 // whose factorial is within maxBits
	switch {
	case v.exact == nil || !v.exact.IsInt() || v.exact.Sign() < 0:
		panic(errUndefined)
	case v.exact.Num().Cmp(big.NewInt(most)) > 0:
		panic(ErrTooHard)
	}
	return v.exact.Num().Int64()
}
