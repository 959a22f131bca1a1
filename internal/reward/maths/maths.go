// Package maths tells whether two LaTeX answers are mathematically equal (the job of math-verify). Fractions are exact;
// other numbers carry 512 bits and an error bound; expressions in variables are compared at fixed sample points. It
// counts its work and reads no clock, so a verdict never depends on the machine's load. It knows no response or reward.
package maths

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/width"
)

// ErrTooHard says that an answer is too long, too large or too much work to compare.
const ErrTooHard = failure("the answer is too long or too large to work out")

const errSyntax, errUndefined = failure("not mathematics"), failure("no such number")

type failure string

func (f failure) Error() string { return string(f) }

// catch turns this package's own panics into an error.
func catch(err *error) {
	switch cause := recover().(type) {
	case nil:
	case failure:
		*err = cause
	default:
		panic(cause)
	}
}

const (
	maxLength = 2000 // bytes in an answer
	maxWork   = 200_000
)

var scientific = regexp.MustCompile(`^\s*(-?\d+\.\d+|-?1)[eE]\+?(-?\d+)\s*$|^\s*(-?\d+)[eE](\d+)\s*$`)

// Equal reports whether two answers are equal. What it cannot read equals only the same
// text. Its only error is [ErrTooHard].
func Equal(a, b string) (bool, error) {
	if len(a) > maxLength || len(b) > maxLength {
		if strings.TrimSpace(a) == strings.TrimSpace(b) {
			return true, nil
		}
		return false, ErrTooHard
	}
	first, second := readChoice(a), readChoice(b)
	if first.letter != "" && second.letter != "" {
		if first.letter != second.letter {
			return false, nil
		}
		return equalAnswers(first.option, second.option)
	}
	equal, err := equalAnswers(a, b)
	switch {
	case !equal && first.letter != "":
		return first.equals(b)
	case !equal && second.letter != "":
		return second.equals(a)
	}
	return equal, err
}

// equalAnswers is Equal without the labels of multiple choice.
func equalAnswers(a, b string) (bool, error) {
	x, y := tokensOf(a), tokensOf(b)
	if len(x) == 0 || len(y) == 0 {
		return false, nil
	}
	if (isWords(x) || isWords(y)) && plain(a) == plain(b) {
		return true, nil
	}
	x, y = quantityInText(x), quantityInText(y)
	if isWords(x) || isWords(y) {
		return false, nil
	}
	equal, err := compare(x, y)
	switch {
	case err == nil:
		return equal, nil
	case slices.Equal(x, y):
		return true, nil
	case errors.Is(err, ErrTooHard):
		return false, err
	}
	return false, nil
}

func tokensOf(text string) []token {
	if strings.ContainsAny(text, "eE") {
		text = scientific.ReplaceAllString(text, "$1$3*10^{$2$4}")
	}
	return lex(width.Fold.String(text))
}

func compare(x, y []token) (equal bool, err error) {
	a, errA := parse(x)
	b, errB := parse(y)
	if errA != nil || errB != nil {
		return false, errSyntax
	}
	defer catch(&err)
	e := evaluator{percent: 100, work: new(maxWork)}
	if a.has(`\cup`) != b.has(`\cup`) {
		a, b = a.bare().union(), b.bare().union()
	}
	a, b = apply(opList, a.bare().members()...), apply(opList, b.bare().members()...)
	equal = e.equal(a, b)
	if !equal && (a.has("%") || b.has("%")) {
		e.percent = 1
		equal = e.equal(a, b)
	}
	return equal, nil
}

// isWords reports whether an answer is wholly text, or a word.
// Letters that are neighbours in the alphabet, as xyz, are a product.
func isWords(tokens []token) bool {
	if len(tokens) == 1 && tokens[0].kind == words {
		return true
	}
	var word []byte
	for _, t := range tokens {
		if t.kind != letter || len(t.text) > 1 {
			return false
		}
		word = append(word, t.text[0])
	}
	return len(word) >= 3 && int(slices.Max(word)-slices.Min(word)) >= len(word)
}

var textCommand = regexp.MustCompile(`\\(?:text[a-z]*|mbox|math(?:rm|bf|it))\b|\\[ ,;!]`)

func plain(text string) string {
	return strings.TrimRight(strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || strings.ContainsRune("{}()$", r) {
			return -1
		}
		return unicode.ToLower(r)
	}, textCommand.ReplaceAllString(text, "")), ".")
}

// Standard returns a canonical spelling that only equal answers share, ignoring units: a fraction in its lowest terms,
// or else the answer with single spaces.
func Standard(answer string) string {
	if len(answer) > maxLength {
		return answer
	}
	tokens := tokensOf(answer)
	if n, err := parse(tokens); err == nil && !n.has(opVariable, "%") && n.bare().text == "" {
		v, err := (evaluator{work: new(maxWork / 1000)}).try(n)
		if err == nil && v.exact != nil && v.exact.Num().BitLen() < 256 {
			return v.exact.RatString()
		}
	}
	return strings.Join(strings.Fields(answer), " ")
}
