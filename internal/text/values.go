package text

import "github.com/ardanlabs/jinja"

// A chat is rendered several times, in several forms, so these functions copy a value and never change it.

func newMessage(role, content string) jinja.Value {
	return withText(withText(jinja.NewDict(), "role", role), "content", content)
}

// member returns an undefined value unless object is a dict with that key.
func member(object jinja.Value, key string) jinja.Value {
	if !object.IsDict() {
		return jinja.Undefined()
	}
	return object.AsDict().Data[key]
}

// field returns a member that is a string, or else "".
func field(object jinja.Value, key string) string {
	if value := member(object, key); value.IsString() {
		return value.AsString()
	}
	return ""
}

// with returns a dict with one member set, or removed if the value is undefined.
func with(object jinja.Value, key string, value jinja.Value) jinja.Value {
	if !object.IsDict() {
		return object
	}
	out := jinja.NewDict()
	for _, k := range object.AsDict().Keys {
		if k != key || !value.IsUndefined() {
			out.AsDict().Set(k, object.AsDict().Data[k])
		}
	}
	if !value.IsUndefined() {
		out.AsDict().Set(key, value)
	}
	return out
}

func withText(object jinja.Value, key, text string) jinja.Value {
	return with(object, key, jinja.NewString(text))
}

// mapStrings returns a deep copy of v in which each string and each key has gone through f.
func mapStrings(v jinja.Value, f func(string) string) jinja.Value {
	out := v
	switch {
	case v.IsString():
		out = jinja.NewString(f(v.AsString()))
	case v.IsList():
		out = jinja.NewList(nil)
		for _, item := range v.AsList().Items {
			out.AsList().Append(mapStrings(item, f))
		}
	case v.IsDict():
		out = jinja.NewDict()
		for _, key := range v.AsDict().Keys {
			out.AsDict().Set(f(key), mapStrings(v.AsDict().Data[key], f))
		}
	}
	return out
}

// isInstruction reports whether a message is the operator's. "developer" is OpenAI's newer name for "system".
func isInstruction(message jinja.Value) bool {
	role := field(message, "role")
	return role == "system" || role == "developer"
}

func isUser(message jinja.Value) bool { return field(message, "role") == "user" }

func callsOf(message jinja.Value) []jinja.Value {
	if calls := member(message, "tool_calls"); calls.IsList() {
		return calls.AsList().Items
	}
	return nil
}

func hasCalls(message jinja.Value) bool { return len(callsOf(message)) > 0 }

// mapCalls returns a message in which each tool call has gone through f.
func mapCalls(message jinja.Value, f func(call jinja.Value) jinja.Value) jinja.Value {
	if !hasCalls(message) {
		return message
	}
	calls := jinja.NewList(nil)
	for _, call := range callsOf(message) {
		calls.AsList().Append(f(call))
	}
	return with(message, "tool_calls", calls)
}

// mapArguments returns a message in which the arguments of each tool call have gone through f.
func mapArguments(message jinja.Value, f func(arguments jinja.Value) jinja.Value) jinja.Value {
	edit := func(function jinja.Value) jinja.Value {
		return with(function, "arguments", f(member(function, "arguments")))
	}
	return mapCalls(message, func(call jinja.Value) jinja.Value {
		if function := member(call, "function"); function.IsDict() {
			return with(call, "function", edit(function))
		}
		return edit(call)
	})
}
