package reward

import (
	"context"
	"encoding/json"
	"go/token"
	"go/types"
	"math/big"
	"math/rand/v2"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"treepo/internal/testing/vectors"
)

type vectorInput struct {
	Source           string          `json:"data_source"`
	Truth            json.RawMessage `json:"ground_truth"`
	Response, Method string
}

func countdown(response string, numbers []int, target int) Result {
	return CountdownOptions{1, 0.1}.judge(response, numbers, target)
}

func gsm8k(response, truth string, m method) Result {
	quoted, _ := json.Marshal(truth)
	grade, _ := m.paying(Pay{Right: 1})(Task{GroundTruth: quoted})
	r, _ := grade(context.Background(), response)
	return r
}

func checkVector(t *testing.T, in vectorInput, want struct{ Score float64 }) {
	got, err := scoreOne(t, Task{in.Source, in.Truth, nil}, in.Response)
	if in.Method == "flexible" {
		var truth string
		err = json.Unmarshal(in.Truth, &truth)
		got = gsm8k(in.Response, truth, flexible)
	}
	if err != nil || got.Score != want.Score || (got.Acc == 1) != (want.Score == 1) || got.Acc != 0 && got.Acc != 1 {
		t.Errorf("got %+v, %v; want the score %v", got, err, want.Score)
	}
}

func TestVectorsCountdown(t *testing.T) { vectors.Run(t, "reward_countdown.json", checkVector) }
func TestVectorsMath(t *testing.T)      { vectors.Run(t, "reward_math.json", checkVector) }
func TestVectorsGSM8K(t *testing.T)     { vectors.Run(t, "reward_gsm8k.json", checkVector) }

// Go's constant arithmetic is exact, so its compiler can judge both syntax and value.
func TestEvaluateAgreesWithGo(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	number, valid := regexp.MustCompile(`\d+`), 0
	for range 30000 {
		var words []string
		for range 1 + rng.IntN(9) {
			word := string("+-*/()"[rng.IntN(6)])
			if rng.IntN(5) < 2 {
				word = strconv.Itoa(rng.IntN(12))
			}
			words = append(words, word)
		}
		text := strings.Join(words, " ")
		got := evaluate(withoutBlanks(text))
		value, err := types.Eval(token.NewFileSet(), nil, token.NoPos, number.ReplaceAllString(text, "$0.0"))
		if err != nil {
			if got != nil {
				t.Fatalf("%s = %v, but Go says: %v", text, got, err)
			}
			continue
		}
		valid++
		if want, _ := new(big.Rat).SetString(value.Value.ExactString()); got == nil || got.Cmp(want) != 0 {
			t.Fatalf("%s = %v, want %v", text, got, want)
		}
	}
	if valid < 1000 {
		t.Errorf("only %d expressions were valid", valid)
	}
}

// Each is a megabyte or more: anything worse than linear would not end.
func TestHostileAnswers(t *testing.T) {
	many := func(s string) string { return strings.Repeat(s, 1<<20) }
	tagged := func(s string) string { return "<answer>" + s + "</answer>" }
	for i, c := range []struct {
		response string
		want     float64
	}{
		{tagged(many("(") + "2+3" + many(")")), 1},
		{tagged(many("-") + "2+3"), 1},
		{tagged(many("(") + "2+3"), 0.1},
		{tagged(many("9")), 0.1},
		{tagged(many("2*") + "3"), 0.1},
		{many("<answer>"), 0},
		{many(tagged("")), 0.1},
	} {
		if got := countdown(c.response, []int{2, 3}, 5); got.Score != c.want {
			t.Errorf("case %d scores %v, want %v", i, got.Score, c.want)
		}
	}
	for i, response := range []string{
		"#### " + many("9"), many("#### "), many("-"), many("#### 5") + many(",") + "1", "#### 5." + many("0") + "1",
	} {
		if gsm8k(response, "5", strict).Score != 0 || gsm8k(response, "5", flexible).Score != 0 {
			t.Errorf("GSM8K pays for case %d", i)
		}
	}
}

func TestAnswersHaveOneSpelling(t *testing.T) {
	for response, want := range map[string]string{
		"#### 1,050.": "1050", "#### 01050.00": "1050", "#### -0.0": "0", "#### -.50": "-0.5", "#### 1.2.3": "",
		"7": "",
	} {
		if got := gsm8k(response, "1", strict).Answer; got != want {
			t.Errorf("%q has the answer %q, want %q", response, got, want)
		}
	}
	for inside, want := range map[string]string{" ( 71 +\t19 ) ": "(71+19)", "7  1+19": "7 1+19", " ": ""} {
		if got := countdown("<answer>"+inside+"</answer>", []int{71, 19}, 90).Answer; got != want {
			t.Errorf("%q has the answer %q, want %q", inside, got, want)
		}
	}
}

func TestGroundTruths(t *testing.T) {
	const response = "#### 1200 <answer>3*4</answer>"
	for source, truths := range map[string][]string{
		"openai/gsm8k": {`"1200"`, `" 1,200 "`, `1200`, `1200.0`, `1.2e3`, `"1.2E+03"`, `"１２００"`},
		"treepo/gsm8k": {`1200`},
		"countdown-nano": {`{"target":12,"numbers":[4,3]}`, `{"numbers":[3.0,4.0],"target":12.0,"id":1}`,
			`"{\"numbers\":[3,4],\"target\":12}"`},
	} {
		for _, truth := range truths {
			if got, err := scoreOne(t, Task{source, []byte(truth), nil}, response); err != nil || got.Acc != 1 {
				t.Errorf("%s with %s: got %+v, %v", source, truth, got, err)
			}
		}
	}
	for source, truths := range map[string][]string{
		"openai/gsm8k": {``, `null`, `""`, `"twelve"`, `"so #### 12/2"`, `{"a":1}`, `true`},
		"countdown": {``, `12`, `"12"`, `{"target":12}`, `{"numbers":[3,4]}`, `{"numbers":[3,null],"target":3}`,
			`{"numbers":[1.5],"target":1}`, `{"numbers":[-3],"target":-3}`},
		"MATH":  {`"NaN"`, `"#DIV/0!"`, `" "`, `["1", "2"]`},
		"gsm8k": {`12`},
		"":      {`12`},
	} {
		for _, truth := range truths {
			if newScorer(t).Check(t.Context(), Task{source, []byte(truth), nil}) == nil {
				t.Errorf("%q accepts %s", source, truth)
			}
		}
	}
}

func FuzzScore(f *testing.F) {
	f.Add("<answer> -(8 - 71) + 19 </answer>")
	f.Add("#### 8,2.")
	f.Fuzz(func(t *testing.T, response string) {
		numbers := []int{8, 71, 19}
		evaluate(response[:min(len(response), 500)])
		got := countdown(response, numbers, 82)
		if got.Acc != countdown("<answer>"+got.Answer+"</answer>", numbers, 82).Acc && got.Acc == 1 {
			t.Errorf("the answer of %+v is judged otherwise alone", got)
		}
		if got := gsm8k(response, "82", flexible); !reflect.DeepEqual(got, gsm8k("#### "+got.Answer, "82", strict)) {
			t.Errorf("the answer of %+v is judged otherwise alone", got)
		}
	})
}
