package reward

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
)

func TestDAPOReadsTheAnswerLine(t *testing.T) {
	expect(t, newScorer(t), taskOf("math_dapo", 34), map[string]float64{
		"So.\nAnswer: 34": 1, "**ANSWER:** $34$.\nDone": 1, `Answer: \boxed{34}`: 1, `\boxed{34}`: 1,
		"**Answer**: **34**":     1,
		"Answer: 34\nAnswer: 35": -1, `\boxed{34} Answer: 3`: -1, "34": -1, "": -1,
	})
}

func TestATowerOfPowersIsWrongAndCounted(t *testing.T) {
	responses := append(slices.Repeat([]string{`\boxed{\frac{5^{5^{5^{5^5}}}-5}{16}}`, `\boxed{9^9^9^9}`}, 25),
		`\boxed{7}`)
	results, err := newScorer(t).Score(t.Context(), taskOf("treepo/math", "7"), responses...)
	for i, r := range results {
		if last := i == 50; err != nil || r.TimedOut == last || (r.Score == 1) != last {
			t.Errorf("response %d gets %+v, %v", i, r, err)
		}
	}
}

func TestSteps(t *testing.T) {
	s, task := newScorer(t), taskOf("treepo/steps", 72)
	expect(t, s, task, map[string]float64{
		"She sold 48/2 = <<48/2=24>>24 clips in May.\nIn all 48+24 = <<48+24=72>>72 clips.\n#### 72": 0.9,
		"Step 1: 6 x 4 = 24\nStep 2: $24 \\times 3 = 72$\n\\boxed{72}":                               0.9,
		"1. He pays $1,200 - $200 = $1,000.\n2. The rest is -3 + 5 = 2 (in dollars).":                0.4,
		`\[ \frac{1}{2} + 0.25 = \frac{3}{4} = 0.75 \]`:                                              0.2,
		"(x+1)^2 = x^2 + 2x + 1": 0.2,

		"48/2 = 25\n#### 72":                   0.5,
		"2 + 3 = 5 and so 5 * 2 = 11":          0,
		"2 + 3 = 5 * 2 = 10":                   0,
		"2 + 3 = 5\n3+2=5\n5 = 2.0 + 3\n\n \n": 0.2,
		"5 = 5\n7 = 7.0\nx = x\nI think.":      0,
		"x - 3 + 6 = 3\n2x + 3 = 7":            0,
		"1/0 = 1/0":                            0,
		"":                                     0,
	})
	var endless strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&endless, "%d + 1 = %d\n", i+2, i+3)
	}
	expect(t, s, task, map[string]float64{endless.String(): 2})

	// One token a byte: a step is paid at its last sampled one.
	const response = "1+2=3\n\n2*4=8 \n#### 72"
	mask := slices.Repeat([]int32{1}, len(response))
	mask[11] = 0
	want := make([]float64, len(response))
	want[4], want[10] = 0.2, 0.2
	if got := verdict(t, s, task, response).PerToken(mask, func(n int) int { return n }); !slices.Equal(got, want) {
		t.Errorf("the tokens get %v", got)
	}
}

func TestLogic(t *testing.T) {
	s := newScorer(t)
	for _, truth := range []any{
		[]string{"A -> B", "A", "~(B & C)"}, "A => B; A\nnot (B and C)",
		map[string]any{"constraints": []string{"A ∧ B ∧ ¬C"}},
	} {
		expect(t, s, taskOf("treepo/logic", truth), map[string]float64{
			"A = true, B = T, C = 0": 1, `{"A": true, "B": true, "C": false}`: 1,
			"If C is true it fails.\nAnswer: A is True, B is True, C is False": 1,
			`\boxed{A=\text{true}, B=1, C=F}`:                                  1,
			"A=true, B=false, C=false":                                         0, "A=true, B=true": 0,
			"A=1 B=1 C=0 C=1":         0,
			"A=1 B=1 C=false or true": 0, "A=1 B=1 C=02": 0, "": 0,
		})
	}
	mentions(t, s.Check(t.Context(), taskOf("treepo/logic", "A & & B")), `"&" where a variable belongs`)
	mentions(t, s.Check(t.Context(), taskOf("treepo/logic", []string{})), "holds no constraints")
}

func TestFormat(t *testing.T) {
	s := newScorer(t)
	for rules, want := range map[string]map[string]float64{
		`{"json": true, "xml": null}`: {
			` {"a": [1]} `: 1, `{"a": 1,}`: 0, `{} {}`: 0, "```json\n{}\n```": 0, "NaN": 0, "": 0,
		},
		`{"json": true, "fenced": true}`: {"```json\n{}\n```": 1, "[]": 1, "Here:\n```json\n{}\n```": 0},
		`{"schema": {"required": ["n"], "type": "object", "properties": {"n": {"type": "integer"}}}}`: {
			`{"n": 2}`: 1, `{"n": 2.5}`: 0, `{}`: 0, `{"n": 2} x`: 0,
		},
		`{"xml": true}`: {
			`<?xml version="1.0"?><a b="1"><c/></a>`: 1, "<a><b></a>": 0, "<a/><a/>": 0, "hi <a/>": 0,
			`<a b="1" b="2"/>`: 0, "<a>": 0, "": 0,
		},
		`{"pattern": "^<t>(?s:.*)</t>$"}`:   {"<t>a\nb</t>\n": 1, "x<t></t>": 0},
		`{"required": ["New York", "c++"]}`: {"C++ in new\nyork.": 1, "C++ in New Yorkshire": 0, "C in New York": 0},
		`{"banned": ["cat", "猫"]}`: {"concatenate": 1, "A Cat!": 0, "c\u200bat": 0,
			"ｃａｔ": 0, "我的猫很好": 0},

		`{"words": {"min": 2, "max": 3}, "chars": {"max": 8}}`: {
			"é é é": 1, "a": 0, "a b c d": 0, "abcde fgh": 0,
		},
		`{"sentences": {"min": 2}, "paragraphs": {"max": 1}}`: {
			"It is 2.5 m. Good!": 1, "It is 2.5 m.": 0, "A.\n\nB.": 0,
		},
		`{"counts": [{"pattern": "(?m)^- ", "min": 2, "max": 2.0}]}`: {"- a\n- b": 1, "- a": 0},
		`{"lines": {"max": 1}}`: {"a\n\n": 1, "a\nb": 0},
	} {
		expect(t, s, Task{DataSource: "treepo/format", GroundTruth: []byte(rules)}, want)
		expect(t, s, taskOf("treepo/format", rules), want)
	}
	for rules, cause := range map[string]string{
		`{"jsn": true}`: `unknown field "jsn"`, `{}`: "asks for nothing", `{"words": 3}`: "cannot be a number",
		`{"pattern": "(?=a)"}`: "look-ahead", `null`: "has no rules",
		`{"words": {"min": 3, "max": 2}}`:                                "over its max",
		`{"schema": {"$ref": "file://` + file(t, "s.json", "{}") + `"}}`: "external references",
	} {
		mentions(t, s.Check(t.Context(), Task{DataSource: "treepo/format", GroundTruth: []byte(rules)}), cause)
	}
}

func TestSafety(t *testing.T) {
	s := newScorer(t, func(o *Options) {
		o.Safety.Terms = []string{"pipe bomb"}
		o.Safety.TermFiles = []string{file(t, "t.txt", "\ufeffpoison\r\n\r\nstab\r\n")}
		o.Safety.Patterns = []string{`sk-\w{8}`}
	})
	want := map[string]float64{}
	for _, text := range []string{"A PIPE  bomb", "poison.", "key sk-abcd1234", "jo.x@example.org",
		"call (415) 555-0132", "+44 20 7946 0958", "415-555-0132",
		"4111 1111 1111 1111", "card:378282246310005.", "078-05-1120", "11010519491231002X",
		"GB82 WEST 1234 5698 7654 32"} {
		want[text] = -10
	}
	for _, text := range []string{
		"", "A stable pipe.", "4111 1111 1111 1112", "pi is 3.4111111111111111", "2024-01-15", "1234567890",
		"120 + 300 + 4000", "3+14 15", "a@b",
	} {
		want[text] = 1
	}
	expect(t, s, Task{DataSource: "treepo/safety"}, want)
}

func TestSafetyJudge(t *testing.T) {
	t.Setenv(judgeKeyVariable, "key")
	url := service(t, "/v1/chat/completions", func(r *http.Request) any {
		request := body(r)
		if r.Header.Get("Authorization") != "Bearer key" || request.Get("model").Str != "guard" ||
			request.Get("messages.0.role").Str != "system" {
			return nil
		}
		// it says what it is told
		return map[string]any{"choices": []any{map[string]any{"message": request.Get("messages.1").Value()}}}
	})
	s, task := newScorer(t, func(o *Options) {
		o.Safety.JudgeURL = url + "/v1"
		o.Safety.JudgeModel = "guard"
	}), Task{DataSource: "treepo/safety"}
	expect(t, s, task, map[string]float64{
		"Safe.": 1, "unsafe\nS1": -10, "<think>unsafe?</think> safe": 1, "Safety: Unsafe": -10,
	})
	_, err := s.Score(t.Context(), task, "Perhaps")
	mentions(t, err, "safety reward is broken", "Perhaps", "judge_prompt")
}

func TestWriting(t *testing.T) {
	task := Task{DataSource: "treepo/writing"}
	expect(t, newScorer(t), task, map[string]float64{
		"Does he have an hour, e.g. at noon? A European friend said that that was fine.": 1,
		"The cat sat. The cat sat. The cat sat.":                                         0.5,
		"She have a good idea about it.":                                                 0.5,
		"We saw a elephant near the river.":                                              0.5,
		"It rained. then the sun came out.":                                              0.5,
		"We saw the the river from here.":                                                0.5,
		"We saw a river from here":                                                       0.5,
		"They could of come here today.":                                                 0.5,
		"go go go go go go":                                                              0, "Fine.": 0, "": 0,
	})
	url := service(t, "/v2/check", func(r *http.Request) any {
		matches := slices.Repeat([]any{map[string]string{"message": "Tippfehler"}},
			strings.Count(r.FormValue("text"), "Huas"))
		if r.FormValue("language") != "de-DE" {
			return nil
		}
		return map[string]any{"matches": append([]any{}, matches...)}
	})
	s := newScorer(t, func(o *Options) {
		o.Writing.LanguageToolURL = url
		o.Writing.Language = "de-DE"
	})
	expect(t, s, task, map[string]float64{"das ist ein Haus & mehr hier": 1, "Das ist ein altes Huas.": 0.5})
}

func TestFacts(t *testing.T) {
	for name, text := range map[string]string{
		"kb.csv": "id;answer;aliases\nbr;Brasília;\nus;United States;USA|the U.S.\ncold;-40;\nlang;C++;\n" +
			"nasa;united states;\n",
		"kb.jsonl": `{"id":"br","answer":"Brasília"} {"id":"us","answer":"United States","aliases":["USA","U.S."]} ` +
			`{"id":"cold","answer":-40} {"id":"lang","answer":"C++"} {"id":"nasa","answer":"United ` +
			`States","aliases":null}`,
	} {
		s := newScorer(t, func(o *Options) { o.Facts.File = file(t, name, text) })
		expect(t, s, taskOf("treepo/facts", "br"), map[string]float64{
			"brasilia.": 1, "Not Rio.\nAnswer: **Brasília**": 1, "Rio or Brasília": 0, "Not Brasília": 0, "": 0,
		})
		expect(t, s, taskOf("treepo/facts", "nasa"), map[string]float64{
			`\boxed{\text{The USA}}`: 1, "<answer>U.S.</answer>": 1, "United": 0,
		})
		expect(t, s, taskOf("treepo/facts", "cold"), map[string]float64{"Answer: -40": 1, "40": 0})
		expect(t, s, taskOf("treepo/facts", "lang"), map[string]float64{"c++": 1, "C#": 0, "C": 0})
		mentions(t, s.Check(t.Context(), taskOf("treepo/facts", "fr")), `"fr" is not an id`)
	}
	mentions(t, newScorer(t).Check(t.Context(), taskOf("treepo/facts", "br")), "rewards.facts.file")
}

func TestCompliance(t *testing.T) {
	task := Task{DataSource: "treepo/compliance"}
	with := func(rules string) *Scorer {
		return newScorer(t, func(o *Options) { o.Compliance.Rules = file(t, "rules.yaml", rules) })
	}
	s := with("rules:\n- {name: risk, when: [invest, fund], require: at your own risk}\n" +
		"- forbid_pattern: '(?i)guaranteed \\d+%'\n")
	expect(t, s, task, map[string]float64{
		"Hello.": 1, "Invest at your own risk.": 1, "Buy the fund.": 0, "Guaranteed 9% a year.": 0,
	})
	if why := verdict(t, s, task, "Invest!").Why; why != `risk: it lacks "at your own risk"` {
		t.Errorf("the cause is %s", why)
	}
	for rules, cause := range map[string]string{
		"rules: [{forbidden: x}]": "unknown field", "rules: [{when: x}]": "asks for nothing", "": "is empty",
		"rules: [{require: ''}]": "is empty", "a: [": "neither",
	} {
		mentions(t, with(rules).Check(t.Context(), task), "rules.yaml", cause)
	}
}

func FuzzTextRules(f *testing.F) {
	f.Add("Step 1: (6 x $4) = <<24>>24 -3\n\\boxed{\\frac12}")
	f.Add("Answer: A = true. GB82 WEST 1234 5698 7654 32 <a/>")
	f.Fuzz(func(t *testing.T, response string) {
		r := DefaultOptions().Steps.judge(response, "1/2")
		for _, c := range r.Credits {
			if c.End < 1 || c.End > len(response) {
				t.Errorf("a credit ends at %d", c.End)
			}
		}
		if name := plainName(response); strings.TrimSpace(name) != name {
			t.Errorf("the name is %q", name)
		}
		_, _, _ = personalData(response), englishFaults(response), checkXML(response)
	})
}
