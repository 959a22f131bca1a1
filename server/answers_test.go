package server

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"treepo/internal/testing/testmodel"
)

const responsesPath = "/v1/responses"

// thinkingTemplate shows tools and calls, and knows of thoughts.
const thinkingTemplate = `{{ tools | tojson if tools }}{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}{% for c in m.tool_calls or [] %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}{# </think> #}`

// listTemplate has Mistral's calls, and insists on its ids.
const listTemplate = `{{ tools | tojson if tools }}{% for m in messages %}{{ m.content }}
{%- if m.tool_calls %}[TOOL_CALLS][{% for c in m.tool_calls %}{{ c.function | tojson }}
{%- if c.id | length != 9 %}{{ raise_exception("a wrong id") }}{% endif %}#{{ c.id }}{% endfor %}]{% endif %}
{%- endfor %}>`

const scriptedCall = `{"name": "f", "arguments": {"n": 12}}`

// answer returns a chat's reasoning, content, calls and finish reason, and checks that a stream gives the same.
func (s *site) answer(request object) [4]string {
	s.t.Helper()
	add := func(parts *[4]string, m wireMessage, reason string) {
		parts[0], parts[1], parts[3] = parts[0]+m.Reasoning, parts[1]+valueOr(m.Content, ""), parts[3]+reason
		for _, call := range m.Calls {
			parts[2] += call.Function.Name + call.Function.Arguments
		}
	}
	var whole, streamed [4]string
	c := parse[chatResult](s.t, s.post(chatPath, request)).Choices[0]
	add(&whole, c.Message, c.FinishReason)
	for _, chunk := range events[chatResult](s.t, s.post(chatPath, with(request, object{"stream": true}))) {
		add(&streamed, chunk.Choices[0].Delta, chunk.Choices[0].FinishReason)
	}
	equal(s.t, "the stream", streamed, whole)
	return whole
}

var mayCall = object{"messages": userSays("go"), "tools": []object{function("f")}, "max_tokens": 40, "seed": 1}

func TestSpecialTagsAreReadAndConstrainedAsOthersAre(t *testing.T) {
	pieces := []string{"<think>", "Hm.", "</think>", "<tool_call>", "\n" + scriptedCall + "\n", "</tool_call>"}
	tags := []string{pieces[0], pieces[2], pieces[3], pieces[5]}
	for _, special := range [][]string{nil, tags} {
		script := testmodel.Script{Pieces: pieces, Special: special, Template: thinkingTemplate}
		s := start(t, setup{dir: script.Write(t)})
		for _, choice := range []string{"auto", "required"} {
			equal(t, choice, s.answer(with(mayCall, object{"tool_choice": choice})),
				[4]string{"Hm.", "", `f{"n": 12}`, "tool_calls"})
		}
		equal(t, "a chat without tools", s.answer(object{"messages": userSays("go")})[1], strings.Join(pieces, ""))
		equal(t, "a stop at a tag", s.answer(with(mayCall, object{"stop": "<tool_call>"})),
			[4]string{"Hm.", "", "", "stop"})
		hasTags := strings.Contains(s.complete(object{"prompt": "go"}).Choices[0].Text, "<think>")
		equal(t, "whether a completion keeps the tags", hasTags, special == nil)
	}
}

func TestOnlyANaturalEndTurnsAnUnclosedThoughtIntoACall(t *testing.T) {
	pieces := []string{"<think>", "Hm.", "<tool_call>" + scriptedCall + "</tool_call>"}
	s := start(t, setup{dir: testmodel.Script{Pieces: pieces, Template: thinkingTemplate}.Write(t)})
	equal(t, "at EOS", s.answer(mayCall), [4]string{"Hm.", "", `f{"n": 12}`, "tool_calls"})
	equal(t, "at a stop", s.answer(with(mayCall, object{"stop": "</tool_call>"}))[2], "")
	equal(t, "at the limit", s.answer(with(mayCall, object{"max_tokens": 3})),
		[4]string{"Hm." + pieces[2], "", "", "length"})
}

func TestAnAnswerContinuesTheThoughtOfAPrefill(t *testing.T) {
	pieces := []string{"<tool_call>" + scriptedCall + "</tool_call>", "</think>", "Yes."}
	s := start(t, setup{dir: testmodel.Script{Pieces: pieces, Template: thinkingTemplate}.Write(t)})
	prefill := object{"role": assistant, "content": "<think>One way to find it out would be"}
	equal(t, "it", s.answer(with(mayCall, object{
		"messages": append(userSays("go"), prefill), "continue_final_message": true,
	})), [4]string{pieces[0], "Yes.", "", "stop"})
}

func TestMistralsCallGoesBackWithItsResult(t *testing.T) {
	pieces := []string{"[TOOL_CALLS]", "[" + scriptedCall + "]"}
	s := start(t, setup{dir: testmodel.Script{Pieces: pieces, Special: pieces[:1], Template: listTemplate}.Write(t)})
	for _, choice := range []string{"auto", "required"} {
		equal(t, choice, s.answer(with(mayCall, object{"tool_choice": choice})),
			[4]string{"", "", `f{"n": 12}`, "tool_calls"})
	}
	message := gjson.Get(s.post(chatPath, mayCall).body, "choices.0.message")
	id := message.Get("tool_calls.0.id").Str
	next := parse[chatResult](t, s.post(chatPath, with(mayCall, object{"return_token_ids": true, "messages": []any{
		userSays("go")[0], json.RawMessage(message.Raw), object{"role": "tool", "tool_call_id": id, "content": "ok"},
	}})))
	prompt := s.engine.Decode(next.PromptTokenIDs, false)
	if !regexp.MustCompile(`^[0-9A-Za-z]{9}$`).MatchString(id) || !strings.HasSuffix(prompt, "#"+id+"]ok>") {
		t.Errorf("the id is %q, and the next prompt %q", id, prompt)
	}
}

func TestResponsesCountReasoningAndNameTheirEvents(t *testing.T) {
	pieces := []string{"<think>", "Één", " two", " three", "</think>", "\n\n", "Yes."}
	s := start(t, setup{dir: testmodel.Script{Pieces: pieces, Template: thinkingTemplate}.Write(t)})
	const reasoningTokens = "usage.output_tokens_details.reasoning_tokens"
	for limit, want := range map[int]int64{3: 3, 5: 5, 20: 5} {
		request := object{"input": "go", "max_output_tokens": limit}
		whole := gjson.Parse(s.post(responsesPath, request).body)
		equal(t, "reasoning tokens", whole.Get(reasoningTokens).Int(), want)
		equal(t, "the last item's status", whole.Get("output.@reverse.0.status").Str, whole.Get("status").Str)

		var last gjson.Result
		stream := s.post(responsesPath, with(request, object{"stream": true})).body
		for event := range strings.SplitSeq(strings.TrimSuffix(stream, "\n\ndata: [DONE]\n\n"), "\n\n") {
			name, data, _ := strings.Cut(event, "\ndata: ")
			last = gjson.Parse(data)
			equal(t, "an event's first line", name, "event: "+last.Get("type").Str)
		}
		equal(t, "streamed reasoning tokens", last.Get("response."+reasoningTokens).Int(), want)
	}
}

func TestResponsesCountCachedTokens(t *testing.T) {
	s := start(t, setup{})
	request := object{"input": strings.Repeat("go ", 100), "max_output_tokens": 1}
	const cached = "usage.input_tokens_details.cached_tokens"
	equal(t, "at first", gjson.Get(s.post(responsesPath, request).body, cached).Raw, "0")
	again := gjson.Get(s.post(responsesPath, request).body, cached).Int()
	eventually(t, "the engine has counted as many", func() bool { return s.engine.Stats().CacheHits > 0 })
	equal(t, "the second time", again, s.engine.Stats().CacheHits)
}

func TestResponsesKeepTheWholeHistory(t *testing.T) {
	r := responsesRequest{Instructions: "Be brief.", Input: json.RawMessage(`[
		{"role": "developer", "content": "Be kind."}, "go",
		{"type": "reasoning", "summary": [{"text": "a"}]}, {"type": "reasoning", "content": [{"text": "b"}]},
		{"type": "function_call", "call_id": "1", "name": "f", "arguments": {"n":12}},
		{"type": "function_call", "call_id": "2", "name": "f", "arguments": "{\"n\":13}"},
		{"type": "function_call_output", "call_id": "1", "output": "ok"}, {"role": "assistant", "content": "Done."}]`)}
	got, err := r.messages()
	check(t, err)
	equal(t, "the messages", string(got), gjson.Get(`[
		{"role": "system", "content": "Be brief."}, {"role": "developer", "content": "Be kind."},
		{"role": "user", "content": "go"},
		{"role": "assistant", "reasoning": "a\nb", "tool_calls": [
			{"id": "1", "type": "function", "function": {"name": "f", "arguments": "{\"n\":12}"}},
			{"id": "2", "type": "function", "function": {"name": "f", "arguments": "{\"n\":13}"}}]},
		{"role": "tool", "content": "ok", "tool_call_id": "1"},
		{"role": "assistant", "content": "Done."}]`, "@ugly").Raw)
}

func TestResponsesRefuseWhatTheyWouldLose(t *testing.T) {
	s := start(t, setup{})
	for fields, param := range map[string]string{
		`"input": [{"type": "function_call", "name": "f", "arguments": [1]}]`:       "input",
		`"input": [{"type": "function_call", "arguments": "{}"}]`:                   "input",
		`"input": [{"type": "function_call_output", "call_id": 7, "output": "ok"}]`: "input",
		`"input": [{"type": "function_call_output", "content": "ok"}]`:              "input",
		`"input": [{"role": "user", "text": "go"}]`:                                 "input",
		`"input": "go", "text": {"format": "json_object"}`:                          "text.format",
		`"input": "go", "reasoning": {"effort": 3}`:                                 "reasoning.effort",
		`"input": "go", "tools": {"type": "function", "name": "f"}`:                 "tools",
	} {
		equal(t, fields, refused(t, s.post(responsesPath, "{"+fields+"}"), 400).Param, param)
	}
}
