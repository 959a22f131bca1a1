package toolcall

import (
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"treepo/internal/sys/plainjson"
)

var xml = Parser{Format: XML, Tools: tools}

// function writes a call as Qwen's templates do, from keys and values in turn.
func function(name string, arguments ...string) string {
	text := "<tool_call>\n<function=" + name + ">\n"
	for pair := range slices.Chunk(arguments, 2) {
		text += "<parameter=" + pair[0] + ">\n" + pair[1] + "\n</parameter>\n"
	}
	return text + "</function>\n</tool_call>"
}

func without(text, part string) string { return strings.Replace(text, part, "", 1) }

var (
	first, second = function("f", "s", "tmp.txt"), function("g", "s", "thesis.tex")
	firstOnly     = Message{Calls: []Call{{"f", `{"s": "tmp.txt"}`}}}
	both          = Message{Calls: []Call{firstOnly.Calls[0], {"g", `{"s": "thesis.tex"}`}}}
	twoArguments  = function("f", "s", "Oslo", "n", "3")
)

var xmlCases = []example{
	{xml, without(first+"\n"+second, "</tool_call>\n<tool_call>"), both},
	{xml, without(first+"\n"+second, closeFunction), both},
	{xml, without(first+"\n"+second, closeCall), both},
	{xml, without(first+"\n"+second, "</function>\n</tool_call>\n<tool_call>"), both},
	noCall(xml, without(first+"\n"+second, closeParameter)),
	noCall(xml, function("f", "s", "tmp.txt", "s", "thesis.tex")),
	noCall(xml, without(twoArguments, closeParameter)),
	noCall(xml, without(twoArguments, "\n</parameter>\n")),
	noCall(xml, without(twoArguments, "<parameter=n>")),
	noCall(xml, strings.Replace(twoArguments, "3\n</parameter>", "3", 1)),
	noCall(xml, strings.Replace(twoArguments, "<parameter=n>", "and then\n<parameter=n>", 1)),
	noCall(xml, "<tool_call><function=f><parameter=s>Oslo<parameter=n>3</parameter></function></tool_call>"),
	noCall(xml, `<tool_call><function=f>{"n": 1}</function></tool_call>`),
	noCall(xml, strings.Split(twoArguments, "<parameter=n>")[0]),
	noCall(xml, strings.TrimSuffix(function("f", "s", "Like\n"+second), "\n</parameter>\n</function>\n</tool_call>")),

	{xml, "So.\n" + without(first, openCall), Message{"", "So.", firstOnly.Calls}},
	{xml, without(without(first, openCall), closeCall), firstOnly},
	noCall(xml, without(second, openCall)), // which names no tool
	noCall(xml, "Write <function=f></function> for that, or <function=f>."),
	noCall(Parser{Format: Hermes, Tools: tools}, without(first, openCall)),
	{Parser{Format: XML, Tools: tools, Reasoning: Begun}, "So.\n" + first, Message{"So.", "", firstOnly.Calls}},

	{xml, strings.ReplaceAll(first, "\n", ""), firstOnly},
	{xml, strings.ReplaceAll(first, "\n", "\r\n"), firstOnly},
	{xml, strings.Replace(first, "txt\n", "txt", 1), firstOnly},
	{xml, first + "\nDone.", Message{"", "Done.", firstOnly.Calls}},
}

func TestXMLMakesNoCallOfMisplacedText(t *testing.T) { checkExamples(t, xmlCases...) }

func TestAnXMLValueMayHoldTags(t *testing.T) {
	for _, value := range []string{
		"Close it with </parameter> please.", "Open it with <parameter=n> please.", "It ends in </parameter>",
		"</parameter> starts it", "a </function> b", "a\n</function>\n</tool_call>\nb", "\n a \n", "", "a\r",
		"Like this:\n" + second + "\nor this:\n" + twoArguments, "<function=g><parameter=x>1</parameter></function>",
		"a\n</parameter>\nb", "a\n</parameter>\n</function>\n</tool_call>\nb", "<think>a</think>", call,
	} {
		checkExamples(t, example{xml, function("f", "n", "1", "s", value, "b", "None") + "\n" + first, Message{
			Calls: []Call{{"f", `{"n": 1, "s": ` + plainjson.Quote(value) + `, "b": null}`}, firstOnly.Calls[0]},
		}})
	}
}

func TestAnXMLValueGetsTheTypeOfItsSchema(t *testing.T) {
	const definitions = `"$defs": {"S": {"type": "string"}, "a/b": {"type": "object"}, ` +
		`"Loop": {"anyOf": [{"$ref": "#/$defs/Loop"}, {"type": "integer"}]}, ` +
		`"Root": {"properties": {"v": {"const": 1}}}}`
	check := func(root, text, want string) {
		t.Helper()
		p := Parser{Format: XML, Tools: []Tool{{"f", []byte("{" + root + ", " + definitions + "}")}}}
		checkExamples(t, example{p, function("f", "v", text), Message{Calls: []Call{{"f", `{"v": ` + want + "}"}}}})
	}
	for _, c := range [][3]string{
		{`{"oneOf": [{"type": "integer"}, {"type": "null"}]}`, "3", "3"},
		{`{"$ref": "#/$defs/S"}`, "12345", `"12345"`},
		{`{"anyOf": [{"$ref": "#/$defs/S"}, {"type": "null"}]}`, "12345", `"12345"`},
		{`{"anyOf": [{"$ref": "#/$defs/S"}, {"type": "null"}]}`, "None", "null"},
		{`{"allOf": [{"$ref": "#/$defs/a~1b"}]}`, `{"x": 1}`, `{"x": 1}`},
		{`{"$ref": "#/$defs/Loop"}`, "3", "3"},
		{`{"enum": [1, 2]}`, "2", "2"},
		{`{"enum": ["1", 2]}`, "1", `"1"`},
		{`{"enum": ["true", "None"]}`, "None", `"None"`},
		{`{"const": true}`, "True", "true"},
		{`{"anyOf": [{"const": "auto"}, {"type": "integer"}]}`, "3", "3"},
		{`{"anyOf": [{"type": "string", "format": "date"}, {"type": "integer"}]}`, "3", "3"},
		{`{"type": ["string", "number"]}`, "1.10", `"1.10"`},
		{`{"type": ["string", "array"]}`, `["a"]`, `["a"]`},
		{`{"type": "string"}`, "null", `"null"`},
		{`{"type": "string"}`, `"a"`, `"\"a\""`},
		{`{"type": "string", "nullable": true}`, "null", "null"},
		{`{"type": "integer"}`, "12345678901234567890123", "12345678901234567890123"},
		{`{"type": "integer"}`, "three", `"three"`},
		{`{"type": "float"}`, ".5", "0.5"},
		{`{"items": {"type": "string"}}`, `['a', "it's", 'b\'\n\xe9\d',]`, `["a", "it's", "b'\né\\d"]`},
		{`{"type": "object"}`, `{'a': (1, None), 2: (True), 'c': ()}`, `{"a": [1, null], "2": true, "c": []}`},
		{`{"type": "array"}`, "[os.getcwd()]", `"[os.getcwd()]"`},
		{`{}`, "3", `"3"`},
	} {
		check(`"properties": {"v": `+c[0]+"}", c[1], c[2])
	}
	for _, root := range []string{
		`"$ref": "#/$defs/Root"`, `"additionalProperties": {"type": "integer"}`,
		`"patternProperties": {"^v": {"minimum": 0}}`,
		`"anyOf": [{"properties": {"w": {}}}, {"allOf": [{"$ref": "#/$defs/Root"}]}]`,
	} {
		check(root, "1", "1")
	}
	anObject := Parser{Format: XML, Tools: []Tool{{"f", []byte(`{"properties": {"v": {"type": "object"}}}`)}}}
	checkExamples(t, noCall(anObject, function("f", "v", `{'a': 1, 'a': 2}`)))
}

// With any one or two tags missing, each call that is made is one that the model meant.
func TestMissingTagsNeverChangeACall(t *testing.T) {
	p := Parser{Format: XML, Tools: append([]Tool{{"g", tools[0].Parameters}}, tools...)}
	text := twoArguments + "\n" + function("g", "s", "Rome", "b", "True")
	meant, tags := p.Parse(text).Calls, regexp.MustCompile(`<[^>]+>`).FindAllStringIndex(text, -1)
	for i, a := range tags {
		for _, b := range tags[i:] {
			damaged := text[:a[0]] + text[min(a[1], b[0]):b[0]] + text[b[1]:]
			if text[a[0]:b[1]] == "</parameter>\n<parameter=n>" || text[a[0]:b[1]] == "</parameter>\n<parameter=b>" {
				continue // what is left is a well-formed value of several lines
			}
			for _, got := range p.Parse(damaged).Calls {
				if !slices.Contains(meant, got) {
					t.Errorf("%q gives %q", damaged, got)
				}
			}
		}
	}
}

func TestRandomCallsReadBackTheSame(t *testing.T) {
	words := []string{
		"a", "7", "None", "\n", " ", `"`, `\`, "{", "]", "é🦜", "<", openCall, closeCall, openThink, closeThink,
		mistralCalls, " <function=f> ", " </function> ", " <parameter=n> ", " </parameter> ", "\n" + second + "\n",
	}
	rng := rand.New(rand.NewPCG(3, 1))
	for range 100 {
		var want Message
		var inXML []string
		for range 1 + rng.IntN(3) {
			var value string
			for range rng.IntN(6) {
				value += words[rng.IntN(len(words))]
			}
			want.Calls = append(want.Calls, Call{"f", `{"s": ` + plainjson.Quote(value) + `, "n": 7}`})
			inXML = append(inXML, function("f", "s", value, "n", "7"))
		}
		checkExamples(t, example{xml, strings.Join(inXML, "\n"), want})
		for _, f := range []Format{Hermes, Llama, SmolLM2, Mistral, MistralArgs} {
			checkExamples(t, example{Parser{Format: f}, f.Write(want.Calls), want})
		}
	}
}

func FuzzLiteral(f *testing.F) {
	f.Add(`{'a': [1, (2.,), None], 3: "b\n"}`)
	f.Add(`{"a": [1.5, true, "b\n"]}`)
	f.Fuzz(func(t *testing.T, text string) {
		literal, ok := literalToJSON(text)
		if ok && !json.Valid([]byte(literal)) {
			t.Fatalf("%q gives %q", text, literal)
		}
		// Without escapes, JSON in parentheses is a Python literal of the same value.
		var want, got any
		if json.Unmarshal([]byte(text), &want) == nil && !strings.Contains(text, `\`) && len(text) < maxLiteralDepth {
			literal, _ = literalToJSON("(" + text + ")")
			if json.Unmarshal([]byte(literal), &got) != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("%q in parentheses gives %q", text, literal)
			}
		}
	})
}
