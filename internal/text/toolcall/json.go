package toolcall

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// readJSON reads one object or list. A text that ends inside of it is invalid to its end.
func readJSON(c *cursor) (gjson.Result, result) {
	if !c.sees("{", "[") {
		return gjson.Result{}, malformed
	}
	var raw json.RawMessage
	switch err := json.NewDecoder(strings.NewReader(c.rest())).Decode(&raw); {
	case errors.Is(err, io.ErrUnexpectedEOF):
		c.at = len(c.text)
		c.atEnd()
		return gjson.Result{}, invalid
	case err != nil:
		return gjson.Result{}, malformed
	}
	c.at += len(raw)
	return gjson.ParseBytes(raw), parsed
}

// readJSONCalls reads one call, or a list of calls.
func readJSONCalls(c *cursor) (calls []Call, _ result) {
	value, r := readJSON(c)
	if r != parsed {
		return nil, r
	}
	for _, item := range value.Array() {
		call, ok := callOf(item)
		if !ok {
			return nil, invalid
		}
		calls = append(calls, call)
	}
	return calls, parsed
}

// callOf refuses an object with a key that a call does not have: that is an argument in the wrong place.
func callOf(object gjson.Result) (c Call, ok bool) {
	if !object.IsObject() || repeatsKey(object.Raw) {
		return c, false
	}
	for key, value := range object.ForEach {
		switch key.Str {
		case "name":
			c.Name = value.Str
		case "arguments", "parameters":
			if c.Arguments != "" {
				return c, false
			}
			c.Arguments, ok = argumentsOf(value)
			if !ok {
				return c, false
			}
		case "id", "type":
			if value.Type != gjson.String || key.Str == "type" && value.Str != "function" {
				return c, false
			}
		default:
			return c, false
		}
	}
	// With no arguments, an id is more likely to be one of those than the id of the call.
	ok = c.Name != "" && (c.Arguments != "" || !object.Get("id").Exists())
	c.Arguments = cmp.Or(c.Arguments, "{}")
	return c, ok
}

// argumentsOf takes an object, which a model may have put in a string.
func argumentsOf(value gjson.Result) (arguments string, ok bool) {
	arguments = strings.Trim(value.String(), space)
	if arguments == "" {
		return "{}", true
	}
	return arguments, arguments[0] == '{' && json.Valid([]byte(arguments)) && !repeatsKey(arguments)
}

// repeatsKey reports whether some object in valid JSON has a key twice. A client would silently keep one value.
func repeatsKey(text string) bool {
	type level struct {
		keys   map[string]bool // nil in a list
		tokens int
	}
	decoder, levels := json.NewDecoder(strings.NewReader(text)), []level{{}}
	decoder.UseNumber()
	for {
		token, err := decoder.Token()
		if err != nil {
			return false
		}
		top := &levels[len(levels)-1]
		if key, isString := token.(string); isString && top.keys != nil && top.tokens%2 == 0 {
			if top.keys[key] {
				return true
			}
			top.keys[key] = true
		}
		top.tokens++
		switch token {
		case json.Delim('{'):
			levels = append(levels, level{keys: map[string]bool{}})
		case json.Delim('['):
			levels = append(levels, level{})
		case json.Delim('}'), json.Delim(']'):
			levels = levels[:len(levels)-1]
		}
	}
}

// seesJSON reports whether what comes next starts as calls in JSON do.
func seesJSON(c *cursor) bool {
	return c.sees("{", "[") && c.seesAfter("[{"+space, `"`, "]")
}

// readTaggedJSON reads what follows <tool_call>. A model may leave out the closing tag.
func readTaggedJSON(c *cursor) (calls []Call, _ result) {
	if !seesJSON(c) {
		return nil, invalid
	}
	for {
		more, r := readJSONCalls(c)
		if r != parsed {
			return nil, r
		}
		calls = append(calls, more...)
		c.skip(space)
		if c.eat(closeCall) || c.sees(openCall) || c.atEnd() {
			return calls, parsed
		}
	}
}

// readMistral reads what follows [TOOL_CALLS]: a list of calls, or one name and its arguments.
func readMistral(c *cursor) (calls []Call, r result) {
	c.skip(space)
	if seesJSON(c) {
		calls, r = readJSONCalls(c)
	} else {
		calls, r = readNameAndArguments(c)
	}
	// No tag ends these calls, so a bracket that closed too early shows only by what follows.
	if r == parsed && c.seesAfter(space, ",", "}", "]") {
		return nil, malformed
	}
	return calls, r
}

func readNameAndArguments(c *cursor) ([]Call, result) {
	name := c.until("[{" + space)
	if c.eat(mistralID) {
		c.until("[{" + space)
	}
	c.eat(mistralArgs)
	if name == "" || !c.sees("{") {
		return nil, invalid
	}
	value, r := readJSON(c)
	if r == parsed && repeatsKey(value.Raw) {
		r = invalid
	}
	return []Call{{name, value.Raw}}, r
}

// readLlama reads an answer that is nothing but calls, or returns nil. An object without arguments may as well be
// an answer in JSON, and so may one that a constraint allows and that names no tool.
func (p *Parser) readLlama(c *cursor) (calls []Call) {
	c.skip(space)
	c.eat("<|python_tag|>")
	for c.skip(space); !c.atEnd(); c.skip(";" + space) {
		if !c.sees("{") {
			return nil
		}
		object, _ := readJSON(c)
		call, ok := callOf(object)
		if !ok || !object.Get("parameters").Exists() && !object.Get("arguments").Exists() ||
			p.Exclusive && !p.hasTool(call.Name) {
			return nil
		}
		calls = append(calls, call)
	}
	return calls
}

func (p *Parser) hasTool(name string) bool {
	return slices.ContainsFunc(p.Tools, func(t Tool) bool { return t.Name == name })
}
