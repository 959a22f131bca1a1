package toolcall

import "strings"

// Reasoning says whether a text starts with thoughts between <think> and </think>.
type Reasoning int

// The cases.
const (
	Absent   Reasoning = iota // or it stays in the content
	Possible                  // the model may open them
	Begun                     // the prompt has opened them
)

// ReasoningAfter returns the case of a model that thinks, from the end of its prompt.
func ReasoningAfter(prompt string) Reasoning {
	switch prompt = strings.TrimSpace(prompt); {
	case strings.HasSuffix(prompt, openThink):
		return Begun
	case strings.HasSuffix(prompt, closeThink):
		return Absent
	}
	return Possible
}

// A Message is a response in its parts, or the next pieces of those.
type Message struct {
	Reasoning, Content string
	Calls              []Call
}

// A Parser takes a response in pieces of any size, and the result does not depend on those.
// It gives a call when that is whole. What does not parse as a call is content.
type Parser struct {
	Format    Format // empty reads no calls
	Tools     []Tool
	Reasoning Reasoning
	Preamble  bool // what [AfterPreamble] allows counts as reasoning

	held     []byte
	searched int  // bytes of an open call in which no end is left to try
	begun    bool // some content or a call has been given
	trim     bool // white space at the start of held belongs to a tag before it
}

const space = " \t\r\n"

// Parse reads a whole response.
func (p Parser) Parse(text string) Message { return p.Feed(text, true) }

// Cut is the last [Parser.Feed] of a response that the model did not end itself, as at a limit of tokens.
func (p *Parser) Cut(text string) Message { return p.Feed(text, true) }

// Feed returns what has become certain. last says that no more text follows.
func (p *Parser) Feed(text string, last bool) (m Message) {
	p.held = append(p.held, text...)
	for p.advance(&m, last) {
	}
	return m
}

// advance reports whether it may get further with what is held.
func (p *Parser) advance(m *Message, last bool) bool {
	if p.searched > 0 && !last && !strings.Contains(string(p.held[p.searched:]), closeCall) {
		p.searched = max(p.searched, len(p.held)-len(closeCall))
		return false
	}
	held := string(p.held)
	bare := strings.TrimLeft(held, space)
	if p.trim {
		p.drop(len(held) - len(bare))
		held, p.trim = bare, bare == ""
	}
	switch {
	case p.Reasoning == Possible && strings.HasPrefix(bare, openThink):
		p.drop(len(held) - len(bare) + len(openThink))
		p.Reasoning, p.trim = Begun, true
	case p.Reasoning == Possible && strings.HasPrefix(openThink, bare) && !last:
		return false
	case p.Reasoning == Possible:
		p.Reasoning = Absent
	case p.Reasoning == Begun:
		thought, closed := p.takeUpTo(closeThink, last)
		m.Reasoning += thought
		if closed {
			p.drop(strings.Index(string(p.held), closeThink) + len(closeThink))
			p.Reasoning, p.trim = Absent, true
		}
		return closed
	case p.Preamble:
		end := strings.IndexAny(held+"{", "<{")
		m.Reasoning, p.Preamble = m.Reasoning+held[:end], end == len(held)
		p.drop(end)
		return !p.Preamble
	case p.Format == Llama && !p.begun && (bare == "" || bare[0] == '{'):
		if calls, ok := readBareIf(last, bare); ok && calls != nil {
			m.Calls, p.held = calls, nil
		}
		p.begun = last
		return last
	case p.Format == Llama || p.Format == "":
		m.Content, p.held, p.begun = m.Content+held, p.held[:0], true
		return false
	case strings.HasPrefix(bare, openCall):
		return p.takeCall(m, len(held)-len(bare)+len(openCall), last)
	default:
		content, found := p.takeUpTo(openCall, last)
		m.Content += content
		return found
	}
	return true
}

func readBareIf(whole bool, text string) ([]Call, bool) {
	if !whole {
		return nil, false
	}
	return readBare(text)
}

func (p *Parser) drop(bytes int) { p.held, p.searched = p.held[bytes:], 0 }

// takeUpTo returns the text before a tag, as far as it is certain. It leaves the white space before the tag.
func (p *Parser) takeUpTo(tag string, last bool) (text string, found bool) {
	text, _, found = strings.Cut(string(p.held), tag)
	for n := len(tag) - 1; n > 0 && !found && !last; n-- {
		if before, ok := strings.CutSuffix(text, tag[:n]); ok {
			text = before
			break
		}
	}
	if found || !last {
		text = strings.TrimRight(text, space)
	}
	p.drop(len(text))
	return text, found
}

// takeCall reads the call whose body starts at a place. A string in it may hold the closing tag, so it tries each.
func (p *Parser) takeCall(m *Message, body int, last bool) bool {
	held := string(p.held)
	for from := max(body, p.searched); from <= len(held); {
		length := strings.Index(held[from:], closeCall)
		if length < 0 && !last {
			p.searched = max(from, len(held)-len(closeCall))
			return false
		} else if length < 0 {
			length = len(held) - from // a model may end without the tag
		}
		calls, ok := readTagged(held[body:from+length], p.Tools)
		from += length + len(closeCall)
		if ok {
			m.Calls, p.trim = append(m.Calls, calls...), true
			p.drop(min(from, len(held)))
			return true
		}
	}
	m.Content += held[:body]
	p.drop(body)
	return true
}
