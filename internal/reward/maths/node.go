package maths

import (
	"math/big"
	"slices"
)

// A node's op is an operator's or a command's token, or one of these.
const (
	opNumber   = "number"
	opVariable = "variable"
	opNegate   = "negate"
	opList     = "list"  // a set, or members between commas: in any order
	opTuple    = "tuple" // or an interval: in order
	opMatrix   = "matrix"
	opRelation = "relation" // sides joined by signs
)

// A node is an answer, or a part of one.
type node struct {
	op    string
	args  []*node
	text  string   // a variable's name, a tuple's brackets, a number's base, or a list's "and"
	signs []string // of a relation
	value *big.Rat // of a number
	unit  unit
}

func apply(op string, args ...*node) *node { return &node{op: op, args: args} }
func whole(n int64) *node                  { return &node{op: opNumber, value: big.NewRat(n, 1)} }

// interval takes nil for an end at infinity.
func interval(open string, low, high *node, closing string) *node {
	if low == nil {
		low = apply(opNegate, apply(`\infty`))
	}
	if high == nil {
		high = apply(`\infty`)
	}
	return &node{op: opTuple, args: []*node{low, high}, text: open + closing}
}

// bare returns n without the brackets around it.
func (n *node) bare() *node {
	for n.op == "group" {
		n = n.args[0]
	}
	return n
}

// lastUnit returns the unit after n, or after the last side of a relation.
func (n *node) lastUnit() unit {
	if len(n.unit) == 0 && (n.op == "group" || n.op == opRelation) {
		return n.args[len(n.args)-1].lastUnit()
	}
	return n.unit
}

func (n *node) has(ops ...string) bool {
	return slices.Contains(ops, n.op) || slices.ContainsFunc(n.args, func(arg *node) bool { return arg.has(ops...) })
}

// infinity returns 1 or -1 for an infinity, and else 0.
func (n *node) infinity() int {
	switch n = n.bare(); n.op {
	case `\infty`:
		return 1
	case opNegate:
		return -n.args[0].infinity()
	}
	return 0
}

// isName reports whether n is x, f(x) or (x, y), as on the left of an answer.
func (n *node) isName() bool {
	switch n = n.bare(); n.op {
	case "*":
		return n.args[0].op == opVariable && (n.args[1].op == "group" || n.args[1].op == opTuple) && n.args[1].isName()
	case opTuple:
		return !slices.ContainsFunc(n.args, func(arg *node) bool { return arg.op != opVariable })
	}
	return n.op == opVariable
}

// members returns n's members if it is a list, and else n. One with a plus-or-minus is there with each sign.
func (n *node) members() (all []*node) {
	list := []*node{n}
	if n.op == opList {
		list = n.args
	}
	for _, member := range list {
		if upper, found := member.choose(`\pm`); found {
			lower, _ := member.choose(`\mp`)
			all = append(all, upper, lower)
		} else {
			all = append(all, member)
		}
	}
	return all
}

// choose resolves each ± and ∓ in n: the operator plus becomes +, and the other -. A set within n keeps both signs.
func (n *node) choose(plus string) (_ *node, found bool) {
	if n.op == opList || len(n.args) == 0 {
		return n, false
	}
	chosen := *n
	chosen.args = slices.Clone(n.args)
	for i, arg := range n.args {
		var here bool
		chosen.args[i], here = arg.choose(plus)
		found = found || here
	}
	switch n.op {
	case plus:
		chosen.op, found = "group", true
	case `\pm`, `\mp`:
		chosen.op, found = opNegate, true
	}
	return &chosen, found
}

// upright normalizes a relation: > and ≥ become < and ≤, and bounds on one variable become an interval.
func (n *node) upright() *node {
	if n.op != opRelation {
		return n
	}
	r := &node{op: opRelation, args: slices.Clone(n.args), signs: slices.Clone(n.signs)}
	only := func(a, b string) bool {
		return !slices.ContainsFunc(r.signs, func(sign string) bool { return sign != a && sign != b })
	}
	if only(">", "≥") {
		slices.Reverse(r.args)
		slices.Reverse(r.signs)
		for i, sign := range r.signs {
			r.signs[i] = map[string]string{">": "<", "≥": "≤"}[sign]
		}
	}
	at := slices.IndexFunc(r.args, func(side *node) bool { return side.op == opVariable })
	if !only("<", "≤") || at < 0 || at > 1 || len(r.args) > at+2 ||
		apply("", slices.Delete(slices.Clone(r.args), at, at+1)...).has(opVariable) {
		return r
	}
	var low, high *node
	open, closing := "(", ")"
	if at == 1 {
		low, open = r.args[0], map[string]string{"<": "(", "≤": "["}[r.signs[0]]
	}
	if at+1 < len(r.args) {
		high, closing = r.args[at+1], map[string]string{"<": ")", "≤": "]"}[r.signs[at]]
	}
	return &node{op: opRelation, args: []*node{r.args[at], interval(open, low, high, closing)}, signs: []string{`\in`}}
}

// ranges returns the sets that a list's members put one variable in, as in "x < 1 or x = 3". Bare intervals count too.
func (n *node) ranges() (variable *node, sets []*node) {
	for _, member := range n.args {
		member = member.bare().upright()
		set := member.unnamed()
		if set != member && variable != nil && variable.text != member.args[0].text {
			return nil, nil
		}
		if set != member {
			variable = member.args[0]
		}
		sets = append(sets, set)
	}
	return variable, sets
}

// union returns a list of ranges as their union, and anything else as it is.
func (n *node) union() *node {
	if n.op != opList || n.text == "and" {
		return n
	}
	if _, sets := n.ranges(); len(sets) > 1 {
		return apply(`\cup`, sets...)
	}
	return n
}

// conjunction reads a list that "and" joins. A lower and an upper bound become their interval.
func (n *node) conjunction() *node {
	variable, sets := n.ranges()
	if variable == nil || slices.ContainsFunc(sets, func(set *node) bool {
		return set.op != opTuple || len(set.args) != 2
	}) {
		return n
	}
	slices.SortStableFunc(sets, func(a, b *node) int { return b.args[1].infinity() - a.args[1].infinity() })
	if len(sets) != 2 || sets[0].args[1].infinity() != 1 || sets[1].args[0].infinity() != -1 {
		n.text = "and"
		return n
	}
	both := interval(sets[0].text[:1], sets[0].args[0], sets[1].args[1], sets[1].text[1:])
	return &node{op: opRelation, args: []*node{variable, both}, signs: []string{`\in`}}
}
