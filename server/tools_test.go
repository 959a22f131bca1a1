package server

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"treepo/tree"
)

// Every value of this schema is short, so a random model finishes one.
var smallSchema = object{
	"type": "object", "required": []string{"n"}, "additionalProperties": false,
	"properties": object{"n": object{"type": "integer", "minimum": 10, "maximum": 99}},
}

var smallValue = regexp.MustCompile(`^\{\s*"n":\s*\d\d\s*\}$`)

func function(name string) object {
	return object{"type": "function", "function": object{"name": name, "parameters": smallSchema}}
}

var withTools = object{
	"messages": userSays("go"), "tools": []object{function("f"), function("g")}, "seed": 1, "max_tokens": 300,
	"tool_choice": "required", "parallel_tool_calls": false,
}

type (
	chatResult struct {
		Choices []struct {
			FinishReason   string  `json:"finish_reason"`
			TokenIDs       []int32 `json:"token_ids"`
			Message, Delta wireMessage
		}
		PromptTokenIDs []int32 `json:"prompt_token_ids"`
	}
	wireMessage struct {
		Content   *string
		Reasoning string
		Calls     []struct {
			Index    *int
			ID, Type string
			Function struct{ Name, Arguments string }
		} `json:"tool_calls"`
	}
)

func TestAForcedCallIsTheSameWholeAndStreamed(t *testing.T) {
	for _, parser := range []string{"", "hermes", "qwen3_coder", "llama3_json"} {
		s := start(t, setup{options: func(o *Options) { o.ToolCallParser = parser }})
		for choice, reason := range map[string]string{
			`"required"`: "tool_calls", `{"function": {"name": "g"}}`: "stop",
		} {
			request := with(withTools, object{"tool_choice": json.RawMessage(choice)})
			whole := parse[chatResult](t, s.post(chatPath, request)).Choices[0]
			call := whole.Message.Calls[0]
			if whole.FinishReason != reason || whole.Message.Content != nil || len(whole.Message.Calls) != 1 ||
				!smallValue.MatchString(call.Function.Arguments) || reason == "stop" && call.Function.Name != "g" {
				t.Fatalf("%s, %s: got %+v", parser, choice, whole)
			}
			var streamed []string
			for _, chunk := range events[chatResult](t, s.post(chatPath, with(request, object{"stream": true}))) {
				c := chunk.Choices[0]
				streamed = append(streamed, valueOr(c.Delta.Content, ""), c.FinishReason)
				for _, part := range c.Delta.Calls {
					equal(t, "index", part.Index, new(0))
					streamed = append(streamed, part.ID, part.Function.Name, part.Function.Arguments)
				}
			}
			equal(t, "the stream", slices.DeleteFunc(streamed, func(s string) bool { return s == "" }),
				[]string{call.ID, call.Function.Name, call.Function.Arguments, reason})
		}
	}
}

func TestACutCallIsNoCall(t *testing.T) {
	got := parse[chatResult](t, start(t, setup{}).post(chatPath, with(withTools, object{"max_tokens": 14}))).Choices[0]
	equal(t, "it", []any{got.FinishReason, *got.Message.Content, len(got.Message.Calls)},
		[]any{"length", `<tool_call>[{"`, 0})
}

func TestReasoningComesBeforeAConstrainedAnswer(t *testing.T) {
	s := start(t, setup{options: func(o *Options) { o.ReasoningParser = "qwen3" }})
	allowed := append(ids("<think>/Y"), 258)
	got := parse[chatResult](t, s.post(chatPath, object{
		"messages":               []object{userSays("go")[0], {"role": assistant, "content": "<think>"}},
		"continue_final_message": true, "structured_outputs": object{"choice": []string{"Y"}},
		"allowed_token_ids": allowed, "seed": 1, "max_tokens": 12,
	})).Choices[0]
	if len(got.Message.Reasoning) != 12 || *got.Message.Content != "" {
		t.Errorf("got %+v", got)
	}
}

func TestEveryPathOfATreeFollowsTheGrammar(t *testing.T) {
	s := start(t, setup{})
	for _, growth := range []object{
		{"max_token_per_step": 3, "max_depth": 60}, {"growth": "entropy"}, {"growth": "split"},
	} {
		got := parse[struct{ Trees []tree.Tree }](t, s.post(treePath, with(growth, object{
			"prompt": "go", "seed": 2, "max_tokens": 120, "repetition_es_policy": "disabled",
			"response_format": object{"type": "json_schema", "json_schema": object{"schema": smallSchema}},
		})))
		texts := got.Trees[0].Texts()
		if slices.ContainsFunc(texts, func(s string) bool { return !smallValue.MatchString(s) }) ||
			len(slices.Compact(texts)) < 2 {
			t.Errorf("%v: got %q", growth, texts)
		}
	}
}

func TestAnOnlyChoiceIsCertain(t *testing.T) {
	got := start(t, setup{}).complete(object{"prompt": "a", "logprobs": 0, "structured_outputs": object{"regex": "ab"}})
	equal(t, "log-probs", got.Choices[0].Logprobs.Values[:2], []*float32{new(float32), new(float32)})
	equal(t, "text", got.Choices[0].Text, "ab")
}

func TestMistakesInToolsAndFormatsAreNamed(t *testing.T) {
	s := start(t, setup{})
	odd := object{"multipleOf": 2}
	for _, c := range []struct {
		change      object
		param, text string
	}{
		{object{"tools": []object{}}, "tool_choice", "no tools"},
		{object{"tool_choice": object{"function": object{"name": "h"}}}, "tool_choice", `"h"`},
		{object{"tool_choice": "any"}, "tool_choice", `"any"`},
		{object{"tools": []object{function("f"), function("f")}}, "tools", "two functions"},
		{object{"tools": []object{{"type": "web_search"}}}, "tools", "web_search"},
		{object{"tools": []object{{"function": object{"name": "f", "parameters": odd}}}}, "tools", "multipleOf"},
		{object{"ignore_eos": true}, "ignore_eos", "constrained"},
		{object{"tool_choice": "none", "structured_outputs": object{"sequence": []object{{"until": "aba"}}}},
			"structured_outputs", "first byte"},
		{object{"structured_outputs": object{"any_of": []object{{"regexp": "a"}}}},
			"structured_outputs.any_of", "regexp"},
		{object{"structured_outputs": object{"grammar": "a"}}, "structured_outputs.grammar", "not a known field"},
		{object{"tool_choice": "none", "structured_outputs": object{"regex": "a", "json": odd}}, "structured_outputs",
			"multipleOf"},
		{object{
			"tool_choice":     "none",
			"response_format": object{"type": "json_schema", "json_schema": object{"schema": odd}},
		},
			"response_format", "multipleOf"},
	} {
		if got := refused(t, s.post(chatPath, with(withTools, c.change)), 400); got.Param != c.param ||
			!strings.Contains(got.Message, c.text) {
			t.Errorf("%v: got %+v", c.change, got)
		}
	}
}

func TestIDsInAndOutGiveACompletionsTokens(t *testing.T) {
	s := start(t, setup{})
	params := object{"seed": 3, "n": 2, "max_tokens": 5, "logprobs": 20, "temperature": 0.1}
	want := s.complete(with(params, object{"prompt": ids("hi"), "return_token_ids": true}))
	got := parse[struct {
		RequestID string `json:"request_id"`
		Choices   []struct {
			TokenIDs []int32 `json:"token_ids"`
			Logprobs struct{ Content []tokenEntry }
		}
	}](t, s.post("/inference/v1/generate", object{
		"token_ids": ids("hi"), "sampling_params": params, "request_id": "r",
	}))
	equal(t, "id", got.RequestID, "r")
	for i, c := range want.Choices {
		first := got.Choices[i].Logprobs.Content[0]
		equal(t, "tokens", got.Choices[i].TokenIDs, c.TokenIDs)
		equal(t, "log-prob", []float32{first.Logprob, first.TopLogprobs[*first.Rank-1].Logprob},
			[]float32{*c.Logprobs.Values[0], first.Logprob})
	}
	wrong := s.post("/inference/v1/generate", object{"token_ids": ids("hi"), "sampling_params": object{"temp": 1}})
	equal(t, "param", refused(t, wrong, 400).Param, "sampling_params.temp")
}
