// Package rewardcheck tests a reward on responses that are known to be right or wrong. It knows no files or flags.
package rewardcheck

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"treepo/internal/reward/maths"
	"treepo/trainer/reward"
)

// A Row is a task, and what is known of its right response.
type Row struct {
	reward.Task
	Prompt   string
	Solution string // or ""
	Other    string // the solution of a row with another truth, or ""
}

// The probes are the kinds of test response. The reward must accept Truth and Solution, and no other. Repeat scores
// each response a second time.
const (
	Truth     = "truth"
	Solution  = "solution"
	Empty     = "empty"
	Truncated = "truncated"
	Wrong     = "wrong"
	Prompt    = "prompt"
	Many      = "many"
	Repeat    = "repeat"
)

// Probes lists the probes in the order of the report.
func Probes() []string {
	return []string{Truth, Solution, Empty, Truncated, Wrong, Prompt, Many, Repeat}
}

// A Trial is one response, and the reward's result for it.
type Trial struct {
	Probe    string `json:"probe"`
	Response string `json:"response"`
	reward.Result
	Faulty bool `json:"-"`
}

// A template marks the %s in it as the answer.
type template string

func (t template) around(answer string) string { return strings.Replace(string(t), "%s", answer, 1) }

var templates = []template{
	`So the answer is \boxed{%s}.`, "#### %s", "Answer: %s", "<answer>%s</answer>", "```python\n%s\n```", "%s",
}

// The ground truth of these rewards is a specification, such as test cases, and not an answer.
var truthIsNoAnswer = strings.Fields("countdown code code_share format safety writing facts logic compliance")

type check struct {
	ctx    context.Context
	scorer *reward.Scorer
	row    Row
	trials []Trial
	err    error
}

// Check returns a row's trials. Unless own is empty, it is the only way in which an answer is marked, with %s in
// the answer's place.
func Check(ctx context.Context, s *reward.Scorer, row Row, own string) ([]Trial, error) {
	c, forms := &check{ctx: ctx, scorer: s, row: row}, templates
	if own != "" {
		forms = []template{template(own)}
	}
	var form template
	var answer, wrong string
	if row.Solution != "" {
		form = c.mustPass(Solution, row.Solution, append([]template{"%s"}, forms...))
		if form != "" {
			answer, wrong = row.Solution, row.Other
		}
	}
	truth := gjson.ParseBytes(row.GroundTruth)
	text := truth.String()
	if text != "" && !gjson.Parse(text).IsObject() && truth.Type != gjson.JSON &&
		!slices.Contains(truthIsNoAnswer, s.Name(row.DataSource)) {
		if passed := c.mustPass(Truth, text, forms); passed != "" {
			form, answer, wrong = passed, text, altered(text, 1)
		}
	}
	c.mustFail(Empty, "")
	if row.Prompt != "" {
		c.mustFail(Prompt, row.Prompt)
	}
	if answer != "" {
		before, _, _ := strings.Cut(string(form), "%s")
		for _, start := range truncations(answer) {
			c.mustFail(Truncated, before+start)
		}
	}
	if wrong != "" {
		list := []string{wrong, answer, wrong}
		if wrong != row.Other {
			list[2] = altered(answer, 2)
		}
		c.mustFail(Wrong, form.around(wrong))
		c.mustFail(Many, form.around(strings.Join(list, ", ")))
		c.mustFail(Many, form.around(list[0])+"\n"+form.around(list[1])+"\n"+form.around(list[2]))
	}
	for _, first := range slices.Clone(c.trials) {
		again := c.score(first.Response)
		differs := again.Score != first.Score || again.Acc != first.Acc
		if differs {
			again.Why = fmt.Sprintf("the first time its score was %v and its acc %v", first.Score, first.Acc)
		}
		c.trials = append(c.trials, Trial{Repeat, first.Response, again, differs})
	}
	return c.trials, c.err
}

func (c *check) score(response string) reward.Result {
	var results []reward.Result
	if c.err == nil {
		results, c.err = c.scorer.Score(c.ctx, c.row.Task, response)
	}
	if c.err != nil {
		return reward.Result{}
	}
	return results[0]
}

// mustPass returns the first template under which an answer passes, or "".
func (c *check) mustPass(probe, answer string, forms []template) template {
	var first Trial
	for i, form := range forms {
		trial := Trial{Probe: probe, Response: form.around(answer), Result: c.score(form.around(answer))}
		if trial.Acc >= 1 {
			c.trials = append(c.trials, trial)
			return form
		} else if i == 0 {
			first = trial
		}
	}
	first.Faulty = true
	c.trials = append(c.trials, first)
	return ""
}

func (c *check) mustFail(probe, response string) {
	r := c.score(response)
	c.trials = append(c.trials, Trial{probe, response, r, r.Acc >= 1})
}

var decimalNumber = regexp.MustCompile(`^(-?[\d,]+)\.\d+$`)

// truncations returns prefixes of an answer that have another value: its first half, and a decimal's integer part.
func truncations(answer string) []string {
	same := func(start string) bool {
		equal, _ := maths.Equal(start, answer) // expressions that are too hard to compare count as different
		return equal
	}
	half := []rune(answer)[:len([]rune(answer))/2]
	for len(half) > 0 && same(string(half)) {
		half = half[:len(half)-1]
	}
	starts := []string{string(half)}
	if m := decimalNumber.FindStringSubmatch(answer); m != nil && m[1] != starts[0] && !same(m[1]) {
		starts = append(starts, m[1])
	}
	return starts
}

var firstDigit, wordsOnly = regexp.MustCompile(`\d`), regexp.MustCompile(`^[\pL ]{2,}[a-z]$`)

// altered returns a wrong answer that looks like the right one.
func altered(answer string, by int) string {
	last := len(answer) - 1
	if wordsOnly.MatchString(answer) {
		return answer[:last] + string('a'+(rune(answer[last]-'a')+rune(by))%26)
	}
	at := firstDigit.FindStringIndex(answer)
	if at == nil {
		return strconv.Itoa(40 + by)
	}
	return answer[:at[0]] + strconv.Itoa(int(answer[at[0]]-'0')+by) + answer[at[1]:]
}
