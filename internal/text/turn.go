package text

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

const openThought, closeThought = "<think>", "</think>"

// reasoningKeys are the names under which a message may hold its reasoning, apart from its content.
func reasoningKeys() []string { return []string{"reasoning_content", "thinking", "reasoning"} }

// encodeTurn returns the ids that the model would generate for an assistant's message after history. They always hold
// its reasoning, and whole says that they hold all of its answer. An error's text follows the words "message N".
func (t *Tokenizer) encodeTurn(r renderer, history []jinja.Value, turn jinja.Value) (_ []int32, whole bool, _ error) {
	if !member(turn, "function_call").IsUndefined() {
		return nil, false, errors.New("has a function_call, which no chat template reads; list it under tool_calls")
	}
	w := turnWriter{t: t, r: r, history: shortHistory(history)}
	var err error
	w.prompt, err = t.guard(w.history, r)
	if err != nil {
		w.history = history
		w.prompt, err = t.guard(history, r)
		if err != nil {
			return nil, false, fmt.Errorf("has no prompt: %w", err)
		}
	}
	text, whole, err := w.write(turn)
	switch {
	case err != nil:
	case text == "":
		err = errors.New("is left out by the chat template; correct that")
	case slices.ContainsFunc(callsOf(turn), func(call jinja.Value) bool {
		return !strings.Contains(text, field(call, "name")+field(member(call, "function"), "name"))
	}):
		err = errors.New("has a tool call that the chat template leaves out; give the row its tools")
	}
	lastLine := w.prompt[strings.LastIndex(strings.TrimRight(w.prompt, "\n"), "\n")+1:]
	return t.encodeAfter(lastLine, text), whole, err
}

// shortHistory returns the messages on which it depends how a turn is written: the instructions and the question.
func shortHistory(history []jinja.Value) []jinja.Value {
	if i := lastUser(history); i >= 0 {
		return append(opening(history), history[i])
	}
	return history
}

// A turnWriter writes assistant's turns that follow one generation prompt.
type turnWriter struct {
	t       *Tokenizer
	r       renderer
	history []jinja.Value
	prompt  string
}

func (w turnWriter) render(turn jinja.Value) (string, error) {
	text, err := w.t.guard(append(slices.Clip(w.history), turn), w.r.prompting(false))
	if err != nil {
		return "", fmt.Errorf("cannot be written: %w", err)
	}
	return text, nil
}

// write takes the template's own text for the turn if that follows the prompt and has the turn's reasoning.
// Many templates write only past turns, and cut the reasoning off those; then it is put back.
func (w turnWriter) write(turn jinja.Value) (text string, whole bool, err error) {
	m, err := splitTurn(turn)
	if err != nil {
		return "", false, err
	}
	full, err := w.render(turn)
	if err != nil {
		return "", false, err
	}
	header, openedBy, closed := cutThoughtOpening(w.prompt)
	own, follows := strings.CutPrefix(full, w.prompt)
	if m.unclosed && (openedBy != "" && !closed || !strings.HasPrefix(strings.TrimSpace(own), m.answer())) {
		return "", false, errors.New("opens <think> and never closes it; add " + closeThought + " and an answer")
	}
	bare := full
	if m.reasons() {
		bare, err = w.render(m.bare)
		if err != nil {
			return "", false, err
		}
	}
	// Some templates take no thought from the content, and write an empty one of their own before it.
	addsThought := m.reasoning == "" && strings.Count(own, closeThought) > strings.Count(m.inline, closeThought)
	keepsReasoning := bare != full && !addsThought && holdsInOrder(own, m.reasoning+closeThought+m.inline)
	if follows && (keepsReasoning || !m.reasons()) {
		return own, holdsInOrder(own, m.answer()), nil
	}

	body, follows := strings.CutPrefix(bare, header)
	if rest, isThought := cutEmptyThought(body); isThought {
		body = rest
	}
	switch {
	case !follows:
		return "", false, errors.New("is not written by the chat template after its generation prompt; " +
			"check enable_thinking")
	case closed && m.reasons():
		return "", false, errors.New("has reasoning, but its prompt turns thinking off; " +
			"set enable_thinking to true, or remove the reasoning")
	case m.reasoning != "" && !w.t.abilities().Thinks && openedBy == "":
		return "", false, errors.New("has reasoning in a field that the chat template does not show; " +
			"move it into the content, or remove the field")
	case !closed:
		body = m.thought(openedBy) + body
	}
	return body, holdsInOrder(body, m.answer()), nil
}

// A splitMessage is an assistant's message, with its reasoning set apart.
type splitMessage struct {
	reasoning string      // from a field of its own
	inline    string      // the content up to the answer, if a thought ends in it
	unclosed  bool        // the content opens a thought, and never closes it
	bare      jinja.Value // the message with neither
}

func splitTurn(turn jinja.Value) (m splitMessage, err error) {
	m.bare = turn
	for _, key := range reasoningKeys() {
		if value := member(turn, key); !value.IsString() && value.IsTruthy() {
			return m, fmt.Errorf("has a field %s that is not a string; give its reasoning as text", key)
		}
		m.reasoning = cmp.Or(m.reasoning, strings.TrimSpace(field(turn, key)))
		m.bare = with(m.bare, key, jinja.Undefined())
	}
	content := field(turn, "content")
	if end := strings.LastIndex(content, closeThought); end >= 0 {
		answer := strings.TrimLeftFunc(content[end+len(closeThought):], unicode.IsSpace)
		m.inline, m.bare = content[:len(content)-len(answer)], withText(m.bare, "content", answer)
	} else {
		m.unclosed = strings.HasPrefix(strings.TrimSpace(content), openThought)
	}
	return m, nil
}

func (m splitMessage) answer() string { return strings.TrimSpace(field(m.bare, "content")) }

func (m splitMessage) reasons() bool { return m.reasoning != "" || len(thoughtParts(m.inline)) > 0 }

// thought returns what the model writes before its answer. openedBy is the end of a prompt that opens the thought.
func (m splitMessage) thought(openedBy string) string {
	text := m.inline
	if m.reasoning != "" || text == "" && openedBy != "" {
		text = openThought + "\n" + m.reasoning + "\n" + closeThought + "\n\n" + text
	}
	rest, opens := strings.CutPrefix(strings.TrimLeftFunc(text, unicode.IsSpace), openThought)
	switch {
	case openedBy != "" && opens:
		return strings.TrimPrefix(rest, openedBy[len(openThought):])
	case openedBy == "" && text != "" && !strings.Contains(text, openThought):
		return openThought + text
	}
	return text
}

// cutThoughtOpening parts a generation prompt from the thought that it opens, or that it opens and closes at once.
func cutThoughtOpening(prompt string) (header, opening string, closed bool) {
	at := strings.LastIndex(prompt, openThought)
	if at < 0 {
		return prompt, "", false
	}
	switch strings.TrimSpace(prompt[at+len(openThought):]) {
	case "":
		return prompt[:at], prompt[at:], false
	case closeThought:
		return prompt[:at], prompt[at:], true
	}
	return prompt, "", false
}

func cutEmptyThought(text string) (rest string, found bool) {
	rest, opens := strings.CutPrefix(strings.TrimLeftFunc(text, unicode.IsSpace), openThought)
	rest, closes := strings.CutPrefix(strings.TrimLeftFunc(rest, unicode.IsSpace), closeThought)
	return strings.TrimLeft(rest, "\n"), opens && closes
}

// thoughtParts returns the texts around the tags of thoughts, without the white space that templates change.
func thoughtParts(text string) (parts []string) {
	for part := range strings.SplitSeq(strings.ReplaceAll(text, openThought, closeThought), closeThought) {
		part = strings.TrimSpace(part)
		if part != "" {
			parts = append(parts, part)
		}
	}
	return parts
}

func holdsInOrder(written, text string) bool {
	for _, part := range thoughtParts(text) {
		var found bool
		_, written, found = strings.Cut(written, part)
		if !found {
			return false
		}
	}
	return true
}
