package reward

import (
	"context"
	"strings"

	"treepo/internal/boxed"
	"treepo/internal/maths"
)

// MathOptions say what the math rewards pay.
type MathOptions struct {
	Right     float64 `key:"right" default:"1" help:"the score of a right answer"`
	Wrong     float64 `key:"wrong" default:"0" help:"the score of any other"`
	WrongDAPO float64 `key:"wrong_dapo" default:"-1" help:"the same, under math_dapo"`
}

func openMath(_ context.Context, s *Scorer) (preparer, error) {
	return mathWith(Pay{s.options.Math.Right, s.options.Math.Wrong}, lastBox), nil
}

func openDAPO(_ context.Context, s *Scorer) (preparer, error) {
	return mathWith(Pay{s.options.Math.Right, s.options.Math.WrongDAPO}, func(response string) string {
		rest, found := afterLabel(response)
		if !found {
			return lastBox(response)
		}
		line, _, _ := strings.Cut(strings.TrimLeft(rest, "* \t\r\n"), "\n")
		return unboxed(strings.TrimRight(line, "* \t\r"))
	}), nil
}

func lastBox(response string) string {
	content, _ := boxed.Last(response)
	return content
}

func unboxed(text string) string {
	if content, found := boxed.Last(text); found {
		return content
	}
	return text
}

func mathWith(pay Pay, find func(response string) string) preparer {
	return func(t Task) (grader, error) {
		truth, err := t.text()
		truth = unboxed(truth)
		return pure(func(response string) Result { return pay.compare(find(response), truth) }), err
	}
}

func (p Pay) compare(answer, truth string) Result {
	equal, err := maths.Equal(answer, truth)
	if err != nil {
		return p.verdict(false, Result{Answer: strings.TrimSpace(answer), TimedOut: true, Why: err.Error()})
	}
	return p.verdict(equal, Result{Answer: maths.Standard(answer)})
}
