package maths

import (
	"errors"
	"slices"
)

// equal compares two answers, or two members of one.
func (e evaluator) equal(a, b *node) bool {
	e.spend(1)
	if a.lastUnit().conflicts(b.lastUnit()) {
		return false
	}
	a, b = a.bare().upright(), b.bare().upright()
	if a.op == opRelation && b.op == opRelation {
		return e.equalRelations(a, b)
	}
	a, b = a.unnamed(), b.unnamed()
	switch {
	case a.op == opList || b.op == opList:
		return e.inAnyOrder(a.members(), b.members())
	case a.infinity() != 0 || b.infinity() != 0:
		return a.infinity() == b.infinity()
	case a.isScalar() && b.isScalar():
		otherBases := a.op == opNumber && b.op == opNumber && a.text != "" && b.text != "" && a.text != b.text
		return !otherBases && e.inEachTrial(a, b, value.equals)
	case a.op != b.op || a.text != b.text:
		return false
	case a.op == `\cup`:
		return e.inAnyOrder(a.args, b.args)
	}
	return slices.EqualFunc(a.args, b.args, e.equal)
}

func (n *node) isScalar() bool {
	return !slices.Contains([]string{opList, opTuple, opMatrix, opRelation, `\cup`}, n.op)
}

// unnamed drops a leading "x =" or "x \in".
func (n *node) unnamed() *node {
	if len(n.signs) == 1 && (n.signs[0] == "=" || n.signs[0] == `\in`) && n.args[0].isName() {
		return n.args[1].bare()
	}
	return n
}

func (e evaluator) inAnyOrder(a, b []*node) bool {
	if len(a) != len(b) {
		return false
	}
	left := slices.Clone(b)
	for _, member := range a {
		at := slices.IndexFunc(left, func(other *node) bool { return e.equal(member, other) })
		if at < 0 {
			return false
		}
		left = slices.Delete(left, at, at+1)
	}
	return true
}

// equalRelations allows a constant factor between two equations, and a positive one between two inequalities.
func (e evaluator) equalRelations(a, b *node) bool {
	if !slices.Equal(a.signs, b.signs) {
		return false
	}
	sides := slices.Concat(a.args, b.args)
	if len(sides) > 4 || !a.has(opVariable) || !b.has(opVariable) || slices.ContainsFunc(sides, func(side *node) bool {
		return !side.bare().isScalar() || side.has(`\infty`)
	}) {
		return slices.EqualFunc(a.args, b.args, e.equal)
	}
	gap := func(r *node) *node { return apply("+", r.args[0], apply(opNegate, r.args[1])) }
	var factor *value
	return e.inEachTrial(gap(a), gap(b), func(x, y value) bool {
		if x.mayBeZero() || y.mayBeZero() {
			return x.mayBeZero() == y.mayBeZero()
		}
		if factor == nil {
			factor = new(x.by(y))
		}
		return factor.equals(x.by(y)) && (a.signs[0] == "=" || !factor.negative())
	}) && factor != nil
}

// inEachTrial compares a and b at several sample points. It skips points where both are undefined, unless all are.
func (e evaluator) inEachTrial(a, b *node, agree func(x, y value) bool) bool {
	count, both := 1, apply("", a, b)
	e.integers = both.has("!", `\binom`)
	e.rounds = both.has(`\floor`, `\ceil`)
	e.signed = both.has("abs")
	switch {
	case !both.has(opVariable):
	case e.rounds || e.signed:
		count = piecewiseTrials
	default:
		count = trials
	}
	var failure error
	agreed := false
	for e.trial = range count {
		x, errA := e.try(a)
		y, errB := e.try(b)
		switch failure = errors.Join(errA, errB); {
		case failure == nil && agree(x, y):
			agreed = true
		case failure == nil:
			return false
		case errA == nil || errB == nil || *e.work < 0:
			return e.fail(failure)
		}
	}
	return agreed || e.fail(failure)
}

// fail returns false for an undefined value, which equals nothing, and panics again with any other failure.
func (evaluator) fail(failure error) bool {
	for _, err := range []error{ErrTooHard, errSyntax} {
		if errors.Is(failure, err) {
			panic(err)
		}
	}
	return false
}
