package reward

import (
	"regexp"
	"strings"

	"treepo/internal/reward/maths"
	"treepo/internal/text/boxed"
)

// MathOptions set the scores of the math rewards.
type MathOptions struct {
	Right     float64 `key:"right" default:"1" help:"the score of a right answer"`
	Wrong     float64 `key:"wrong" default:"0" help:"the score of a wrong response"`
	WrongDAPO float64 `key:"wrong_dapo" default:"-1" help:"the score of a wrong answer under the math_dapo reward"`
}

var (
	// A label that only Markdown, or a word such as "final", stands before.
	leadingLabel = regexp.MustCompile(`(?i)(?:^|\n)[\s*#>_-]*(?:(?:the|my|final|correct) +)*$`)
	display      = regexp.MustCompile(`(?s)^(?:\\\[(.*?)\\\]|\$\$(.*?)\$\$)[ \t.]*(?:\r?\n|$)`)
	sentence     = regexp.MustCompile(`(?i)^(?:the )?(?:final )?answer is:?|I hope it is correct\.?$`)
	otherBox     = regexp.MustCompile(`\\(?:boxed|fbox)\s*\{`)
)

// labelledAnswer returns what follows the last "Answer:". It takes the last \boxed{} instead if there is no such
// label, or if prose follows the label.
func labelledAnswer(response string) string {
	before, rest, found := cutLabel(response)
	if !found {
		return lastBox(response)
	}
	rest = strings.TrimLeft(rest, "* \t\r\n")
	line, later, _ := strings.Cut(rest, "\n")
	if m := display.FindStringSubmatch(rest); m != nil {
		line, later = m[1]+m[2], rest[len(m[0]):]
	}
	if box := lastBox(line); box != "" {
		return box
	}
	line = strings.Trim(sentence.ReplaceAllString(strings.TrimSpace(line), ""), "* \t\r\n")
	line = strings.TrimSuffix(strings.TrimSuffix(line, "**."), "</answer>")
	isProse := line == "" || proseWord.MatchString(line)
	if box := lastBox(later); box != "" && (isProse || strings.HasPrefix(line, `\begin`)) {
		return box
	}
	box := lastBox(before)
	if box != "" && isProse && !leadingLabel.MatchString(before) && !strings.ContainsAny(line, "0123456789") {
		return box
	}
	return line
}

func lastBox(response string) string {
	content, _ := boxed.Last(otherBox.ReplaceAllLiteralString(response, `\boxed{`))
	return content
}

func mathWith(pay Pay, find func(response string) string) preparer {
	return func(t Task) (grader, error) {
		truth, err := t.text()
		if content, found := boxed.Last(truth); found {
			truth = content
		}
		return pure(func(response string) Result { return pay.compare(find(response), truth) }), err
	}
}

func (p Pay) compare(answer, truth string) Result {
	equal, err := maths.Equal(answer, truth)
	if err != nil {
		return p.verdict(false, Result{Answer: strings.TrimSpace(answer), TimedOut: true, Why: err.Error()})
	}
	standard := maths.Standard(answer)
	if !equal && standard != answer {
		// The standard spelling has no unit. An answer that only its unit makes wrong must not vote with right ones.
		if onlyTheUnit, _ := maths.Equal(standard, truth); onlyTheUnit {
			standard = strings.TrimSpace(answer)
		}
	}
	return p.verdict(equal, Result{Answer: standard})
}
