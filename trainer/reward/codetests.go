package reward

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// A codeTest is an assertion, a call of a function, or a run on some input.
type codeTest struct {
	assertion string
	function  string          // with an assertion, the one that is tested, or ""
	arguments json.RawMessage // a list
	stdin     string
	want      gjson.Result // the function's value, or the output; it never enters the sandbox
}

func (t Task) codeTests() (tests []codeTest, err error) {
	if err := t.missingTruth(); err != nil {
		return nil, err
	}
	truth := gjson.ParseBytes(unquoted(t.GroundTruth))
	inputs := truth.Get("inputs").Array()
	outputs := truth.Get("outputs").Array()
	function := truth.Get("fn_name").Str
	ok := len(inputs) == len(outputs)
	assertions, setUp := assertionsIn(truth)
	entryPoint := cmp.Or(truth.Get("entry_point").Str, function, gjson.GetBytes(t.ExtraInfo, "entry_point").Str)
	for _, a := range assertions.Array() {
		if entryPoint == "" && definesCheck.MatchString(a.Str) && len(callsCheck.FindAllString(a.Str, 2)) < 2 {
			return nil, errors.New("the test defines check(candidate), and nothing calls it; " +
				"end the test in check(NAME), " +
				"or give the function's name as entry_point, in the truth or as a column")
		}
		tests = append(tests, codeTest{assertion: setUp + a.Str, function: entryPoint})
		ok = ok && strings.Contains(a.Str, "assert")
	}
	for i := 0; ok && i < len(inputs); i++ {
		test := codeTest{function: function, want: outputs[i]}
		switch {
		case function == "":
			test.stdin = joinedLines(inputs[i])
		case inputs[i].IsArray():
			test.arguments = json.RawMessage(inputs[i].Raw)
		default: // a line of JSON for each argument, and the value as JSON
			test.arguments = json.RawMessage("[" +
				strings.ReplaceAll(strings.TrimSpace(inputs[i].String()), "\n", ",") + "]")
			ok = json.Valid(test.arguments)
			if gjson.Valid(outputs[i].Str) {
				test.want = gjson.Parse(outputs[i].Str)
			}
		}
		tests = append(tests, test)
	}
	if !ok || tests == nil {
		return nil, fmt.Errorf(`the ground truth %.80s holds no tests that can be run; `+
			`give {"assertions": ["assert f(1) == 2"]}, `+
			`or as many "inputs" as "outputs", and perhaps "fn_name"`, t.GroundTruth)
	}
	return tests, nil
}

// HumanEval's tests are a function of the candidate.
var (
	definesCheck = regexp.MustCompile(`(?m)^def check\(\w`)
	callsCheck   = regexp.MustCompile(`\bcheck\b *[(,)]`)
)

// assertionsIn returns a truth's assertions, under treepo's name or that of MBPP or HumanEval, and
// what comes before each.
func assertionsIn(truth gjson.Result) (assertions gjson.Result, setUp string) {
	if !truth.IsObject() {
		return truth, ""
	}
	for _, name := range []string{"test_imports", "test_setup_code"} {
		setUp += joinedLines(truth.Get(name)) + "\n"
	}
	for _, name := range []string{"assertions", "test_list", "test"} {
		assertions = truth.Get(name)
		if assertions.Type != gjson.Null {
			break
		}
	}
	return assertions, strings.TrimLeft(setUp, "\n")
}

// joinedLines returns a text, which may be given as a list of its lines.
func joinedLines(text gjson.Result) string {
	var lines []string
	for _, line := range text.Array() {
		lines = append(lines, line.String())
	}
	return strings.Join(lines, "\n")
}

func (c codeTest) accepts(output string) bool {
	if c.function == "" {
		return slices.EqualFunc(outputLines(output), outputLines(joinedLines(c.want)), func(a, b []string) bool {
			return slices.EqualFunc(a, b, sameWord)
		})
	}
	if !json.Valid([]byte(output)) {
		return false
	}
	// APPS wraps some values in a list of one.
	got, wrapped := gjson.Parse(output), c.want.Array()
	return sameValue(got, c.want) || c.want.IsArray() && len(wrapped) == 1 && sameValue(got, wrapped[0])
}

func outputLines(text string) (lines [][]string) {
	for line := range strings.Lines(strings.TrimSpace(text)) {
		lines = append(lines, strings.Fields(line))
	}
	return lines
}

var decimalWord = regexp.MustCompile(`^-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?$`)

// sameWord compares two words of output. A wanted decimal has a tolerance of 1e-6, and a wanted integer such as 3
// also matches 3.0.
func sameWord(got, want string) bool {
	if got == want || !decimalWord.MatchString(got) || !decimalWord.MatchString(want) {
		return got == want
	}
	if !strings.Contains(want, ".") {
		whole, fraction, _ := strings.Cut(got, ".")
		return whole == want && strings.Trim(fraction, "0") == ""
	}
	x, errX := strconv.ParseFloat(got, 64)
	y, errY := strconv.ParseFloat(want, 64)
	return cmp.Or(errX, errY) == nil && math.Abs(x-y) <= 1e-6*max(1, math.Abs(y))
}

func sameValue(got, want gjson.Result) bool {
	switch {
	case got.Type != want.Type || got.IsArray() != want.IsArray():
		return false
	case got.Type == gjson.Number:
		return sameWord(got.Raw, want.Raw)
	case got.IsArray():
		return slices.EqualFunc(got.Array(), want.Array(), sameValue)
	case got.IsObject():
		return maps.EqualFunc(got.Map(), want.Map(), sameValue)
	}
	return got.Str == want.Str
}
