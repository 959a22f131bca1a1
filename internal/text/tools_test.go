package text

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"treepo/internal/testing/testmodel"
	"treepo/internal/text/toolcall"
)

const (
	someTools = `[{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]`
	usedTools = `[{"role": "user", "content": "Q"}, {"role": "assistant", "content": "", "tool_calls": [{"function": ` +
		`{"name": "add", "arguments": "{\"a\": 1}"}}]}, {"role": "tool", "content": "R1"}, {"role": "tool", ` +
		`"content": "R2"}]`
)

// withTemplate returns the test model's tokenizer, whose own template ignores tools, or with this one.
func withTemplate(t *testing.T, source string) *Tokenizer {
	t.Helper()
	dir := testmodel.Write(t, testmodel.Spec{})
	if source != "" {
		if err := os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte(source), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	tokenizer, err := Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return tokenizer
}

func TestTheFormatFollowsTheTemplate(t *testing.T) {
	calls := func(call string) string {
		return "{{ tools|tojson }}{% for m in messages %}{% for c in m.tool_calls or [] %}" + call +
			"{{ c.function.arguments|tojson }}{% endfor %}{% endfor %}"
	}
	for source, want := range map[string]toolcall.Format{
		"":                                   toolcall.SmolLM2,
		calls("<tool_call>"):                 toolcall.Hermes,
		calls("<tool_call><function=f>"):     toolcall.XML,
		calls(`{"name": "f", "parameters":`): toolcall.Llama,
		calls("[CALLS]"):                     toolcall.SmolLM2,
		"{{ xml_tools }}</think>":            toolcall.Hermes,
	} {
		got := withTemplate(t, source).Abilities()
		if got.Format != want || got.Thinks != strings.Contains(source, "think") {
			t.Errorf("%s: got %+v, want %s", source, got, want)
		}
	}
}

func TestATemplateThatIgnoresToolsStillShowsThem(t *testing.T) {
	prompt, err := withTemplate(t, "").ChatPrompt([]byte(usedTools), ChatOptions{Tools: []byte(someTools)})
	for _, want := range []string{
		`<tools>[{"type":"function","function":{"name":"add",`,
		"assistant\n" + `<tool_call>[{"name": "add", "arguments": {"a": 1}}]</tool_call><|im_end|>`,
		"user\n<tool_response>\nR1\n</tool_response>\n<tool_response>\nR2\n</tool_response>\nIf that is enough",
	} {
		if !strings.Contains(prompt, want) {
			t.Errorf("%q is not in %q (%v)", want, prompt, err)
		}
	}
}

func TestAContinuationClosesTheTurnOnce(t *testing.T) {
	const rest = "\n<|im_start|>user\nnext<|im_end|>\n<|im_start|>assistant\n"
	tokenizer, eos := withTemplate(t, ""), []int32{testmodel.TurnEnd, testmodel.EndOfText}
	for last, want := range map[int32]string{
		testmodel.TurnEnd: rest, testmodel.EndOfText: rest, 'a': "<|im_end|>" + rest,
	} {
		ids, err := tokenizer.Continuation(last, eos, []byte(`[{"role": "user", "content": "next"}]`), ChatOptions{})
		if got := tokenizer.Decode(ids, false); got != want {
			t.Errorf("after %d: got %q, %v", last, got, err)
		}
	}
}
