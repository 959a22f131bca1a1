package text

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ardanlabs/jinja"
)

// A Demonstration is a chat for supervised fine-tuning, tokenized turn by turn as it would be during sampling.
type Demonstration struct {
	// Parts alternate between context and the assistant's turns: the prompt, the first turn, the next context, and so
	// on.
	Parts [][]int32
	// Mismatch says how the parts differ from the chat as the template or the data has it. It is usually empty.
	Mismatch string
}

// Turns returns a chat as a demonstration. eos are the ids that end a turn.
func (t *Tokenizer) Turns(messages []byte, eos []int32, o ChatOptions) (d Demonstration, err error) {
	chat, err := parseMessages(messages)
	if err != nil {
		return d, err
	}
	o.AddGenerationPrompt, o.ContinueFinalMessage = true, false
	r, err := t.newRenderer(chat, o)
	if err != nil {
		return d, err
	}
	chat = r.adaptCalls(chat) // once, so that every rendering shows the same ids
	after := 0                // the index after the assistant's latest turn
	for i, message := range chat {
		if field(message, "role") != "assistant" {
			continue
		} else if i == 0 {
			return d, errors.New("the chat starts with the assistant; put a user's message first")
		}
		lead, err := t.lead(r, d.Parts, eos, chat[:after], chat[after:i])
		if err != nil {
			return d, err
		}
		own, whole, err := t.encodeTurn(r, chat[:i], message)
		if err != nil {
			return d, fmt.Errorf("message %d %w", i, err)
		}
		if !whole {
			d.Mismatch = fmt.Sprintf("the chat template leaves out or rewrites the text of message %d, "+
				"as some do beside tool calls", i)
		}
		// Some templates open another turn whether or not they are asked to.
		end := turnEndAt(own, eos) + 1
		if slices.ContainsFunc(own[end:], func(id int32) bool { return t.controls.ids[id] }) {
			own = own[:end]
		}
		d.Parts, after = append(d.Parts, lead, own), i+1
	}
	if d.Parts == nil {
		return d, errors.New("the chat has no turn of the assistant, so there is nothing to learn; add one")
	}
	if len(d.Parts) == 2 {
		return d, nil
	}
	prompt, err := t.guard(chat[:after-1], r)
	// The texts are compared, as BPE may join the end of a prompt to the start of a turn, which no model can.
	if t.Decode(t.encode(prompt, false), false) != t.Decode(slices.Concat(d.Parts[:len(d.Parts)-1]...), false) {
		d.Mismatch = "the chat has other ids turn by turn than as a whole, as when a template drops earlier reasoning"
	}
	return d, err
}

// longHistory is the most messages that are rendered again for each turn, so that time stays linear in the
// length of a chat. If a template needs more of them, the chat has a Mismatch.
const longHistory = 32

// lead returns the ids between the parts of a history and the assistant's turn after more messages.
func (t *Tokenizer) lead(r renderer, parts [][]int32, eos []int32, history, more []jinja.Value) ([]int32, error) {
	if parts == nil {
		prompt, err := t.guard(more, r)
		return t.encode(prompt, false), err
	}
	// The last turn has what follows its EOS, such as a newline.
	turn := parts[len(parts)-1]
	end := turnEndAt(turn, eos)
	if last := len(history) - 1; last > longHistory {
		history = append(slices.Clip(shortHistory(history[:last])), history[last])
	}
	ids, err := t.continuation(r, turn[end], eos, history, more)
	return ids[min(len(ids), len(turn)-1-end):], err
}

// turnEndAt returns the index of a turn's last EOS, or failing that of its last id.
func turnEndAt(turn, eos []int32) int {
	for i, id := range slices.Backward(turn) {
		if slices.Contains(eos, id) {
			return i
		}
	}
	return len(turn) - 1
}
