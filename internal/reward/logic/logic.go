// Package logic reads and evaluates formulas of propositional logic.
package logic

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A Formula is true or false, given a value for each of its variables.
type Formula struct {
	Variables []string // in the order in which they first occur
	Holds     func(values map[string]bool) bool
}

type test = func(map[string]bool) bool

// A connective joins two formulas. Each binds more tightly than those before it, and groups to the right.
type connective struct {
	spellings string
	join      func(a, b bool) bool
}

var connectives = []connective{
	{"<-> <=> == = ↔ ⇔ iff", func(a, b bool) bool { return a == b }},
	{"-> => → ⇒ implies", func(a, b bool) bool { return !a || b }},
	{"| || ∨ or", func(a, b bool) bool { return a || b }},
	{"^ ⊕ xor", func(a, b bool) bool { return a != b }},
	{"& && ∧ and", func(a, b bool) bool { return a && b }},
}

// Name is the pattern of a variable.
const Name = `[\pL_][\pL\pN_]*`

const maxDepth = 100_000 // of the parser's recursion

var (
	tokenPattern = regexp.MustCompile(Name + `|<->|<=>|->|=>|==|&&|\|\||\S`)
	namePattern  = regexp.MustCompile(`^` + Name + `$`)
)

type parser struct {
	tokens    []string
	variables []string
	seen      map[string]bool
	depth     int
}

// Parse reads a formula.
func Parse(text string) (Formula, error) {
	p := parser{tokens: tokenPattern.FindAllString(text, -1), seen: map[string]bool{}}
	holds, err := p.joined(0)
	if err == nil && len(p.tokens) > 0 {
		err = p.expected("a connective")
	}
	if err != nil {
		return Formula{}, fmt.Errorf("the formula %.80q %w", text, err)
	}
	return Formula{p.variables, holds}, nil
}

func (p *parser) expected(what string) error {
	if len(p.tokens) == 0 {
		return fmt.Errorf("ends too soon; add %s", what)
	}
	return fmt.Errorf("has %.20q where %s belongs; join variables by ~, &, ^, |, -> and <->", p.tokens[0], what)
}

func (p *parser) at(spellings string) bool {
	return len(p.tokens) > 0 && slices.Contains(strings.Fields(spellings), strings.ToLower(p.tokens[0]))
}

func (p *parser) take(spellings string) bool {
	found := p.at(spellings)
	if found {
		p.tokens = p.tokens[1:]
	}
	return found
}

func (p *parser) joined(level int) (test, error) {
	p.depth++
	if p.depth > maxDepth {
		return nil, fmt.Errorf("is nested more than %d deep; split it", maxDepth/(len(connectives)+1))
	}
	defer func() { p.depth-- }()
	if level == len(connectives) {
		return p.operand()
	}
	left, err := p.joined(level + 1)
	if err != nil || !p.take(connectives[level].spellings) {
		return left, err
	}
	right, err := p.joined(level)
	return func(v map[string]bool) bool { return connectives[level].join(left(v), right(v)) }, err
}

func (p *parser) operand() (test, error) {
	switch {
	case p.take("~ ! ¬ not"):
		inner, err := p.joined(len(connectives))
		return func(v map[string]bool) bool { return !inner(v) }, err
	case p.take("("):
		inner, err := p.joined(0)
		if err == nil && !p.take(")") {
			err = p.expected("a closing bracket")
		}
		return inner, err
	case p.take("true ⊤"):
		return func(map[string]bool) bool { return true }, nil
	case p.take("false ⊥"):
		return func(map[string]bool) bool { return false }, nil
	case len(p.tokens) == 0 || !namePattern.MatchString(p.tokens[0]) || slices.ContainsFunc(connectives,
		func(c connective) bool { return p.at(c.spellings) }):
		return nil, p.expected("a variable")
	}
	name := p.tokens[0]
	p.tokens = p.tokens[1:]
	if !p.seen[name] {
		p.seen[name], p.variables = true, append(p.variables, name)
	}
	return func(v map[string]bool) bool { return v[name] }, nil
}
