package text

import (
	"cmp"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"treepo/internal/text/toolcall"
)

const (
	someTools = `[{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]`
	usedTools = `[{"role": "user", "content": "Q"}, {"role": "assistant", "content": "", "tool_calls": [{"function": ` +
		`{"name": "add", "arguments": "{\"a\": 1}"}}]}, {"role": "tool", "content": "R1"}, {"role": "tool", ` +
		`"content": "R2"}]`
)

// chatML ignores tools.
const chatML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}" +
	"{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"

const turnEnd = 259 // <|im_end|>

// chatFile is a tokenizer.json with ChatML's special tokens, and some added tokens that are not special.
func chatFile() file {
	f := byteLevelFile()
	var added []object
	for i, content := range strings.Fields("<s> </s> <|im_start|> <|im_end|> <think> </think> " +
		"<tool_response> </tool_response> <｜User｜> <table>") {
		added = append(added, object{"id": bos + i, "content": content, "special": i < 4})
	}
	f["added_tokens"] = added
	return f
}

// withTemplate returns a tokenizer with a chat template, or with ChatML.
func withTemplate(t *testing.T, source string) *Tokenizer {
	t.Helper()
	return chatFile().load(t, "chat_template.jinja", cmp.Or(source, chatML))
}

func TestTheFormatFollowsTheTemplate(t *testing.T) {
	calls := func(call string) string {
		return "{{ tools|tojson }}{% for m in messages %}{% for c in m.tool_calls or [] %}" + call +
			"{{ c.function.arguments|tojson }}{% endfor %}{% endfor %}"
	}
	for source, want := range map[string]toolcall.Format{
		"":                                    toolcall.SmolLM2,
		calls("<tool_call>"):                  toolcall.Hermes,
		calls("<tool_call><function=f>"):      toolcall.XML,
		calls(`{"name": "f", "parameters":`):  toolcall.Llama,
		calls(`[TOOL_CALLS] [{"arguments": `): toolcall.Mistral,
		calls("[TOOL_CALLS]f[ARGS]"):          toolcall.MistralArgs,
		calls("[CALLS]"):                      toolcall.SmolLM2,
		"{{ xml_tools }}</think>":             toolcall.Hermes,
	} {
		got := withTemplate(t, source).abilities()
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

func TestASavedTemplateShowsToolsByItself(t *testing.T) {
	for _, source := range []string{chatML, "{{ xml_tools or '' }}" + chatML} {
		dir := chatFile().write(t, "tokenizer_config.json", `{"chat_template": `+strconv.Quote(source)+`}`)
		files, err := SavedFiles(dir)
		if err != nil {
			t.Fatal(err)
		}
		saved := string(files["chat_template.jinja"])
		before, after := withTemplate(t, source), withTemplate(t, saved)
		want, _ := before.ChatPrompt([]byte(usedTools), ChatOptions{Tools: []byte(someTools)})
		got, err := after.Chat([]byte(usedTools), ChatOptions{Variables: []byte(`{"tools": ` + someTools + `}`)})
		if got != want || !strings.Contains(got, `"add", "arguments"`) ||
			after.abilities().Format != before.abilities().Format {
			t.Errorf("got %q, %v in the format %s; want %q", got, err, after.abilities().Format, want)
		}
		files, _ = SavedFiles(after.dir)
		if string(files["chat_template.jinja"]) != saved {
			t.Errorf("saved again, the template is %s", files["chat_template.jinja"])
		}
	}
}

func TestCallsGetTheIDsThatATemplateDemands(t *testing.T) {
	const source = "{{ tools|tojson }}{% for m in messages %}{% for c in m.tool_calls or [] %}" +
		"{{ raise_exception('id') if c.id|length != 9 }}[TOOL_CALLS][{{ c.function|tojson }}]#{{ c.id }}#{% endfor %}" +
		"{% if m.role == 'tool' %}{{ m.content }}#{{ m.tool_call_id }}#{% endif %}{% endfor %}"
	const call = `"function": {"name": "add", "arguments": {}}}`
	prompt, err := withTemplate(t, source).ChatPrompt([]byte(`[{"role": "user", "content": "Q"},
		{"role": "assistant", "tool_calls": [{"id": "Abcdefgh1", `+call+`, {`+call+`, {"id": "call_7", `+call+`]},
		{"role": "tool", "content": "a", "tool_call_id": "Abcdefgh1"}, {"role": "tool", "content": "b"},
		{"role": "tool", "content": "c", "tool_call_id": "call_7"}]`), ChatOptions{Tools: []byte(someTools)})
	ids := regexp.MustCompile(`#[[:alnum:]]{9}#`).FindAllString(prompt, -1)
	if len(ids) != 6 || !slices.Equal(ids[:3], ids[3:]) || ids[0] != "#Abcdefgh1#" || ids[1] == ids[2] {
		t.Errorf("got %q, %v", prompt, err)
	}
}

// wantLinear checks that 8 times the work allocates little more than 8 times the memory.
func wantLinear(t *testing.T, size int, work func(size int)) {
	t.Helper()
	allocated := func(size int) uint64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		work(size)
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	if small, large := allocated(size), allocated(8*size); large > 12*small {
		t.Errorf("a size of %d takes %d bytes, and 8 times that takes %d", size, small, large)
	}
}

func TestRewritingCallsTakesLinearMemory(t *testing.T) {
	tok := withTemplate(t, "")
	wantLinear(t, 1000, func(messages int) {
		chat := "[" + strings.Repeat(`{"role": "user", "content": "a"},`, messages) + usedTools[1:]
		if _, err := tok.ChatPrompt([]byte(chat), ChatOptions{Tools: []byte(someTools)}); err != nil {
			t.Fatal(err)
		}
	})
}
