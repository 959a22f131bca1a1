package grammar

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"
)

// The texts of each kind of JSON value, under a schema's keywords.

func (d *document) quoted(e expr) expr { return d.sequence(d.literal(`"`), e, d.literal(`"`)) }

func (d *document) comma() expr { return d.sequence(d.literal(","), d.space) }

// formatPattern returns the regular expression of a string's format, or "".
func formatPattern(format string) string {
	const (
		year = `(\d{3}[1-9]|\d\d[1-9]\d|\d[1-9]\d\d|[1-9]\d{3})`
		leap = `(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)`
		date = `(` + year + `-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|` +
			leap + `-02-29)`
		clock = `([01]\d|2[0-3]):[0-5]\d`
		time  = clock + `:[0-5]\d(\.\d+)?(Z|[+-]` + clock + `)`
		octet = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
		label = `[a-zA-Z\d]([a-zA-Z\d-]{0,30}[a-zA-Z\d])?`
		host  = `(` + label + `\.){1,3}` + label
	)
	return map[string]string{
		"date": date, "time": time, "date-time": date + "T" + time,
		"uuid":  `[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}`,
		"ipv4":  octet + `(\.` + octet + `){3}`,
		"email": `[\w%+-]{1,20}(\.[\w%+-]{1,20}){0,2}@` + host,
		"uri":   `https?://` + host + `(:\d{1,4})?(/([\w.~!$&'()*+,;=:@/?-]|%[[:xdigit:]]{2})*)?`,
	}[format]
}

func (d *document) text(s schema) expr {
	p := pattern{least: d.count(s, "minLength", 0), most: d.count(s, "maxLength", unbounded), spell: d.jsonRune}
	switch own, format := s.keys["pattern"], s.keys["format"]; {
	case own.Exists() && own.Type != gjson.String:
		return d.failAt(s, "pattern", "is not a string; give a regular expression")
	case own.Exists(): // Zod spells a format out so
		p.source, p.search = own.Str, true
	case !format.Exists():
		return d.quoted(d.repeat(d.jsonRune(anyRune()), p.least, p.most))
	case formatPattern(format.Str) == "":
		return d.failAt(s, "format", "is not supported; use date, time, date-time, uuid, ipv4, email, uri or a pattern")
	default:
		p.source = formatPattern(format.Str)
	}
	return d.quoted(d.pattern(p))
}

// name is one string. What is not plain ASCII may be escaped.
func (d *document) name(text string) expr {
	var parts []expr
	for _, r := range text {
		if r >= ' ' && r <= '~' && r != '"' && r != '\\' {
			parts = append(parts, d.literal(string(r)))
		} else {
			parts = append(parts, d.jsonRune(class{r, r}))
		}
	}
	return d.quoted(d.sequence(parts...))
}

// otherName matches the rest of any JSON string that is not among names, after its opening quote.
func (d *document) otherName(names []string) expr {
	return func(next int32) int32 {
		end := d.literal(`"`)(next)
		free := d.repeat(d.jsonRune(anyRune()), 0, unbounded)(end)
		var after func(names []string) int32
		after = func(names []string) int32 {
			first, rests := end, map[rune][]string{}
			for _, name := range names {
				if name == "" {
					first = failPC
				}
				for _, r := range name {
					rests[r] = append(rests[r], name[len(string(r)):])
					break
				}
			}
			others := class{0}
			for _, r := range slices.Sorted(maps.Keys(rests)) {
				others = append(others, r-1, r+1)
				first = d.split(first, d.jsonRune(class{r, r})(after(rests[r])))
			}
			return d.split(first, d.jsonRune(append(others, unicode.MaxRune))(free))
		}
		return after(names)
	}
}

func (d *document) constant(v gjson.Result) expr {
	switch {
	case v.Type == gjson.String:
		return d.name(v.Str)
	case v.Type != gjson.JSON:
		return d.literal(v.Raw)
	}
	parts := []expr{d.literal(v.Raw[:1])}
	for key, item := range v.ForEach {
		if len(parts) > 1 {
			parts = append(parts, d.comma())
		}
		if v.IsObject() {
			parts = append(parts, d.name(key.Str), d.literal(":"), d.space)
		}
		parts = append(parts, d.constant(item))
	}
	return d.sequence(append(parts, d.literal(v.Raw[len(v.Raw)-1:]))...)
}

func (d *document) array(s schema) expr {
	least, most := d.count(s, "minItems", 0), d.count(s, "maxItems", unbounded)
	var leading []expr
	for i, item := range d.list(s, "prefixItems") {
		leading = append(leading, d.value(item, fmt.Sprint(s.at, "/prefixItems/", i)))
	}
	rest := d.value(s.keys["items"], s.at+"/items")
	if leading == nil {
		leading = []expr{rest}
	}
	return func(next int32) int32 {
		end, first := d.sequence(d.space, d.literal("]"))(next), failPC
		switch n := len(leading); {
		case most == unbounded:
			first = d.repeat(d.sequence(d.comma(), rest), max(0, least-n), most)(end)
		case most >= n:
			first = d.repeat(d.sequence(d.comma(), rest), max(0, least-n), most-n)(end)
		}
		for i, item := range slices.Backward(leading) {
			lead := d.comma()
			if i == 0 {
				lead = d.space
			}
			first = d.sequence(lead, item)(first)
			if i >= least && (most == unbounded || i <= most) {
				first = d.split(first, end)
			}
		}
		return d.literal("[")(first)
	}
}

// A member is a key, a colon and a value.
type member struct {
	expr
	required bool
}

func (d *document) member(key, value expr) expr {
	return d.rule("", func() expr { return d.sequence(key, d.literal(":"), d.space, value) })
}

// members returns those that an object names, in order, and what others it may have.
func (d *document) members(s schema) (named []member, other expr) {
	properties, additional, keys := s.keys["properties"], s.keys["additionalProperties"], s.keys["propertyNames"]
	if properties.Exists() && !properties.IsObject() {
		return nil, d.failAt(s, "properties", "is not an object; make it one")
	}
	required, listed := map[string]bool{}, map[string]bool{}
	for _, name := range d.list(s, "required") {
		required[name.Str] = true
	}
	for _, name := range s.tags {
		required[name] = true
	}
	add := func(name string, value expr) {
		if len(name) > maxNameBytes {
			d.failAt(s, "a property", fmt.Sprint("has a name of over ", maxNameBytes, " bytes; shorten it"))
		} else if !listed[name] {
			listed[name], named = true, append(named, member{d.member(d.name(name), value), required[name]})
		}
	}
	for key, property := range properties.ForEach {
		add(key.Str, d.value(property, s.at+"/properties/"+key.Str))
	}
	value := d.value(additional, s.at+"/additionalProperties")
	for _, name := range d.list(s, "required") {
		add(name.Str, value)
	}
	switch anyKey := !keys.Exists() || strings.Join(strings.Fields(keys.Raw), "") == `{"type":"string"}`; {
	case !anyKey && named != nil:
		return nil, d.failAt(s, "propertyNames", "cannot be combined with properties or required; remove one of them")
	case !anyKey:
		return nil, d.member(d.key(keys, s.at+"/propertyNames"), value)
	case additional.Type == gjson.False, s.closed, d.closed && properties.Exists() && !additional.Exists():
		return named, d.anyOf()
	}
	return named, d.member(d.sequence(d.literal(`"`), d.otherName(slices.Sorted(maps.Keys(listed)))), value)
}

const maxNameBytes = 1024

// key is the strings that a schema allows.
func (d *document) key(source gjson.Result, at string) expr {
	if ref := source.Map()["$ref"]; ref.Exists() {
		source = d.resolve(ref.Str)
	}
	if source.Get("type").Str == "string" {
		return d.value(source, at)
	}
	if !source.IsObject() || source.Get("type").Exists() || len(source.Map()) == 0 {
		return d.fail("has a schema at %.200s that is not of strings; give it the type string", at)
	}
	return d.value(gjson.Parse(`{"type": "string", `+source.Raw[1:]), at)
}

func (d *document) object(s schema) expr {
	named, other := d.members(s)
	return func(next int32) int32 {
		end := d.sequence(d.space, d.literal("}"))(next)
		// What follows a place, if a member came before it and if none did.
		later := d.repeat(d.sequence(d.comma(), other), 0, unbounded)(end)
		first := d.split(d.sequence(d.space, other)(later), end)
		for _, m := range slices.Backward(named) {
			own := m.expr(later)
			if m.required {
				first, later = d.space(own), d.comma()(own)
			} else {
				first, later = d.split(d.space(own), first), d.split(d.comma()(own), later)
			}
		}
		return d.literal("{")(first)
	}
}
