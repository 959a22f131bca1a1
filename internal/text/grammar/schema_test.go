package grammar

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// A maker draws a schema, and with it a way to draw compact documents, most of which are valid.
type maker struct{ *rand.Rand }

func (m maker) pick(choices ...string) string { return choices[m.IntN(len(choices))] }

// quote escapes what is not ASCII half of the time, as Python does.
func (m maker) quote(text string) string {
	data, _ := json.Marshal(text)
	if m.IntN(2) == 0 {
		return string(data)
	}
	var out strings.Builder
	for _, unit := range utf16.Encode([]rune(string(data))) {
		if unit < 0x7f {
			out.WriteByte(byte(unit))
		} else {
			fmt.Fprintf(&out, m.pick(`\u%04x`, `\u%04X`), unit)
		}
	}
	return out.String()
}

func (m maker) text() string {
	text := ""
	for range m.IntN(5) {
		text += m.pick("a", "b", "1", "é", "中", "😀", `"`, `\`, "\n", "\x01", " ")
	}
	return m.quote(text)
}

func (m maker) schema(depth int) (schema string, document func() string) {
	oneOf := func(choices ...string) func() string { return func() string { return m.pick(choices...) } }
	switch m.IntN(7 + 6*min(depth, 1)) {
	case 0:
		return `{"type": ["boolean", "null"], "title": "T"}`, oneOf("true", "false", "null", "0")
	case 1:
		lo := m.IntN(300) - 150
		return fmt.Sprintf(`{"type": "integer", "minimum": %d, "exclusiveMaximum": %d}`, lo, lo+1+m.IntN(200)),
			func() string { return fmt.Sprint(lo - 2 + m.IntN(100)) }
	case 2:
		return m.pick(`{"type": "number"}`, `{"type": "number", "exclusiveMinimum": -1.5, "maximum": 2.25}`),
			oneOf("0", "-1.5", "-1.25", "2.25", "2.251", "17")
	case 3:
		return fmt.Sprintf(`{"type": "string", "minLength": %d, "maxLength": %d%s}`, m.IntN(3), 2+m.IntN(3),
			m.pick("", `, "pattern": "^[ab😀]+$"`, `, "pattern": "[é\"]"`, `, "pattern": "^a|1$"`)), m.text
	case 4:
		return `{"enum": ["a", "é\"", 12, null, {"k": [1, "中"]}]}`,
			func() string { return m.pick(`"a"`, m.quote(`é"`), "12", "null", `{"k":[1,`+m.quote("中")+`]}`, "1") }
	case 5:
		return `{"type": "string", "format": "` + m.pick("date", "date-time", "uuid", "ipv4", "email", "uri") + `"}`,
			oneOf(`"2024-02-29"`, `"2023-02-29"`, `"10.0.255.1"`, `"2000-12-31T23:59:01.5+01:00"`, `"a.b@c.org"`)
	case 6:
		return m.pick("true", "{}"), oneOf(`{"a":[1,-2.5e-3,{}],"":"x"}`, "[]", "1E+20")
	case 7:
		a, drawA := m.schema(depth - 1)
		b, drawB := m.schema(depth - 1)
		return `{"anyOf": [` + a + `, ` + b + `]}`, func() string { return m.pick(drawA(), drawB()) }
	case 8:
		return `{"$ref": "#/$defs/a~1node"}`, oneOf(`{"next":null}`, `{"next":{"next":{"next":null}}}`, `{}`)
	case 9, 10:
		first, drawFirst := m.schema(depth - 1)
		rest, drawRest := m.schema(depth - 1)
		prefix := m.pick("", `"prefixItems": [`+first+`, `+first+`], `)
		return fmt.Sprintf(`{"type": "array", %s"items": %s, "minItems": %d%s}`, prefix, rest, m.IntN(2),
				m.pick("", `, "maxItems": 1`, `, "maxItems": 2`, `, "maxItems": 3`)), func() string {
				items := make([]string, m.IntN(5))
				for i := range items {
					items[i] = drawRest()
					if prefix != "" && i < 2 {
						items[i] = drawFirst()
					}
				}
				return "[" + strings.Join(items, ",") + "]"
			}
	}
	return m.object(depth)
}

func (m maker) object(depth int) (string, func() string) {
	names := []string{"a", "ab", "é😀", ""}[:m.IntN(5)]
	var properties, required []string
	draws := map[string]func() string{}
	for _, name := range names {
		schema, draw := m.schema(depth - 1)
		properties, draws[name] = append(properties, m.quote(name)+": "+schema), draw
		if m.IntN(2) == 0 {
			required = append(required, m.quote(name))
		}
	}
	other := m.pick("", `, "additionalProperties": false`, `, "additionalProperties": {"type": "null"}`)
	return fmt.Sprintf(`{"type": "object", "properties": {%s}, "required": [%s]%s}`,
			strings.Join(properties, ", "), strings.Join(required, ", "), other), func() string {
			var members []string
			for _, name := range names {
				if m.IntN(4) > 0 {
					members = append(members, m.quote(name)+":"+draws[name]())
				}
			}
			if m.IntN(3) == 0 {
				members = append(members, m.quote(m.pick("abc", "é", "z"))+":"+m.pick("null", "1"))
			}
			return "{" + strings.Join(members, ",") + "}"
		}
}

func validator(schema string) (func(document string) error, error) {
	parsed, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	if err != nil {
		return nil, err
	}
	c := jsonschema.NewCompiler()
	c.AssertFormat()
	c.UseLoader(jsonschema.SchemeURLLoader{})
	_ = c.AddResource("mem:///s.json", parsed) // it is the first
	compiled, err := c.Compile("mem:///s.json")
	return func(document string) error {
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(document))
		if err != nil {
			return err
		}
		return compiled.Validate(value)
	}, err
}

func TestRandomSchemasAllowJustWhatAValidatorDoes(t *testing.T) {
	const node = `"$defs": {"a/node": {"type": "object", "required": ["next"], "additionalProperties": false, ` +
		`"properties": {"next": {"anyOf": [{"$ref": "#/$defs/a~1node"}, {"type": "null"}]}}}}`
	m, written, valid := maker{rand.New(rand.NewPCG(4, 4))}, 0, 0
	for range 200 {
		inner, document := m.schema(3)
		schema := `{` + node + `, "allOf": [` + inner + `]}`
		validate, err := validator(schema)
		if err != nil {
			t.Fatal(schema, err)
		}
		g := compile(t, outputs{JSON: []byte(schema)})
		for range 5 {
			text, ended := write(t, g, m.Rand)
			if err := validate(text); ended && err != nil {
				t.Fatalf("%s lets %s through: %v", inner, text, err)
			} else if ended {
				written++
			}
		}
		for range 30 {
			text := document()
			want := validate(text) == nil
			if accepts(g, text) != want {
				t.Fatalf("%s on %s: the validator says %v", inner, text, want)
			} else if want {
				valid++
			}
		}
	}
	if written < 700 || valid < 2000 {
		t.Errorf("only %d outputs ended, and %d documents were valid", written, valid)
	}
}

func TestOptionsAndTaggedUnions(t *testing.T) {
	const point = `{"properties": {"x": {"type": "integer"}}, "type": "object"}`
	const pet = `{"type": "object", "required": ["kind"], "properties": {"kind": {"const": "%s", "type": "string"}}}`
	for _, c := range []struct {
		o       outputs
		yes, no string
	}{
		{outputs{JSON: []byte(point)}, "{\n  \"x\": 1, \"y\": 2\n}", `{"x":  1}`},
		{outputs{JSON: []byte(point)}, `{"xx":""}`, `{"\u0078":""}`},
		{outputs{JSON: []byte(point), DisableAnyWhitespace: true}, `{"x":1}`, `{"x": 1}`},
		{outputs{JSON: []byte(point), WhitespacePattern: ` {2}|a`}, `{  "x":  1  }`, `{a"x":a1a}`},
		{outputs{JSON: []byte(point), DisableAdditionalProperties: true}, `{}`, `{"y":1}`},
		{outputs{JSON: fmt.Appendf(nil, `{"oneOf": [`+pet+`, `+pet+`]}`, "cat", "dog")}, `{"kind":"dog"}`,
			`{"kind":""}`},
		{outputs{JSON: []byte(`{"type": "object", "propertyNames": {"enum": ["a", 1]}}`)}, `{"a":1}`, `{1:1}`},
		{outputs{JSON: []byte(`{"pattern": "^\\u00e9$"}`)}, `"é"`, `"e"`},
		{outputs{JSON: []byte(`{"type": "string"}`)}, `"\ud83d\ude00"`, `"\ud83d"`},
	} {
		if g := compile(t, c.o); !accepts(g, c.yes) || accepts(g, c.no) {
			t.Errorf("%s: want %s, and not %s", c.o.JSON, c.yes, c.no)
		}
	}
}

func TestWideSchemasAreServed(t *testing.T) {
	var cities, properties []string
	for i := range 2100 {
		cities = append(cities, fmt.Sprintf(`"Город %d"`, i))
	}
	for i := range 1000 {
		properties = append(properties, fmt.Sprintf(`"p%d": {"type": "integer"}`, i))
	}
	for schema, document := range map[string]string{
		`{"enum": [` + strings.Join(cities, ",") + `]}`:                             `"Город 2099"`,
		`{"type": "object", "properties": {` + strings.Join(properties, ",") + `}}`: `{"p1": 1, "p999": 2}`,
	} {
		var ids []int32
		for _, b := range []byte(document) {
			ids = append(ids, int32(b))
		}
		g := compile(t, outputs{JSON: []byte(schema)})
		if _, err := g.Replay(append(ids, eos)); err != nil || len(g.unions) > 100 {
			t.Errorf("%s: %d pairs of stacks were united, and the error is %v", document, len(g.unions), err)
		}
	}
}

// wantValidOutput holds what a schema's grammar writes to the validator.
func wantValidOutput(t *testing.T, g *Grammar, schema string, rng *rand.Rand) {
	t.Helper()
	validate, err := validator(schema)
	if err != nil {
		t.Fatal(schema, err)
	}
	for range 10 {
		if text, ended := write(t, g, rng); ended && validate(text) != nil {
			t.Fatalf("%s lets %s through: %v", schema, text, validate(text))
		}
	}
}

func TestSchemasAsGeneratorsWriteThem(t *testing.T) {
	const pets = `"$defs": {
		"Cat": {"type": "object", "properties": {"kind": {"const": "cat", "default": "cat", "type": "string"}}},
		"Dog": {"type": "object", "properties": {"kind": {"enum": ["dog", "pup"]}, "friend": {"$ref": "#"}}},
		"Pet": {"oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}],
			"discriminator": {"propertyName": "kind"}}}`
	for _, c := range [][3]string{ // a schema, a document that is written, and one that is not
		{`{"type": "integer", "x-order": 1, "example": true, "nullable": false, "format": "int32"}`, `1`, `true`},
		{`{"type": "string", "format": "password", "contentMediaType": "text/plain"}`, `"a"`, `1`},
		{`{"type": "integer", "multipleOf": 1, "minProperties": 0, "patternProperties": {}}`, `3`, `1.5`},
		{`{"type": "array", "items": {"$id": "item", "type": "null"}, "additionalItems": false}`, `[null]`, `[1]`},
		{`{"const": "a", "enum": ["a"], "type": "string"}`, `"a"`, `"b"`},
		{`{"type": "object", "anyOf": [{"required": ["a"]}, {"type": "string"}]}`, `{"a":1}`, `"a"`},
		{`{"type": "integer", "$ref": "#/$defs/N", "$defs": {"N": {"type": "number"}}}`, `1`, `1.5`},
		{`{"$ref": "#/$defs/Pet", ` + pets + `}`, `{"kind":"pup","friend":{"kind":"cat"}}`, `{}`},
		{`{"oneOf": [{"$ref": "#/$defs/Pet"}, {"type": "null"}], ` + pets + `}`, `null`, `{"friend":null}`},
		{`{"oneOf": [{"const": 1, "title": "One"}, {"const": 2}, {"type": "string"}]}`, `2`, `3`},
		{`{"oneOf": [{"properties": {"k": {"const": 1}}}, {"properties": {"k": {"const": 2}}}]}`, `{"k":2}`, `1`},
		{`{"type": "object", "oneOf": [{"properties": {"a": {}}, "required": ["a"]}, ` +
			`{"properties": {"b": {}}, "required": ["b"]}]}`, `{"b":1}`, `{"a":1,"b":1}`},
	} {
		g := compile(t, outputs{JSON: []byte(c[0])})
		if !accepts(g, c[1]) || accepts(g, c[2]) {
			t.Errorf("%s: want %s, and not %s", c[0], c[1], c[2])
		}
		wantValidOutput(t, g, c[0], rand.New(rand.NewPCG(7, 7)))
	}
}

func TestARandomOneOfIsRefusedOrWritesWhatFitsOneBranch(t *testing.T) {
	m, served := maker{rand.New(rand.NewPCG(8, 8))}, 0
	scalar := func() string {
		return m.pick(`{"const": 1}`, `{"const": 1.0}`, `{"const": "x"}`, `{"enum": ["x", "y"]}`, `{"enum": [2, null]}`,
			`{"type": "integer"}`, `{"type": "null"}`, `{"const": "z"}`, `{"const": {}}`, `false`)
	}
	var branch func(depth int) string
	branch = func(depth int) string {
		switch m.IntN(5 + depth) {
		case 0:
			return scalar()
		case 1:
			return m.pick(`{"$ref": "#/$defs/U"}`, scalar())
		case 5:
			return fmt.Sprintf(`{%q: [%s, %s]}`, m.pick("anyOf", "oneOf"), branch(0), branch(0))
		}
		return fmt.Sprintf(`{%s"properties": {%q: %s, "c": %s}, "required": [%s]%s}`, m.pick("", `"type": "object", `),
			m.pick("a", "b"), scalar(), scalar(), m.pick("", `"a"`, `"b"`, `"c"`),
			m.pick("", `, "additionalProperties": false`))
	}
	for range 400 {
		schema := fmt.Sprintf(`{%s"oneOf": [%s, %s], "$defs": {"U": {"oneOf": [{"const": 5}, {"const": 6}]}}}`,
			m.pick("", `"type": "object", `), branch(1), branch(1))
		if g, err := NewCompiler(someWords, []int32{eos}).Compile(&outputs{JSON: []byte(schema)}); err == nil {
			wantValidOutput(t, g, schema, m.Rand)
			served++
		}
	}
	if served < 150 {
		t.Errorf("only %d schemas were served", served)
	}
}

func FuzzSchema(f *testing.F) {
	m := maker{rand.New(rand.NewPCG(5, 5))}
	for range 10 {
		schema, _ := m.schema(2)
		f.Add(schema)
	}
	f.Fuzz(func(t *testing.T, schema string) {
		g, err := NewCompiler(someWords, []int32{eos}).Compile(&outputs{JSON: []byte(schema)})
		if g == nil || err != nil || len(g.program) > 20000 {
			return
		}
		if text, ended := write(t, g, rand.New(rand.NewPCG(1, 1))); ended && !json.Valid([]byte(text)) {
			t.Fatalf("%q is not JSON", text)
		}
	})
}
