package toolcall

import "strings"

// Reasoning says whether a response starts with reasoning between <think> and </think>.
type Reasoning int

// The cases.
const (
	Absent   Reasoning = iota // there is no reasoning, or it stays in the content
	Possible                  // the model may write <think>
	Begun                     // the prompt ends in <think>
)

// ReasoningAfter returns the Reasoning of a thinking model, from the end of its prompt. prefill is the start of the
// assistant's message, if the prompt ends inside it.
func ReasoningAfter(prompt, prefill string) Reasoning {
	prefill = strings.Trim(prefill, space)
	before := strings.TrimRight(strings.TrimSuffix(strings.TrimRight(prompt, space), prefill), space)
	switch {
	case strings.Contains(prefill, closeThink):
		return Absent
	case strings.HasPrefix(prefill, openThink), strings.HasSuffix(before, openThink):
		return Begun
	case prefill != "", strings.HasSuffix(before, closeThink):
		return Absent
	}
	return Possible
}

// A Message is a parsed response, or the next delta of a streamed one.
type Message struct {
	Reasoning, Content string
	Calls              []Call
}

// A Parser is a streaming parser: the result does not depend on how the response is cut into pieces. It returns a call
// only once that is complete. Text that does not parse as a call is content. Its time is linear in the length.
type Parser struct {
	Format    Format // empty reads no calls
	Tools     []Tool
	Reasoning Reasoning

	// Prefill is the start of the response, which the prompt holds. It is read but not given out, except that
	// a call which begins in it and ends in the response is given whole.
	Prefill string
	// Exclusive says that a constraint makes the answer either calls or content. Tags inside content are then text.
	Exclusive bool
	// Preamble says that what [AfterPreamble] allows counts as reasoning.
	Preamble bool

	held      string // read, but not yet certain
	unread    []byte
	prefilled int // bytes at the start of held that are the prefill's
	received  int // bytes of the response so far
	reasoned  int // of those, the bytes up to the end of the reasoning
	last, cut bool

	begun    bool // the answer's first character has been seen
	verbatim bool // the rest is content
	aside    bool // the content has an open <think>
	broken   bool // the content is inside a call that did not parse
	trim     bool // white space at the start of held belongs to a tag before it
	schemas  map[string]*schema
}

// FeedSampled is [Parser.Feed] for a response that is being sampled. If its last piece does not end
// with EOS, as at a stop or a limit, a call inside an unclosed thought stays a draft.
func (p *Parser) FeedSampled(text string, last, endsWithEOS bool) Message {
	p.cut = last && !endsWithEOS
	return p.Feed(text, last)
}

// ReasoningBytes returns how much of the response so far is known to be reasoning, with its tags.
func (p *Parser) ReasoningBytes() int { return p.reasoned }

// Feed returns what has become certain. last says that no more text follows.
func (p *Parser) Feed(text string, last bool) Message {
	if p.Prefill != "" {
		p.held, p.prefilled, p.Prefill = p.Prefill, len(p.Prefill), ""
	}
	p.unread, p.received, p.last = append(p.unread, text...), p.received+len(text), last
	// Held text is read again from its start. Waiting until it has grown by a share keeps the total linear.
	if !last && len(p.unread) < (len(p.held)-p.prefilled)/16 {
		return Message{}
	}
	p.held, p.unread = p.held+string(p.unread), p.unread[:0]
	var out output
	for more := true; more && p.held != ""; {
		more = p.advance(&out)
	}
	return Message{out.reasoning.String(), out.content.String(), out.calls}
}

type output struct {
	reasoning, content strings.Builder
	calls              []Call
}

func (p *Parser) cursor() *cursor { return &cursor{text: p.held, last: p.last} }

// take removes the first n bytes of the held text, and returns those that are not the prefill's.
func (p *Parser) take(n int) string {
	hidden := min(n, p.prefilled)
	text := p.held[hidden:n]
	p.held, p.prefilled = p.held[n:], p.prefilled-hidden
	return text
}

// takeBefore takes the text before a cursor that has sought a tag, but for the white space that a tag would own.
func (p *Parser) takeBefore(c *cursor) string {
	if c.last && c.at == len(c.text) {
		return p.take(c.at)
	}
	return p.take(len(strings.TrimRight(c.text[:c.at], space)))
}

func (p *Parser) markReasoning() { p.reasoned = max(0, p.received-len(p.held)) }

// advance takes one step through the held text. It returns false if it needs more text.
func (p *Parser) advance(out *output) bool {
	c := p.cursor()
	switch {
	case p.trim:
		c.skip(space)
		p.take(c.at)
		p.trim = p.held == ""
	case p.Reasoning == Possible:
		c.skip(space)
		opened := c.eat(openThink)
		if c.undecided {
			return false
		}
		p.Reasoning = Absent
		if opened {
			p.take(c.at)
			p.markReasoning()
			p.Reasoning, p.trim = Begun, true
		}
	case p.Reasoning == Begun:
		return p.readReasoning(out)
	case p.verbatim:
		out.content.WriteString(p.take(len(p.held)))
	case p.Preamble && (p.begun || !strings.HasPrefix(p.held, "[")):
		if preamble := p.take(len(c.until("<{"))); preamble != "" {
			out.reasoning.WriteString(preamble)
			p.markReasoning()
		}
		p.Preamble, p.begun = p.held == "", p.held == ""
	case !p.begun:
		return p.beginAnswer(out)
	case p.aside:
		closed, ok := p.readThought(&out.content, out)
		if closed {
			out.content.WriteString(p.take(strings.Index(p.held, closeThink) + len(closeThink)))
			p.aside = false
		}
		return ok
	case p.broken:
		p.broken = !c.seek(closeCall)
		out.content.WriteString(p.take(c.at))
		return !p.broken
	default:
		return p.readContent(out)
	}
	return true
}

func (p *Parser) readReasoning(out *output) bool {
	closed, ok := p.readThought(&out.reasoning, out)
	if closed {
		p.take(strings.Index(p.held, closeThink) + len(closeThink))
		p.markReasoning()
		p.Reasoning, p.trim = Absent, true
	}
	return ok
}

// readThought writes an open thought up to its closing tag, which it leaves. A call in it is a draft if that tag
// follows, so the text from the first call on is held until then.
func (p *Parser) readThought(thought *strings.Builder, out *output) (closed, ok bool) {
	c := p.cursor()
	c.seek(append(p.Format.openings(), closeThink)...)
	first := *c
	closed = c.seek(closeThink)
	var calls []Call
	switch {
	case c.undecided:
		c = &first
	case !closed && !p.cut:
		c.at, calls = p.finalCalls()
	}
	thought.WriteString(p.takeBefore(c))
	if p.Reasoning == Begun {
		p.markReasoning()
	}
	if calls != nil {
		out.calls = append(out.calls, calls...)
		p.take(len(p.held))
	}
	return closed, closed
}

// finalCalls returns the calls with which a model ended its turn while a thought was open, and where they start.
// Calls that more prose follows are drafts.
func (p *Parser) finalCalls() (start int, calls []Call) {
	rest := Parser{Format: p.Format, Tools: p.Tools, held: p.held, prefilled: p.prefilled, last: true, begun: true}
	for start = len(p.held); rest.held != ""; {
		var step output
		at := len(p.held) - len(rest.held)
		rest.aside = false // a second <think> changes nothing
		rest.advance(&step)
		if strings.Trim(step.content.String(), space) != "" {
			start, calls = len(p.held), nil
		} else if step.calls != nil {
			start, calls = min(start, at), append(calls, step.calls...)
		}
	}
	return start, calls
}

// beginAnswer decides what depends on how the text after the reasoning starts.
func (p *Parser) beginAnswer(out *output) bool {
	c := p.cursor()
	var calls []Call
	verbatim := p.Format.openings() == nil
	switch {
	case p.Format == Llama:
		calls = p.readLlama(c)
	case p.Exclusive && !verbatim:
		c.skip(space)
		verbatim = !c.sees(p.Format.openings()...)
	}
	if c.undecided {
		return false
	}
	p.begun, p.verbatim, p.Preamble = true, verbatim, false
	if calls != nil {
		p.takeCalls(c.at, calls, out)
	}
	return true
}

func (p *Parser) takeCalls(length int, calls []Call, out *output) {
	if strings.Trim(p.take(length), space) != "" { // or else the prefill had all of them
		out.calls = append(out.calls, calls...)
	}
	p.trim = true
}

// readContent takes the text up to the next tag, or else what that tag opens.
func (p *Parser) readContent(out *output) bool {
	c := p.cursor()
	found := c.seek(append(p.Format.openings(), openThink)...)
	if !found || strings.Trim(c.text[:c.at], space) != "" {
		out.content.WriteString(p.takeBefore(c))
		return found
	}
	if c.eat(openThink) {
		out.content.WriteString(p.take(c.at))
		p.aside = true
		return true
	}
	calls, result := p.readCalls(c)
	if c.undecided {
		return false
	}
	if result == parsed {
		p.takeCalls(c.at, calls, out)
	} else {
		out.content.WriteString(p.take(c.at))
		p.broken = result == malformed
	}
	return true
}

// A result is what the text at an opening tag turned out to be.
type result int

const (
	parsed    result = iota // calls, which end at the cursor
	invalid                 // no call, and it ends at the cursor
	malformed               // no call, of unknown length: a call up to the next closing tag may be an example in it
)

// readCalls reads from an opening tag on. Models mix up the forms between <tool_call> tags, so each format takes all.
func (p *Parser) readCalls(c *cursor) ([]Call, result) {
	if c.eat(mistralCalls) {
		return readMistral(c)
	}
	tagged := c.eat(openCall)
	c.skip(space)
	if c.sees(openFunction) {
		return p.readFunctions(c, tagged)
	}
	return readTaggedJSON(c)
}
