package toolcall

import (
	"strings"
	"testing"

	"treepo/internal/text/grammar"
)

// byteVocabulary has a token for each byte, and then EOS.
type byteVocabulary struct{}

const eos = 256

func (byteVocabulary) Size() int { return eos + 1 }

func (byteVocabulary) TextBytes(id int32) string { return string([]byte{byte(id)}) }

func allows(t *testing.T, f Format, parameters, text string) bool {
	t.Helper()
	list, err := ParseTools([]byte(`[{"function": {"name": "f", "parameters": ` + parameters + `}}]`))
	if err != nil {
		t.Fatal(err)
	}
	calls, err := f.Constrain(list, true)
	if err != nil {
		t.Fatal(err)
	}
	g, err := grammar.NewCompiler(byteVocabulary{}, []int32{eos}).Compile(&calls)
	if err != nil {
		t.Fatalf("%s: %v", parameters, err)
	}
	var ids []int32
	for _, b := range []byte(text) {
		ids = append(ids, int32(b))
	}
	_, err = g.Replay(append(ids, eos))
	return err == nil
}

func TestForcedArgumentsAreAnObject(t *testing.T) {
	const untyped = `{"properties": {"n": {"type": "integer"}}, "required": ["n"]}`
	for parameters, object := range map[string]string{
		`{}`: `{}`, `{"description": "d"}`: `{}`, untyped: `{"n": 1}`,
		`{"type": ["object", "null", "number"]}`:                   `{}`,
		`{"anyOf": [{"type": "number"}, true, ` + untyped + `]}`:   `{"n": 1}`,
		`{"$ref": "#/$defs/A", "$defs": {"A": ` + untyped + `}}`:   `{"n": 1}`,
		`{"allOf": [{"$ref": "#/$defs/A"}], "$defs": {"A": {}}}`:   `{}`,
		`{"enum": [1, {"n":1}, null]}`:                             `{"n":1}`,
		`{"$ref": "#/$defs/A", "$defs": {"A": {"type":"object"}}}`: `{}`,
	} {
		for _, arguments := range []string{object, "1", "true", "null", `"a"`, "[]"} {
			got := allows(t, Hermes, parameters, Hermes.Write([]Call{{"f", arguments}}))
			if got != (arguments == object) {
				t.Errorf("%s allows %s: %v", parameters, arguments, got)
			}
		}
	}
	for _, parameters := range []string{`{"type": "string"}`, `{"anyOf": [{"const": 1}]}`, `{"$ref": "#"}`} {
		if _, err := Hermes.Constrain([]Tool{{"f", []byte(parameters)}}, true); err == nil ||
			!strings.Contains(err.Error(), `"type": "object"`) {
			t.Errorf("%s: got %v", parameters, err)
		}
	}
}

func TestAConstraintAllowsWhatItsFamilyWrites(t *testing.T) {
	parameters := string(tools[0].Parameters)
	for _, f := range []Format{Hermes, XML, SmolLM2, Mistral, MistralArgs} {
		if !allows(t, f, parameters, f.Write([]Call{one, one})) ||
			allows(t, f, parameters, f.Write([]Call{{"g", "{}"}})) {
			t.Errorf("%s allows the wrong calls", f)
		}
	}
	if !allows(t, Mistral, parameters, "[TOOL_CALLS] "+list) {
		t.Error("Mistral's space and id are not allowed")
	}
}
