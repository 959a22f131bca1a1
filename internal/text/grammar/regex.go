package grammar

import (
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode"
)

// A pattern describes texts by a regular expression, and by their number of characters.
type pattern struct {
	source      string
	search      bool // it may match anywhere in the text, as in JSON Schema
	least, most int
	spell       func(class) expr
}

const maxPatternBytes = 1 << 14

// parseRegex also reads JavaScript's \uXXXX.
func parseRegex(source string, search bool) (*syntax.Regexp, error) {
	source = regexp.MustCompile(`\\u[[:xdigit:]]{4}|\\.`).ReplaceAllStringFunc(source, func(escape string) string {
		if digits, ok := strings.CutPrefix(escape, `\u`); ok && digits != "" {
			return `\x{` + digits + `}`
		}
		return escape
	})
	parsed, err := syntax.Parse(source, syntax.Perl)
	if err != nil {
		return nil, err
	}
	if search {
		rest := &syntax.Regexp{Op: syntax.OpStar, Sub: []*syntax.Regexp{{Op: syntax.OpAnyChar}}}
		parsed = &syntax.Regexp{Op: syntax.OpConcat, Sub: []*syntax.Regexp{rest, parsed, rest}}
	}
	return parsed, nil
}

// expandedSize returns about how many instructions an expression has once its counts are written out.
// The parser bounds the product of nested counts, so this cannot overflow.
func expandedSize(r *syntax.Regexp) int {
	size := 0
	for _, sub := range r.Sub {
		size += expandedSize(sub)
	}
	switch r.Op {
	case syntax.OpLiteral:
		return len(r.Rune)
	case syntax.OpConcat:
		return size
	case syntax.OpRepeat:
		return size*max(1, r.Min, r.Max) + max(0, r.Max-r.Min)
	}
	return size + 1
}

// A place is where a text can stand in a pattern.
type place struct {
	pc    uint32
	count int  // characters, as far as they matter
	ended bool // it has passed a $
}

func (b *builder) pattern(p pattern) expr {
	if len(p.source) > maxPatternBytes {
		return b.fail("has a regular expression of over %d bytes; shorten it", maxPatternBytes)
	}
	parsed, err := parseRegex(p.source, p.search)
	if err != nil {
		return b.fail("has the regular expression %.80q: %.200v; use RE2's syntax, which has no lookaround",
			p.source, err)
	}
	if !b.hasRoom(2 * expandedSize(parsed)) { // each is parsed, and then written at least once
		return b.anyOf()
	}
	regex, _ := syntax.Compile(parsed.Simplify()) // it never fails
	b.parsed += len(regex.Inst)
	return func(next int32) int32 {
		written, todo := map[place]int32{}, []place(nil)
		visit := func(at place) int32 {
			if _, known := written[at]; !known {
				written[at], todo = b.forward(), append(todo, at)
			}
			return written[at]
		}
		first := visit(place{pc: uint32(regex.Start)})
		runes := map[classKey]expr{}
		for ; len(todo) > 0 && b.err == nil; todo = todo[1:] {
			at, to := todo[0], failPC
			i := &regex.Inst[at.pc]
			after := place{i.Out, at.count, at.ended}
			switch empty := syntax.EmptyOp(i.Arg); i.Op {
			case syntax.InstFail:
			case syntax.InstMatch:
				if at.count >= p.least {
					to = next
				}
			case syntax.InstAlt, syntax.InstAltMatch:
				to = b.split(visit(after), visit(place{i.Arg, at.count, at.ended}))
			case syntax.InstCapture, syntax.InstNop:
				to = visit(after)
			case syntax.InstEmptyWidth:
				if empty&^(syntax.EmptyBeginText|syntax.EmptyEndText) != 0 {
					b.fail(`has the regular expression %.80q, with \b, \B or (?m); write it without those`, p.source)
				}
				after.ended = at.ended || empty&syntax.EmptyEndText != 0
				if empty&syntax.EmptyBeginText == 0 || at.count == 0 {
					to = visit(after)
				}
			default:
				key := keyOfClass(i)
				if runes[key] == nil {
					runes[key] = p.spell(classOf(i))
				}
				after.count = min(at.count+1, max(1, p.least, p.most))
				if !at.ended && at.count != p.most {
					to = runes[key](visit(after))
				}
			}
			b.patch(written[at], to)
		}
		return first
	}
}

// A classKey is the same for the copies that a count makes of one class, which may have hundreds of ranges.
type classKey struct {
	first *rune
	runes int
	flags uint32
}

func keyOfClass(i *syntax.Inst) classKey {
	if len(i.Rune) == 0 {
		return classKey{}
	}
	return classKey{&i.Rune[0], len(i.Rune), i.Arg}
}

func classOf(i *syntax.Inst) class {
	if len(i.Rune) != 1 {
		return i.Rune
	}
	r := i.Rune[0]
	c := class{r, r}
	for other := unicode.SimpleFold(r); other != r && syntax.Flags(i.Arg)&syntax.FoldCase != 0; {
		c, other = append(c, other, other), unicode.SimpleFold(other)
	}
	return c
}
