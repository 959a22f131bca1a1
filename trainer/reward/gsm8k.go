package reward

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/text/width"
)

// A method says where a response's numeric answer is, as in verl's GSM8K reward.
type method int

const (
	strict   method = iota // the last number that directly follows "#### "
	flexible               // the last number anywhere
)

// restOfExpression is what makes a number the start of something else, as in 1250/2, 3 x 4, 1e3, 4:30, 2 1/2 or 5 or 6.
// A unit, as in 1250/day, does not.
var restOfExpression = regexp.MustCompile(
	`^(?:[ \t]*(?:[-+*/^xX×÷·−–]|\*\*|\\(?:times|cdot|div)|or\b|to\b)[ \t]*[-$({]*\.?\d|[eE][-+]?\d|:\d|[ ` +
		`\t]+\d+/\d|[ \t]*(?:\\(?:[dt]?frac|sqrt|pi)|[√π²³½¼¾]))`)

// lastNumber returns the last run of digits, dots and commas that m allows, with its minus sign.
// Under [strict] it returns "" if that only begins an expression.
func lastNumber(text string, m method) (last string) {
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
		if m == flexible && strings.ContainsAny(run, "0123456789") ||
			m == strict && strings.HasSuffix(text[:start], "#### ") {
			last = run
			if m == strict && restOfExpression.MatchString(rest[:min(len(rest), 32)]) {
				last = ""
			}
		}
		i = end
	}
	return last
}

// decimal returns the canonical spelling of a number, or "" if text is not one.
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

// paying compares the answer and the truth as decimal numbers, whatever their commas, final dots and padding zeros.
func (m method) paying(pay Pay) preparer {
	return func(t Task) (grader, error) {
		truth, err := t.text()
		if solved := lastNumber(truth, strict); solved != "" { // GSM8K's own column is the whole solution
			truth = solved
		}
		truth = strings.Replace(width.Fold.String(truth), "−", "-", 1)
		if t.GroundTruth != nil && decimal(truth) == "" {
			err = fmt.Errorf("the ground truth %.80s is not a number; give only what follows #### in the solution",
				t.GroundTruth)
		}
		return pure(func(response string) Result {
			answer := decimal(lastNumber(response, m))
			return pay.verdict(answer != "" && answer == decimal(truth), Result{Answer: answer})
		}), err
	}
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// digitsAt returns the run of ASCII digits that text opens with.
func digitsAt(text string) string {
	return text[:len(text)-len(strings.TrimLeft(text, "0123456789"))]
}
