package grammar

import (
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"treepo/internal/text/jsonpointer"
)

const (
	maxSchemaBytes = 1 << 18
	maxSchemaDepth = 128 // of schemas in schemas, and behind references
)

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

	shapes        map[string]shape // by the text of their schema
	scanned       int              // bytes, read to compare the branches of oneOf
	oneOfBranches int              // so far
}

func (d *document) failAt(s schema, keyword, problem string) expr {
	return d.fail("has %.60s at %.200s, which %s", keyword, s.at, problem)
}

// value is the JSON values that a schema allows. An absent schema allows all.
func (d *document) value(source gjson.Result, at string) expr { return d.valueExcept(source, at, 0) }

// valueExcept leaves out the values of some types.
func (d *document) valueExcept(source gjson.Result, at string, barred typeSet) expr {
	if d.err != nil || source.Type == gjson.False {
		return d.anyOf()
	}
	s, name := d.read(source, at, barred), ""
	if s.keys == nil {
		name = fmt.Sprint(d.id, "any", barred)
	}
	return d.rule(name, func() expr { return d.body(s) })
}

// body is the values of a schema that has been read. It bounds the depth of schemas in schemas.
func (d *document) body(s schema) expr {
	if d.depth > maxSchemaDepth {
		return d.fail("nests more than %d deep; flatten it", maxSchemaDepth)
	}
	d.depth++
	defer func() { d.depth-- }()
	var choices []expr
	switch s.whole {
	case "":
		return d.typed(s)
	case "$ref":
		return d.reference(s)
	case "oneOf":
		return d.oneOf(s)
	case "const", "enum":
		for _, v := range d.constants(s) {
			choices = append(choices, d.constant(v))
		}
	default:
		for i, branch := range d.branches(s) {
			at := fmt.Sprint(s.at, "/", s.whole, "/", i)
			choices = append(choices, d.valueExcept(branch, at, allTypes&^d.types(s)))
		}
	}
	return d.anyOf(choices...)
}

func (d *document) list(s schema, keyword string) []gjson.Result {
	if v := s.keys[keyword]; v.Exists() && !v.IsArray() {
		d.failAt(s, keyword, "is not a list; make it one")
	}
	return s.keys[keyword].Array()
}

// branches returns those of a schema's anyOf, oneOf or allOf.
func (d *document) branches(s schema) []gjson.Result {
	all := d.list(s, s.whole)
	if len(all) > 1 && s.whole == "allOf" {
		d.failAt(s, "allOf", "is not supported with several branches; write them as one schema")
	}
	return all
}

// constants returns those values of a schema's const or enum that have its type.
func (d *document) constants(s schema) []gjson.Result {
	values, types := []gjson.Result{s.keys["const"]}, d.types(s)
	if s.whole == "enum" {
		values = d.list(s, "enum")
	}
	return slices.DeleteFunc(values, func(v gjson.Result) bool { return typeOf(v)&types == 0 })
}

func (d *document) resolve(ref string) gjson.Result {
	if target, known := d.refs[ref]; known {
		return target
	}
	target := jsonpointer.Resolve(d.root, ref)
	d.refs[ref] = target
	return target
}

const loopProblem = "leads back to itself with no object or array between; remove it"

// target returns the schema that a $ref points to.
func (d *document) target(s schema) gjson.Result {
	target := d.resolve(s.keys["$ref"].Str)
	if !target.Exists() {
		d.failAt(s, "$ref", "points to nothing in this schema; use a pointer such as #/$defs/Name")
	}
	return target
}

func (d *document) reference(s schema) expr {
	ref, target, barred := s.keys["$ref"].Str, d.target(s), allTypes&^d.types(s)
	if d.loops(target, 0) {
		return d.failAt(s, "$ref", loopProblem)
	}
	return d.rule(fmt.Sprint(d.id, barred, ref), func() expr { return d.valueExcept(target, ref, barred) })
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

func (d *document) typed(s schema) expr {
	var choices []expr
	types := d.types(s)
	if types&nulls != 0 {
		choices = append(choices, d.literal("null"))
	}
	if types&booleans != 0 {
		choices = append(choices, d.literal("true"), d.literal("false"))
	}
	if types&integers != 0 {
		lo, hi := d.bound(s, "minimum", "exclusiveMinimum", 1), d.bound(s, "maximum", "exclusiveMaximum", -1)
		choices = append(choices, d.number(lo, hi, types&fractions == 0))
	}
	if types&stringValues != 0 {
		choices = append(choices, d.text(s))
	}
	if types&arrays != 0 {
		choices = append(choices, d.array(s))
	}
	if types&objects != 0 {
		choices = append(choices, d.object(s))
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
