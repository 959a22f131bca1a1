package reward

import "testing"

func TestTheWaysToEndAnAnswer(t *testing.T) {
	s := newScorer(t)
	expect(t, s, taskOf("math_dapo", "34"), map[string]float64{
		"To find the answer: add them.\n\\boxed{34}":                    1,
		"**Final Answer:**\n\\[\n\\boxed{34}\n\\]":                      1,
		"Answer:\n$$\n34\n$$":                                           1,
		"Answer: The sum of 30 and 4 is\n\n$\\boxed{34}$":               1,
		"\\boxed{34}\nLet me check the answer: it works.":               1,
		"Final Answer: The final answer is $34$. I hope it is correct.": 1,
		"**Answer: 34**.":                                               1,
		"\\boxed{35}\nAnswer： 34":                                       1,
		"So \\fbox {34}":                                                1,
		"\\boxed{34}\nAnswer: 35":                                       -1,
		"\\boxed{34}\n**Answer:** there is none":                        -1,
		"Answer: 35\nIt is not \\boxed{34}":                             -1,
	})
	expect(t, s, taskOf("openai/gsm8k", "She has 1,000 + 250.\n#### 1,250"), map[string]float64{
		"#### 1250": 1, "#### 1250 dollars": 1, "#### 1250/day": 1, "#### 1250\n- 2 steps": 1,
		"#### 1250 - the total": 1,
		"#### 1250/2":           0, "#### 1250 + 1": 0, "#### 1250 x 2": 0, "#### 1250e3": 0, "#### 1250 1/2": 0,
		"#### 1250 or 1251": 0,
		"#### 1250\\pi":     0, "#### 1250\n#### 1250^2": 0,
	})
}

func TestATruthInAListOfOne(t *testing.T) {
	s := newScorer(t)
	for _, truth := range []any{[]string{`\frac{3}{4}`}, `["$\\frac{3}{4}$"]`, `['\\frac{3}{4}']`, []float64{0.75}} {
		expect(t, s, taskOf("treepo/math", truth), map[string]float64{`\boxed{0.75}`: 1, `\boxed{0.7}`: 0})
	}
	expect(t, s, taskOf("treepo/math", "[1,2]"), map[string]float64{`\boxed{[1, 2]}`: 1})
	for _, truth := range []any{[]string{"1", "2"}, `["1", "2"]`, []string{}} {
		mentions(t, s.Check(t.Context(), taskOf("treepo/math", truth)), "is no answer")
	}
}
