package text

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"

	"treepo/internal/text/template"
	"treepo/internal/text/toolcall"
)

// adaptCalls drops empty lists of tool calls, since templates test whether that key is there. It also gives
// calls and their results ids that the template accepts.
func (r renderer) adaptCalls(chat []jinja.Value) []jinja.Value {
	chat = slices.Clone(chat)
	var unanswered []string // the ids of the latest calls, for results that name none
	for i, message := range chat {
		switch {
		case member(message, "tool_calls").IsList() && !hasCalls(message):
			chat[i] = with(message, "tool_calls", jinja.Undefined())
		case !r.strictIDs:
		case hasCalls(message):
			unanswered = nil
			chat[i] = mapCalls(message, func(call jinja.Value) jinja.Value {
				id := strictID(field(call, "id"), i, len(unanswered))
				unanswered = append(unanswered, id)
				return withText(call, "id", id)
			})
		case field(message, "role") == "tool":
			id := field(message, "tool_call_id")
			if len(unanswered) > 0 {
				id = cmp.Or(id, unanswered[0])
				unanswered = unanswered[1:]
			}
			chat[i] = withText(message, "tool_call_id", strictID(id, i, 0))
		}
	}
	return chat
}

// strictID returns a call id of nine characters, as Mistral's templates require: id itself if it fits, or else a hash
// of id or, if that is empty, of the call's place in the chat.
func strictID(id string, message, call int) string {
	if len(id) == 9 && len([]rune(id)) == 9 {
		return id
	}
	if id == "" {
		id = fmt.Sprint(message, call)
	}
	hash := fnv.New64a()
	hash.Write([]byte(id))
	return toolcall.Mistral.CallID(hash.Sum64())
}

// adaptArguments parses tool-call arguments that are JSON strings into objects, unless the template prints such strings
// verbatim.
func (r renderer) adaptArguments(chat []jinja.Value) []jinja.Value {
	const sample = `{"a": "` + probe + `"}`
	first := slices.IndexFunc(chat, hasCalls)
	if first < 0 {
		return chat
	}
	r.openEnded = false
	call := mapArguments(chat[first], func(jinja.Value) jinja.Value { return jinja.NewString(sample) })
	// A template that fails on text wants an object.
	if prompt, _ := r.render([]jinja.Value{newMessage("user", "a"), call}); strings.Contains(prompt, sample) {
		return chat
	}
	chat = slices.Clone(chat)
	for i, message := range chat {
		chat[i] = mapArguments(message, argumentsAsObject)
	}
	return chat
}

// argumentsAsObject leaves alone what is not a JSON object, as a model may have written that.
func argumentsAsObject(arguments jinja.Value) jinja.Value {
	if !arguments.IsString() {
		return arguments
	}
	if strings.TrimSpace(arguments.AsString()) == "" {
		return jinja.NewDict()
	}
	if object, err := template.ParseJSON([]byte(arguments.AsString())); err == nil && object.IsDict() {
		return object
	}
	return arguments
}
