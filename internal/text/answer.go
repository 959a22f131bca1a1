package text

import (
	"cmp"
	"slices"
	"strings"

	"treepo/internal/text/toolcall"
)

// ParserOptions say which tool calls and reasoning to parse in a chat's responses.
type ParserOptions struct {
	Tools  []toolcall.Tool // with none, no calls are read
	Format toolcall.Format // of the calls; empty is the chat template's

	// Reasoning separates a thinking model's reasoning from its content even when there are no tools.
	Reasoning bool
	// AssumeThinking separates reasoning even if the chat template has no <think> tags.
	AssumeThinking bool
	// Prefill is the start of the assistant's message, if the prompt ends inside it (continue_final_message).
	Prefill string
}

// AnswerParser returns a parser for the answers to a prompt. Serving and training both get theirs here, so that
// they read a turn alike.
func (t *Tokenizer) AnswerParser(prompt []int32, o ParserOptions) (p toolcall.Parser) {
	a := t.abilities()
	if len(o.Tools) > 0 {
		p.Format, p.Tools = cmp.Or(o.Format, a.Format), o.Tools
	}
	end := t.Decode(prompt[max(0, len(prompt)-len(o.Prefill)-promptEndTokens):], false)
	if o.AssumeThinking || a.Thinks && (o.Reasoning || len(o.Tools) > 0) {
		p.Reasoning = toolcall.ReasoningAfter(end, o.Prefill)
	}
	p.Prefill = o.Prefill
	if !strings.HasSuffix(end, o.Prefill) { // the template has trimmed it
		p.Prefill = strings.TrimSpace(o.Prefill)
	}
	return p
}

// promptEndTokens is enough to hold a tag of reasoning and the white space after it, at one token for each byte.
const promptEndTokens = 16

// AnswerText returns the text that a parser reads for an answer's ids, which is the text of a chat response.
// It leaves out the ids of eos and all special tokens, except the tags of reasoning and of calls.
func (t *Tokenizer) AnswerText(ids, eos []int32) string {
	decoder := t.NewDecoder(true, true).KeepingTags()
	var text []byte
	for _, id := range ids {
		if !slices.Contains(eos, id) {
			text = decoder.Append(text, id)
		}
	}
	return string(decoder.Flush(text))
}
