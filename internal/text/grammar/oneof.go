package grammar

import (
	"fmt"
	"slices"

	"github.com/tidwall/gjson"
)

// A value of a oneOf must fit exactly one branch. So a oneOf is written as an anyOf whose branches have been narrowed
// until none writes a value that another accepts. Where that cannot be shown, it is refused.

const (
	maxAlternatives = 1 << 10 // in one oneOf; each pair is compared
	maxScannedBytes = 1 << 25 // of schemas, read to compare them
)

// An alternative is a branch of a oneOf, with its references followed and its own branches listed.
type alternative struct {
	schema
	shape
	branch     int // numbers the nearest branch of a oneOf. Alternatives of one branch may overlap
	names      []string
	properties map[string]gjson.Result
	required   map[string]bool
}

// A shape covers the values that a schema accepts: some constants, and perhaps any value of some types.
type shape struct {
	open          typeSet
	constants     map[any]bool // none is a list or an object
	constantTypes typeSet
}

func (x shape) overlaps(y shape) bool {
	if x.open&(y.open|y.constantTypes) != 0 || y.open&x.constantTypes != 0 {
		return true
	}
	if len(x.constants) > len(y.constants) {
		x, y = y, x
	}
	for v := range x.constants {
		if y.constants[v] {
			return true
		}
	}
	return false
}

func (d *document) oneOf(s schema) expr {
	var all []*alternative
	d.eachAlternative(s, 0, 0, func(leaf schema, branch int) {
		if len(all) == maxAlternatives {
			d.failAt(s, "oneOf", fmt.Sprint("has over ", maxAlternatives, " branches; use anyOf"))
			return
		}
		all = append(all, d.newAlternative(leaf, branch))
	})
	choices := make([]expr, len(all))
	for i, a := range all {
		if a.properties != nil && !a.keys["type"].Exists() {
			a.barred |= allTypes &^ objects
		}
		for _, b := range all {
			if d.err == nil && a.branch != b.branch && !d.keepApart(a, b) {
				return d.failAt(s, "oneOf", fmt.Sprintf("has two branches that could match the same value, at "+
					"%.200s and %.200s; use anyOf, or give each a property with its own const", a.at, b.at))
			}
		}
		name := fmt.Sprintf("%soneOf %d %v %q %s", d.id, a.barred, a.closed, a.tags, a.raw)
		choices[i] = d.rule(name, func() expr { return d.body(a.schema) })
	}
	return d.anyOf(choices...)
}

// eachAlternative visits the schemas that s stands for, each of which has neither a reference nor branches.
func (d *document) eachAlternative(s schema, branch, depth int, visit func(leaf schema, branch int)) {
	d.scanned += len(s.raw) + 64
	below := func(source gjson.Result, at string, branch int) {
		if d.err == nil && source.Type != gjson.False {
			d.eachAlternative(d.read(source, at, allTypes&^d.types(s)), branch, depth+1, visit)
		}
	}
	switch {
	case d.scanned > maxScannedBytes:
		d.failAt(s, "a schema", "is too large to compare with the other branches of its oneOf; use anyOf")
	case depth > maxSchemaDepth:
		d.failAt(s, s.whole, loopProblem)
	case s.whole == "$ref":
		below(d.target(s), s.keys["$ref"].Str, branch)
	case s.whole == "" || s.whole == "const" || s.whole == "enum":
		visit(s, branch)
	default:
		for i, source := range d.branches(s) {
			at := fmt.Sprint(s.at, "/", s.whole, "/", i)
			if s.whole == "oneOf" {
				d.oneOfBranches++
				branch = d.oneOfBranches
			}
			below(source, at, branch)
		}
	}
}

func (d *document) newAlternative(s schema, branch int) *alternative {
	a := &alternative{schema: s, branch: branch, required: map[string]bool{}}
	d.widen(&a.shape, s)
	if properties := s.keys["properties"]; properties.IsObject() {
		a.properties = properties.Map()
		for name := range properties.ForEach {
			a.names = append(a.names, name.Str)
		}
	}
	for _, name := range d.list(s, "required") {
		a.required[name.Str] = true
	}
	return a
}

// widen adds to a shape what a schema without references or branches accepts.
func (d *document) widen(x *shape, s schema) {
	if s.whole == "" {
		x.open |= d.types(s)
		return
	}
	if x.constants == nil {
		x.constants = map[any]bool{}
	}
	for _, v := range d.constants(s) {
		if v.Type == gjson.JSON {
			x.open |= typeOf(v)
		} else {
			x.constants[v.Value()], x.constantTypes = true, x.constantTypes|typeOf(v)
		}
	}
}

func (d *document) shapeOfProperty(a *alternative, name string) shape {
	source := a.properties[name]
	x, known := d.shapes[source.Raw]
	if !known && source.Type != gjson.False {
		s := d.read(source, a.at+"/properties/"+name, 0)
		d.eachAlternative(s, 0, 0, func(leaf schema, _ int) { d.widen(&x, leaf) })
		d.shapes[source.Raw] = x
	}
	return x
}

// keepApart narrows a, if it must, so that b accepts none of the values that a writes. It reports whether it could.
func (d *document) keepApart(a, b *alternative) bool {
	written := a.shape
	written.open &^= a.barred
	if !written.overlaps(b.shape) {
		return true
	}
	written.open &^= objects
	return !written.overlaps(b.shape) && a.whole == "" && d.keepObjectsApart(a, b)
}

func (d *document) keepObjectsApart(a, b *alternative) bool {
	tag, hasTag := "", false
	for _, name := range a.names {
		if _, shared := b.properties[name]; !shared {
			continue
		}
		own := d.shapeOfProperty(a, name)
		switch {
		case own.overlaps(d.shapeOfProperty(b, name)):
		case a.required[name] || slices.Contains(a.tags, name):
			return true
		case !hasTag && own.open == 0 && len(own.constants) > 0:
			tag, hasTag = name, true
		}
	}
	othersOfA, othersOfB := a.keys["additionalProperties"], b.keys["additionalProperties"]
	for name := range a.required {
		if _, listed := b.properties[name]; !listed && othersOfB.Type == gjson.False {
			return true
		}
	}
	if hasTag {
		a.tags = append(a.tags, tag)
		return true
	}
	canClose := a.properties != nil && (!othersOfA.Exists() || othersOfA.Type == gjson.False)
	for name := range b.required {
		_, listed := a.properties[name]
		if !listed && !a.required[name] && canClose {
			a.closed = true
			return true
		}
	}
	return false
}
