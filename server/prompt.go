package server

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	"treepo/internal/text"

	"github.com/tidwall/gjson"

	"treepo/engine"
	"treepo/sampling"
)

// encode gives each text its ids, and cuts each prompt as the request says. It stops at a prompt that is
// longer than the context, since the engine will refuse the batch anyway.
func (s *Server) encode(batch prompts, f textFields) error {
	if batch == nil {
		return sampling.Invalid("prompt", "is missing; give a text or a list of token ids")
	}
	keep := f.TruncatePromptTokens
	if keep != nil && *keep < 1 {
		return sampling.Invalid("truncate_prompt_tokens", "is %d; use 1 or more, or leave it out", *keep)
	}
	for i := range batch {
		p := &batch[i]
		if p.text != nil {
			if err := s.checkText("prompt", len(*p.text)); err != nil {
				return err
			}
			p.ids = s.engine.Encode(*p.text, valueOr(f.AddSpecialTokens, true))
		}
		if keep != nil && len(p.ids) > *keep {
			*p = prompt{ids: slices.Clone(p.ids[len(p.ids)-*keep:])}
		}
		if len(p.ids) > s.engine.Info().MaxModelLen {
			break
		}
	}
	return nil
}

// readChat returns the messages in the form that templates expect, and how to render them.
func (s *Server) readChat(chat chatFields) (plain []byte, o engine.ChatOptions, err error) {
	if chat.Messages == nil {
		return nil, o, sampling.Invalid("messages", `is missing; `+
			`give a list such as [{"role": "user", "content": "Hello"}]`)
	}
	o.AddGenerationPrompt = valueOr(chat.AddGenerationPrompt, !chat.ContinueFinalMessage)
	o.ContinueFinalMessage = chat.ContinueFinalMessage
	if o.AddGenerationPrompt && o.ContinueFinalMessage {
		return nil, o, sampling.Invalid("continue_final_message", "and add_generation_prompt are both true; "+
			"set one of them")
	}
	if err := cmp.Or(s.checkText("messages", len(chat.Messages)), s.checkText("tools", len(chat.Tools)),
		s.checkText("chat_template_kwargs", len(chat.ChatTemplateKwargs))); err != nil {
		return nil, o, err
	}
	plain, err = text.PlainMessages(chat.Messages)
	if err != nil {
		return nil, o, sampling.Invalid("messages", "cannot be read: %v", err)
	}
	o.Variables = chat.variables()
	_, o.Tools, err = chat.tools()
	return plain, o, err
}

// encodeChat returns a batch of one prompt, made by the model's chat template.
func (s *Server) encodeChat(chat chatFields, f textFields) (prompts, error) {
	plain, o, err := s.readChat(chat)
	if err != nil {
		return nil, err
	}
	rendered, err := text.From(s.engine).RenderChat(plain, text.ChatOptions(o))
	if _, ok := errors.AsType[*sampling.FieldError](err); ok {
		return nil, err
	}
	if err != nil {
		return nil, sampling.Invalid("messages", "cannot be made into a prompt: %v", err)
	}
	if err := s.checkText("prompt", len(rendered.Text())); err != nil {
		return nil, err
	}
	// The template has written the special tokens; the tokenizer would add a second BOS.
	batch := prompts{{ids: rendered.Encode(valueOr(f.AddSpecialTokens, false))}}
	return batch, s.encode(batch, f)
}

// encodeEither serves the routes that take a prompt or a chat.
func (s *Server) encodeEither(batch prompts, chat chatFields, f textFields) (prompts, error) {
	needsMessages := func(field string) error {
		return sampling.Invalid(field, "needs messages; send them in place of prompt, or remove it")
	}
	switch {
	case chat.Messages != nil && batch != nil:
		return nil, sampling.Invalid("prompt", "and messages are both given; send one of them")
	case chat.Messages != nil:
		return s.encodeChat(chat, f)
	case batch == nil:
		return nil, sampling.Invalid("prompt", "is missing; give a prompt, or messages")
	case chat.ContinueFinalMessage:
		return nil, needsMessages("continue_final_message")
	case len(chat.ChatTemplateKwargs) > len("{}"):
		return nil, needsMessages("chat_template_kwargs")
	case chat.Tools != nil && gjson.GetBytes(chat.Tools, "@ugly").Raw != "[]":
		return nil, needsMessages("tools")
	case chat.ReasoningEffort != "":
		return nil, needsMessages("reasoning_effort")
	}
	return batch, s.encode(batch, f)
}

// variables returns the chat template's variables, as a JSON object, or nil.
func (f chatFields) variables() []byte {
	const name = "reasoning_effort"
	if f.ReasoningEffort == "" || gjson.GetBytes(f.ChatTemplateKwargs, name).Exists() {
		return f.ChatTemplateKwargs
	}
	all := map[string]json.RawMessage{}
	_ = json.Unmarshal(f.ChatTemplateKwargs, &all) // it is an object, or absent
	all[name], _ = json.Marshal(f.ReasoningEffort)
	joined, _ := json.Marshal(all)
	return joined
}

func (p prompts) ids() [][]int32 {
	ids := make([][]int32, len(p))
	for i := range p {
		ids[i] = p[i].ids
	}
	return ids
}

func valueOr[T any](p *T, absent T) T {
	if p == nil {
		return absent
	}
	return *p
}
