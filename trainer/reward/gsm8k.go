package reward

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/text/width"
)

// A Method says where [GSM8K] looks for the answer.
type Method int

// The methods.
const (
	Strict   Method = iota // the last number that directly follows "#### "
	Flexible               // the last number anywhere
)

// GSM8K pays 1 if the response's answer and truth are the same decimal number,
// whatever their commas, final dots and padding zeros.
func GSM8K(response, truth string, method Method) Result {
	answer := decimal(lastNumber(response, method))
	if answer == "" || answer != decimal(truth) {
		return Result{Answer: answer}
	}
	return Result{Score: 1, Acc: 1, Answer: answer}
}

// restOfExpression is what makes a number the start of something else, as in 1250/2, 3 x 4, 1e3, 4:30, 2 1/2 or 5 or 6.
// A unit, as in 1250/day, does not.
var restOfExpression = regexp.MustCompile(
	`^(?:[ \t]*(?:[-+*/^xX×÷·−–]|\*\*|\\(?:times|cdot|div)|or\b|to\b)[ \t]*[-$({]*\.?\d|[eE][-+]?\d|:\d|[ ` +
		`\t]+\d+/\d|[ \t]*(?:\\(?:[dt]?frac|sqrt|pi)|[√π²³½¼¾]))`)

// lastNumber returns the last run of digits, dots and commas that method allows, with its minus sign.
// Under [Strict] it returns "" if that only begins an expression.
func lastNumber(text string, method Method) (last string) {
	for i := 0; i < len(text); {
		rest := strings.TrimLeft(text[i:], "0123456789.,")
		start, end := i, len(text)-len(rest)
		if start == end {
			i++
			continue
		}
		if start > 0 && text[start-1] == '-' {
			start--
		}
		run := text[start:end]
		if method == Flexible && strings.ContainsAny(run, "0123456789") ||
			method == Strict && strings.HasSuffix(text[:start], "#### ") {
			last = run
			if method == Strict && restOfExpression.MatchString(rest[:min(len(rest), 32)]) {
				last = ""
			}
		}
		i = end
	}
	return last
}

// decimal returns the one spelling of a number, or "" if text is not one.
func decimal(text string) string {
	text, negative := strings.CutPrefix(strings.TrimRight(strings.ReplaceAll(text, ",", ""), "."), "-")
	whole, fraction, _ := strings.Cut(text, ".")
	if text == "" || digitsAt(whole) != whole || digitsAt(fraction) != fraction {
		return ""
	}
	number := cmp.Or(strings.TrimLeft(whole, "0"), "0")
	fraction = strings.TrimRight(fraction, "0")
	if fraction != "" {
		number += "." + fraction
	}
	if negative && number != "0" {
		return "-" + number
	}
	return number
}

func openGSM8K(_ context.Context, s *Scorer) (preparer, error) {
	return Strict.paying(s.options.GSM8K), nil
}

func openArithmetic(_ context.Context, s *Scorer) (preparer, error) {
	return Flexible.paying(s.options.Arithmetic), nil
}

func (m Method) paying(pay Pay) preparer {
	return func(t Task) (grader, error) {
		truth, err := t.text()
		if solved := lastNumber(truth, Strict); solved != "" { // GSM8K's own column is the whole solution
			truth = solved
		}
		truth = strings.Replace(width.Fold.String(truth), "−", "-", 1)
		if t.GroundTruth != nil && decimal(truth) == "" {
			err = fmt.Errorf("the ground truth %.80s is not a number; give only what follows #### in the solution",
				t.GroundTruth)
		}
		return pure(func(response string) Result {
			r := GSM8K(response, truth, m)
			return pay.verdict(r.Acc == 1, r)
		}), err
	}
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// digitsAt returns the run of ASCII digits that text opens with.
func digitsAt(text string) string {
	end := 0
	for end < len(text) && isDigit(text[end]) {
		end++
	}
	return text[:end]
}
