package grammar

import (
	"fmt"
	"slices"
	"unicode"
	"unicode/utf16"
)

// A class is a set of characters, as package regexp/syntax has it: pairs of a lowest and a highest.
type class []rune

func anyRune() class { return class{0, unicode.MaxRune} }

// within returns the ranges of c that lie in those of other.
func (c class) within(other ...rune) (ranges [][2]rune) {
	for own := range slices.Chunk(c, 2) {
		for bounds := range slices.Chunk(other, 2) {
			if lo, hi := max(own[0], bounds[0]), min(own[1], bounds[1]); lo <= hi {
				ranges = append(ranges, [2]rune{lo, hi})
			}
		}
	}
	return ranges
}

// A notation writes numbers as digits. All but the first of those go from least to most.
type notation struct {
	least, most int
	digit       func(place, lo, hi int) expr // place counts from the end, where it is 1
}

// between is the numbers from lo to hi, which have equally many digits.
func (b *builder) between(n notation, lo, hi []int) expr {
	if len(lo) == 0 {
		return b.sequence()
	}
	place, first, last := len(lo), lo[0], hi[0]
	lowest, highest := slices.Repeat([]int{n.least}, place-1), slices.Repeat([]int{n.most}, place-1)
	part := func(from, to int, lo, hi []int) expr {
		return b.sequence(n.digit(place, from, to), b.between(n, lo, hi))
	}
	if first == last {
		return part(first, last, lo[1:], hi[1:])
	}
	var parts []expr
	if !slices.Equal(lo[1:], lowest) {
		parts = append(parts, part(first, first, lo[1:], highest))
		first++
	}
	if !slices.Equal(hi[1:], highest) {
		parts = append(parts, part(last, last, lowest, hi[1:]))
		last--
	}
	if first <= last {
		parts = append(parts, part(first, last, lowest, highest))
	}
	return b.anyOf(parts...)
}

// bytesBetween is the texts from lo to hi, of one length, whose bytes after the first go from least to most.
func (b *builder) bytesBetween(lo, hi string, least, most int) expr {
	digits := func(text string) (all []int) {
		for _, c := range []byte(text) {
			all = append(all, int(c))
		}
		return all
	}
	byValue := func(_, lo, hi int) expr { return b.byteRange(byte(lo), byte(hi)) }
	return b.between(notation{least, most, byValue}, digits(lo), digits(hi))
}

// utf8 is the characters of c, within some ranges.
func (b *builder) utf8(c class, ranges ...rune) expr {
	var parts []expr
	for _, allowed := range c.within(ranges...) {
		for _, r := range class(allowed[:]).within(0, 0x7f, 0x80, 0x7ff, 0x800, 0xd7ff, 0xe000,
			0xffff, 0x10000, 0x10ffff) {
			parts = append(parts, b.bytesBetween(string(r[0]), string(r[1]), 0x80, 0xbf))
		}
	}
	return b.anyOf(parts...)
}

// plainRune is a character of c.
func (b *builder) plainRune(c class) expr {
	return b.rule(fmt.Sprint("plain", c), func() expr { return b.utf8(c, anyRune()...) })
}

// jsonRune is a character of c inside a JSON string, in each of its spellings.
func (b *builder) jsonRune(c class) expr {
	return b.rule(fmt.Sprint("json", c), func() expr {
		var escapes []expr
		for i, r := range "\"\\/\b\f\n\r\t" {
			if c.within(r, r) != nil {
				escapes = append(escapes, b.literal(`"\/bfnrt`[i:i+1]))
			}
		}
		for _, r := range c.within(0, 0xd7ff, 0xe000, 0xffff) {
			escapes = append(escapes, b.unitEscape(int(r[0]), int(r[1])))
		}
		pairs := notation{0xdc00, 0xdfff, func(place, lo, hi int) expr {
			return b.sequence(b.literal(`\`[place-1:]), b.unitEscape(lo, hi))
		}}
		for _, r := range c.within(0x10000, unicode.MaxRune) {
			lo1, lo2 := utf16.EncodeRune(r[0])
			hi1, hi2 := utf16.EncodeRune(r[1])
			escapes = append(escapes, b.between(pairs, []int{int(lo1), int(lo2)}, []int{int(hi1), int(hi2)}))
		}
		unescaped := b.utf8(c, ' ', '"'-1, '"'+1, '\\'-1, '\\'+1, unicode.MaxRune)
		return b.anyOf(unescaped, b.sequence(b.literal(`\`), b.anyOf(escapes...)))
	})
}

// unitEscape is u and four hexadecimal digits, of either case.
func (b *builder) unitEscape(lo, hi int) expr {
	hex := notation{0, 15, func(_, lo, hi int) expr {
		var parts []expr
		for _, r := range (class{rune(lo), rune(hi)}).within(0, 9) {
			parts = append(parts, b.byteRange('0'+byte(r[0]), '0'+byte(r[1])))
		}
		for _, r := range (class{rune(lo - 10), rune(hi - 10)}).within(0, 5) {
			from, to := byte(r[0]), byte(r[1])
			parts = append(parts, b.byteRange('a'+from, 'a'+to), b.byteRange('A'+from, 'A'+to))
		}
		return b.anyOf(parts...)
	}}
	digits := func(n int) []int { return []int{n >> 12, n >> 8 & 15, n >> 4 & 15, n & 15} }
	return b.sequence(b.literal("u"), b.between(hex, digits(lo), digits(hi)))
}
