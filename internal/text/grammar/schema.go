package grammar

import (
	"fmt"
	"math"
	"math/big"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	maxSchemaBytes = 1 << 18
	maxSchemaDepth = 128 // of schemas in schemas, and behind references
)

// The keywords that constrain nothing, those that constrain one type, and those that stand for a whole schema.
const (
	annotations = "$schema $comment $defs definitions title description default examples deprecated readOnly " +
		"writeOnly discriminator"
	typeKeywords = "type properties required additionalProperties propertyNames items prefixItems minItems maxItems " +
		"pattern format minLength maxLength minimum maximum exclusiveMinimum exclusiveMaximum"
	wholeKeywords = "$ref anyOf oneOf allOf const enum"
)

func among(words, word string) bool { return slices.Contains(strings.Fields(words), word) }

// A document writes the expr of one JSON Schema.
type document struct {
	*builder
	root   gjson.Result
	id     string // tells its rules from another document's
	space  expr   // between tokens
	closed bool   // an object that lists properties has no others, unless it says so
	depth  int
	refs   map[string]gjson.Result
	rooted map[string]bool // references that lead to a value, and not only round to themselves
}

// A schema is an object's keywords, and its place as a JSON pointer.
type schema struct {
	keys map[string]gjson.Result
	at   string
}

func (d *document) failAt(s schema, keyword, problem string) expr {
	return d.fail("has %.60s at %.200s, which %s", keyword, s.at, problem)
}

// value is the JSON values that a schema allows. An absent schema allows all.
func (d *document) value(source gjson.Result, at string) expr {
	switch {
	case d.err != nil || source.Type == gjson.False:
		return d.anyOf()
	case !source.Exists() || source.Type == gjson.True:
		return d.rule(d.id+"any", func() expr { return d.typed(schema{}) })
	case !source.IsObject():
		return d.fail("has %.40s at %.200s, where a schema should be; use an object", source.Raw, at)
	case d.depth == maxSchemaDepth:
		return d.fail("nests more than %d deep; flatten it", maxSchemaDepth)
	}
	d.depth++
	defer func() { d.depth-- }()
	s, whole, others := schema{source.Map(), at}, "", ""
	for key, value := range source.ForEach {
		switch name := key.Str; {
		case among(annotations, name), name == "$id" && at == "#", name == "uniqueItems" && value.Type == gjson.False:
		case among(wholeKeywords, name) && whole == "":
			whole = name
		case !among(wholeKeywords, name) && !among(typeKeywords, name):
			return d.failAt(s, name, "is not supported; remove it")
		case name != "type" || !s.keys["enum"].Exists() && !s.keys["const"].Exists():
			others = name
		}
	}
	if whole != "" && others != "" {
		return d.failAt(s, others, "cannot stand beside "+whole+"; remove one of them")
	}
	return d.rule("", func() expr {
		switch whole {
		case "":
			return d.typed(s)
		case "$ref":
			return d.reference(s)
		case "const":
			return d.constants(s, []gjson.Result{s.keys[whole]})
		case "enum":
			return d.constants(s, d.list(s, whole))
		}
		return d.branches(s, whole)
	})
}

func (d *document) list(s schema, keyword string) []gjson.Result {
	if v := s.keys[keyword]; v.Exists() && !v.IsArray() {
		d.failAt(s, keyword, "is no list; make it one")
	}
	return s.keys[keyword].Array()
}

func (d *document) branches(s schema, keyword string) expr {
	all := d.list(s, keyword)
	if len(all) > 1 && (keyword == "allOf" || keyword == "oneOf" && !d.tagged(all)) {
		return d.failAt(s, keyword, "is not supported with these branches; use anyOf, or write them as one schema")
	}
	choices := make([]expr, len(all))
	for i, branch := range all {
		choices[i] = d.value(branch, fmt.Sprint(s.at, "/", keyword, "/", i))
	}
	return d.anyOf(choices...)
}

// tagged reports whether schemas are objects that a required property's const tells apart, so that no value fits two.
func (d *document) tagged(all []gjson.Result) bool {
	tags := map[string]map[any]bool{}
	for _, branch := range all {
		if ref := branch.Map()["$ref"]; ref.Exists() {
			branch = d.resolve(ref.Str)
		}
		properties := branch.Get("properties").Map()
		seen := map[string]bool{}
		for _, name := range branch.Get("required").Array() {
			tag := properties[name.Str].Get("const")
			if !tag.Exists() || tag.Type == gjson.JSON || seen[name.Str] || branch.Get("type").Str != "object" {
				continue
			}
			if tags[name.Str] == nil {
				tags[name.Str] = map[any]bool{}
			}
			seen[name.Str], tags[name.Str][tag.Value()] = true, true
			if len(tags[name.Str]) == len(all) {
				return true
			}
		}
	}
	return false
}

func (d *document) resolve(ref string) gjson.Result {
	if target, known := d.refs[ref]; known {
		return target
	}
	pointer, err := url.PathUnescape(ref)
	steps, target := strings.Split(pointer, "/"), d.root
	if err != nil || steps[0] != "#" {
		return gjson.Result{}
	}
	for _, step := range steps[1:] {
		target = target.Get(gjson.Escape(strings.NewReplacer("~1", "/", "~0", "~").Replace(step)))
	}
	d.refs[ref] = target
	return target
}

func (d *document) reference(s schema) expr {
	ref := s.keys["$ref"].Str
	target := d.resolve(ref)
	switch {
	case !target.Exists():
		return d.failAt(s, "$ref", "points to nothing in this schema; use a pointer such as #/$defs/Name")
	case d.loops(target, 0):
		return d.failAt(s, "$ref", "leads back to itself with no object or array between; remove it")
	}
	return d.rule(d.id+ref, func() expr { return d.value(target, ref) })
}

// loops reports whether a schema stands for itself, or for too long a chain of others.
func (d *document) loops(source gjson.Result, depth int) bool {
	if depth > maxSchemaDepth {
		return true
	}
	keys := source.Map()
	if ref := keys["$ref"]; ref.Exists() && !d.rooted[ref.Str] {
		if d.loops(d.resolve(ref.Str), depth+1) {
			return true
		}
		d.rooted[ref.Str] = true
	}
	branches := slices.Concat(keys["anyOf"].Array(), keys["oneOf"].Array(), keys["allOf"].Array())
	return slices.ContainsFunc(branches, func(branch gjson.Result) bool { return d.loops(branch, depth+1) })
}

const allTypes = "null boolean integer number string array object"

func (d *document) types(s schema) (names []string) {
	if !s.keys["type"].Exists() {
		return strings.Fields(allTypes)
	}
	for _, name := range s.keys["type"].Array() {
		if !among(allTypes, name.Str) {
			d.failAt(s, "type", "is none of: "+allTypes+"; use one of those")
		}
		names = append(names, name.Str)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (d *document) typed(s schema) expr {
	var choices []expr
	names := d.types(s)
	for _, name := range names {
		switch name {
		case "null":
			choices = append(choices, d.literal("null"))
		case "boolean":
			choices = append(choices, d.literal("true"), d.literal("false"))
		case "integer", "number":
			lo, hi := d.bound(s, "minimum", "exclusiveMinimum", 1), d.bound(s, "maximum", "exclusiveMaximum", -1)
			choices = append(choices, d.number(lo, hi, name == "integer"))
		case "string":
			choices = append(choices, d.text(s))
		case "array":
			choices = append(choices, d.array(s))
		case "object":
			choices = append(choices, d.object(s))
		}
	}
	return d.anyOf(choices...)
}

// bound returns the tighter of two keywords. sign is 1 for a lower bound, and -1 for an upper one.
func (d *document) bound(s schema, inclusive, exclusive string, sign int) (tightest bound) {
	for _, keyword := range []string{inclusive, exclusive} {
		v := s.keys[keyword]
		if !v.Exists() {
			continue
		}
		size, text := math.Abs(v.Num), v.Raw
		if v.Type != gjson.Number || size > 1e40 || size != 0 && size < 1e-40 {
			d.failAt(s, keyword, "is out of range; use 0, or a number of a size from 1e-40 to 1e40")
			continue
		}
		if strings.ContainsAny(text, ".eE") {
			text = strconv.FormatFloat(v.Num, 'f', -1, 64)
		}
		value, _ := new(big.Rat).SetString(text) // it is a decimal
		if tightest.value == nil || sign*value.Cmp(tightest.value) >= 0 {
			tightest = bound{value, keyword == exclusive}
		}
	}
	return tightest
}

// count returns a keyword's whole number, or absent.
func (d *document) count(s schema, keyword string, absent int) int {
	v := s.keys[keyword]
	if !v.Exists() {
		return absent
	}
	if v.Type != gjson.Number || v.Num < 0 || v.Num != math.Trunc(v.Num) || v.Num > maxInstructions {
		d.failAt(s, keyword, fmt.Sprint("is out of range; use a whole number from 0 to ", maxInstructions))
		return absent
	}
	return int(v.Num)
}
