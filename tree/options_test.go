package tree

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"treepo/sampling"
)

// resolve takes a context with room for 4,000 tokens, and a tag of 8.
func resolve(t *testing.T, changes string) (Options, error) {
	t.Helper()
	o := DefaultOptions()
	if err := json.Unmarshal([]byte("{"+changes+"}"), &o); err != nil {
		t.Fatal(err)
	}
	return o.Resolve(4000, 8)
}

func TestDerivedDefaults(t *testing.T) {
	for changes, want := range map[string][2]int{ // the budget, and the tokens left when an answer is forced
		``:                                 {3072, 0},
		`"max_depth": 14`:                  {4000, 0},
		`"max_depth": 9223372036854775807`: {4000, 0},
		`"max_tokens": 9999`:               {3072, 0},

		`"force_answer_remaining_token": 20`:                          {3072, 20},
		`"answer_start_tag": "So"`:                                    {3072, 256},
		`"answer_start_tag": "So", "max_tokens": 36`:                  {36, 9},
		`"answer_start_tag": "So", "max_tokens": 35`:                  {35, 0},
		`"answer_start_tag": "So", "answer_detector": "none"`:         {3072, 0},
		`"answer_start_tag": "So", "force_answer_remaining_token": 0`: {3072, 0},
	} {
		o, err := resolve(t, changes)
		if err != nil {
			t.Errorf("%s: %v", changes, err)
		} else if got := [2]int{o.Budget(), o.ForceAnswerRemainingToken}; got != want {
			t.Errorf("%s: got %v, want %v", changes, got, want)
		}
	}
}

func TestBadOptionsNameTheirField(t *testing.T) {
	// The first field of each is at fault.
	for _, changes := range []string{
		`"max_width": 0`, `"max_width": 65537`, `"fixed_step_width": 0`, `"max_token_per_step": 0`, `"max_depth": -1`,
		`"max_tokens": 0`, `"max_tokens": 4001, "max_depth": 14`, `"entropy_top_k": -1`, `"max_fallback_window": 0`,
		`"random_first_div_min": 2`, `"random_first_div_min": 3, "random_first_div_max": 2`,
		`"random_first_div_max": 0`,
		`"divergence_budget_control": "by_infer_step_token_budget"`,
		`"divergence_budget_control": "by_random_div_2to2"`,
		`"divergence_budget_control": "by_random_div_0to2"`, `"divergence_budget_control": "1to3"`,
		`"divergence_policy": ""`, `"logprob_div_temperature": 0`, `"fallback_policy": "Random"`,
		`"fallback_traj_policy": "boxed_ge_window_0"`, `"fallback_traj_policy": "2"`,
		`"answer_detector": "box"`, `"boxed_eos_policy": "x"`, `"repetition_es_policy": "x"`,
		`"force_answer_remaining_token": -2`, `"force_answer_remaining_token": 8`,
		`"force_answer_remaining_token": 3072`, `"answer_start_tag": "So", "growth": "split"`,
		`"max_width": 4097, "growth": "split"`, `"max_width": 65537, "growth": "independent"`,
	} {
		_, err := resolve(t, changes)
		if bad, ok := errors.AsType[*sampling.FieldError](err); !ok || !strings.HasPrefix(changes, `"`+bad.Field+`"`) {
			t.Errorf("%s: got %v", changes, err)
		}
	}
	if _, err := DefaultOptions().Resolve(0, 8); err == nil {
		t.Error("a prompt that fills the context was accepted")
	}
}
