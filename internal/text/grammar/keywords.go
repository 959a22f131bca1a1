package grammar

import (
	"math"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// The keywords that constrain one type, those that stand for a whole schema, and those of any draft of JSON Schema
// that constrain and are not supported. As JSON Schema says, any other name is an annotation.
const (
	typeKeywords = "properties required additionalProperties propertyNames items prefixItems minItems maxItems " +
		"pattern format minLength maxLength minimum maximum exclusiveMinimum exclusiveMaximum"
	wholeKeywords       = "$ref anyOf oneOf allOf const enum"
	unsupportedKeywords = "not if multipleOf uniqueItems contains unevaluatedItems minProperties maxProperties " +
		"patternProperties unevaluatedProperties dependentRequired dependentSchemas dependencies " +
		"$id $dynamicRef $recursiveRef extends disallow divisibleBy"
)

func among(words, word string) bool {
	for w := range strings.FieldsSeq(words) {
		if w == word {
			return true
		}
	}
	return false
}

// A schema is an object's keywords, and its place as a JSON pointer.
type schema struct {
	keys  map[string]gjson.Result
	raw   string
	at    string
	whole string // the keyword that stands for all of it, if it has one

	// What the schemas around it add.
	barred typeSet
	tags   []string // properties that are written even if they are not required
	closed bool     // no other properties are written than those that it names
}

// read refuses the keywords that constrain in a way that the grammar cannot follow.
func (d *document) read(source gjson.Result, at string, barred typeSet) schema {
	s, other := schema{raw: source.Raw, at: at, barred: barred}, ""
	if source.Exists() && source.Type != gjson.True && !source.IsObject() {
		d.fail("has %.40s at %.200s, where a schema should be; use an object", source.Raw, at)
	}
	if !source.IsObject() {
		return s
	}
	s.keys = source.Map()
	for key := range source.ForEach {
		switch name := key.Str; {
		case d.constrainsNothing(s, name):
			delete(s.keys, name)
		case among(unsupportedKeywords, name):
			d.failAt(s, name, "is not supported; remove it")
		case among(wholeKeywords, name) && s.whole == "":
			s.whole = name
		case among(wholeKeywords, name), among(typeKeywords, name):
			other = name
		}
	}
	if s.whole != "" && other != "" {
		d.failAt(s, other, "cannot be combined with "+s.whole+"; remove one of them")
	}
	return s
}

// constrainsNothing reports whether every value that the rest of a schema allows also fits one of its keywords.
func (d *document) constrainsNothing(s schema, keyword string) bool {
	v := s.keys[keyword]
	empty := v.IsObject() && strings.TrimSpace(v.Raw[1:len(v.Raw)-1]) == ""
	switch keyword {
	case "$id": // it changes only what the references below it mean
		return s.at == "#" || !strings.Contains(s.raw, `"$ref"`)
	case "uniqueItems":
		return v.Type == gjson.False
	case "minProperties":
		return v.Type == gjson.Number && v.Num == 0
	case "multipleOf":
		return v.Num == 1 && d.types(s)&fractions == 0
	case "if":
		return !s.keys["then"].Exists() && !s.keys["else"].Exists()
	case "patternProperties", "dependentRequired", "dependentSchemas", "dependencies":
		return empty
	case "unevaluatedItems", "unevaluatedProperties":
		return empty || v.Type == gjson.True
	case "format": // OpenAPI's and Pydantic's hints on how to show or store a string
		return d.types(s)&stringValues == 0 || among("password binary path file-path directory-path", v.Str)
	case "enum": // some versions of Pydantic repeat a const so
		c := s.keys["const"]
		return v.IsArray() && slices.ContainsFunc(v.Array(), func(item gjson.Result) bool { return item.Raw == c.Raw })
	}
	return false
}

// A typeSet is some of JSON's types. Its numbers are in two parts.
type typeSet uint8

const (
	nulls typeSet = 1 << iota
	booleans
	integers
	fractions
	stringValues
	arrays
	objects

	allTypes = objects<<1 - 1
)

// types returns those that a schema's type keyword allows, and the schemas around it too.
func (d *document) types(s schema) (set typeSet) {
	if !s.keys["type"].Exists() {
		return allTypes &^ s.barred
	}
	for _, name := range s.keys["type"].Array() {
		named := map[string]typeSet{
			"null": nulls, "boolean": booleans, "integer": integers, "number": integers | fractions,
			"string": stringValues, "array": arrays, "object": objects,
		}[name.Str]
		if named == 0 {
			d.failAt(s, "type", "is none of: null boolean integer number string array object; use one of those")
		}
		set |= named
	}
	return set &^ s.barred
}

func typeOf(v gjson.Result) typeSet {
	switch {
	case v.IsObject():
		return objects
	case v.IsArray():
		return arrays
	case v.IsBool():
		return booleans
	case v.Type == gjson.String:
		return stringValues
	case v.Type == gjson.Null:
		return nulls
	case v.Num == math.Trunc(v.Num):
		return integers
	}
	return fractions
}
