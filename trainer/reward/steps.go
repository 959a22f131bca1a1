package reward

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"treepo/internal/reward/maths"
	"treepo/internal/text/boxed"
)

// StepsOptions set the scores of the steps reward.
type StepsOptions struct {
	Step     float64 `key:"step" default:"0.2" help:"the score of a line whose equations hold"`
	Final    float64 `key:"final" default:"0.5" help:"the score of a right final answer"`
	MaxSteps int     `key:"max_steps" default:"10" in:"[0,)" help:"reward at most this many lines, so that padding with true equations does not pay"`
}

// maxEquations bounds the work on one response.
const maxEquations = 256

var (
	stepLabel = regexp.MustCompile(`^[\s*#]*(?:(?i:step)\s*\d+\s*[.:)]?|\d+[.)]\s|[-•]\s)[\s*]*`)
	timesSign = regexp.MustCompile(`([\d)]\s*)[xX](\s*[\d($])`)
	// A numericRun holds no variable and no word.
	numericRun = regexp.MustCompile(
		`(?:\\(?:[dt]?frac|sqrt|times|cdot|div|left|right|pi|binom|[,!%$])|` +
			`\d[.,]\d|\.\d|[\d+\-*/^(){}=%$!×÷−·² \t])+`)
	proseWord = regexp.MustCompile(`(?:^|[^\\\pL])\pL{3}`)
	numeral   = regexp.MustCompile(`\d+(?:,\d{3})*(?:\.\d+)?|\.\d+`)
)

func (o StepsOptions) prepare(t Task) (grader, error) {
	truth, err := t.text()
	return pure(func(response string) Result { return o.judge(response, truth) }), err
}

func (o StepsOptions) judge(response, truth string) Result {
	answer, found := boxed.Last(response)
	if !found {
		answer = lastNumber(response, strict)
	}
	r := Pay{Right: o.Final}.compare(answer, truth)
	checker, end, wrong := stepChecker{seen: map[string]bool{}}, 0, 0
	for line := range strings.Lines(response) {
		switch holds, isNew := checker.check(line); {
		case !holds:
			wrong++
		case isNew && len(r.Credits) < o.MaxSteps:
			r.Credits = append(r.Credits, Credit{end + len(strings.TrimRightFunc(line, unicode.IsSpace)), o.Step})
		}
		end += len(line)
	}
	r.Score += float64(o.Step * float64(len(r.Credits)))
	r.Parts = map[string]float64{"paid_steps": float64(len(r.Credits)), "false_steps": float64(wrong)}
	return r
}

type stepChecker struct {
	seen      map[string]bool
	equations int
}

// check reports whether a line has no false equation, and whether it has a true one that works something out
// for the first time.
func (c *stepChecker) check(line string) (holds, isNew bool) {
	line = strings.NewReplacer(`\(`, "", `\)`, "", `\[`, "", `\]`, "", `\boxed`, "", "&", "", "**", "").Replace(
		stepLabel.ReplaceAllString(line, ""))
	chains := numericChains(line)
	if sides := strings.Split(line, "="); len(sides) > 1 && !proseWord.MatchString(line) && c.allEqual(sides) {
		chains = [][]string{sides} // it may be an identity in variables
	}
	for _, sides := range chains {
		if !c.allEqual(sides) {
			return c.equations > maxEquations, false
		}
	}
	for _, sides := range chains {
		// The same numbers in another order or spelling say the same.
		numbers := numeral.FindAllString(strings.Join(sides, " "), -1)
		for i := range numbers {
			numbers[i] = decimal(numbers[i])
		}
		slices.Sort(numbers)
		numbers = slices.Compact(numbers)
		key := strings.Join(numbers, " ")
		same := !slices.ContainsFunc(sides, func(side string) bool {
			return strings.Join(strings.Fields(side), "") != strings.Join(strings.Fields(sides[0]), "")
		})
		isNew, c.seen[key] = isNew || !c.seen[key] && !same && len(numbers) > 1, true
	}
	return true, isNew
}

func (c *stepChecker) allEqual(sides []string) bool {
	for _, side := range sides[1:] {
		c.equations++
		if c.equations > maxEquations {
			return false
		}
		if equal, _ := maths.Equal(sides[0], side); !equal { // what is too hard does not count
			return false
		}
	}
	return true
}

// numericChains returns the sides of each a = b = c in a line, less a first or a last side that runs
// on into a variable.
func numericChains(line string) (chains [][]string) {
	line = timesSign.ReplaceAllString(line, "$1*$2")
	for _, at := range numericRun.FindAllStringIndex(line, -1) {
		sides := strings.Split(line[at[0]:at[1]], "=")
		for i, side := range sides {
			sides[i] = balanced(strings.Trim(side, " \t$"))
		}
		first := sides[0]
		if first == "" || at[0] > 0 && strings.ContainsAny(first[:1], "+-*/^") && endsInLetter(line[:at[0]]) &&
			!isSigned(line[at[0]:]) {
			sides = sides[1:]
		}
		last := len(sides) - 1
		if last >= 0 && (sides[last] == "" || strings.TrimRight(sides[last], "+-*/^") != sides[last]) {
			sides = sides[:last]
		}
		if len(sides) > 1 {
			chains = append(chains, sides)
		}
	}
	return chains
}

func endsInLetter(text string) bool { return strings.TrimRightFunc(text, unicode.IsLetter) != text }

// isSigned tells the minus of "is -3" from that of "x - 3".
func isSigned(run string) bool { return len(run) > 2 && run[:2] == " -" && isDigit(run[2]) }

// balanced drops the brackets of the prose around an equation.
func balanced(side string) string {
	switch surplus := strings.Count(side, "(") - strings.Count(side, ")"); {
	case surplus > 0 && strings.HasSuffix(side, "("):
		return strings.TrimSpace(strings.TrimSuffix(side, "("))
	case surplus > 0:
		return strings.TrimPrefix(side, "(")
	case surplus < 0:
		return strings.TrimSuffix(side, ")")
	}
	return side
}
