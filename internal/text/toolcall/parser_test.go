package toolcall

import (
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
)

var tools = []Tool{{"f", []byte(`{"properties": {"n": {"type": "integer"}, "s": {"type": "string"}, ` +
	`"b": {"anyOf": [{"type": "boolean"}, {"type": "null"}]}}}`)}}

const call = "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"n\": 1}}\n</tool_call>"

var one = Call{"f", `{"n": 1}`}

// Parse reads a whole response.
func (p Parser) Parse(text string) Message { return p.Feed(text, true) }

// Write returns calls as a model writes them. Under [XML] it gives the JSON that such models also know.
func (f Format) Write(calls []Call) string {
	texts := make([]string, len(calls))
	for i, c := range calls {
		head, tail := f.aroundArguments(c.Name)
		texts[i] = head + c.Arguments + tail
	}
	before, between, after := f.frame()
	return before + strings.Join(texts, between) + after
}

type example struct {
	parser Parser
	text   string
	want   Message
}

// noCall is the example of a text that stays content.
func noCall(p Parser, text string) example { return example{p, text, Message{Content: text}} }

var hermes, mistral = Parser{Format: Hermes}, Parser{Format: Mistral}

const (
	draft = `<tool_call>{"name": "draft"}</tool_call>`
	list  = `[{"name": "f", "arguments": {"n": 1}, "id": "abcdefghi"}]`
)

var cases = []example{
	{Parser{Format: Hermes}, "Let me see.\n" + call + "\n" + call + "\n", Message{"", "Let me see.", []Call{one, one}}},
	{Parser{Format: Hermes}, " a <tool_ b\n", Message{Content: " a <tool_ b\n"}},
	{Parser{Format: Hermes}, strings.TrimSuffix(call, closeCall), Message{Calls: []Call{one}}},
	{Parser{Format: Hermes}, `<tool_call>{"name": "f", "argu`, Message{Content: `<tool_call>{"name": "f", "argu`}},
	{Parser{Format: Hermes}, "<tool_call>{</tool_call>" + call, Message{"", "<tool_call>{</tool_call>", []Call{one}}},
	{
		Parser{Format: Hermes}, `<tool_call>{"name": "f", "arguments": {"s": "</tool_call>"}}</tool_call>`,
		Message{Calls: []Call{{"f", `{"s": "</tool_call>"}`}}},
	},
	{Parser{Format: Hermes}, `<tool_call>{"name": "f"}</tool_call>`, Message{Calls: []Call{{"f", "{}"}}}},
	{
		Parser{Format: SmolLM2}, `<tool_call>[{"name": "f", "arguments": {"n": 1}}, {"name": "g"}]</tool_call>`,
		Message{Calls: []Call{one, {"g", "{}"}}},
	},
	{Parser{Format: SmolLM2}, "<tool_call>[]</tool_call>", Message{}},
	{
		Parser{Format: XML, Tools: tools},
		"<tool_call>\n<function=f>\n<parameter=n>\n7\n</parameter>\n<parameter=s>\n7\n\"<\n</parameter>\n" +
			"<parameter=b>\nTrue\n</parameter>\n</function>\n</tool_call>",
		Message{Calls: []Call{{"f", `{"n": 7, "s": "7\n\"<", "b": true}`}}},
	},
	{Parser{Format: Llama}, `{"name": "f", "parameters": {"n": 1}}; {"name": "f", "arguments": {"n": 1}}`,
		Message{Calls: []Call{one, one}}},
	{Parser{Format: Llama}, ` {"name": "Ada"}`, Message{Content: ` {"name": "Ada"}`}},
	{Parser{Format: Llama}, `Use {"name": "f", "parameters": {}}`,
		Message{Content: `Use {"name": "f", "parameters": {}}`}},
	{Parser{}, "<think>a</think>" + call, Message{Content: "<think>a</think>" + call}},
	{Parser{Reasoning: Possible}, "<think>\na\n</think>\n\nb ", Message{Reasoning: "a", Content: "b "}},
	{Parser{Format: Hermes, Preamble: true}, `It is 7. {"a": "{"}`, Message{"It is 7. ", `{"a": "{"}`, nil}},
	{Parser{Reasoning: Possible}, "<thin", Message{Content: "<thin"}},
	{Parser{Reasoning: Begun}, "a </thi", Message{Reasoning: "a </thi"}},
	{Parser{Format: Hermes, Reasoning: Begun}, call + "</think>\n" + call, Message{call, "", []Call{one}}},

	// A call ends a thought that the model never closes, but a draft is not a call.
	{Parser{Format: Hermes, Reasoning: Begun}, "Go.\n" + call + "\n" + call, Message{"Go.", "", []Call{one, one}}},
	{Parser{Format: Hermes, Reasoning: Begun}, draft + " No.\n" + call, Message{draft + " No.", "", []Call{one}}},
	{Parser{Format: Hermes, Reasoning: Begun}, draft + " No.", Message{Reasoning: draft + " No."}},
	{Parser{Format: Mistral, Reasoning: Possible}, "<think>a[TOOL_CALLS]" + list, Message{"a", "", []Call{one}}},
	{hermes, "Hm. <think>" + draft + "</think>" + call, Message{"", "Hm. <think>" + draft + "</think>", []Call{one}}},
	{hermes, "No <think> here.\n" + call, Message{"", "No <think> here.", []Call{one}}},

	// JSON of which a part would be lost.
	noCall(hermes, `<tool_call>{"name": "f", "arguments": {"n": 1, "\u006e": 2}}</tool_call>`),
	noCall(hermes, `<tool_call>{"name": "f", "arguments": "{\"a\": [{\"n\": 1, \"n\": 2}]}"}</tool_call>`),
	noCall(hermes, `<tool_call>{"name": "f", "arguments": {}, "name": "g"}</tool_call>`),
	noCall(hermes, `<tool_call>{"name": "f", "arguments": {"n": 1}, "s": "x"}</tool_call>`),
	noCall(hermes, `<tool_call>{"name": "f", "arguments": {"n": 1}, "parameters": {"n": 2}}</tool_call>`),
	noCall(hermes, `<tool_call>{"name": "f", "arguments": {"n": 1}}, "s": "x"}</tool_call>`),
	noCall(hermes, `<tool_call>{"name": "f", "id": "7"}</tool_call>`),
	noCall(hermes, `<tool_call>{"name": "f", "arguments": [1]}</tool_call>`),
	noCall(hermes, `<tool_call>{"name": "f", "arguments": "n=1"}</tool_call>`),
	noCall(hermes, `<tool_call>{"name": "f", "arguments": {"s": "<tool_call><function=g></function></tool_call>`),
	noCall(hermes, "<tool_call>{\"name\": \"f\", \"arguments\": {\"s\": \"Like\n"+draft+"\"}}</tool_call>"),
	{
		hermes, `<tool_call>{"name": "f", "arguments": "{\"n\": 1}"} {"name": "g"}` + call,
		Message{Calls: []Call{one, {"g", "{}"}, one}},
	},
	{hermes, "Use <tool_call> tags: " + call, Message{"", "Use <tool_call> tags:", []Call{one}}},

	{mistral, "[TOOL_CALLS] " + list, Message{Calls: []Call{one}}},
	{mistral, " So [1].[TOOL_CALLS]" + list + "\nDone", Message{"", " So [1].Done", []Call{one}}},
	{mistral, `[TOOL_CALLS]f[ARGS]{"n": 1}[TOOL_CALLS]f[CALL_ID]abc[ARGS]{"n": 1}`, Message{Calls: []Call{one, one}}},
	noCall(mistral, `[TOOL_CALLS]f[ARGS]{"n": 1}, "s": "x"}`),
	noCall(mistral, `[TOOL_CALLS][{"name": "f", "argu`),
	noCall(mistral, list),
	{Parser{Format: Llama}, `<|python_tag|>{"name": "f", "parameters": {"n": 1}}`, Message{Calls: []Call{one}}},

	// Under a constraint, an answer that does not start as a call has none.
	noCall(Parser{Format: XML, Exclusive: true}, `{"a": "<tool_call><function=f></function></tool_call>"}`),
	noCall(Parser{Format: Llama, Tools: tools, Exclusive: true}, `{"name": "Ada", "parameters": {}}`),
	{Parser{Format: Mistral, Exclusive: true, Preamble: true}, "[TOOL_CALLS]" + list, Message{Calls: []Call{one}}},
	{Parser{Format: Mistral, Exclusive: true, Preamble: true}, "A [b]. {}", Message{"A [b]. ", "{}", nil}},

	{Parser{Format: Hermes, Prefill: call[:25]}, call[25:], Message{Calls: []Call{one}}},
	{Parser{Format: Hermes, Prefill: call[:25]}, "oops", Message{Content: "oops"}},
	{Parser{Format: Hermes, Prefill: draft}, call, Message{Calls: []Call{one}}},
	{Parser{Format: Hermes, Prefill: "<think>" + draft, Reasoning: Begun}, "a</think>b", Message{"a", "b", nil}},
	{Parser{Format: Hermes, Prefill: "Sure,"}, " yes", Message{Content: " yes"}},
}

func inPieces(p Parser, text string, rng *rand.Rand) (whole Message) {
	for last := false; !last; {
		n := min(len(text), rng.IntN(6))
		last = n == len(text)
		m := p.Feed(text[:n], last)
		whole = Message{whole.Reasoning + m.Reasoning, whole.Content + m.Content, append(whole.Calls, m.Calls...)}
		text = text[n:]
	}
	return whole
}

func checkExamples(t *testing.T, examples ...example) {
	t.Helper()
	rng := rand.New(rand.NewPCG(1, 1))
	for _, c := range examples {
		if got := c.parser.Parse(c.text); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%q: got %q, want %q", c.text, got, c.want)
			continue
		}
		for range 50 {
			if got := inPieces(c.parser, c.text, rng); !reflect.DeepEqual(got, c.want) {
				t.Fatalf("%q in pieces: got %q, want %q", c.text, got, c.want)
			}
		}
	}
}

func TestTextsParseAlikeWholeAndInPieces(t *testing.T) { checkExamples(t, cases...) }

func TestACallInAThoughtThatWasCutShortIsADraft(t *testing.T) {
	p := Parser{Format: Hermes, Reasoning: Begun}
	if got := p.FeedSampled("a"+call, true, false); !reflect.DeepEqual(got, Message{Reasoning: "a" + call}) {
		t.Errorf("got %q", got)
	}
}

func TestACallIsGivenBeforeTheResponseEnds(t *testing.T) {
	for text, p := range map[string]Parser{call: hermes, function("f", "n", "1"): xml} {
		calls := 0
		for _, character := range text + "\n" + text[:25] {
			calls += len(p.Feed(string(character), false).Calls)
		}
		if calls != 1 {
			t.Errorf("%q: got %d calls", text, calls)
		}
	}
}

func TestReasoningAfterAPrompt(t *testing.T) {
	for _, c := range []struct {
		before, prefill string
		want            Reasoning
	}{
		{"user: <think>\nassistant\n", "", Possible},
		{"<think>\n", "", Begun},
		{"<think>\n\n</think>\n\n", "", Absent},
		{"assistant\n", "<think>Let me see whether ", Begun},
		{"<think>\n", "Let me see whether", Begun},
		{"<think>\n", "So.</think>It is", Absent},
		{"assistant\n", "It is", Absent},
	} {
		if got := ReasoningAfter(c.before+c.prefill, c.prefill); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

// Models loop. The bytes that are allocated stand for the time, as every pass over held text makes a copy or a value.
func TestParsingIsLinear(t *testing.T) {
	allocated := func(p Parser, text string, piece int) uint64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for ; len(text) > piece; text = text[piece:] {
			p.Feed(text[:piece], false)
		}
		p.Feed(text, true)
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc + 1<<16
	}
	for _, loop := range []string{
		openCall + closeCall, openCall, "\n", call, `<tool_call>{"a": "`, `<tool_call>["</tool_call>`, "[TOOL_CALLS][",
		"<tool_call><function=f><parameter=s>\n", "</parameter></function>", openThink + call, function("f", "n", "1"),
	} {
		for _, p := range []Parser{xml, mistral, {Format: Llama}, {Format: Hermes, Reasoning: Begun}} {
			for _, piece := range []int{4, 1 << 30} {
				short := allocated(p, strings.Repeat(loop, 200), piece)
				long := allocated(p, strings.Repeat(loop, 1600), piece)
				if long > 16*short {
					t.Errorf("%s, %q in pieces of %d: %d bytes, and %d for 8 times the text",
						p.Format, loop, piece, short, long)
				}
			}
		}
	}
}

func TestEachFormatReadsWhatItWrites(t *testing.T) {
	for _, f := range []Format{Hermes, XML, Llama, SmolLM2, Mistral, MistralArgs} {
		want := Message{Calls: []Call{one, {"g", "{}"}}}
		if got := (Parser{Format: f}).Parse(f.Write(want.Calls)); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %q", f, got)
		}
	}
}

// checkAnyText checks what holds whatever a model writes.
func checkAnyText(t *testing.T, p Parser, text string) {
	t.Helper()
	want := p.Parse(text)
	if got := inPieces(p, text, rand.New(rand.NewPCG(1, 1))); !reflect.DeepEqual(got, want) {
		t.Fatalf("%+v, %q: in pieces %q, and whole %q", p, text, got, want)
	}
	for _, c := range want.Calls {
		if json.Unmarshal([]byte(c.Arguments), new(map[string]json.RawMessage)) != nil || repeatsKey(c.Arguments) {
			t.Fatalf("%q gives the arguments %q", text, c.Arguments)
		}
	}
	mayBeEmptyList := strings.Contains(text, "]")
	if want.Calls == nil && p.Reasoning == Absent && !p.Preamble && p.Prefill == "" && !mayBeEmptyList &&
		want.Content != text {
		t.Fatalf("%q has no call, but its content is %q", text, want.Content)
	}
}

func TestRandomMarkupParsesAlikeWholeAndInPieces(t *testing.T) {
	pieces := []string{
		openCall, closeCall, openThink, closeThink, "<function=f>", closeFunction, "<parameter=s>", "<parameter=n>\n",
		closeParameter, "\n", "\n", "\r\n", " ", "a", "1", "<", "[", "]", "{", `"`, mistralCalls, "f[ARGS]{}",
		list, call, `{"name": "f", "parameters": {}}`, function("f", "s", "x"),
	}
	rng, all := rand.New(rand.NewPCG(2, 1)), slices.Concat(cases, xmlCases)
	for range 20000 {
		var text strings.Builder
		for range rng.IntN(12) {
			text.WriteString(pieces[rng.IntN(len(pieces))])
		}
		checkAnyText(t, all[rng.IntN(len(all))].parser, text.String())
	}
}

func FuzzParser(f *testing.F) {
	all := slices.Concat(cases, xmlCases)
	for i, c := range all {
		f.Add(c.text, uint8(i))
	}
	f.Fuzz(func(t *testing.T, text string, which uint8) {
		checkAnyText(t, all[int(which)%len(all)].parser, text)
		_, _ = ParseTools([]byte(text))
	})
}
