package text

import (
	"fmt"
	"strings"

	"github.com/ardanlabs/jinja"

	"treepo/internal/text/template"
)

// probe is a text whose fate in a template shows what that does with a message.
const probe = "TEMPLATE_PROBE"

// ChatPrompt is [Tokenizer.Chat] for messages that were not written for this model. It gives the
// template the forms that it understands, and refuses a message that the template would drop.
func (t *Tokenizer) ChatPrompt(messages []byte, o ChatOptions) (_ string, err error) {
	if o.Tools != nil {
		messages, o, err = t.withTools(messages, o)
		if err != nil {
			return "", err
		}
	}
	chat, err := t.adapt(messages, o)
	if err != nil {
		return "", err
	}
	if editArguments(chat, jinja.NewString) && !t.joinsArguments(messages, o) {
		editArguments(chat, argumentsAsObject)
	}
	return t.render(chat, o)
}

// adapt gives each message a role that the template shows, and drops empty lists of tool calls:
// templates test whether that key is there.
func (t *Tokenizer) adapt(messages []byte, o ChatOptions) ([]jinja.Value, error) {
	chat, err := parseMessages(messages)
	roles := map[string]string{"user": "user", "assistant": "assistant"}
	for i, value := range chat {
		message := value.AsDict()
		if given := message.Data["role"]; given.IsString() {
			role := given.AsString()
			if roles[role] == "" {
				roles[role], err = t.roleFor(role, o)
				if err != nil {
					return nil, fmt.Errorf("messages[%d] %w", i, err)
				}
			}
			message.Set("role", jinja.NewString(roles[role]))
		}
		if calls := message.Data["tool_calls"]; calls.IsList() && calls.AsList().Len() == 0 {
			message.Set("tool_calls", jinja.None())
			chat[i] = tidyMessage(message)
		}
	}
	return chat, err
}

// roleFor returns the role under which the template shows a message of the given one.
func (t *Tokenizer) roleFor(role string, o ChatOptions) (string, error) {
	message := func(role, content string) jinja.Value {
		m := jinja.NewDict()
		m.AsDict().Set("role", jinja.NewString(role))
		m.AsDict().Set("content", jinja.NewString(content))
		return m
	}
	o.ContinueFinalMessage = false
	first, errFirst := t.render([]jinja.Value{message(role, probe), message("user", "a")}, o)
	if strings.Contains(first, probe) {
		return role, nil
	}
	if role == "developer" { // OpenAI's newer name
		return t.roleFor("system", o)
	}
	// A template that fails here may want a fuller chat, and speaks for itself on the real one.
	last, errLast := t.render([]jinja.Value{message("user", "a"), message("assistant", "b"), message(role, probe)}, o)
	if errFirst == nil && errLast == nil && !strings.Contains(last, probe) {
		return "", fmt.Errorf("has the role %.40q, which the model's chat template leaves out; "+
			"use one that it knows, such as user", role)
	}
	return role, nil
}

// joinsArguments reports whether the template takes a tool call's arguments as text, and shows that as it is.
func (t *Tokenizer) joinsArguments(messages []byte, o ChatOptions) bool {
	const arguments = `{"a": "` + probe + `"}`
	chat, _ := t.adapt(messages, o) // a copy of what has been adapted before
	editArguments(chat, func(string) jinja.Value { return jinja.NewString(arguments) })
	prompt, _ := t.render(chat, o) // one that fails on text wants an object
	return strings.Contains(prompt, arguments)
}

// editArguments replaces the arguments of each tool call that has them as text, and reports whether any has.
func editArguments(chat []jinja.Value, edit func(text string) jinja.Value) (found bool) {
	for _, message := range chat {
		calls := message.AsDict().Data["tool_calls"]
		if !calls.IsList() {
			continue
		}
		for _, call := range calls.AsList().Items {
			if call.IsDict() && call.AsDict().Data["function"].IsDict() {
				call = call.AsDict().Data["function"]
			}
			if call.IsDict() && call.AsDict().Data["arguments"].IsString() {
				call.AsDict().Set("arguments", edit(call.AsDict().Data["arguments"].AsString()))
				found = true
			}
		}
	}
	return found
}

// argumentsAsObject leaves alone what is not a JSON object, as a model may have written that.
func argumentsAsObject(text string) jinja.Value {
	if strings.TrimSpace(text) == "" {
		return jinja.NewDict()
	}
	if object, err := template.ParseJSON([]byte(text)); err == nil && object.IsDict() {
		return object
	}
	return jinja.NewString(text)
}
