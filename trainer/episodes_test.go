package trainer

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"treepo/engine"
	"treepo/internal/testing/testmodel"
	"treepo/internal/text"
	"treepo/trainer/agent"
	"treepo/tree"
)

// A scriptedSource stands in for the actor. It writes each row's turn from the text of its prompt, and then EOS.
type scriptedSource struct {
	tokenizer *text.Tokenizer
	turn      func(prompt string, row int) string
}

func (s scriptedSource) Sample(_ context.Context, r engine.RolloutRequest) (engine.Rollout, error) {
	paths := make([]tree.Segment, r.Tree.MaxWidth)
	for row := range paths {
		ids := s.tokenizer.Encode(s.turn(s.tokenizer.Decode(r.Prompts[0], false), row), false)
		n := len(ids) + 1
		paths[row] = tree.Segment{
			TokenIDs: append(ids, testmodel.EndOfText), Mask: slices.Repeat([]int32{1}, n), End: tree.EOS,
			Logprobs: make([]float32, n), Entropy: make([]float32, n), TextEnds: make([]int32, n),
		}
	}
	return engine.Rollout{Tree: tree.Join(paths)}, nil
}

// scripted is a run with one prompt, whose model has a chat template and some more special tokens.
func scripted(t *testing.T, template string, special ...string) recipe {
	t.Helper()
	dir := testmodel.Write(t, testmodel.Spec{
		Config:           map[string]any{"max_position_embeddings": 2048},
		GenerationConfig: map[string]any{"eos_token_id": testmodel.EndOfText},
	})
	path := filepath.Join(dir, "tokenizer.json")
	tokenizer := readJSON[map[string]any](t, path)
	for i, content := range special {
		token := map[string]any{"id": testmodel.Tokens + i, "content": content, "special": true}
		tokenizer["added_tokens"] = append(tokenizer["added_tokens"].([]any), token)
	}
	data, err := json.Marshal(tokenizer)
	must(t, err)
	must(t, os.WriteFile(path, data, 0o600))
	write(t, filepath.Join(dir, "chat_template.jinja"), template)
	row := `{"data_source": "openai/gsm8k", "ground_truth": "1", ` +
		`"prompt": [{"role": "system", "content": "/no_think"}, {"role": "user", "content": "q"}]}`
	return tiny(t).with("A.model.path="+dir, "data.train_files="+write(t, filepath.Join(dir, "rows.jsonl"), row),
		"data={train_batch_size:1,max_prompt_length:500,max_response_length:1000}",
		"A.rollout.agent.default_agent_loop=tool_agent", "A.rollout.multi_turn.max_parallel_calls=4")
}

// A scriptedGroup comes with the metrics of its step.
type scriptedGroup struct {
	*group
	metrics
}

// playScript returns the log and the group of a run's first step, in which a script writes the turns.
func (s recipe) playScript(
	t *testing.T, e agent.Environment, turn func(prompt string, row int) string,
) (string, scriptedGroup, error) {
	t.Helper()
	var log strings.Builder
	trainer, err := s.open(t.Context(), Options{Environments: []agent.Environment{e}, Log: &log})
	must(t, err)
	defer trainer.Close()
	trainer.collector.sampler = scriptedSource{trainer.collector.folder.Tokenizer, turn}.Sample
	m := metrics{}
	b, err := trainer.collector.collect(t.Context(), &trainer.state, m)
	if err != nil {
		return log.String(), scriptedGroup{}, err
	}
	return log.String(), scriptedGroup{b[0], m}, nil
}

// A notebook has the tool echo, which answers with a result, and lists the values of n that it has been given.
type notebook struct {
	mu     sync.Mutex
	values []int
}

func (b *notebook) tool(result string) agent.Function {
	return agent.Function{
		Schema: []byte(`{"type": "function", "function": {"name": "echo"}}`),
		Run: func(_ context.Context, arguments json.RawMessage) (string, error) {
			var in struct{ N int }
			err := json.Unmarshal(arguments, &in)
			b.mu.Lock()
			defer b.mu.Unlock()
			b.values = append(b.values, in.N)
			slices.Sort(b.values)
			return result, err
		},
	}
}

// thinkingTemplate opens each turn with an empty thought if the chat's system message asks for that.
const thinkingTemplate = "{{ tools[0].function.name if tools }}" +
	"{% for m in messages %}[{{ m.role }}:{{ m.content }}]{% endfor %}" +
	"{% if add_generation_prompt and messages[0].content == '/no_think' %}<think></think>{% endif %}"

func echoCall(n int) string {
	return fmt.Sprintf(`<tool_call>{"name": "echo", "arguments": {"n": %d}}</tool_call>`, n)
}

// firstTurn is a script that writes a text, and "done" once a tool has answered.
func firstTurn(text string) func(string, int) string {
	return func(prompt string, _ int) string {
		if strings.Contains(prompt, "RESULT") {
			return "done"
		}
		return text
	}
}

func TestTheToolAgentReadsATurnAsTheServerDoes(t *testing.T) {
	const thinks = "{{ tools[0].function.name if tools }}{% for m in messages %}[{{ m.content }}]{% endfor %}" +
		"{# </think> #}"
	const opensThought = thinks + "{% if add_generation_prompt %}<think>{% endif %}"
	tags := []string{"<tool_call>", "</tool_call>", "<think>", "</think>"}
	for _, c := range []struct{ template, format, turn, want string }{
		{thinks, "hermes", "<think>" + echoCall(1) + "</think>" + echoCall(2), "[2]"},
		{thinks, "hermes", "<think>" + echoCall(1) + "</think>Yes.", "[]"},
		{opensThought, "hermes", echoCall(1) + "</think>" + echoCall(2), "[2]"},
		{thinks, "llama3_json", `{"name": "echo", "parameters": {"n": 3}}`, "[3]"},
		{thinks, "mistral", `[TOOL_CALLS][{"name": "echo", "arguments": {"n": 4}}]`, "[4]"},
	} {
		for _, special := range [][]string{nil, append(tags, "[TOOL_CALLS]")} {
			var b notebook
			s := scripted(t, c.template, special...).with("A.rollout.multi_turn.format=" + c.format)
			_, _, err := s.playScript(t, b.tool("RESULT"), firstTurn(c.turn))
			if got := fmt.Sprint(b.values); err != nil || got != c.want {
				t.Errorf("%s with the special tokens %v ran %s, want %s; %v", c.turn, special, got, c.want, err)
			}
		}
	}
}

func TestResultsAreAddedAsTheTemplateWritesThemInThisChat(t *testing.T) {
	var second atomic.Value
	script := func(prompt string, row int) string {
		second.Store(prompt)
		return firstTurn(echoCall(1))(prompt, row)
	}
	_, g, err := scripted(t, thinkingTemplate, "<|turn|>").playScript(t, new(notebook).tool("RESULT<|turn|>"), script)
	must(t, err)
	if got, want := second.Load().(string), "[tool:RESULT<|turn|>]<think></think>"; !strings.HasSuffix(got, want) {
		t.Errorf("the second turn's prompt is %q, which does not end in %q", got, want)
	}
	if slices.Contains(g.trajectories[0].TokenIDs, testmodel.Tokens) {
		t.Error("the text of a result has become a special token")
	}
}

func TestATextPromptGetsItsToolsFromTheTemplateOrIsRefused(t *testing.T) {
	s := scripted(t, thinkingTemplate).with("data.train_files="+questions(t, "openai/gsm8k", 1),
		"data.apply_chat_template=null")
	tool := new(notebook).tool("RESULT")
	_, _, err := s.playScript(t, tool, func(prompt string, _ int) string {
		contains(t, prompt, "echo[user:q0]")
		return "done"
	})
	must(t, err)
	raw := s.with("data.apply_chat_template=false")
	_, err = raw.open(t.Context(), Options{Environments: []agent.Environment{tool}})
	contains(t, fmt.Sprint(err), "data.apply_chat_template=true")

	c, err := s.load()
	must(t, err)
	must(t, os.Remove(filepath.Join(c.ActorRolloutRef.Model.Path, "chat_template.jinja")))
	write(t, filepath.Join(c.ActorRolloutRef.Model.Path, "tokenizer_config.json"), "{}")
	_, err = s.open(t.Context(), Options{Environments: []agent.Environment{tool}})
	contains(t, fmt.Sprint(err), "no chat template", "custom_chat_template")
}

// forkingScript has all rows make the same first call. They then make one of two others, and answer.
func forkingScript(prompt string, row int) string {
	return []string{echoCall(0), echoCall(1 + row%2), "done"}[strings.Count(prompt, "RESULT")]
}

func TestChainsShareTheCallsOfEqualPaths(t *testing.T) {
	for _, mode := range []string{"vanilla", "tree"} {
		var b notebook
		_, g, err := scripted(t, thinkingTemplate).with("A.rollout.infer_mode="+mode).
			playScript(t, b.tool("RESULT"), forkingScript)
		must(t, err)
		if got := fmt.Sprint(b.values); got != "[0 1 2]" || len(g.trajectories) != 4 {
			t.Errorf("%s: %d episodes ran the calls %s", mode, len(g.trajectories), got)
		}
	}
}

func TestChainsShareNoCallsOfAnEnvironmentThatDoesNotRepeat(t *testing.T) {
	var clock atomic.Int64
	e := fragile(func(int) (agent.Result, error) { return agent.Result{Text: fmt.Sprint("RESULT", clock.Add(1))}, nil })
	s := scripted(t, thinkingTemplate)
	log, g, err := s.playScript(t, e, forkingScript)
	must(t, err)
	contains(t, log, "every episode makes its own tool calls")
	if g.metrics["tools/calls"] != 4*2 {
		t.Errorf("4 episodes of 2 calls made %v", g.metrics)
	}
	_, _, err = s.with("A.rollout.infer_mode=tree").playScript(t, e, forkingScript)
	contains(t, fmt.Sprint(err), "cannot be forked", "infer_mode=vanilla")
}
