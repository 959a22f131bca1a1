package text

import (
	"strings"
	"testing"
)

const (
	turns = `{{ bos_token }}{% for m in messages %}[{{ m.role + ': ' + m.content }}]{% endfor %}` +
		`{% if add_generation_prompt %}[{{ name }}: {% endif %}`
	hello = `[{"role": "user", "content": "hi "}]`
)

func TestChat(t *testing.T) {
	tok := byteLevelFile().load(t, "chat_template.jinja", turns, "tokenizer_config.json",
		`{"bos_token": "<s>", "chat_template": "older"}`)
	for want, o := range map[string]ChatOptions{
		"<s>[user: hi ]":       {},
		"<s>[user: hi ][bot: ": {AddGenerationPrompt: true, Variables: []byte(`{"name": "bot"}`)},
		"<s>[user: hi ":        {ContinueFinalMessage: true, Variables: []byte("null")},
	} {
		if got, err := tok.Chat([]byte(hello), o); got != want || err != nil {
			t.Errorf("got %q, %v, want %q", got, err, want)
		}
	}
}

func TestBadChatsNameTheCause(t *testing.T) {
	tok := byteLevelFile().load(t, "chat_template.jinja", turns)
	for _, c := range []struct {
		messages string
		options  ChatOptions
		want     string
	}{
		{`[{`, ChatOptions{}, "messages: not valid JSON"},
		{`[]`, ChatOptions{}, "at least one message"},
		{`[{}, 3]`, ChatOptions{}, "messages[1]"},
		{strings.Repeat("[", 500) + strings.Repeat("]", 500), ChatOptions{}, "nested"},
		{`[{"role": "user", "content": null}]`, ChatOptions{}, "cannot add a missing value"},
		{`[{"role": "user"}]`, ChatOptions{ContinueFinalMessage: true}, "has no text"},
		{hello, ChatOptions{AddGenerationPrompt: true, ContinueFinalMessage: true}, "set only one"},
		{hello, ChatOptions{Variables: []byte(`[]`)}, "must be a JSON object"},
		{hello, ChatOptions{Variables: []byte(`{"messages": []}`)}, "may not set messages"},
	} {
		_, err := tok.Chat([]byte(c.messages), c.options)
		wantError(t, err, c.want)
	}
}

func TestABadTemplateFailsOnlyChat(t *testing.T) {
	_, err := byteLevelFile().load(t).Chat([]byte(hello), ChatOptions{})
	wantError(t, err, "no default chat template")
	_, err = byteLevelFile().load(t, "chat_template.jinja", "{% if %").Chat([]byte(hello), ChatOptions{})
	wantError(t, err, "cannot be parsed")
}

func TestChatsTakeTheFormThatTheTemplateKnows(t *testing.T) {
	const (
		each       = `{% for m in messages %}`
		threeRoles = each +
			`{% if m.role in ['system', 'user', 'assistant'] %}{{ m.role }}={{ m.content }};{% endif %}{% endfor %}`
		anyRole = each + `{{ m.role }}={{ m.content }};{% endfor %}`
		calls   = each + `{% for c in m.tool_calls or [] %}`
		oneCall = each +
			`{% if 'tool_calls' in m %}{{ raise_exception('one call') }}{% endif %}{{ m.content }}{% endfor %}`
		developer = `[{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "hi"}]`
		called    = `[{"role": "assistant", "content": "", "tool_calls": [{"function": {"arguments": ` +
			`"{\"city\":\"Oslo\"}"}}]}]`
	)
	for _, c := range []struct{ template, messages, want string }{
		{threeRoles, developer, "system=Be brief.;user=hi;"},
		{anyRole, developer, "developer=Be brief.;user=hi;"},
		{calls + `{{ c.function.arguments | tojson }}{% endfor %}{% endfor %}`, called, `{"city": "Oslo"}`},
		{calls + `{{ c.function.arguments.city }}{% endfor %}{% endfor %}`, called, `Oslo`},
		{calls + `{{ '<' + c.function.arguments + '>' }}{% endfor %}{% endfor %}`, called, `<{"city":"Oslo"}>`},
		{oneCall, `[{"role": "assistant", "content": "ok", "tool_calls": []}]`, "ok"},
	} {
		tok := byteLevelFile().load(t, "chat_template.jinja", c.template)
		if got, err := tok.ChatPrompt([]byte(c.messages), ChatOptions{}); got != c.want || err != nil {
			t.Errorf("%s gives %q, %v; want %q", c.template, got, err, c.want)
		}
	}
	tok := byteLevelFile().load(t, "chat_template.jinja", threeRoles)
	_, err := tok.ChatPrompt([]byte(`[{"role": "critic", "content": "no"}]`), ChatOptions{})
	wantError(t, err, `"critic", which the model's chat template leaves out`)
}
