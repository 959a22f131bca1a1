package text

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Turns returns a chat's ids as its model would meet them, turn by turn, in parts: the prompt, the assistant's
// first turn, what leads to its second, and so on. whole says that the chat, rendered at once,
// starts with the same ids.
func (t *Tokenizer) Turns(messages []byte, eos []int32, o ChatOptions) (parts [][]int32, whole bool, err error) {
	var chat []string
	for _, m := range gjson.ParseBytes(messages).Array() {
		chat = append(chat, m.Raw)
	}
	list := func(chat ...string) []byte { return []byte("[" + strings.Join(chat, ",") + "]") }
	render := func(prompting bool, chat ...string) (string, error) {
		o.AddGenerationPrompt = prompting
		return t.ChatPrompt(list(chat...), o)
	}
	after := 0 // the last assistant's turn
	for i, message := range chat {
		if gjson.Get(message, "role").Str != "assistant" {
			continue
		} else if i == 0 {
			return nil, false, errors.New("the chat starts with the assistant; put a user's message first")
		}
		// A turn is written alike after any history, so a short one will do.
		const user = `{"role": "user", "content": "a"}`
		before, errBefore := render(true, user)
		with, errWith := render(false, user, message)
		own, follows := strings.CutPrefix(with, before)
		lead, errLead := t.lead(parts, eos, list(chat[after:i]...), o)
		if err := errors.Join(errBefore, errWith, errLead); err != nil {
			return nil, false, err
		}
		if !follows || own == "" {
			return nil, false, fmt.Errorf("the chat template does not write message %d after its generation prompt; "+
				"check enable_thinking", i)
		}
		parts, after = append(parts, lead, t.Encode(own, false)), i+1
	}
	if parts == nil {
		return nil, false, errors.New("the chat has no turn of the assistant, so there is nothing to learn; add one")
	}
	text, err := render(false, chat...)
	all, joined := t.Encode(text, false), slices.Concat(parts...)
	return parts, slices.Equal(all[:min(len(all), len(joined))], joined), err
}

// lead returns the ids between some parts and the assistant's next turn.
func (t *Tokenizer) lead(parts [][]int32, eos []int32, messages []byte, o ChatOptions) ([]int32, error) {
	if parts == nil {
		o.AddGenerationPrompt = true
		prompt, err := t.ChatPrompt(messages, o)
		return t.Encode(prompt, false), err
	}
	// The last turn has what follows its EOS, such as a newline.
	turn, end := parts[len(parts)-1], 0
	for i, id := range turn {
		if slices.Contains(eos, id) || i == len(turn)-1 && end == 0 {
			end = i
		}
	}
	ids, err := t.Continuation(turn[end], eos, messages, o)
	return ids[min(len(ids), len(turn)-1-end):], err
}
