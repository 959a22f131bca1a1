package countdown

import (
	"fmt"
	"slices"
	"strconv"

	"treepo/internal/data/dataset"
)

// A term is a number, or an operation on two terms. Its value is a whole number above 0.
type term struct {
	value       int
	operator    byte // 0 for a number
	left, right *term
}

// combine joins the numbers, two terms at a time, by random operations.
func combine(numbers []int, d *dataset.Dice) *term {
	terms := make([]*term, len(numbers))
	for i, n := range numbers {
		terms[i] = &term{value: n}
	}
	for len(terms) > 1 {
		i := d.Below(len(terms) - 1)
		j := i + 1 + d.Below(len(terms)-1-i)
		joined := join(terms[i], terms[j], d)
		terms = slices.Insert(slices.Delete(slices.Delete(terms, j, j+1), i, i+1), 0, joined)
	}
	return terms[0]
}

func join(a, b *term, d *dataset.Dice) *term {
	choices := []term{{a.value + b.value, '+', a, b}, {a.value * b.value, '*', a, b}}
	if a.value < b.value {
		a, b = b, a
	}
	if a.value > b.value {
		choices = append(choices, term{a.value - b.value, '-', a, b})
	}
	if a.value%b.value == 0 {
		choices = append(choices, term{a.value / b.value, '/', a, b})
	}
	return &choices[d.Below(len(choices))]
}

// String puts brackets around every operation but the last.
func (t *term) String() string {
	if t.operator == 0 {
		return strconv.Itoa(t.value)
	}
	return t.left.operand() + string(t.operator) + t.right.operand()
}

func (t *term) operand() string {
	if t.operator == 0 {
		return t.String()
	}
	return "(" + t.String() + ")"
}

func (t *term) steps() []string {
	if t.operator == 0 {
		return nil
	}
	last := fmt.Sprintf("%d%c%d=%d", t.left.value, t.operator, t.right.value, t.value)
	return append(slices.Concat(t.left.steps(), t.right.steps()), last)
}
