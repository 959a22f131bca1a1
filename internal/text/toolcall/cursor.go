package toolcall

import "strings"

const space = " \t\r\n"

// A cursor reads a text that may still grow. Whenever an answer could change with more text, it sets undecided.
// So a reader is written as if it had the whole text, and its caller discards an undecided result.
type cursor struct {
	text      string
	at        int
	last      bool // no more text follows
	undecided bool
}

func (c *cursor) rest() string { return c.text[c.at:] }

// atEnd reports whether nothing is left.
func (c *cursor) atEnd() bool {
	c.undecided = c.undecided || c.at == len(c.text) && !c.last
	return c.at == len(c.text)
}

// sees reports whether one of the tags comes next.
func (c *cursor) sees(tags ...string) bool {
	for _, tag := range tags {
		if strings.HasPrefix(c.rest(), tag) {
			return true
		}
		c.undecided = c.undecided || !c.last && strings.HasPrefix(tag, c.rest())
	}
	return false
}

// eat moves past a tag, if it comes next.
func (c *cursor) eat(tag string) bool {
	found := c.sees(tag)
	if found {
		c.at += len(tag)
	}
	return found
}

// skip moves past any of the given characters.
func (c *cursor) skip(characters string) {
	c.at = len(c.text) - len(strings.TrimLeft(c.rest(), characters))
	c.atEnd()
}

// until returns the text before the first of the given characters, or before the end, and moves past that text.
func (c *cursor) until(characters string) string {
	text := c.rest()
	if end := strings.IndexAny(text, characters); end >= 0 {
		text = text[:end]
	}
	c.at += len(text)
	c.atEnd()
	return text
}

// seek moves to the next of some tags, which start with < or [. Without one it stops at the end, or where
// the text ends in what may become one.
func (c *cursor) seek(tags ...string) (found bool) {
	for ; ; c.at++ {
		c.until("<[")
		if c.undecided || c.atEnd() {
			return false
		}
		if found := c.sees(tags...); found || c.undecided {
			return found
		}
	}
}

// seesAfter reports whether one of the tags comes next, after any of the given characters. It does not move.
func (c *cursor) seesAfter(characters string, tags ...string) bool {
	defer c.moveTo(c.at)
	c.skip(characters)
	return c.sees(tags...)
}

func (c *cursor) moveTo(at int) { c.at = at }
