package trainer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"treepo/internal/data/dataset"
	"treepo/internal/testing/testmodel"
	"treepo/trainer/agent"
)

// calling is a run of a random model whose spare ids are calls of the tool echo, and answers.
func calling(t *testing.T) recipe {
	t.Helper()
	dir := guesser(t, testmodel.Spec{})
	path := filepath.Join(dir, "tokenizer.json")
	data, err := os.ReadFile(path)
	must(t, err)
	call := []byte(`<tool_call>{\"name\": \"echo\", \"arguments\": {\"n\": $1}}</tool_call>`)
	write(t, path, string(regexp.MustCompile(`#### 2 \((\d+)\)`).ReplaceAll(data, call)))
	write(t, filepath.Join(dir, "chat_template.jinja"),
		"{{ tools[0].function.name if tools }}{% for m in messages %}[{{ m.content }}]{% endfor %}")
	return tiny(t).with("A.model.path="+dir, "data.apply_chat_template=true", "data.max_response_length=40",
		"A.rollout.agent.default_agent_loop=tool_agent", "A.rollout.n=6")
}

const echoFile = `
from verl.tools.function_tool import function_tool

@function_tool(schema={"type": "function", "function": {"name": "echo"}})
def echo(n):
    return str(n), n % 4 / 4
`

func wantNoGap(t *testing.T, s recipe, steps int) {
	t.Helper()
	// A step that computes no token has no such figure.
	s.wantColumn(t, "training/rollout_probs_diff_max", make([]float64, steps)...)
	if norm := slices.Min(s.column(t, "actor/grad_norm")); !(norm > 0) {
		t.Errorf("a gradient's norm is %v", norm)
	}
}

func TestEpisodesWithToolsHaveNoGapAndResume(t *testing.T) {
	base := calling(t).with("A.rollout.multi_turn.function_tool_path="+
		write(t, filepath.Join(t.TempDir(), "f.py"), echoFile),
		"A.rollout.agent.num_workers=2", `rewards.mix=["* = tool_rewards"]`, "trainer.save_freq=1")
	for name, keys := range map[string]recipe{
		"chains": {"algorithm.adv_estimator=optimal_token_baseline"},
		"split":  {"A.rollout.infer_mode=tree", "algorithm.adv_estimator=gae"},
		"arpo":   {"A.rollout.tree_growth=arpo", "algorithm.adv_estimator=node", "A.actor.use_kl_loss=true"},
	} {
		t.Run(name, func(t *testing.T) {
			whole, resumed := base.with(keys...).anew(t), base.with(keys...).anew(t)
			whole.run(t)
			wantNoGap(t, whole, 2)
			if slices.Min(whole.column(t, "num_turns/max")) < 4 ||
				slices.Max(whole.column(t, "tools/lost_episodes")) > 0 {
				t.Errorf("got %v", whole.metrics(t))
			}
			resumed.with("trainer.total_training_steps=1").run(t)
			resumed.with("trainer.threads=2").run(t)
			wantSameRun(t, resumed, whole, 2)
		})
	}
}

func TestOnlyRowsOfTheToolAgentGetTheCallersTools(t *testing.T) {
	rows := ""
	for i := range 4 {
		rows += fmt.Sprintf(`{"data_source": "openai/gsm8k", "prompt": "q%d", "ground_truth": "1", "agent_name": %q}`+
			"\n",
			i, []string{"", "tool_agent"}[i%2])
	}
	dump := t.TempDir()
	s := calling(t).with("A.rollout.agent.default_agent_loop=single_turn_agent", "trainer.rollout_data_dir="+dump,
		"data.train_files="+write(t, filepath.Join(t.TempDir(), "rows.jsonl"), rows))
	echo := agent.Function{
		Schema: []byte(`{"function": {"name": "echo"}}`),
		Run:    func(context.Context, json.RawMessage) (string, error) { return "ECHO", nil },
	}
	trainer, err := s.open(t.Context(), Options{Environments: []agent.Environment{echo}})
	must(t, err)
	must(t, errors.Join(trainer.Run(t.Context()), trainer.Close()))
	echoed := map[string]bool{}
	for _, row := range readRows[dataset.Generation](t, filepath.Join(dump, "1.jsonl")) {
		echoed[row.Input] = echoed[row.Input] || strings.Contains(row.Output, "[ECHO]")
	}
	if got := fmt.Sprint(echoed); got != "map[[q0]:false [q2]:false echo[q1]:true echo[q3]:true]" {
		t.Errorf("got %s", got)
	}
}

func TestAConstrainedRunHasNoGap(t *testing.T) {
	base := tiny(t).with(`A.rollout.structured_outputs.regex="[a-z]{0,4}#### [12]"`, "A.actor.entropy_coeff=0.1",
		"A.actor.use_kl_loss=true", "A.rollout.temperature=0.8")
	for _, keys := range []recipe{
		{}, {"A.rollout.tree_growth=entropy", "algorithm.adv_estimator=gae"},
		{"A.rollout.infer_mode=tree", "A.rollout.tree_max_token_per_step=3"},
	} {
		s := base.with(keys...).anew(t)
		s.run(t)
		wantNoGap(t, s, 2)
		if kl := s.column(t, "actor/kl_loss")[0]; kl != 0 {
			t.Errorf("%v: the reference, which has the same weights and masks, is %v away", keys, kl)
		}
	}
}

const agentFile = `
import json, os, urllib.request

def ask(base_url, messages, **more):
    body = json.dumps({"model": "any", "messages": messages, "temperature": 0, **more}).encode()
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(base_url + "/chat/completions", body, headers)) as response:
        return json.load(response)["choices"][0]["message"]

def run(base_url, row):
    if row["prompt"] == "q0":
        raise ValueError("no call")
    messages = [{"role": "user", "content": row["prompt"]}]
    first = ask(base_url, messages, structured_outputs={"choice": ["a", "b", "c", "die"]})
    if first["content"] == "die":
        os._exit(1)
    ask(base_url, [{"role": "user", "content": "aside"}], max_tokens=2)
    ask(base_url, [*messages, first, {"role": "user", "content": "so?"}], max_tokens=5)
    return {"a": "#### 1", "b": 0.5, "c": None}[first["content"]]

def broken(base_url, row):
    raise ValueError("always")
`

func TestAnAgentsFunctionHasNoGapAndLosesOnlyItsOwnEpisodes(t *testing.T) {
	s := tiny(t).with("A.rollout.agent.function.path="+write(t, filepath.Join(t.TempDir(), "agent.py"), agentFile),
		"data.train_files="+questions(t, "openai/gsm8k", 4), "data.val_files="+questions(t, "openai/gsm8k", 2),
		"data.max_response_length=100", "A.rollout.agent.num_workers=2", "A.rollout.temperature=2",
		"A.rollout.val_kwargs={n:4,do_sample:true,temperature:2}")
	contains(t, s.run(t), "episodes were lost", "are left out", "no call")
	wantNoGap(t, s, 2)
	s.wantColumn(t, "critic/score/max", 1, 1)
	s.wantColumn(t, "tools/excluded_episodes", 4, 4)
	if lost := s.column(t, "tools/lost_episodes"); slices.Max(lost) == 0 || slices.Max(lost) > 8 {
		t.Errorf("%v of 12 episodes were lost", lost)
	}
	again := s.anew(t).with("A.rollout.agent.num_workers=1")
	again.run(t)
	wantSameRun(t, again, s, 2)
	contains(t, fmt.Sprint(s.anew(t).with("A.rollout.agent.function.name=broken").try(t.Context(), io.Discard)),
		"8 of 8 episodes failed", "always")
}

func TestWhatAgentsCannotDoIsRefusedByName(t *testing.T) {
	s := calling(t)
	for keys, want := range map[string]string{
		"": "there are no tools",
		"A.rollout.tree_growth=treepo A.rollout.tree_force_answer_remaining_token=9": "inside a tool's call",
		"A.rollout.ignore_eos=true":                 "a turn would never end",
		"A.rollout.multi_turn.max_parallel_calls=0": "multi_turn.max_parallel_calls is 0",

		"A.rollout.multi_turn.max_tool_response_length=0": "multi_turn.max_tool_response_length is 0",

		"A.rollout.multi_turn.max_user_turns=-2":                                  "multi_turn.max_user_turns is -2",
		"A.rollout.multi_turn.format=gpt-oss":                                     "multi_turn.format",
		"A.rollout.agent.function.path=a.py":                                      "both say who runs",
		"distillation.enabled=true":                                               "teacher_model.model_path",
		"distillation={enabled:true,distillation_loss.loss_mode:k1}":              "use_policy_gradient",
		"distillation={enabled:true,distillation_loss.loss_mode:forward_kl_topk}": "forward_kl_topk",
	} {
		contains(t, fmt.Sprint(s.with(strings.Fields(keys)...).try(t.Context(), io.Discard)), want)
	}
}

func TestAChatIsCutOnEitherSide(t *testing.T) {
	parts := [][]int32{{1, 2}, {3, 4}, {5}, {6, 7}}
	for _, c := range []struct {
		most       int
		side, want string
	}{
		{7, "error", "[[1 2] [3 4] [5] [6 7]]"}, {6, "error", "[]"}, {3, "right", "[[1 2] [3]]"}, {2, "right", "[]"},
		{5, "left", "[[3] [4] [5] [6 7]]"}, {4, "left", "[[4 5] [6 7]]"},
	} {
		if got, err := fit(parts, c.most, c.side); fmt.Sprint(got) != c.want || (err != nil) != (c.want == "[]") {
			t.Errorf("%d, %s: got %v, %v", c.most, c.side, got, err)
		}
	}
}
