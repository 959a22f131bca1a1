package toolcall

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"treepo/internal/text/jsonpointer"
	"treepo/sampling"
)

type outputs = sampling.StructuredOutputs

func literal(text string) outputs { return outputs{Choice: []string{text}} }

func sequence(parts ...outputs) outputs { return outputs{Sequence: parts} }

// Constrain returns the grammar of a call to one of the tools or, if several is set, of one or more calls. Arguments
// are always an object. An error's text follows the name of the field that lists the tools.
func (f Format) Constrain(tools []Tool, several bool) (sampling.StructuredOutputs, error) {
	var call outputs
	for _, t := range tools {
		n := narrower{root: gjson.ParseBytes(t.Parameters), budget: maxNarrowingBytes}
		parameters := n.objects(n.root)
		switch {
		case n.budget < 0:
			return call, fmt.Errorf(`has %.60q, whose parameters combine too many schemas; `+
				`give one with "type": "object"`, t.Name)
		case parameters == "":
			return call, fmt.Errorf(`has %.60q, whose parameters allow no object; give them "type": "object"`, t.Name)
		}
		head, tail := f.aroundArguments(t.Name)
		end := literal(tail)
		if f == Mistral { // whose models were trained to write an id
			end = outputs{Regex: `(, "id": "[0-9A-Za-z]{9}")?\}`}
		}
		arguments := outputs{JSON: []byte(parameters), DisableAdditionalProperties: true}
		call.AnyOf = append(call.AnyOf, sequence(literal(head), arguments, end))
	}
	before, between, after := f.frame()
	start := literal(before)
	if f == Mistral { // version 0.3 writes a space, and Nemo none
		start = outputs{Regex: regexp.QuoteMeta(mistralCalls) + ` ?\[`}
	}
	if !several || f == Llama { // whose template refuses two
		return sequence(start, call, literal(after)), nil
	}
	more := sequence(literal(between), call)
	more.Repeat = true
	return sequence(start, call, more, literal(after)), nil
}

// A narrower rewrites a schema so that it allows only the objects among its values.
type narrower struct {
	root   gjson.Result
	budget int // bytes of schemas that it may still read, which ends a cycle of references
	depth  int
}

const maxNarrowingBytes, maxNarrowingDepth = 64 << 20, 128

// objects returns the narrowed schema, or nothing if no object is left. One that needs no change keeps its text.
func (n *narrower) objects(schema gjson.Result) string {
	n.depth++
	defer func() { n.depth-- }()
	n.budget -= len(schema.Raw)
	if n.budget < 0 || n.depth > maxNarrowingDepth {
		n.budget = -1
		return ""
	}
	switch {
	case schema.Type == gjson.True:
		return `{"type": "object"}`
	case schema.Type == gjson.False:
		return ""
	case !schema.IsObject() || schema.Get("type").Str == "object":
		return schema.Raw // if it is no schema, the grammar says so
	}
	var members []string
	narrowed := false
	for key, value := range schema.ForEach {
		name, text := key.Raw, value.Raw
		switch key.Str {
		case "type":
			text = ""
			if slices.ContainsFunc(value.Array(), func(t gjson.Result) bool { return t.Str == "object" }) {
				text = `"object"`
			}
		case "const":
			text = objectOrNothing(value)
		case "enum":
			text = keepItems(value, objectOrNothing)
		case "anyOf", "oneOf", "allOf":
			text = keepItems(value, n.objects)
			if key.Str == "allOf" && len(gjson.Parse(text).Array()) < len(value.Array()) {
				text = ""
			}
		case "$ref":
			target := n.resolve(value.Str)
			if inner := n.objects(target); inner == "" && target.Exists() {
				text = ""
			} else if inner != target.Raw { // other references to it must keep their meaning
				name, text = `"allOf"`, "["+inner+"]"
			}
		default:
			members = append(members, name+": "+text)
			continue
		}
		if text == "" {
			return ""
		}
		members, narrowed = append(members, name+": "+text), true
	}
	if !narrowed {
		members = append(members, `"type": "object"`)
	}
	return "{" + strings.Join(members, ", ") + "}"
}

func (n *narrower) resolve(ref string) gjson.Result {
	if _, local := jsonpointer.Steps(ref); local {
		n.budget -= len(n.root.Raw)
	}
	return jsonpointer.Resolve(n.root, ref)
}

func objectOrNothing(value gjson.Result) string {
	if value.IsObject() {
		return value.Raw
	}
	return ""
}

// keepItems returns a list of the texts that narrow gives for a list's items, or nothing if it gives none.
func keepItems(list gjson.Result, narrow func(gjson.Result) string) string {
	var kept []string
	for _, item := range list.Array() {
		if text := narrow(item); text != "" {
			kept = append(kept, text)
		}
	}
	if kept == nil {
		return ""
	}
	return "[" + strings.Join(kept, ", ") + "]"
}

// AfterPreamble lets one sentence come before a JSON object, for a model that may also call a tool. A model that is
// ready to answer tends to start with prose. If prose were masked, it would call a tool instead, again and again.
func AfterPreamble(object sampling.StructuredOutputs) sampling.StructuredOutputs {
	return sequence(outputs{Regex: `(([^<{\[\s.!?:]|\.\d)([^<{\n.!?:]|\.\d){0,160}[.!?:]?\s{0,2})?`}, object)
}

// AfterReasoning lets a model think freely before it writes a constrained answer.
func (r Reasoning) AfterReasoning(answer sampling.StructuredOutputs) sampling.StructuredOutputs {
	rest := sequence(outputs{Until: closeThink}, outputs{Regex: `\n{0,2}`})
	switch r {
	case Begun:
		return sequence(rest, answer)
	case Possible:
		return sequence(outputs{AnyOf: []outputs{sequence(literal(openThink), rest), literal("")}}, answer)
	}
	return answer
}
