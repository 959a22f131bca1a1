package text

import (
	"errors"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
	"github.com/tidwall/gjson"
)

// ErrNotAppendable says that a chat cannot be continued by adding ids, and has to be rendered anew.
var ErrNotAppendable = errors.New("the model's chat template moves a later system message to the start of " +
	"the chat; put it before the first user message, or send it as a user message")

// EncodeContinuation returns the ids to append after a sampled assistant turn: what the template writes for the
// messages in more, and the generation prompt. So the sampled turn is never tokenized again (token-in, token-out).
//
// chat is the messages so far, ending in that turn; if the last is not the assistant's, a plain turn is assumed after
// it. chat is nil if the prompt was not made from messages. last is the turn's last id, and eos the ids that end a
// turn.
func (t *Tokenizer) EncodeContinuation(last int32, eos []int32, chat, more []byte, o ChatOptions) ([]int32, error) {
	var lists [2][]jinja.Value
	for i, messages := range [][]byte{chat, more} {
		if messages == nil || gjson.GetBytes(messages, "#").Raw == "0" {
			continue
		}
		var err error
		lists[i], err = parseMessages(messages)
		if err != nil {
			return nil, err
		}
	}
	history := lists[0]
	if len(history) == 0 || field(history[0], "role") == "assistant" && len(history) == 1 {
		history = slices.Insert(history, 0, newMessage("user", "a"))
	}
	if field(history[len(history)-1], "role") != "assistant" {
		history = append(history, newMessage("assistant", ""))
	}
	o.AddGenerationPrompt, o.ContinueFinalMessage = true, false
	r, err := t.newRenderer(slices.Concat(history, lists[1]), o)
	if err != nil {
		return nil, err
	}
	return t.continuation(r, last, eos, history, lists[1])
}

// continuation renders the chat with a mark in place of the turn's text, and encodes what follows the mark.
func (t *Tokenizer) continuation(r renderer, last int32, eos []int32, history, more []jinja.Value) ([]int32, error) {
	mark := newMark()
	after := func(r renderer, chat ...jinja.Value) ([]int32, error) {
		prompt, err := t.guard(chat, r)
		if err != nil {
			return nil, err
		}
		at := strings.LastIndex(prompt, mark)
		if at < 0 {
			return nil, errors.New("the model's chat template leaves out the assistant's turns; correct it")
		}
		rest := prompt[at+len(mark):]
		for _, message := range more {
			if len(chat) > 2 && isInstruction(message) &&
				!strings.Contains(rest, strings.TrimSpace(field(message, "content"))) {
				return nil, ErrNotAppendable
			}
		}
		return t.encodeAfter("0", rest), nil
	}
	isEOS := func(id int32) bool { return slices.Contains(eos, id) }
	turn := newMessage("assistant", mark)
	closing, err := after(r.prompting(false), newMessage("user", "a"), turn)
	if err != nil {
		return nil, err
	}
	endsInEOS := slices.ContainsFunc(closing, isEOS)
	// Templates check results against their calls, so the calls stay if an EOS shows where they end.
	earlier, sampled := history[:len(history)-1], history[len(history)-1]
	keepsCalls := endsInEOS && hasCalls(sampled)
	if keepsCalls {
		turn = mapArguments(with(turn, "tool_calls", member(sampled, "tool_calls")),
			func(jinja.Value) jinja.Value { return jinja.NewString(`{"` + mark + `": 1}`) })
	}
	ids, err := after(r.prompting(true), slices.Concat(earlier, []jinja.Value{turn}, more)...)
	if err != nil {
		// A template may refuse what its model has written, as Llama's does two calls in a turn.
		keepsCalls, turn = false, newMessage("assistant", mark)
		ids, err = after(r.prompting(true), slices.Concat(shortHistory(earlier), []jinja.Value{turn}, more)...)
	}
	switch end := slices.IndexFunc(ids, isEOS); {
	case isEOS(last) && (endsInEOS || end == 0):
		ids = ids[end+1:]
	case keepsCalls:
		ids = ids[max(end, 0):]
	}
	return ids, err
}

// encodeAfter returns the ids of a guarded text that follows another. Encoded alone, it would get the space that
// SentencePiece puts at the start of a text.
func (t *Tokenizer) encodeAfter(before, guarded string) []int32 {
	head, all := t.encode(before, false), t.encode(before+guarded, false)
	if len(all) >= len(head) && slices.Equal(all[:len(head)], head) {
		return all[len(head):]
	}
	return t.encode(guarded, false)
}
