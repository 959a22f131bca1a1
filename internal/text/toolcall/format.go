// Package toolcall is the tool-call parser and the reasoning parser: it extracts both from a model's text, and builds
// the grammars that force a call (tool_choice). It knows no tokens and no wire format.
package toolcall

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

// A Format is how a family of models writes a call.
type Format string

// The formats, under vLLM's names where it has one.
const (
	Hermes  Format = "hermes"      // an object between tags, for each call
	XML     Format = "qwen3_xml"   // elements between those tags
	Llama   Format = "llama3_json" // a bare object
	SmolLM2 Format = "smollm2"     // one list between the tags
	Mistral Format = "mistral"     // one list after [TOOL_CALLS]

	// MistralArgs is Mistral's from version 11 of its tokenizer: [TOOL_CALLS]name[ARGS]{...} for each call.
	MistralArgs Format = "mistral_args"
)

const (
	openCall, closeCall           = "<tool_call>", "</tool_call>"
	openThink, closeThink         = "<think>", "</think>"
	openFunction, closeFunction   = "<function=", "</function>"
	openParameter, closeParameter = "<parameter=", "</parameter>"

	mistralCalls, mistralID, mistralArgs = "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"
)

// IsTag reports whether a parser reads this text as markup. A tokenizer may mark such a token as special, and
// it must then stay in the text that is parsed or constrained.
func IsTag(token string) bool {
	switch token {
	case openCall, closeCall, openThink, closeThink, openFunction, closeFunction, openParameter, closeParameter,
		mistralCalls, mistralID, mistralArgs:
		return true
	}
	return false
}

// ParseFormat also takes vLLM's other names. The empty name gives the empty format.
func ParseFormat(name string) (Format, error) {
	switch f := Format(name); f {
	case "", Hermes, XML, Llama, SmolLM2, Mistral, MistralArgs:
		return f, nil
	case "qwen3_coder":
		return XML, nil
	}
	return "", fmt.Errorf("is %.40q; use hermes, qwen3_xml, qwen3_coder, llama3_json, mistral, mistral_args "+
		"or smollm2", name)
}

// A Tool is a function that a model may call.
type Tool struct {
	Name       string
	Parameters json.RawMessage // a JSON Schema
}

// ParseTools reads a list of OpenAI's {"type": "function", "function": {...}}.
func ParseTools(list []byte) (tools []Tool, err error) {
	all, names := gjson.ParseBytes(list), map[string]bool{}
	if !all.IsArray() {
		return nil, errors.New("is not a list; give a list of functions")
	}
	for i, item := range all.Array() {
		name, parameters := item.Get("function.name").Str, item.Get("function.parameters")
		switch kind := item.Get("type"); {
		case kind.Exists() && kind.Str != "function":
			return nil, fmt.Errorf("has the type %.40s at index %d; use only functions", kind.Raw, i)
		case name == "" || strings.ContainsAny(name, "\"\\<>") || strings.ContainsFunc(name, isControl):
			return nil, fmt.Errorf("has no valid function.name at index %d; use letters, digits and _", i)
		case names[name]:
			return nil, fmt.Errorf("has two functions named %.60q; rename one", name)
		case parameters.Type == gjson.Null, parameters.IsObject() && len(parameters.Map()) == 0:
			parameters.Raw = `{"type": "object", "properties": {}}`
		case !parameters.IsObject():
			return nil, fmt.Errorf("has parameters at index %d that are not an object; give a JSON Schema", i)
		}
		names[name], tools = true, append(tools, Tool{name, json.RawMessage(parameters.Raw)})
	}
	return tools, nil
}

func isControl(r rune) bool { return r < ' ' }

// A Call is one use of a tool.
type Call struct {
	Name      string
	Arguments string // a JSON object; a [Parser] gives none that repeats a key
}

// CallID spells a number as the id of a call. Mistral's templates accept only nine letters or digits.
func (f Format) CallID(n uint64) string {
	if f != Mistral && f != MistralArgs {
		return fmt.Sprintf("call_%016x", n)
	}
	const digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	id := make([]byte, 9)
	for i := range id {
		id[i], n = digits[n%uint64(len(digits))], n/uint64(len(digits))
	}
	return string(id)
}

// aroundArguments is the text of one call before and after its arguments.
func (f Format) aroundArguments(name string) (head, tail string) {
	switch f {
	case MistralArgs:
		return name + mistralArgs, ""
	case Llama:
		return `{"name": "` + name + `", "parameters": `, "}"
	}
	return `{"name": "` + name + `", "arguments": `, "}"
}

// frame is the text around a turn's calls.
func (f Format) frame() (before, between, after string) {
	switch f {
	case Llama:
		return "", "; ", ""
	case Mistral:
		return mistralCalls + "[", ", ", "]"
	case MistralArgs:
		return mistralCalls, mistralCalls, ""
	case SmolLM2:
		return openCall + "[", ", ", "]" + closeCall
	}
	return openCall + "\n", "\n" + closeCall + "\n" + openCall + "\n", "\n" + closeCall
}

// openings are the tags with which a call may begin anywhere in a text.
func (f Format) openings() []string {
	switch f {
	case Hermes, SmolLM2:
		return []string{openCall}
	case XML:
		return []string{openCall, openFunction}
	case Mistral, MistralArgs:
		return []string{mistralCalls}
	}
	return nil
}
