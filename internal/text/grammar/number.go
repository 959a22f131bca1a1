package grammar

import (
	"math/big"
	"strings"
)

// A bound is one end of a range of numbers. Its value is a decimal fraction, or nil for no bound.
type bound struct {
	value     *big.Rat
	exclusive bool
}

func (x bound) negated() bound {
	if x.value != nil {
		x.value = new(big.Rat).Neg(x.value)
	}
	return x
}

// digits returns those before and after the point, of a value that is not negative. No 0 ends the second.
func (x bound) digits() (whole *big.Int, fraction string) {
	places, _ := x.value.FloatPrec()
	_, fraction, _ = strings.Cut(x.value.FloatString(places), ".")
	return new(big.Int).Quo(x.value.Num(), x.value.Denom()), fraction
}

func (b *builder) digits(least int) expr { return b.repeat(b.byteRange('0', '9'), least, unbounded) }

// number is JSON's numbers from lo to hi. One that has a bound is written without an exponent.
func (b *builder) number(lo, hi bound, integer bool) expr {
	negativeLo := hi.negated()
	if negativeLo.value == nil || negativeLo.value.Sign() <= 0 {
		negativeLo = bound{new(big.Rat), true}
	}
	positiveLo := lo
	if lo.value == nil || lo.value.Sign() < 0 {
		positiveLo = bound{value: new(big.Rat)}
	}
	negative := b.sequence(b.literal("-"), b.magnitude(negativeLo, lo.negated(), integer))
	if integer || lo.value != nil || hi.value != nil {
		return b.anyOf(negative, b.magnitude(positiveLo, hi, integer))
	}
	// A longer exponent could make a float infinite.
	exponent := b.pattern(pattern{source: `([eE](-\d{1,3}|\+?[0-2]?\d?\d))?`, most: unbounded, spell: b.plainRune})
	return b.sequence(b.optional(b.literal("-")), b.magnitude(positiveLo, hi, false), exponent)
}

// magnitude is the numbers from lo, which is at least 0, to hi.
func (b *builder) magnitude(lo, hi bound, integer bool) expr {
	if hi.value != nil && hi.value.Cmp(lo.value) < 0 {
		return b.anyOf()
	}
	point := func(f fraction) expr {
		var parts []expr
		if f.mayEnd() {
			parts = append(parts, b.sequence())
		}
		if !integer {
			parts = append(parts, b.sequence(b.literal("."), b.fraction(f)))
		}
		return b.anyOf(parts...)
	}
	one := big.NewInt(1)
	first, above := lo.digits()
	low := edge{true, above, lo.exclusive}
	lowest, inner := b.literal(first.String()), new(big.Int).Add(first, one)
	if hi.value == nil {
		return b.anyOf(b.sequence(lowest, point(fraction{lo: low})), b.sequence(b.whole(inner, nil), point(fraction{})))
	}
	last, below := hi.digits()
	high := edge{true, below, hi.exclusive}
	if first.Cmp(last) == 0 {
		return b.sequence(lowest, point(fraction{low, high}))
	}
	return b.anyOf(
		b.sequence(lowest, point(fraction{lo: low})),
		b.sequence(b.whole(inner, new(big.Int).Sub(last, one)), point(fraction{})),
		b.sequence(b.literal(last.String()), point(fraction{hi: high})))
}

// whole is the whole numbers from lo, which is above 0, to hi, or without end if that is nil.
func (b *builder) whole(lo, hi *big.Int) expr {
	if hi != nil && hi.Cmp(lo) < 0 {
		return b.anyOf()
	}
	var parts []expr
	from, last := lo.String(), strings.Repeat("9", len(lo.String()))
	if hi == nil {
		parts = append(parts, b.sequence(b.byteRange('1', '9'), b.digits(len(from))))
	} else {
		last = hi.String()
	}
	for len(from) < len(last) {
		parts = append(parts, b.bytesBetween(from, strings.Repeat("9", len(from)), '0', '9'))
		from = "1" + strings.Repeat("0", len(from))
	}
	return b.anyOf(append(parts, b.bytesBetween(from, last, '0', '9'))...)
}

// A fraction says which digits may still follow the point.
type fraction struct{ lo, hi edge }

// An edge is tight while a number's digits equal those of a bound, which then has some left.
type edge struct {
	tight     bool
	left      string
	exclusive bool
}

// after returns the bound's next digit, or free if it is not tight; and the edge of a number that takes that digit.
func (e edge) after(free byte) (byte, edge) {
	if !e.tight {
		return free, e
	}
	digit := (e.left + "0")[0]
	e.left = e.left[min(1, len(e.left)):]
	return digit, e
}

func (f fraction) mayEnd() bool {
	return (!f.lo.tight || f.lo.left == "" && !f.lo.exclusive) && (!f.hi.tight || f.hi.left != "" || !f.hi.exclusive)
}

// fraction is one digit or more.
func (b *builder) fraction(f fraction) expr {
	return func(next int32) int32 {
		written := map[fraction]int32{}
		var digit func(f fraction) int32
		digit = func(f fraction) int32 {
			if pc, known := written[f]; known {
				return pc
			}
			written[f] = b.forward()
			least, lo := f.lo.after('0')
			most, hi := f.hi.after('9')
			first := failPC
			for d := least; d <= most; d++ {
				var rest fraction
				if d == least {
					rest.lo = lo
				}
				if d == most {
					rest.hi = hi
				}
				to := digit(rest)
				if rest.mayEnd() {
					to = b.split(to, next)
				}
				first = b.split(first, b.byteRange(d, d)(to))
			}
			b.patch(written[f], first)
			return written[f]
		}
		return digit(f)
	}
}
