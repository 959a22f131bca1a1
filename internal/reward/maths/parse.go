package maths

import (
	"math/big"
	"slices"
	"strings"
)

var functions = strings.Fields(`\ln \log \exp \sin \cos \tan \cot \sec \csc \arcsin \arccos \arctan \floor \ceil`)

// A parser panics with [errSyntax]. Its depth is bounded by the length of an answer.
type parser struct {
	tokens []token
	inBars bool
	sawAnd bool
	// currency is the unit that a sign such as \$ gives each number of the answer.
	currency string
}

func parse(tokens []token) (n *node, err error) {
	defer catch(&err)
	var p parser
	for _, t := range tokens {
		if name, ok := currencies[t.text]; ok {
			p.currency = name
		} else {
			p.tokens = append(p.tokens, t)
		}
	}
	members := p.members()
	p.need(len(p.tokens) == 0)
	if len(members) == 1 {
		return members[0], nil
	}
	if p.sawAnd {
		return apply(opList, members...).conjunction(), nil
	}
	return apply(opList, members...), nil
}

func (p *parser) need(ok bool) {
	if !ok {
		panic(errSyntax)
	}
}

// sees reports whether the next tokens match want. Each entry is a tokenKind, or the text of a symbol.
func (p *parser) sees(want ...any) bool {
	for i, w := range want {
		if i >= len(p.tokens) || w != p.tokens[i].kind && (p.tokens[i].kind != symbol || w != p.tokens[i].text) {
			return false
		}
	}
	return true
}

func (p *parser) next() string {
	p.need(len(p.tokens) > 0)
	text := p.tokens[0].text
	p.tokens = p.tokens[1:]
	return text
}

func (p *parser) at(symbols ...string) bool {
	return len(p.tokens) > 0 && p.tokens[0].kind == symbol && slices.Contains(symbols, p.tokens[0].text)
}

func (p *parser) take(symbols ...string) bool { return p.at(symbols...) && p.next() != "" }

func (p *parser) members() []*node {
	members := []*node{p.relation()}
	for p.at(",", "and") {
		for range 2 { // as in ", and"
			p.sawAnd = p.sawAnd || p.at("and")
			p.take(",", "and")
		}
		members = append(members, p.relation())
	}
	return members
}

func (p *parser) relation() *node {
	n := apply(opRelation, p.union())
	for p.at("=", "<", ">", "≤", "≥", `\in`) {
		n.signs = append(n.signs, p.next())
		n.args = append(n.args, p.union())
	}
	if n.signs == nil {
		return n.args[0]
	}
	return n
}

func (p *parser) union() *node {
	n := apply(`\cup`, p.measure())
	for p.take(`\cup`) {
		n.args = append(n.args, p.measure())
	}
	if len(n.args) == 1 {
		return n.args[0]
	}
	return n
}

// measure reads a sum and its unit. Words with a digit are no unit: they may hold a second answer.
func (p *parser) measure() *node {
	n := p.sum()
	text := p.currency
	for _, sign := range []string{"°", "%"} {
		if n.op == sign || n.op == opNegate && n.args[0].op == sign {
			text = sign
		}
	}
	var after string
	for p.sees(words) || p.sees("/", words) || p.sees("*", words) {
		if p.take("/") {
			after += "/"
		}
		p.take("*")
		word := p.next()
		p.need(!strings.ContainsAny(word, "0123456789"))
		after += " " + word
		if p.take("^") {
			after += "^" + p.name() + " "
		}
	}
	if !strings.Contains(readUnit(after)["measure"], measureOf(text)) { // "\$5 USD" says it twice
		after = text + " " + after
	}
	if after != "" {
		n.bare().unit = readUnit(after)
	}
	return n
}

func (p *parser) sum() *node {
	n := p.product()
	for p.at("+", "-", `\pm`, `\mp`) {
		n = apply("+", n, p.product())
	}
	return n
}

func (p *parser) product() *node {
	n := p.signed()
	for {
		switch {
		case p.at("*", "/") && !p.sees(symbol, words): // which is a unit
			n = apply(p.next(), n, p.signed())
		case p.startsFactor():
			p.need(!p.sees(number) || n.op != opNumber)
			n = apply("*", n, p.power())
		default:
			return n
		}
	}
}

func (p *parser) startsFactor() bool {
	return p.sees(number) || p.sees(letter) || p.at(functions...) ||
		p.at("(", "{", `\frac`, `\sqrt`, `\binom`, `\pi`, `\lfloor`, `\lceil`) || p.at("|") && !p.inBars
}

func (p *parser) signed() *node {
	switch {
	case p.take("+"):
		return p.signed()
	case p.take("-"):
		return apply(opNegate, p.signed())
	case p.at(`\pm`, `\mp`):
		return apply(p.next(), p.signed())
	}
	return p.power()
}

func (p *parser) power() *node {
	n := p.atom()
	for p.at("!", "%", "°") {
		n = apply(p.next(), n)
		p.need(n.op != "!" || !p.at("!")) // a double factorial is not a factorial's
	}
	if p.take("^") {
		return apply("^", n, p.signed())
	}
	return n
}

// argument reads a group, or else one character.
func (p *parser) argument() *node {
	if !p.sees(number) {
		return p.atom()
	}
	digits := p.tokens[0].text
	p.need(digits[0] != '.')
	if len(digits) > 1 {
		p.tokens[0].text = digits[1:]
	} else {
		p.next()
	}
	return whole(int64(digits[0] - '0'))
}

// name reads a group's tokens as plain text.
func (p *parser) name() (text string) {
	if !p.take("{") {
		return p.next()
	}
	for !p.take("}") {
		text += p.next()
	}
	return text
}

func (p *parser) atom() *node {
	switch {
	case p.sees(number):
		return p.number()
	case p.sees(letter):
		name := p.next()
		if p.take("_") {
			name += "_" + p.name()
		}
		if name == "i" || name == "e" {
			return apply(name)
		}
		return &node{op: opVariable, text: name}
	case p.at(functions...):
		return p.call()
	}
	p.need(p.sees(symbol))
	switch op := p.next(); op {
	case `\pi`, `\infty`:
		return apply(op)
	case `\emptyset`:
		return apply(opList)
	case `\mathbb`:
		p.need(p.name() == "R")
		return interval("(", nil, nil, ")")
	case `\frac`:
		return apply("/", p.argument(), p.argument())
	case `\binom`:
		return apply(op, p.argument(), p.argument())
	case `\sqrt`:
		degree := whole(2)
		if p.take("[") {
			degree = p.sum()
			p.need(p.take("]"))
		}
		return apply("^", p.argument(), apply("/", whole(1), degree))
	case `\begin`:
		return p.environment()
	default:
		return p.bracket(op)
	}
}

func (p *parser) bracket(open string) *node {
	defer func(was bool) { p.inBars = was }(p.inBars)
	p.inBars = open == "|"
	if open == `\{` && p.take(`\}`) {
		return apply(opList)
	}
	p.need(slices.Contains([]string{"(", "[", "{", "|", `\{`, `\langle`, `\lfloor`, `\lceil`}, open))
	members := p.members()
	if open == "{" && len(members) == 1 && p.at(`\over`, `\choose`) {
		op := map[string]string{`\over`: "/", `\choose`: `\binom`}[p.next()]
		members[0] = apply(op, members[0], p.sum())
	}
	switch brackets, alone := open+p.next(), len(members) == 1; brackets {
	case "||", `\lfloor\rfloor`, `\lceil\rceil`:
		p.need(alone)
		return apply(map[string]string{"|": "abs", `\lfloor`: `\floor`, `\lceil`: `\ceil`}[open], members[0])
	case "{}", "()", "[]", "(]", "[)", `\langle\rangle`:
		if alone {
			p.need(brackets != "(]" && brackets != "[)")
			return apply("group", members[0])
		} else if brackets != "{}" {
			return &node{op: opTuple, args: members, text: strings.Replace(brackets, `\langle\rangle`, "()", 1)}
		}
	default:
		p.need(brackets == `\{\}`)
	}
	return apply(opList, members...)
}

func (p *parser) number() *node {
	digits := p.next()
	n := p.decimal(digits)
	_, decimals, dotted := strings.Cut(digits, ".")
	switch {
	case dotted && p.take(`\overline`, `\bar`):
		return p.repeating(n, decimals, p.name())
	case dotted && p.at(`\dot`):
		return p.repeating(n, decimals, p.dottedDigits())
	case dotted:
	case p.take("_"):
		n.text = p.name()
	case p.sees(number, "/", number):
		above := p.decimal(p.next())
		p.next()
		return apply("+", n, apply("/", above, p.decimal(p.next())))
	case p.at(`\frac`):
		if trial := (parser{tokens: slices.Clone(p.tokens[:min(len(p.tokens), 7)])}); trial.isPlainFraction() {
			return apply("+", n, p.atom())
		}
	}
	return n
}

// repeating adds to a number with some decimals a period that repeats after them for ever.
func (p *parser) repeating(n *node, decimals, period string) *node {
	divisor := p.decimal(strings.Repeat("9", len(period)) + strings.Repeat("0", len(decimals)))
	return apply("+", n, apply("/", p.decimal(period), divisor))
}

// dottedDigits reads a period that has a dot over its first digit and over its last.
func (p *parser) dottedDigits() (period string) {
	p.next()
	period = p.name()
	if p.sees(number, `\dot`) {
		period += p.next()
	}
	if p.take(`\dot`) {
		period += p.name()
	}
	return period
}

// isPlainFraction reports whether a fraction of two whole numbers comes next, as in a mixed number.
// That is at most 7 tokens.
func (p *parser) isPlainFraction() bool {
	defer catch(new(error))
	return !slices.ContainsFunc(p.atom().args, func(part *node) bool {
		return part.bare().op != opNumber || !part.bare().value.IsInt()
	})
}

func (p *parser) decimal(digits string) *node {
	p.need(digits != "" && strings.Trim(digits, "0123456789.") == "")
	value, ok := new(big.Rat).SetString(digits)
	p.need(ok)
	return &node{op: opNumber, value: value}
}

// call reads a function. With no brackets, its argument is a product that ends at the next function.
func (p *parser) call() *node {
	op := p.next()
	var base, exponent *node
	if op == `\log` {
		base = whole(10)
		if p.take("_") {
			base = p.argument()
		}
	}
	if p.take("^") {
		exponent = p.argument().bare()
	}
	var x *node
	if p.at("(", "{") {
		x = p.atom()
	} else {
		for x = p.signed(); p.startsFactor() && !p.at(functions...); {
			x = apply("*", x, p.power())
		}
	}
	n := apply(op, x)
	if base != nil {
		n = apply("/", apply(`\ln`, x), apply(`\ln`, base))
	}
	switch {
	case exponent == nil:
		return n
	case exponent.op == opNegate: // an inverse
		one, inverse := exponent.args[0], `\arc`+op[1:]
		p.need(one.op == opNumber && one.value.RatString() == "1" && slices.Contains(functions, inverse))
		return apply(inverse, x)
	}
	return apply("^", n, exponent)
}

// matrices are the LaTeX environments of a matrix. vmatrix is not among them: it is a determinant.
var matrices = strings.Fields("pmatrix bmatrix Bmatrix matrix array smallmatrix psmallmatrix bsmallmatrix")

// environment reads a matrix, or a system of equations, which is a list of them.
func (p *parser) environment() *node {
	kind := p.name()
	n, row := apply(opMatrix), p.matrixRow
	if kind == "cases" || kind == "aligned" {
		n, row = apply(opList), p.equationRow
	} else {
		p.need(slices.Contains(matrices, strings.TrimSuffix(kind, "*")))
	}
	for more := true; more && !p.at(`\end`); more = p.take(`\\`) {
		n.args = append(n.args, row())
	}
	p.need(p.take(`\end`) && p.name() == kind)
	return n
}

func (p *parser) matrixRow() *node {
	row := apply(opTuple, p.sum())
	for p.take("&") {
		row.args = append(row.args, p.sum())
	}
	return row
}

// equationRow refuses inequalities and a function's pieces, which a list would misread.
func (p *parser) equationRow() *node {
	p.take("&")
	left := p.sum()
	p.take("&")
	p.need(p.take("="))
	row := &node{op: opRelation, args: []*node{left, p.measure()}, signs: []string{"="}}
	p.take(",")
	return row
}
