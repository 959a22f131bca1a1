package text

import (
	"fmt"
	"slices"

	"github.com/ardanlabs/jinja"

	"treepo/internal/text/template"
)

// A RenderedChat is a chat's prompt, which remembers the control tokens that users and tools wrote as text.
type RenderedChat struct {
	tokenizer *Tokenizer
	guarded   string
}

// Text returns the prompt as the template wrote it.
func (c RenderedChat) Text() string { return unguard(c.guarded) }

// Encode returns the prompt's ids. They differ from those of its text only where a user's message or a tool's
// result spells a control token, which stays text. A template writes BOS itself, so addSpecial is rarely wanted.
func (c RenderedChat) Encode(addSpecial bool) []int32 {
	return c.tokenizer.encode(c.guarded, addSpecial)
}

// RenderChat is [Tokenizer.Chat] for messages that were not written for this model. It adapts roles and tool calls to
// what the template understands, and refuses a message that the template would drop.
func (t *Tokenizer) RenderChat(messages []byte, o ChatOptions) (RenderedChat, error) {
	chat, err := parseMessages(messages)
	if err != nil {
		return RenderedChat{}, err
	}
	r, err := t.newRenderer(chat, o)
	if err != nil {
		return RenderedChat{}, err
	}
	guarded, err := t.guard(chat, r)
	return RenderedChat{t, guarded}, err
}

// EncodeChat returns the ids of [Tokenizer.RenderChat]'s prompt.
func (t *Tokenizer) EncodeChat(messages []byte, o ChatOptions) ([]int32, error) {
	rendered, err := t.RenderChat(messages, o)
	if err != nil {
		return nil, err
	}
	return rendered.Encode(false), nil
}

// ChatPrompt returns the text of [Tokenizer.RenderChat]'s prompt.
func (t *Tokenizer) ChatPrompt(messages []byte, o ChatOptions) (string, error) {
	rendered, err := t.RenderChat(messages, o)
	return rendered.Text(), err
}

// newRenderer returns a renderer for a chat, or for parts of it, with the tools of o.
func (t *Tokenizer) newRenderer(chat []jinja.Value, o ChatOptions) (renderer, error) {
	if o.Tools == nil && !slices.ContainsFunc(chat, hasCalls) {
		return t.chat.renderer(o, jinja.Undefined())
	}
	tools := jinja.Undefined()
	if o.Tools != nil {
		var err error
		tools, err = template.ParseJSON(o.Tools)
		if err != nil {
			return renderer{}, fmt.Errorf("tools: %w", err)
		}
	}
	a := t.abilities()
	r, err := a.templates.renderer(o, tools)
	r.strictIDs = a.strictIDs
	return r, err
}

// prompt renders a chat in the form that the template understands.
func (r renderer) prompt(chat []jinja.Value) (string, error) {
	chat, err := r.showAll(r.adaptArguments(r.adaptCalls(chat)))
	if err != nil {
		return "", err
	}
	return r.render(chat)
}
