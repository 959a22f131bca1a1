package toolcall

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
)

var tools = []Tool{{"f", []byte(`{"properties": {"n": {"type": "integer"}, "s": {"type": "string"}, ` +
	`"b": {"anyOf": [{"type": "boolean"}, {"type": "null"}]}}}`)}}

const call = "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"n\": 1}}\n</tool_call>"

var one = Call{"f", `{"n": 1}`}

var cases = []struct {
	parser Parser
	text   string
	want   Message
}{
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

func TestTextsParseAlikeWholeAndInPieces(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for _, c := range cases {
		if got := c.parser.Parse(c.text); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%q: got %q, want %q", c.text, got, c.want)
		}
		for range 50 {
			if got := inPieces(c.parser, c.text, rng); !reflect.DeepEqual(got, c.want) {
				t.Fatalf("%q in pieces: got %q, want %q", c.text, got, c.want)
			}
		}
	}
}

func TestEachFormatReadsWhatItWrites(t *testing.T) {
	for _, f := range []Format{Hermes, XML, Llama, SmolLM2} {
		want := Message{Calls: []Call{one, {"g", "{}"}}}
		if got := (Parser{Format: f}).Parse(f.Write(want.Calls)); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %q", f, got)
		}
	}
}

func FuzzParser(f *testing.F) {
	for i, c := range cases {
		f.Add(c.text, uint8(i))
	}
	f.Fuzz(func(t *testing.T, text string, which uint8) {
		p := cases[int(which)%len(cases)].parser
		if got, want := inPieces(p, text, rand.New(rand.NewPCG(1, 1))), p.Parse(text); !reflect.DeepEqual(got, want) {
			t.Fatalf("in pieces %q, and whole %q", got, want)
		}
		_, _ = ParseTools([]byte(text))
	})
}
