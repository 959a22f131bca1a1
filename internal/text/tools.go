package text

import (
	_ "embed"
	"fmt"
	"strings"

	"treepo/internal/text/toolcall"
)

// probe is a marker that is put into test messages, to see where the template prints them.
const probe = "TEMPLATE_PROBE"

// Abilities are what a chat template does with tools and reasoning.
type Abilities struct {
	Format toolcall.Format // in which its model writes calls
	Thinks bool

	templates   chatTemplates // for chats with tools: the model's own, after a preamble if they need one
	hasPreamble bool
	strictIDs   bool // the id of a call must have nine characters
}

// toolsPreamble goes before a template that leaves out tools, calls or results, and writes those into the
// messages. It is Jinja so that a saved model carries it, and gets from transformers the prompts that it was
// trained on.
//
//go:embed tools_preamble.jinja
var toolsPreamble string

// toolSupport opens the preamble, and tells it what the template does by itself.
const toolSupport = `{#- Added by treepo: this part writes into the messages what the template below leaves out. #}
{%%- set tool_support = namespace(shows_tools=%t, shows_calls=%t, shows_system=%t, xml_tools=%t, without_tools=%t) %%}
`

// probeAbilities finds out what the chat template can do by rendering test chats.
func (t *Tokenizer) probeAbilities() Abilities {
	const (
		tools = `[{"type": "function", "function": {"name": "` + probe + `", "description": "d", ` +
			`"parameters": {"type": "object", "properties": {}}}}]`
		user   = `{"role": "user", "content": "a"}`
		system = `{"role": "system", "content": "` + probe + `"}`
		key    = probe + "_KEY"
	)
	// render returns the prompt up to a text, and whether it has that text. A template that fails shows nothing.
	render := func(messages, variable, text string) (string, bool) {
		prompt, _ := t.Chat([]byte("["+messages+"]"),
			ChatOptions{Variables: []byte(`{"` + variable + `": ` + tools + `}`)})
		before, _, found := strings.Cut(prompt, text)
		return before[max(0, len(before)-64):], found
	}
	renderCall := func(id string) (string, bool) {
		return render(user+`, {"role": "assistant", "content": "", "tool_calls": [{"id": "`+id+`", `+
			`"type": "function", "function": {"name": "f", "arguments": {"`+key+`": 1}}}]}`, "tools", key)
	}
	_, takesTools := render(user, "tools", probe)
	_, takesXMLTools := render(user, "xml_tools", probe)
	_, showsSystem := render(system+","+user, "unused", probe)
	beforeKey, showsCalls := renderCall("abcdefghi")
	_, takesAnyID := renderCall("call_1")

	plain, _ := t.chat.pick(false)
	a := Abilities{
		Format: toolcall.Hermes, Thinks: strings.Contains(plain.source, closeThought), templates: t.chat,
		strictIDs: showsCalls && !takesAnyID,
	}
	if showsCalls {
		a.Format = formatOf(beforeKey)
	}
	showsTools := (takesTools || takesXMLTools) && a.Format != ""
	if !showsTools {
		a.Format = toolcall.SmolLM2
	}
	if !showsTools || !showsCalls || !takesTools {
		preamble := fmt.Sprintf(toolSupport, showsTools, showsTools && showsCalls, showsSystem,
			showsTools && !takesTools, !strings.Contains(plain.source, "tool_calls")) + toolsPreamble
		a.templates, a.hasPreamble = t.chat.after(preamble, showsTools), true
	}
	return a
}

// formatOf tells the format of a call from its text up to the first key of its arguments. It is "" if unknown.
func formatOf(call string) toolcall.Format {
	call = strings.ReplaceAll(call, " ", "")
	switch {
	case strings.Contains(call, "<function="):
		return toolcall.XML
	case strings.Contains(call, "<tool_call>["):
		return toolcall.SmolLM2
	case strings.Contains(call, "<tool_call>"):
		return toolcall.Hermes
	case strings.Contains(call, "[TOOL_CALLS][{"):
		return toolcall.Mistral
	case strings.Contains(call, "[TOOL_CALLS]") && strings.Contains(call, "[ARGS]"):
		return toolcall.MistralArgs
	case strings.HasSuffix(call, `"parameters":{"`):
		return toolcall.Llama
	}
	return ""
}

// after returns the templates with a preamble before each. The one named tool_use is kept only if asked for.
func (c chatTemplates) after(preamble string, keepToolUse bool) chatTemplates {
	byName := map[string]chatTemplate{}
	for name, t := range c.byName {
		if t.err == nil {
			t = compileTemplate(preamble + t.source)
		}
		if name != "tool_use" || keepToolUse {
			byName[name] = t
		}
	}
	return chatTemplates{byName, c.tokens}
}
