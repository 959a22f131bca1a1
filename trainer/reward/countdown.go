package reward

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// CountdownOptions set the scores of Countdown.
type CountdownOptions struct {
	Right  float64 `key:"right" default:"1" help:"the score of a right equation"`
	Format float64 `key:"format" default:"0.1" help:"the score of a wrong answer that is inside answer tags"`
}

// judge scores the last <answer> </answer> pair on a response's last line: Right for an expression that uses each
// of numbers once and equals target in exact fractions, Format for anything else in the tags, and 0 with no tags.
func (o CountdownOptions) judge(response string, numbers []int, target int) Result {
	expression, found := lastAnswer(response)
	if !found {
		return Result{}
	}
	result := Result{Score: o.Format, Answer: withoutBlanks(expression)}
	// The numbers come first: they bound the arithmetic that an answer can ask for.
	if usesExactly(result.Answer, numbers) {
		if value := evaluate(result.Answer); value != nil && value.Cmp(big.NewRat(int64(target), 1)) == 0 {
			result.Score, result.Acc = o.Right, 1
		}
	}
	return result
}

func lastAnswer(response string) (answer string, found bool) {
	rest := strings.TrimRightFunc(response, unicode.IsSpace)
	rest = rest[strings.LastIndexByte(rest, '\n')+1:]
	for {
		_, opened, _ := strings.Cut(rest, "<answer>")
		inside, after, closed := strings.Cut(opened, "</answer>")
		if !closed {
			return answer, found
		}
		answer, found, rest = inside, true, after
	}
}

// withoutBlanks keeps a blank only where it parts two numbers.
func withoutBlanks(expression string) string {
	var out []byte
	for word := range strings.FieldsSeq(expression) {
		if len(out) > 0 && isDigit(out[len(out)-1]) && isDigit(word[0]) {
			out = append(out, ' ')
		}
		out = append(out, word...)
	}
	return string(out)
}

func usesExactly(expression string, numbers []int) bool {
	left := make([]string, len(numbers))
	for i, n := range numbers {
		left[i] = strconv.Itoa(n)
	}
	for i := 0; i < len(expression); i++ {
		if digits := digitsAt(expression[i:]); digits != "" {
			at := slices.Index(left, digits)
			if at < 0 {
				return false
			}
			left = slices.Delete(left, at, at+1)
			i += len(digits)
		}
	}
	return len(left) == 0
}

func (o CountdownOptions) prepare(t Task) (grader, error) {
	if err := t.missingTruth(); err != nil {
		return nil, err
	}
	truth := unquoted(t.GroundTruth)
	// Floats, since a data frame may have made 3 into 3.0.
	var task struct {
		Numbers []*float64
		Target  *float64
	}
	whole := func(x *float64) bool { return x != nil && *x == math.Trunc(*x) && math.Abs(*x) < 1<<53 }
	ok := json.Unmarshal(truth, &task) == nil && whole(task.Target) && len(task.Numbers) > 0
	var numbers []int
	for _, x := range task.Numbers {
		ok = ok && whole(x) && *x >= 0
		if ok {
			numbers = append(numbers, int(*x))
		}
	}
	if !ok {
		return nil, fmt.Errorf(`the ground truth %.80q is not a Countdown task; `+
			`give whole numbers, as in {"numbers": [3, 5, 7], "target": 22}`, truth)
	}
	return pure(func(response string) Result { return o.judge(response, numbers, int(*task.Target)) }), nil
}
