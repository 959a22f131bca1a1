package text

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

// wantText compares a result with a text, or with "error: " and a part of the message.
func wantText(t *testing.T, name any, got string, err error, want string) {
	t.Helper()
	if cause, fails := strings.CutPrefix(want, "error: "); fails && err != nil && strings.Contains(err.Error(), cause) {
		return
	}
	if err != nil || got != want {
		t.Errorf("%q: got %q, %v; want %q", name, got, err, want)
	}
}

func TestNoInstructionIsLost(t *testing.T) {
	showing := func(condition string) string {
		return "{% for m in messages %}{% if " + condition + " %}{{ m.role }}={{ m.content }};{% endif %}{% endfor %}"
	}
	var (
		several   = showing("m.role != 'developer'")
		onlyFirst = showing("m.role in ['user', 'assistant'] or m.role == 'system' and loop.first")
		strict    = showing("m.role == 'user' or m.role == 'system' and loop.first or raise_exception('no more')")
		noSystem  = showing("m.role in ['user', 'assistant'] or raise_exception('no system')")
		// As Mistral's do, this shows a system message only if the user's ends the chat.
		beforeUser = showing("m.role != 'system' or messages[-1].role == 'user'")

		two   = chatOf("system", "A", "developer", "B", "user", "Q")
		later = chatOf("system", "A", "system", "B", "user", "Q", "system", "C")
		long  = chatOf("system", "A", "user", "Q", "assistant", "R", "user", "S", "assistant", "T")
	)
	for _, c := range []struct {
		template string
		chat     []byte
		want     string
	}{
		{several, two, "system=A;system=B;user=Q;"},
		{several, later, "system=A;system=B;user=Q;system=C;"},
		{onlyFirst, two, "system=A\n\nB;user=Q;"},
		{onlyFirst, chatOf("system", "", "system", "user", "user", "Q"), "system=user;user=Q;"},
		{onlyFirst, later, "error: messages[3] is a system message"},
		{strict, two, "system=A\n\nB;user=Q;"},
		{strict, later, "error: no more"},
		{noSystem, long, "user=A\n\nQ;assistant=R;user=S;assistant=T;"},
		{beforeUser, long, "user=Q;assistant=R;user=A\n\nS;assistant=T;"},
	} {
		got, err := withTemplate(t, c.template).ChatPrompt(c.chat, ChatOptions{})
		wantText(t, c.template, got, err, c.want)
	}
}

func TestAContinuationClosesTheTurnOnce(t *testing.T) {
	const rest = "\n<|im_start|>user\nnext<|im_end|>\n<|im_start|>assistant\n"
	tok := withTemplate(t, "")
	called := `[{"role": "user", "content": "Q"}, {"role": "assistant", "content": "<|im_end|>", ` +
		`"tool_calls": [{"function": {"name": "f", "arguments": {"a": "<|im_end|>"}}}]}]`
	for _, chat := range [][]byte{nil, chatOf("user", "Q"), chatOf("user", "Q", "assistant", "A"), []byte(called)} {
		for last, want := range map[int32]string{turnEnd: rest, eos: rest, 'a': "<|im_end|>" + rest} {
			ids, err := tok.EncodeContinuation(last, []int32{turnEnd, eos}, chat, chatOf("user", "next"), ChatOptions{})
			wantText(t, chat, tok.Decode(ids, false), err, want)
		}
	}
}

func TestAContinuationIsWrittenForItsOwnChat(t *testing.T) {
	tok := withTemplate(t, eachMessage("{{ loop.index }}{{ m.content }}")+
		"{{ '<think></think>' if '/no_think' in messages[0].content }}")
	ids, err := tok.EncodeContinuation(turnEnd, []int32{turnEnd},
		chatOf("system", "/no_think", "user", "Q", "assistant", "A"), chatOf("user", "S"), ChatOptions{})
	wantText(t, "", tok.Decode(ids, false), err, "<|im_start|>4S<|im_end|><think></think>")

	tok = withTemplate(t, eachMessage("{{ raise_exception('no calls') if m.tool_calls }}{{ m.content }}"))
	ids, err = tok.EncodeContinuation(turnEnd, []int32{turnEnd},
		[]byte(`[{"role": "user", "content": "Q"}, {"role": "assistant", "tool_calls": [{}]}]`),
		chatOf("tool", "R"), ChatOptions{})
	wantText(t, "", tok.Decode(ids, false), err, "<|im_start|>R<|im_end|>")

	tok = withTemplate(t, "{% for m in messages if m.role == 'system' %}{{ m.content }}{% endfor %}"+
		eachMessage("{{ m.content if m.role != 'system' }}"))
	_, err = tok.EncodeContinuation(turnEnd, []int32{turnEnd}, nil, chatOf("system", "Be brief."), ChatOptions{})
	if !errors.Is(err, ErrNotAppendable) {
		t.Errorf("a system message that moves to the start gives %v", err)
	}
}

func TestATurnIsLearntAsTheModelWouldWriteIt(t *testing.T) {
	// These cut the thought off a turn, as it is past. Their generation prompts end in the given text.
	cutting := func(opening string) string {
		return "{% for m in messages %}{{ m.role }}:{{ m.content.split('</think>')[-1] }}<|im_end|>{% endfor %}" +
			"{% if add_generation_prompt %}assistant:" + opening + "{% endif %}"
	}
	opens, off := cutting("<think>\n"), cutting("<think></think>")
	// This writes a thought of its own before the content, and always opens another turn.
	adding := eachMessage("{{ '<think></think>' if m.role == 'assistant' }}{{ m.content }}") +
		"<|im_start|>"
	for _, c := range []struct{ template, turn, want string }{
		{opens, `"content": "<think>Add them.</think>7"`, "Add them.</think>7<|im_end|>"},
		{opens, `"content": "<think>\nAdd.\n</think>\n\n7"`, "Add.\n</think>\n\n7<|im_end|>"},
		{opens, `"content": "Add.</think>7"`, "Add.</think>7<|im_end|>"},
		{opens, `"content": "<think>a</think>b</think>7"`, "a</think>b</think>7<|im_end|>"},
		{opens, `"content": "7", "reasoning_content": "", "thinking": "Add."`, "Add.\n</think>\n\n7<|im_end|>"},
		{opens, `"content": "7"`, "\n</think>\n\n7<|im_end|>"},
		{opens, `"content": "<think>Add"`, "error: never closes"},
		{opens, `"content": "7", "reasoning": ["Add."]`, "error: not a string"},
		{cutting(""), `"content": "<think>7</think>7"`, "<think>7</think>7<|im_end|>"},
		{cutting(""), `"content": "7", "reasoning": "7"`, "<think>\n7\n</think>\n\n7<|im_end|>"},
		{adding, `"content": "<think>Add.</think>7"`, "<think>Add.</think>7<|im_end|>"},
		{off, `"content": "7"`, "7<|im_end|>"},
		{off, `"content": "<think>Add.</think>7"`, "error: turns thinking off"},
		{chatML, `"content": "<think>Add.</think>7"`, "<think>Add.</think>7<|im_end|>\n"},
		{chatML, `"content": "7", "reasoning_content": "Add."`, "error: move it into the content"},
		{chatML, `"content": "", "function_call": {"name": "add"}`, "error: under tool_calls"},
		{
			chatML, `"content": "", "tool_calls": [{"function": {"name": "add", "arguments": {"a":"<"}}}]`,
			`<tool_call>[{"name": "add", "arguments": {"a": "<"}}]</tool_call><|im_end|>` + "\n",
		},
	} {
		tok, got := withTemplate(t, c.template), ""
		d, err := tok.Turns([]byte(`[{"role": "user", "content": "Q"}, {"role": "assistant", `+c.turn+`}]`),
			[]int32{turnEnd}, ChatOptions{})
		if err == nil {
			got = tok.Decode(d.Parts[1], false) + d.Mismatch
		}
		wantText(t, c.turn, got, err, c.want)
	}
	d, err := withTemplate(t, opens).Turns(
		chatOf("user", "Q", "assistant", "<think>a</think>b", "user", "S", "assistant", "c"),
		[]int32{turnEnd}, ChatOptions{})
	if err != nil || !strings.Contains(d.Mismatch, "drops earlier reasoning") {
		t.Errorf("a history that loses its thought gives %q, %v", d.Mismatch, err)
	}
}

func TestALongDemonstrationTakesLinearMemory(t *testing.T) {
	tok := withTemplate(t, "")
	wantLinear(t, 100, func(turns int) {
		chat := chatOf(slices.Repeat([]string{"user", "Q", "assistant", "A"}, turns)...)
		if d, err := tok.Turns(chat, []int32{turnEnd}, ChatOptions{}); err != nil || d.Mismatch != "" {
			t.Fatal(d.Mismatch, err)
		}
	})
}
