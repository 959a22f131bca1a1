package server

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"treepo/sampling"
)

// A responsesRequest is a chat in the form of OpenAI's /v1/responses. Nothing is stored, so input has it all.
type responsesRequest struct {
	modelField
	sampling.Params
	Input              json.RawMessage `json:"input" help:"a text, or a list of messages, function calls and their outputs"`
	Instructions       string          `json:"instructions" help:"a system message before those"`
	Tools              json.RawMessage `json:"tools" help:"functions, each with its name and parameters at the top"`
	ToolChoice         json.RawMessage `json:"tool_choice" help:"auto, none, required, or an object with a function's name"`
	ParallelToolCalls  *bool           `json:"parallel_tool_calls" help:"false keeps only the first call"`
	Text               jsonObject      `json:"text" help:"its format is text, json_object, or json_schema with a schema"`
	Reasoning          jsonObject      `json:"reasoning" help:"its effort is a variable of the chat template"`
	MaxOutputTokens    *int            `json:"max_output_tokens" help:"most tokens in the response; if unset, what the context leaves"`
	ChatTemplateKwargs jsonObject      `json:"chat_template_kwargs" help:"more variables for the chat template"`
	Stream             bool            `json:"stream" help:"answer with server-sent events"`
}

func foreignResponsesField(name string, value json.RawMessage) (known bool, err error) {
	switch name {
	case "include":
		return onlyAt(name, value, `[]`, `["reasoning.encrypted_content"]`)
	case "background":
		return onlyAt(name, value, `false`)
	case "truncation":
		return onlyAt(name, value, `"disabled"`)
	case "top_logprobs":
		return onlyAt(name, value, `0`)
	case "stream_options":
		return true, nil // its one field pads the chunks
	case "previous_response_id", "conversation", "prompt":
		return true, sampling.Invalid(name, "needs a server that stores responses; send the whole history as input")
	}
	return foreignField(name, value)
}

// chat returns the same request for /v1/chat/completions.
func (r *responsesRequest) chat() (c *chatRequest, err error) {
	c = &chatRequest{ParallelToolCalls: r.ParallelToolCalls, ToolChoice: r.ToolChoice}
	c.N, c.Params, c.MaxTokens, c.Stream = 1, r.Params, r.MaxOutputTokens, r.Stream
	c.ChatTemplateKwargs, c.ReasoningEffort = r.ChatTemplateKwargs, gjson.GetBytes(r.Reasoning, "effort").Str
	if choice := gjson.ParseBytes(r.ToolChoice); choice.Get("type").Str == "function" {
		c.ToolChoice = fmt.Appendf(nil, `{"function": %s}`, choice.Raw)
	}
	if format := gjson.GetBytes(r.Text, "format"); format.IsObject() {
		c.ResponseFormat = fmt.Appendf(nil, `{"type": %s, "json_schema": %s}`,
			quoted(format.Get("type").Str), format.Raw)
	}
	var tools []string
	for _, tool := range gjson.ParseBytes(r.Tools).Array() {
		function := tool.Get("{name,description,parameters}").Raw
		tools = append(tools, fmt.Sprintf(`{"type": %s, "function": %s}`, quoted(tool.Get("type").Str), function))
	}
	c.Tools = json.RawMessage("[" + strings.Join(tools, ", ") + "]")
	c.Messages, err = r.messages()
	return c, err
}

func quoted(text string) []byte {
	data, _ := json.Marshal(text)
	return data
}

func (r *responsesRequest) messages() (messages, error) {
	var chat []*chatMessage
	if r.Instructions != "" {
		chat = append(chat, &chatMessage{Role: "system", Content: &r.Instructions})
	}
	// The items of one answer are one message.
	answer := func() *chatMessage {
		if len(chat) == 0 || chat[len(chat)-1].Role != assistant {
			chat = append(chat, &chatMessage{Role: assistant})
		}
		return chat[len(chat)-1]
	}
	input := gjson.ParseBytes(r.Input)
	if !input.IsArray() && input.Type != gjson.String {
		return nil, sampling.Invalid("input", "is missing; give a text, or a list of messages")
	}
	for i, item := range input.Array() {
		kind, role := item.Get("type").Str, item.Get("role").Str
		content, ok := textOf(item.Get("content"))
		switch {
		case item.Type == gjson.String:
			chat, ok = append(chat, &chatMessage{Role: "user", Content: &item.Str}), true
		case kind == "function_call":
			m := answer()
			m.ToolCalls = append(m.ToolCalls, toolCall{
				ID: item.Get("call_id").Str, Type: "function",
				Function: functionCall{item.Get("name").Str, item.Get("arguments").Str},
			})
		case kind == "function_call_output":
			content, ok = textOf(item.Get("output"))
			chat = append(chat, &chatMessage{Role: "tool", Content: &content, ToolCallID: item.Get("call_id").Str})
		case kind == "reasoning":
			answer().Reasoning = content
		case kind != "" && kind != "message" || role == "":
			ok = false
		case role == assistant:
			m := answer()
			m.Content = new(valueOr(m.Content, "") + content)
		default:
			chat = append(chat, &chatMessage{Role: role, Content: &content})
		}
		if !ok {
			return nil, sampling.Invalid("input", "has an item at index %d that is not supported; "+
				"use messages of text, function_call, function_call_output and reasoning", i)
		}
	}
	return json.Marshal(chat)
}

// textOf reads a text, or a list of parts that are text.
func textOf(content gjson.Result) (text string, ok bool) {
	if !content.IsArray() {
		return content.Str, content.Type == gjson.String || content.Type == gjson.Null
	}
	var texts []string
	for _, part := range content.Array() {
		if part.Get("text").Type != gjson.String {
			return "", false
		}
		texts = append(texts, part.Get("text").Str)
	}
	return strings.Join(texts, "\n"), true
}
