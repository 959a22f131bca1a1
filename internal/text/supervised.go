package text

import (
	"errors"
	"fmt"
	"slices"

	"github.com/ardanlabs/jinja"
)

// A Demonstration is a chat's ids as its model would meet them, turn by turn.
type Demonstration struct {
	// Parts are the prompt, the assistant's first turn, what leads to its second, and so on.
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
		d.Mismatch = "turn by turn the chat has other ids than as a whole, as when a template drops earlier reasoning"
	}
	return d, err
}

// lead returns the ids between the parts of a history and the assistant's turn after more messages.
func (t *Tokenizer) lead(r renderer, parts [][]int32, eos []int32, history, more []jinja.Value) ([]int32, error) {
	if parts == nil {
		prompt, err := t.guard(more, r)
		return t.encode(prompt, false), err
	}
	// The last turn has what follows its EOS, such as a newline.
	turn := parts[len(parts)-1]
	end := len(turn) - 1
	for i, id := range turn {
		if slices.Contains(eos, id) {
			end = i
		}
	}
	ids, err := t.continuation(r, turn[end], eos, history, more)
	return ids[min(len(ids), len(turn)-1-end):], err
}
