package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"treepo/internal/testing/testmodel"
)

// The grammar makes a random model call the tool, or answer.
const callOrAnswer = `structured_outputs: {choice: ['<tool_call>{"name": "echo", "arguments": {"n": 1}}</tool_call>',
  '1', '2']}`

const echoTool = `
from verl.tools.function_tool import function_tool

@function_tool(schema={"type": "function", "function": {"name": "echo"}})
def echo(n):
    return str(n)
`

// moodyAgent loses the episodes whose reply is c. An episode of the last row is excluded, as it makes no call.
const moodyAgent = `
import json, os, urllib.request

def run(base_url, row):
    if row["prompt"] == "q3":
        return 1
    body = {"messages": [{"role": "user", "content": row["prompt"]}], "structured_outputs": {"choice": list("abc")}}
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
    request = urllib.request.Request(base_url + "/chat/completions", json.dumps(body).encode(), headers)
    reply = json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))
    return {"a": -0.5, "b": -1}[reply["choices"][0]["message"]["content"]]
`

const slowOnC = `
import time

def compute_score(solution_str, **_):
    time.sleep(600 * (solution_str == "c"))
    return -ord(solution_str)
`

func TestEvalGivesTheFiguresOfValidation(t *testing.T) {
	model, rows := testmodel.Write(t, testmodel.Spec{}), ""
	check(t, os.WriteFile(filepath.Join(model, "chat_template.jinja"),
		[]byte("{{ tools[0].function.name if tools }}{% for m in messages %}[{{ m.content }}]{% endfor %}"), 0o600))
	for i, agent := range []string{"tool_agent", "single_turn_agent", "tool_agent", "tool_agent"} {
		rows += fmt.Sprintf(`{"prompt": "q%d", "data_source": "mine", "agent_name": %q}`+"\n", i, agent)
	}
	data := file(t, "rows.jsonl", rows)
	_, url := serve(t, model)
	for name, c := range map[string]struct{ data, rollout, reward, shows string }{
		"one turn of the default length": {"val_max_samples: 2", "", byLength, "val-core/mine/reward/best@4/mean"},
		"a grammar": {"max_response_length: 9", "structured_outputs: {regex: '[a-z]{3}'}", byLength,
			"val-core/mine/reward/mean@4"},
		"tools": {"max_response_length: 200", callOrAnswer + ", agent: {num_workers: 2}, " +
			"multi_turn: {function_tool_path: " + file(t, "tool.py", echoTool) + "}", byLength, "val-aux/tools/calls"},
		"a function": {"max_response_length: 9", "agent: {num_workers: 2, function: {name: run, path: " +
			file(t, "agent.py", moodyAgent) + "}}", byLength,
			"val-aux/tools/lost_episodes val-aux/tools/excluded_episodes"},
		"a slow reward": {"max_response_length: 9, val_max_samples: 1", "structured_outputs: {choice: [a, b, c]}",
			slowOnC, "val-aux/timeouts"},
	} {
		t.Run(name, func(t *testing.T) {
			dir, timeout := t.TempDir(), 60
			if c.reward == slowOnC {
				timeout = 2
			}
			recipe := file(t, "recipe.yaml", fmt.Sprintf(`
data: {train_files: %s, val_files: %[1]s, train_batch_size: 1, %s}
actor_rollout_ref:
  model: {path: %s}
  rollout: {val_kwargs: {n: 4, do_sample: true, temperature: 2}, %s}
actor_rollout_ref.rollout.agent.default_agent_loop: single_turn_agent # where no tool is named, all rows run without
algorithm: {adv_estimator: grpo}
custom_reward_function: {path: %s}
rewards: {timeout: %d}
trainer: {threads: 1, seed: 3, default_local_dir: %s, validation_data_dir: %[7]s/dump}
`, data, c.data, model, strings.ReplaceAll(c.rollout, "\n", ""), file(t, "f.py", c.reward), timeout, dir))
			run(t, 0, "train", recipe, "trainer.val_only=true")
			want := map[string]float64{}
			for key, value := range gjson.Parse(contents(t, filepath.Join(dir, "metrics.jsonl"))).Map() {
				if strings.HasPrefix(key, "val-") {
					want[key] = value.Float()
				}
			}
			for key := range strings.FieldsSeq(c.shows) {
				same(t, fmt.Sprintf("whether %s is above 0 in %v", key, want), want[key] > 0, true)
			}
			responses := func(name string) string {
				lines := strings.Split(contents(t, filepath.Join(dir, "dump", name)), "\n")
				for i, line := range lines {
					lines[i] = gjson.Get(line, "[output_ids,score,acc]").Raw
				}
				slices.Sort(lines)
				return strings.Join(lines, "\n")
			}
			for _, source := range [][]string{{"--kv-cache-memory", "8MiB"}, {"--url", url}} {
				out, _ := run(t, 0, append([]string{"eval", "--set", recipe}, source...)...)
				var got struct{ Metrics map[string]float64 }
				check(t, json.Unmarshal([]byte(out), &got))
				if !maps.Equal(got.Metrics, want) {
					t.Errorf("with %s:\n got %v\nwant %v", source[0], got.Metrics, want)
				}
				same(t, "the responses with "+source[0], responses("eval.jsonl"), responses("0.jsonl"))
			}
		})
	}

	for key, want := range map[string]string{
		"actor_rollout_ref.rollout.multi_turn.function_tool_path=" + file(t, "tool.py", echoTool): "model.path=MODEL",

		"actor_rollout_ref.model.tokenizer_path=" + model:       "remove the key",
		"reward_model={enable:true,model:{path:" + model + "}}": "trainer.val_only=true",
	} {
		_, log := run(t, 2, "eval", "--data", data, "--url", url, "--set", key,
			"--set", "actor_rollout_ref.rollout.agent.default_agent_loop=single_turn_agent")
		contains(t, log, want)
	}
}

func TestAnAgentThatAlwaysFailsIsBadInput(t *testing.T) {
	rows := file(t, "rows.jsonl", `{"prompt": "a"}`)
	recipe := file(t, "recipe.yaml", fmt.Sprintf(`
data: {train_files: %s, val_files: %[1]s, train_batch_size: 1, max_response_length: 4}
actor_rollout_ref:
  model: {path: %s}
  rollout: {agent: {num_workers: 1, function: {name: run, path: %s}}}
algorithm: {adv_estimator: grpo}
trainer: {threads: 1, default_local_dir: %s}
`, rows, testmodel.Write(t, testmodel.Spec{}), file(t, "agent.py", "def run(base_url, row): 1 / 0"), t.TempDir()))
	for _, args := range [][]string{{"train", recipe}, {"eval", "--kv-cache-memory", "8MiB", "--set", recipe}} {
		_, log := run(t, 2, args...)
		contains(t, log, "1 of 1 episodes failed", "ZeroDivisionError")
	}
}

func TestEvalOnAServerTokenizesByTheRecipesModel(t *testing.T) {
	model, other := testmodel.Write(t, testmodel.Spec{}), testmodel.Write(t, testmodel.Spec{})
	path := filepath.Join(other, "tokenizer.json")
	swapped := strings.NewReplacer(`"q":`, `"r":`, `"r":`, `"q":`).Replace(contents(t, path))
	check(t, os.WriteFile(path, []byte(swapped), 0o600))
	_, url := serve(t, model)
	out := filepath.Join(t.TempDir(), "out.jsonl")
	eval := []string{"eval", "--url", url, "--max-tokens", "2", "--out", out,
		"--data", file(t, "rows.jsonl", `{"prompt": "q", "data_source": "openai/gsm8k", "ground_truth": "1"}`),
		"--set", "calculator-nano", "--set", `actor_rollout_ref.model.custom_chat_template=` +
			`"{{ tools[0].function.name if tools }}{% for m in messages %}[{{ m.content }}]{% endfor %}"`}
	run(t, 0, append(eval, "--set", "actor_rollout_ref.model.path="+model)...)
	contains(t, contents(t, out), `"input":"calc`, "[q]")
	_, log := run(t, 2, append(eval, "--set", "actor_rollout_ref.model.path="+other)...)
	contains(t, log, "another tokenizer")
}
