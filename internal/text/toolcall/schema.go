package toolcall

import (
	"encoding/json"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"

	"treepo/internal/sys/plainjson"
	"treepo/internal/text/jsonpointer"
)

// A schema is the JSON Schema of a tool's parameters. It gives types to values that a model wrote as plain text.
type schema struct {
	root     any
	names    map[string]bool // of the parameters that it lists
	patterns map[string]*regexp.Regexp
}

type keywords = map[string]any

// schemaOf decodes a tool's schema when it is first needed. That of an unknown tool says nothing.
func (p *Parser) schemaOf(name string) *schema {
	if s := p.schemas[name]; s != nil {
		return s
	}
	s := &schema{names: map[string]bool{}, patterns: map[string]*regexp.Regexp{}}
	if i := slices.IndexFunc(p.Tools, func(t Tool) bool { return t.Name == name }); i >= 0 {
		_ = json.Unmarshal(p.Tools[i].Parameters, &s.root) // a part that cannot be read gives no type
	}
	s.judge(s.root, map[string]fit{}, func(k keywords) fit {
		properties, _ := k["properties"].(keywords)
		for name := range properties {
			s.names[name] = true
		}
		return allowed
	})
	if p.schemas == nil {
		p.schemas = map[string]*schema{}
	}
	p.schemas[name] = s
	return s
}

// mayHave reports whether key could be a parameter.
func (s *schema) mayHave(key string) bool { return s.names[key] || len(s.names) == 0 }

// allGiven reports whether each parameter is known to have a value.
func (s *schema) allGiven(values map[string]string) bool {
	for name := range s.names {
		if _, given := values[name]; !given {
			return false
		}
	}
	return len(s.names) > 0
}

// A fit is how well a value suits a schema.
type fit int

const (
	wrongType  fit = iota
	wrongValue     // of a right type
	allowed        // the schema does not rule it out
	expected       // the schema asks for such a value
)

// and is the fit with two schemas at once.
func (f fit) and(other fit) fit {
	if min(f, other) < allowed {
		return min(f, other)
	}
	return max(f, other)
}

// typed returns a parameter's text as JSON: the literal that it spells if that suits the schema better than the
// string does. Where both are expected a number stays a string, which loses none of its digits.
func (s *schema) typed(key, text string) string {
	literal, ok := literalToJSON(text)
	var value any
	if !ok || literal[0] == '"' || json.Unmarshal([]byte(literal), &value) != nil {
		return plainjson.Quote(text)
	}
	_, isNumber := value.(float64)
	asLiteral, asString := s.argumentFit(key, value), s.argumentFit(key, text)
	if asLiteral > asString || asLiteral == asString && (asLiteral == wrongType || asLiteral == expected && !isNumber) {
		return literal
	}
	return plainjson.Quote(text)
}

func (s *schema) argumentFit(key string, value any) fit {
	seen := map[string]fit{}
	of := func(node any) fit { return s.judge(node, seen, func(k keywords) fit { return valueFit(k, value) }) }
	return s.judge(s.root, map[string]fit{}, func(k keywords) fit {
		properties, _ := k["properties"].(keywords)
		if property, listed := properties[key]; listed {
			return of(property)
		}
		patterns, _ := k["patternProperties"].(keywords)
		f, matched := allowed, false
		for pattern, property := range patterns {
			if s.matches(pattern, key) {
				f, matched = f.and(of(property)), true
			}
		}
		if matched {
			return f
		}
		return of(k["additionalProperties"])
	})
}

func (s *schema) matches(pattern, text string) bool {
	compiled, known := s.patterns[pattern]
	if !known {
		compiled, _ = regexp.Compile(pattern) // one that RE2 lacks matches nothing
		s.patterns[pattern] = compiled
	}
	return compiled != nil && compiled.MatchString(text)
}

// judge applies own to a schema and to all that it refers to or combines. seen holds the results of references.
func (s *schema) judge(node any, seen map[string]fit, own func(keywords) fit) fit {
	k, ok := node.(keywords)
	if !ok {
		return allowed
	}
	f := own(k)
	if ref, ok := k["$ref"].(string); ok {
		if _, known := seen[ref]; !known {
			seen[ref] = wrongType // so a reference to itself adds nothing
			seen[ref] = s.judge(s.resolve(ref), seen, own)
		}
		f = f.and(seen[ref])
	}
	for _, part := range listOf(k["allOf"]) {
		f = f.and(s.judge(part, seen, own))
	}
	for _, keyword := range []string{"anyOf", "oneOf"} {
		if branches := listOf(k[keyword]); branches != nil {
			best := wrongType
			for _, branch := range branches {
				best = max(best, s.judge(branch, seen, own))
			}
			f = f.and(best)
		}
	}
	return f
}

// listOf returns a list's items, or a single value as a list.
func listOf(value any) []any {
	if list, ok := value.([]any); ok || value == nil {
		return list
	}
	return []any{value}
}

func (s *schema) resolve(ref string) any {
	steps, ok := jsonpointer.Steps(ref)
	if !ok {
		return nil
	}
	node := s.root
	for _, step := range steps {
		list, _ := node.([]any)
		object, _ := node.(keywords)
		node = object[step]
		if i, err := strconv.Atoi(step); err == nil && 0 <= i && i < len(list) {
			node = list[i]
		}
	}
	return node
}

// valueFit judges a value by the keywords of one schema, without those that refer to others.
func valueFit(k keywords, value any) fit {
	if value == nil && k["nullable"] == true { // as OpenAPI says it
		return expected
	}
	has := func(names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return k[name] != nil })
	}
	f := allowed
	if types := listOf(k["type"]); types != nil {
		f = wrongType
		for _, name := range types {
			f = max(f, typeFit(name, value))
		}
	}
	implied := false // by a keyword that only this type has
	switch v := value.(type) {
	case keywords:
		implied = has("properties", "required", "additionalProperties")
	case []any:
		implied = has("items", "prefixItems", "minItems", "maxItems")
	case float64:
		implied = has("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
		lowest, hasLowest := k["minimum"].(float64)
		highest, hasHighest := k["maximum"].(float64)
		if hasLowest && v < lowest || hasHighest && v > highest {
			f = f.and(wrongValue)
		}
	case string:
		if has("pattern", "format", "minLength", "maxLength") { // which are not checked, so another type may fit better
			f = min(f, allowed)
		}
	}
	if implied {
		f = f.and(expected)
	}
	if constant, ok := k["const"]; ok {
		f = f.and(choiceFit([]any{constant}, value))
	}
	if has("enum") {
		f = f.and(choiceFit(listOf(k["enum"]), value))
	}
	return f
}

// typeFit also knows Python's names of types, which hand-written schemas often have.
func typeFit(name, value any) fit {
	var like any
	switch name {
	case "null":
	case "string", "str":
		like = ""
	case "boolean", "bool":
		like = false
	case "number", "float":
		like = 0.0
	case "integer", "int":
		if number, ok := value.(float64); ok && number != math.Trunc(number) {
			return wrongValue
		}
		like = 0.0
	case "array", "list", "tuple":
		like = []any{}
	case "object", "dict":
		like = keywords{}
	default:
		return allowed
	}
	if reflect.TypeOf(like) == reflect.TypeOf(value) {
		return expected
	}
	return wrongType
}

func choiceFit(choices []any, value any) (f fit) {
	for _, choice := range choices {
		if reflect.DeepEqual(choice, value) {
			return expected
		} else if reflect.TypeOf(choice) == reflect.TypeOf(value) {
			f = wrongValue
		}
	}
	return f
}
