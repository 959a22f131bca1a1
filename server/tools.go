package server

import (
	"encoding/json"
	"slices"

	"github.com/tidwall/gjson"

	"treepo/engine"
	"treepo/internal/text"
	"treepo/internal/text/toolcall"
	"treepo/sampling"
	"treepo/tree"
)

// formatField is OpenAI's way to ask for structured output.
type formatField struct {
	ResponseFormat jsonObject `json:"response_format" help:"an object whose type is text, json_object, or json_schema with the schema at json_schema.schema"`
}

// constrain turns response_format into the structured outputs of p.
func (f formatField) constrain(p *sampling.Params) error {
	format := gjson.ParseBytes(f.ResponseFormat)
	kind, schema := format.Get("type").Str, format.Get("json_schema.schema")
	o := sampling.StructuredOutputs{JSONObject: kind == "json_object"}
	switch {
	case !format.Exists(), kind == "text":
		return nil
	case kind == "json_schema" && schema.Exists():
		o.JSON = json.RawMessage(schema.Raw)
	case kind == "json_schema":
		return sampling.Invalid("response_format", "has no json_schema.schema; give one, or the type json_object")
	case !o.JSONObject:
		return sampling.Invalid("response_format", "has no known type; use text, json_object or json_schema")
	}
	if !p.StructuredOutputs.IsZero() {
		return sampling.Invalid("response_format", "and structured_outputs are both given; send one of them")
	}
	p.StructuredOutputs = &o
	return nil
}

// blame adds to names that an error in the grammar is about response_format, if that gave the grammar.
func (f formatField) blame(names map[string]string) map[string]string {
	if kind := gjson.GetBytes(f.ResponseFormat, "type").Str; kind != "" && kind != "text" {
		names["structured_outputs"] = "response_format"
	}
	return names
}

// tools returns the request's tools, parsed and as their JSON. Both are nil if the list is empty.
func (f chatFields) tools() ([]toolcall.Tool, []byte, error) {
	if f.Tools == nil {
		return nil, nil, nil
	}
	tools, err := toolcall.ParseTools(f.Tools)
	switch {
	case err != nil:
		return nil, nil, sampling.Invalid("tools", "%v", err)
	case tools == nil:
		return nil, nil, nil
	}
	return tools, f.Tools, nil
}

// A toolChoice is what a request lets the model call.
type toolChoice struct {
	tools           []toolcall.Tool // none if it may call none
	required, named bool
	several         bool
}

func (r *chatRequest) toolChoice() (toolChoice, error) {
	tools, _, err := r.tools()
	c, given := toolChoice{tools: tools, several: valueOr(r.ParallelToolCalls, true)}, gjson.ParseBytes(r.ToolChoice)
	name := given.Get("function.name")
	switch {
	case err != nil, !given.Exists(), given.Str == "auto":
	case given.Str == "none":
		c.tools = nil
	case given.Str != "required" && !name.Exists():
		err = sampling.Invalid("tool_choice", `is %.60s; use "auto", "none", "required", `+
			`or {"type": "function", "function": {"name": ...}}`, given.Raw)
	case tools == nil:
		err = sampling.Invalid("tool_choice", "asks for a call, but there are no tools; add tools, or remove it")
	case name.Exists():
		c.tools = slices.DeleteFunc(tools, func(t toolcall.Tool) bool { return t.Name != name.Str })
		c.required, c.named, c.several = true, true, false
		if len(c.tools) == 0 {
			err = sampling.Invalid("tool_choice", "names %.60q, which is not among the tools; name one of them",
				name.Str)
		}
	default:
		c.required = true
	}
	return c, err
}

// A messageReader parses the text of a chat's answer into a message with reasoning, content and tool calls.
type messageReader struct {
	parser toolcall.Parser
	toolChoice
	key          sampling.Key // from which the ids of calls are derived
	index, calls int          // the choice's index, and how many calls it has made so far
}

// newReader also constrains the request, as its tool_choice and its format ask. alwaysReasons takes the reasoning
// out of the content whatever the request has, as the clients of /v1/responses expect.
func (s *Server) newReader(
	r *chatRequest, choice toolChoice, prompt []int32, alwaysReasons bool,
) (*messageReader, error) {
	m := &messageReader{toolChoice: choice, key: sampling.RootKey(sampling.Seeds(r.Seed, [][]int32{prompt})[0], prompt)}
	constrained := !r.StructuredOutputs.IsZero()
	format, _ := toolcall.ParseFormat(s.options.ToolCallParser) // Options.Validate has checked it
	m.parser = text.From(s.engine).AnswerParser(prompt, text.ParserOptions{
		Format: format, Tools: choice.tools, Prefill: r.prefill(),
		Reasoning: alwaysReasons || constrained, AssumeThinking: s.options.ReasoningParser != "",
	})
	var allowed sampling.StructuredOutputs
	if choice.required || constrained && choice.tools != nil {
		calls, err := m.parser.Format.Constrain(choice.tools, choice.several)
		if err != nil {
			return nil, sampling.Invalid("tools", "%v", err)
		}
		allowed.AnyOf = append(allowed.AnyOf, calls)
	}
	if constrained && !choice.required {
		answer := *r.StructuredOutputs
		m.parser.Preamble = choice.tools != nil &&
			(answer.JSONObject || gjson.GetBytes(answer.JSON, "type").Str == "object")
		if m.parser.Preamble {
			answer = toolcall.AfterPreamble(answer)
		}
		allowed.AnyOf = append(allowed.AnyOf, answer)
	}
	if allowed.AnyOf != nil {
		r.StructuredOutputs = new(m.parser.Reasoning.AfterReasoning(allowed))
		m.parser.Exclusive, m.parser.Prefill = true, "" // the constraint starts afresh after a prefill
	}
	r.KeepTags = true
	return m, nil
}

// prefill returns the text of the final message, if the answer continues that.
func (f chatFields) prefill() string {
	if !f.ContinueFinalMessage {
		return ""
	}
	content, _ := textOf(gjson.GetBytes(f.Messages, "@reverse.0.content")) // the template has accepted it
	return content
}

// begin returns a reader for one choice, from a reader that has read nothing.
func (r messageReader) begin(index int) *messageReader {
	r.index = index
	return &r
}

// read returns the next parts of the message, with its new calls in wire form.
func (r *messageReader) read(p engine.Answer) (m toolcall.Message, calls []toolCall) {
	m = r.parser.FeedSampled(p.Text, p.FinishReason != "", p.FinishReason == tree.EOS)
	if !r.several {
		m.Calls = m.Calls[:min(len(m.Calls), 1-r.calls)]
	}
	for _, c := range m.Calls {
		calls = append(calls, toolCall{
			ID: r.parser.Format.CallID(uint64(r.key.Child(r.index).Child(r.calls))), Type: "function",
			Function: functionCall{c.Name, c.Arguments},
		})
		r.calls++
	}
	return m, calls
}

// finishReason is tool_calls after a natural end, unless the request named the function.
func (r *messageReader) finishReason(plain *string) *string {
	if r.calls > 0 && !r.named && valueOr(plain, "") == "stop" {
		return new("tool_calls")
	}
	return plain
}
