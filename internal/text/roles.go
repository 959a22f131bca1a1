package text

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"
)

// showAll returns the least changed form of a chat in which the template prints every message. Templates differ in
// whether they know the developer role, a second system message, or any system message.
func (r renderer) showAll(chat []jinja.Value) ([]jinja.Value, error) {
	if !slices.ContainsFunc(chat, mayBeLost) {
		return chat, nil
	}
	forms := [][]jinja.Value{chat}
	if slices.ContainsFunc(chat, isInstruction) {
		renamed := asSystem(chat)
		forms = append(forms, renamed, mergeOpening(renamed))
	}
	var refusal error
	shows := func(form []jinja.Value) bool {
		lost, err := r.lostMessage(form)
		if err == nil && lost >= 0 {
			refusal = leftOut(chat, lost+len(chat)-len(form))
		}
		return err == nil && lost < 0
	}
	if i := slices.IndexFunc(forms, shows); i >= 0 {
		return forms[i], nil
	}
	merged := forms[len(forms)-1]
	if folded := r.foldOpening(merged); folded != nil && shows(folded) {
		return folded, nil
	}
	return merged, refusal // with no refusal the template fails on every form, and will say why
}

func mayBeLost(message jinja.Value) bool {
	role := field(message, "role")
	return role != "user" && role != "assistant" && strings.TrimSpace(field(message, "content")) != ""
}

// lostMessage returns the index of the last message that the template leaves out, or -1.
func (r renderer) lostMessage(chat []jinja.Value) (int, error) {
	mark, marked := newMark(), slices.Clone(chat)
	for i, message := range chat {
		if mayBeLost(message) {
			marked[i] = withText(message, "content", field(message, "content")+mark+strconv.Itoa(i)+mark)
		}
	}
	r.openEnded = false
	prompt, err := r.render(marked)
	shown := map[string]bool{}
	for i, part := range strings.Split(prompt, mark) {
		if i%2 == 1 {
			shown[part] = true
		}
	}
	for i, message := range slices.Backward(chat) {
		if mayBeLost(message) && !shown[strconv.Itoa(i)] {
			return i, err
		}
	}
	return -1, err
}

func leftOut(chat []jinja.Value, i int) error {
	role := field(chat[i], "role")
	if isInstruction(chat[i]) {
		return fmt.Errorf("messages[%d] is a %s message, which the model's chat template leaves out at that place; "+
			"put it before the first user message, or send it as a user message", i, role)
	}
	return fmt.Errorf("messages[%d] has the role %.40q, which the model's chat template leaves out; "+
		"use one that it knows, such as user", i, role)
}

func asSystem(chat []jinja.Value) []jinja.Value {
	chat = slices.Clone(chat)
	for i, message := range chat {
		if isInstruction(message) {
			chat[i] = withText(message, "role", "system")
		}
	}
	return chat
}

// opening returns the system and developer messages that a chat starts with, as long as their content is a string.
func opening(chat []jinja.Value) []jinja.Value {
	n := 0
	for n < len(chat) && isInstruction(chat[n]) && member(chat[n], "content").IsString() {
		n++
	}
	return chat[:n:n]
}

// joinContents puts an empty line between the texts of messages, as vLLM does.
func joinContents(messages ...jinja.Value) string {
	var texts []string
	for _, message := range messages {
		if text := field(message, "content"); text != "" {
			texts = append(texts, text)
		}
	}
	return strings.Join(texts, "\n\n")
}

// mergeOpening makes one message of the instructions that open a chat.
func mergeOpening(chat []jinja.Value) []jinja.Value {
	first := opening(chat)
	if len(first) < 2 {
		return chat
	}
	return append([]jinja.Value{withText(first[0], "content", joinContents(first...))}, chat[len(first):]...)
}

// foldOpening moves the one instruction that opens a chat into a user's message. It returns nil if it cannot.
func (r renderer) foldOpening(chat []jinja.Value) []jinja.Value {
	into := slices.IndexFunc(chat, isUser)
	if len(opening(chat)) == 0 || into < 0 {
		return nil
	}
	// Mistral's templates put it into the last user's message, but only if that ends the chat.
	if lost, err := r.lostMessage([]jinja.Value{chat[0], chat[into]}); err == nil && lost < 0 {
		into = lastUser(chat)
	}
	if !member(chat[into], "content").IsString() {
		return nil
	}
	folded := slices.Clone(chat)
	folded[into] = withText(chat[into], "content", joinContents(chat[0], chat[into]))
	return folded[1:]
}

// lastUser returns the index of the last user's message, or -1.
func lastUser(chat []jinja.Value) int {
	i := len(chat) - 1
	for i >= 0 && !isUser(chat[i]) {
		i--
	}
	return i
}
