package tree

import (
	"encoding/json"
	"strings"
	"testing"
)

// Each script changes some options of a small tree (width 4, 3 segments of 2
// tokens, no forcing), gives the words of some nodes, and draws what must grow.
var scripts = []struct {
	name, options string
	nodes         map[int]string
	want          string
}{
	{"paths double until the width is reached", `{}`, nil, `
├─ #0 (2) . .
│  ├─ #2 (2) . .
│  │  └─ #6 (2) . . → length
│  └─ #3 (2) . .
│     └─ #7 (2) . . → length
└─ #1 (2) . .
   ├─ #4 (2) . .
   │  └─ #8 (2) . . → length
   └─ #5 (2) . .
      └─ #9 (2) . . → length`},

	{"an ended path hands its branches on", `{"max_depth": 2, "max_tokens": 99}`, map[int]string{0: "EOS", 3: "a STOP"},
		`
├─ #0 (1) → eos
└─ #1 (2) . .
   ├─ #2 (2) . . → max_depth
   ├─ #3 (2) a → stop
   └─ #4 (2) . . → max_depth`},

	{"the last path gets the remainder, and the last node is capped", `{"max_width": 3, "max_tokens": 3}`, nil, `
├─ #0 (2) . .
│  └─ #2 (1) . → length
└─ #1 (2) . .
   ├─ #3 (1) . → length
   └─ #4 (1) . → length`},

	{"with room for one segment, all paths start at once", `{"max_width": 3, "max_tokens": 2}`, nil, `
├─ #0 (2) . . → length
├─ #1 (2) . . → length
└─ #2 (2) . . → length`},

	{"an unlikely path branches more", `{"max_depth": 2, "divergence_policy": "logprob_weighted_div"}`,
		map[int]string{0: "hm? hm?"}, `
├─ #0 (2) hm? hm?
│  ├─ #2 (2) . . → length
│  ├─ #3 (2) . . → length
│  └─ #4 (2) . . → length
└─ #1 (2) . .
   └─ #5 (2) . . → length`},

	{"an answer may span nodes, and a blank one is none", `{"max_width": 2}`,
		map[int]string{0: `so \boxed{4`, 2: "}", 1: `\boxed{ }`}, `
├─ #0 (2) so \boxed{4
│  └─ #2 (2) } . → answer = 4
└─ #1 (2) \boxed{ }
   └─ #3 (2) . .
      └─ #4 (2) . . → length`},

	{"an answer may have to wait for EOS",
		`{"max_width": 2, "max_depth": 2, "boxed_eos_policy": "boxed_and_eos_first"}`,
		map[int]string{0: `\boxed{1}`, 1: `\boxed{2}`, 2: `\boxed{3} EOS`}, `
├─ #0 (2) \boxed{1} .
│  └─ #2 (2) \boxed{3} → answer = 3
└─ #1 (2) \boxed{2} .
   └─ #3 (2) . . → length = 2`},

	{"answer tags", `{"max_width": 2, "max_depth": 1, "answer_detector": "answer_tags"}`,
		map[int]string{0: "<answer>1<answer>2 </answer><answer>3", 1: `\boxed{4} </answer>`}, `
├─ #0 (2) <answer>1<answer>2 </answer><answer>3 → answer = 2
└─ #1 (2) \boxed{4} </answer> → length`},

	{"repetition comes last", `{"max_width": 2, "max_depth": 2}`, map[int]string{0: "LOOP", 2: "LOOP"}, `
├─ #0 (2) LOOP. → repetition
└─ #1 (2) . .
   └─ #2 (2) LOOP. → length`},

	{"repetition comes first", `{"max_width": 1, "repetition_es_policy": "most_prioritized"}`,
		map[int]string{0: `LOOP \boxed{1}`}, `
└─ #0 (2) LOOP\boxed{1} → repetition = 1`},

	{"repetition is allowed", `{"max_width": 1, "max_depth": 2, "repetition_es_policy": "disabled"}`,
		map[int]string{0: "LOOP"}, `
└─ #0 (2) LOOP.
   └─ #1 (2) . . → length`},

	{"a fallback gives the best path's least likely node a sibling",
		`{"max_width": 3, "fixed_step_width": 1, "fallback_traj_policy": "finished_first_strict", ` +
			`"fallback_policy": "min_logprob_token"}`,
		map[int]string{1: "hm?", 3: `hm? \boxed{1}`, 4: "EOS", 5: "EOS"}, `
└─ #0 (2) . .
   ├─ #1 (2) hm? .
   │  └─ #2 (2) . . → length
   ├─ #3 (2) hm? \boxed{1} → answer = 1
   └─ #4 (1) → eos`},

	{"each candidate gets the step width, while room lasts",
		`{"max_width": 8, "fallback_traj_policy": "finished_first_strict", "max_fallback_window": 1}`,
		map[int]string{0: "EOS", 2: "EOS", 3: `\boxed{1}`, 4: "EOS", 5: "EOS", 6: "EOS", 7: "EOS", 8: "EOS"}, `
├─ #0 (1) → eos
├─ #1 (2) . .
│  ├─ #2 (1) → eos
│  ├─ #3 (2) \boxed{1} . → answer = 1
│  ├─ #4 (1) → eos
│  ├─ #5 (1) → eos
│  ├─ #6 (1) → eos
│  └─ #7 (1) → eos
└─ #8 (1) → eos`},

	{"a fallback keeps to its window",
		`{"max_width": 2, "fixed_step_width": 1, "fallback_policy": "min_logprob_token", "max_fallback_window": 1}`,
		map[int]string{0: "hm?"}, `
└─ #0 (2) hm? .
   └─ #1 (2) . .
      ├─ #2 (2) . . → length
      └─ #3 (2) . . → length`},

	{"a fallback with no candidate starts from the prompt",
		`{"max_width": 2, "fixed_step_width": 1, "max_depth": 2, "fallback_traj_policy": "soft_boxed_and_eos", ` +
			`"max_fallback_window": 1}`, nil, `
├─ #0 (2) . .
│  └─ #1 (2) . . → length
└─ #2 (2) . .
   └─ #3 (2) . . → length`},

	{"no_fallback fills the tree in one round",
		`{"fixed_step_width": 1, "max_depth": 2, "fallback_policy": "no_fallback"}`,
		map[int]string{0: "EOS", 2: "EOS", 3: "EOS"}, `
├─ #0 (1) → eos
├─ #1 (2) . .
│  └─ #4 (2) . . → length
├─ #2 (1) → eos
└─ #3 (1) → eos`},

	{"the tag runs into the next node, and a path with an answer is left alone",
		`{"max_width": 3, "max_token_per_step": 3, "max_depth": 2, "force_answer_remaining_token": 4, ` +
			`"boxed_eos_policy": "boxed_and_eos_first"}`,
		map[int]string{0: `\boxed{1}`, 1: `\boxed{ LOOP EOS`, 4: "EOS 2} EOS"}, `
├─ #0 (3) \boxed{1} . .
│  ├─ #2 (3) . . . → length = 1
│  └─ #3 (3) . . . → length = 1
└─ #1 (3) \boxed{ LOOPSO [forced]
   └─ #4 (3) THEN 2} [forced] → answer = LOOPSO THEN 2`},

	{"at a node's end, a path ends before it is forced, and a forced one has one child",
		`{"max_width": 3, "max_token_per_step": 3, "max_depth": 2, "force_answer_remaining_token": 3, ` +
			`"fallback_policy": "from_start"}`,
		map[int]string{0: "LOOP", 3: "EOS"}, `
├─ #0 (3) LOOP. . → repetition
├─ #1 (3) . . .
│  └─ #2 (3) SO THEN . [forced] → length
└─ #3 (1) → eos`},
}

func TestScripts(t *testing.T) {
	for _, script := range scripts {
		t.Run(script.name, func(t *testing.T) {
			o := DefaultOptions()
			o.MaxWidth, o.MaxDepth, o.MaxTokenPerStep = 4, 3, 2
			o.ForceAnswerRemainingToken, o.AnswerStartTag = 0, "SO THEN "
			options := json.NewDecoder(strings.NewReader(script.options))
			options.DisallowUnknownFields()
			if err := options.Decode(&o); err != nil {
				t.Fatal(err)
			}
			tree := newDriver(t, o, 1, scripted(script.nodes)).run(nil)
			shorten := func(text *string) { *text = strings.ReplaceAll(*text, loop, "LOOP") }
			for i := range tree.Nodes {
				shorten(&tree.Nodes[i].Text)
			}
			for _, trajectory := range tree.Trajectories {
				if trajectory.Answer != nil {
					shorten(trajectory.Answer)
				}
			}
			if got := drawn(t, tree, DrawOptions{}); got != "prompt"+script.want+"\n" {
				t.Errorf("got\n%swant\nprompt%s", got, script.want)
			}
		})
	}
}
