package maths

import (
	"hash/fnv"
	"math/big"
	"math/rand/v2"
	"strings"
)

// trials is the number of points at which expressions in variables are compared.
// Absolute values and floors take more, to meet each sign and each remainder.
const trials, piecewiseTrials = 6, 42

// An evaluator gives the variables their values in one trial, and counts its work.
type evaluator struct {
	trial    int
	integers bool  // the variables are whole numbers, as a factorial needs
	rounds   bool  // there is a floor or a ceiling, so variables such as n and k are whole numbers
	signed   bool  // there is an absolute value, so they are negative in some trials
	percent  int64 // what a percent sign divides by
	work     *int  // the budget that is left; a unit is about a microsecond
}

func (e evaluator) spend(work int) {
	*e.work -= work
	if *e.work < 0 {
		panic(ErrTooHard)
	}
}

// variable returns a variable's value in this trial. Its magnitude changes from trial to trial, so that |x - 5| differs
// from 5 - x. In the first few trials it is positive.
func (e evaluator) variable(name string) value {
	h := fnv.New64a()
	h.Write([]byte(name))
	rng := rand.New(rand.NewPCG(h.Sum64(), uint64(e.trial)))
	if e.integers {
		return integer(3 + rng.Int64N(40))
	}
	const prime = 1000003
	sizes := [...]int64{1, 3, 3, 10, 30, 300, 1e6}
	most := sizes[e.trial%len(sizes)]
	v := value{exact: big.NewRat(1+rng.Int64N(most*prime), prime)}
	if e.rounds && !strings.ContainsAny(name[:1], `xyzt\`) {
		v = integer(1 + rng.Int64N(12*most))
	}
	// All are negative in the second round of sizes, and each is so by chance after that.
	if round := e.trial / len(sizes); e.signed && (round == 1 || round > 1 && rng.IntN(2) == 0) {
		return v.negated()
	}
	return v
}

func (e evaluator) try(n *node) (v value, err error) {
	defer catch(&err)
	return e.value(n, false), nil
}

// value ignores a degree sign, unless it is in an angle.
func (e evaluator) value(n *node, angle bool) value {
	switch n.op {
	case opNumber:
		return value{exact: n.value}
	case opVariable:
		return e.variable(n.text)
	case `\sin`, `\cos`, `\tan`, `\cot`, `\sec`, `\csc`:
		angle = true
	}
	var args [2]value
	for i, arg := range n.args[:min(len(n.args), 2)] {
		args[i] = e.value(arg, angle)
	}
	v := e.operate(n.op, args[0], args[1], angle)
	e.spend(2)
	if v.exact != nil {
		words := (v.exact.Num().BitLen() + v.exact.Denom().BitLen()) / 64
		e.spend(words * words / 256)
	}
	return v
}

func (e evaluator) operate(op string, x, y value, angle bool) value {
	switch op {
	case "group":
		return x
	case "+":
		return x.plus(y)
	case opNegate:
		return x.negated()
	case "*":
		return x.times(y)
	case "/":
		return x.by(y)
	case "%":
		return x.by(integer(e.percent))
	case "°":
		if angle {
			return x.times(pi).by(integer(180))
		}
		return x
	case "abs":
		return x.absolute()
	case `\floor`:
		return x.floor()
	case `\ceil`:
		return x.negated().floor().negated()
	case "i":
		return imaginary
	case `\pi`:
		return pi
	case "e":
		return euler
	case "!":
		return fraction(new(big.Rat).SetInt(new(big.Int).MulRange(1, x.count())))
	case `\binom`:
		e.spend(int(y.count()))
		return fraction(new(big.Rat).SetInt(new(big.Int).Binomial(x.count(), y.count())))
	case "^":
		if y.exact == nil || !y.exact.IsInt() {
			e.spend(500)
		}
		return x.power(y)
	}
	e.spend(500)
	return function(op, x)
}

var (
	imaginary = near(pointOf(1i))
	euler     = integer(1).exponential()
	pi        = integer(-1).logarithm().absolute()
)

func function(op string, x value) value {
	one, half := integer(1), value{exact: big.NewRat(1, 2)}
	switch op {
	case `\ln`:
		return x.logarithm()
	case `\exp`:
		return x.exponential()
	case `\arcsin`:
		return imaginary.times(x).plus(one.plus(x.times(x).negated()).power(half)).logarithm().by(imaginary)
	case `\arccos`:
		return pi.times(half).plus(function(`\arcsin`, x).negated())
	case `\arctan`:
		return function(`\arcsin`, x.by(one.plus(x.times(x)).power(half)))
	case `\sin`, `\cos`, `\tan`, `\cot`, `\sec`, `\csc`:
		up := imaginary.times(x).exponential()
		down := one.by(up)
		sin, cos := up.plus(down.negated()).times(half).by(imaginary), up.plus(down).times(half)
		ratio := map[string][2]value{
			`\sin`: {sin, one}, `\cos`: {cos, one}, `\tan`: {sin, cos}, `\cot`: {cos, sin}, `\sec`: {one, cos},
			`\csc`: {one, sin},
		}[op]
		return ratio[0].by(ratio[1])
	}
	panic(errSyntax) // such as a sum of tuples
}
