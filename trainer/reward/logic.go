package reward

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"treepo/internal/reward/logic"
)

var assignment = regexp.MustCompile(`(` + logic.Name +
	`)["']?\s*(?::=|=|:|\bis\b)\s*((?i:true|false|t|f|1|0))\b(\s*(?:/|or\b))?`)

func (p Pay) prepareLogic(t Task) (grader, error) {
	formulas, err := t.formulas()
	return pure(func(response string) Result { return p.judgeAssignment(response, formulas) }), err
}

func (t Task) formulas() (formulas []logic.Formula, err error) {
	if err := t.missingTruth(); err != nil {
		return nil, err
	}
	truth := []byte(unquoted(t.GroundTruth))
	if inner := gjson.GetBytes(truth, "constraints"); inner.Exists() {
		truth = []byte(inner.Raw)
	}
	var constraints texts
	err = strictly(truth, &constraints)
	for text := range strings.FieldsFuncSeq(strings.Join(constraints, ";"), func(r rune) bool {
		return r == ';' || r == '\n'
	}) {
		if strings.TrimSpace(text) == "" {
			continue
		}
		f, err := logic.Parse(text)
		if err != nil {
			return nil, err
		}
		formulas = append(formulas, f)
	}
	if err != nil || formulas == nil {
		return nil, fmt.Errorf(`the ground truth %.80s holds no constraints; `+
			`give a list of formulas, as in ["A -> B", "~B | C"]`, t.GroundTruth)
	}
	return formulas, nil
}

func (p Pay) judgeAssignment(response string, formulas []logic.Formula) Result {
	values, hedged := map[string]bool{}, map[string]bool{}
	answer := strings.NewReplacer(`\text`, "", "{", "", "}", "", "*", "", "$", "", "`", "").Replace(statedAnswer(
		response))
	for _, m := range assignment.FindAllStringSubmatch(answer, -1) {
		name, value := m[1], strings.ContainsAny(m[2][:1], "tT1")
		before, given := values[name]
		values[name], hedged[name] = value, hedged[name] || given && before != value || m[3] != ""
	}
	var stated []string
	why := ""
	for i, f := range formulas {
		for _, name := range f.Variables {
			if _, given := values[name]; !given || hedged[name] {
				return p.verdict(false, Result{Why: name + " does not get exactly one value"})
			}
			stated = append(stated, fmt.Sprint(name, "=", values[name]))
		}
		if why == "" && !f.Holds(values) {
			why = fmt.Sprint("it breaks constraint ", i+1)
		}
	}
	slices.Sort(stated)
	return p.verdict(why == "", Result{Answer: strings.Join(slices.Compact(stated), " "), Why: why})
}
