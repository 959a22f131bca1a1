// Package toolcall reads reasoning and tool calls out of a model's text, and says how to constrain that
// text to a call. It knows no tokens and no wire format.
package toolcall

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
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
	openCall, closeCall   = "<tool_call>", "</tool_call>"
	openThink, closeThink = "<think>", "</think>"
	mistralCalls          = "[TOOL_CALLS]"
)

// IsTag reports whether a parser reads this text as markup. A tokenizer may mark such a token as special, and
// it must then stay in the text that is parsed or constrained.
func IsTag(token string) bool {
	switch token {
	case openCall, closeCall, openThink, closeThink, mistralCalls, "[ARGS]", "[CALL_ID]",
		"<function=", "</function>", "<parameter=", "</parameter>":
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
	return "", fmt.Errorf("is %.40q; use hermes, qwen3_xml, qwen3_coder, llama3_json, mistral or smollm2", name)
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
		return nil, errors.New("is no list; give a list of functions")
	}
	for i, item := range all.Array() {
		name, parameters := item.Get("function.name").Str, item.Get("function.parameters")
		switch kind := item.Get("type"); {
		case kind.Exists() && kind.Str != "function":
			return nil, fmt.Errorf("has the type %.40s at index %d; use only functions", kind.Raw, i)
		case name == "" || strings.ContainsAny(name, "\"\\<>") || strings.ContainsFunc(name, isControl):
			return nil, fmt.Errorf("has no plain function.name at index %d; give one of letters, digits and _", i)
		case names[name]:
			return nil, fmt.Errorf("has two functions named %.60q; rename one", name)
		case parameters.Type == gjson.Null:
			parameters.Raw = `{"type": "object", "properties": {}}`
		case !parameters.IsObject():
			return nil, fmt.Errorf("has parameters at index %d that are no object; give a JSON Schema", i)
		}
		names[name], tools = true, append(tools, Tool{name, json.RawMessage(parameters.Raw)})
	}
	return tools, nil
}

func isControl(r rune) bool { return r < ' ' }

// A Call is one use of a tool.
type Call struct {
	Name      string
	Arguments string // JSON, and an object unless the model erred
}

// Write returns calls as a model writes them. Under [XML] it gives the JSON that such models also know.
func (f Format) Write(calls []Call) string {
	texts := make([]string, len(calls))
	for i, c := range calls {
		texts[i] = f.head(c.Name) + c.Arguments + "}"
	}
	before, between, after := f.frame()
	return before + strings.Join(texts, between) + after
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

// head is a call's text up to its arguments.
func (f Format) head(name string) string {
	key := "arguments"
	if f == Llama {
		key = "parameters"
	}
	return `{"name": "` + name + `", "` + key + `": `
}

// frame is the text around the objects of calls.
func (f Format) frame() (before, between, after string) {
	switch f {
	case Llama:
		return "", "; ", ""
	case Mistral:
		return mistralCalls + "[", ", ", "]"
	case SmolLM2:
		return openCall + "[", ", ", "]" + closeCall
	}
	return openCall + "\n", "\n" + closeCall + "\n" + openCall + "\n", "\n" + closeCall
}

// readTagged reads what stands between the tags. Models mix the three forms up, so each format takes all.
func readTagged(body string, tools []Tool) (calls []Call, ok bool) {
	body = strings.TrimSpace(body)
	if strings.HasPrefix(body, "<function=") {
		return readXML(body, tools)
	}
	if !json.Valid([]byte(body)) {
		return nil, false
	}
	for _, item := range gjson.Parse(body).Array() {
		call, ok := readObject(item)
		if !ok {
			return nil, false
		}
		calls = append(calls, call)
	}
	return calls, body != "null"
}

func readObject(object gjson.Result) (Call, bool) {
	c, arguments := Call{Name: object.Get("name").Str, Arguments: "{}"}, object.Get("arguments")
	if !arguments.Exists() {
		arguments = object.Get("parameters")
	}
	if arguments.Type != gjson.Null {
		c.Arguments = arguments.String() // a model may quote them
	}
	return c, object.IsObject() && c.Name != ""
}

// readBare reads Llama's objects. One with no arguments may as well be an answer in JSON.
func readBare(text string) (calls []Call, ok bool) {
	for text != "" {
		var raw json.RawMessage
		decoder := json.NewDecoder(strings.NewReader(text))
		if decoder.Decode(&raw) != nil {
			return nil, false
		}
		object := gjson.ParseBytes(raw)
		call, ok := readObject(object)
		if !ok || !object.Get("parameters").Exists() && !object.Get("arguments").Exists() {
			return nil, false
		}
		calls, text = append(calls, call), strings.TrimLeft(text[decoder.InputOffset():], ";"+space)
	}
	return calls, true
}

// readXML quotes a value unless the tool's schema gives it another type than string, and it is JSON.
func readXML(body string, tools []Tool) ([]Call, bool) {
	function := regexp.MustCompile(`(?s)^<function=([^>\n]+)>(.*)</function>$`).FindStringSubmatch(body)
	if function == nil {
		return nil, false
	}
	var properties map[string]gjson.Result
	for _, t := range tools {
		if t.Name == function[1] {
			properties = gjson.GetBytes(t.Parameters, "properties").Map()
		}
	}
	var members []string
	parameter := regexp.MustCompile(`(?s)<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>`)
	for _, p := range parameter.FindAllStringSubmatch(function[2], -1) {
		value, schema := p[2], properties[p[1]]
		types := schema.Get("type").Raw + schema.Get("anyOf.#.type").Raw + schema.Get(`\$ref`).Raw
		asJSON := strings.TrimSpace(value)
		if python, ok := map[string]string{"True": "true", "False": "false", "None": "null"}[asJSON]; ok {
			asJSON = python
		}
		isNull := asJSON == "null" && strings.Contains(types, `"null"`)
		if isNull || types != "" && !strings.Contains(types, `"string"`) && json.Valid([]byte(asJSON)) {
			value = asJSON
		} else {
			value = quote(value)
		}
		members = append(members, quote(p[1])+": "+value)
	}
	return []Call{{function[1], "{" + strings.Join(members, ", ") + "}"}}, true
}

func quote(text string) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return strings.TrimSpace(out.String())
}
