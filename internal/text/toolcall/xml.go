package toolcall

import (
	"strings"

	"treepo/internal/sys/plainjson"
)

// Qwen's templates write a call as follows, and escape nothing in a value:
//
//	<tool_call>
//	<function=NAME>
//	<parameter=KEY>
//	VALUE
//	</parameter>
//	</function>
//	</tool_call>
//
// So a tag may be markup or part of a value. The reader tells them apart by what stands around the tag,
// and makes no call where a missing tag would explain the text as well.

// readFunctions reads the functions in one <tool_call>, whose opening tag a model may have left out.
func (p *Parser) readFunctions(c *cursor, tagged bool) (calls []Call, _ result) {
	outcome := parsed
	for c.sees(openFunction) {
		name, ok := readName(c, openFunction)
		c.skip(space)
		ok = ok && c.sees(openParameter, closeFunction)
		if !ok && !tagged { // prose may mention the tag
			return nil, invalid
		} else if !ok {
			return nil, malformed
		}
		arguments, r := readArguments(c, p.schemaOf(name))
		if r == malformed {
			return nil, r
		} else if r == invalid || !tagged && !p.hasTool(name) {
			outcome = invalid
		}
		calls, tagged = append(calls, Call{name, arguments}), tagged || outcome == parsed
		c.skip(space)
	}
	if !c.eat(closeCall) && !c.sees(openCall) && !c.atEnd() {
		outcome = invalid
	}
	return calls, outcome
}

// readName reads a tag such as <function=NAME>.
func readName(c *cursor, opening string) (name string, ok bool) {
	c.eat(opening)
	name = strings.TrimSpace(c.until("<>\n"))
	return name, c.eat(">") && name != ""
}

// readArguments reads a function's parameters and its closing tag.
func readArguments(c *cursor, s *schema) (arguments string, r result) {
	var keys []string
	values, doubtful := map[string]string{}, false
	for c.sees(openParameter) {
		key, ok := readName(c, openParameter)
		if !ok {
			return "", malformed
		}
		value, doubt, ok := readValue(c, s)
		if !ok {
			return "", invalid
		}
		keys, values[key], doubtful = append(keys, key), value, doubtful || doubt
		c.skip(space)
	}
	c.eat(closeFunction)
	if c.undecided || len(values) < len(keys) || doubtful && !s.allGiven(values) {
		return "", invalid
	}
	members := make([]string, len(keys))
	for i, key := range keys {
		members[i] = plainjson.Quote(key) + ": " + s.typed(key, values[key])
	}
	arguments = "{" + strings.Join(members, ", ") + "}"
	if repeatsKey(arguments) {
		return "", invalid
	}
	return arguments, parsed
}

// readValue reads a value and its closing tag. Pairs of tags inside the value belong to it. So if its own closing
// tag is missing, it does not take that of the next parameter: it stays open to the end of the text.
// doubtful reports that the value may have swallowed another argument, one of whose tags is missing.
func readValue(c *cursor, s *schema) (value string, doubtful, ok bool) {
	newline := "\n"
	if c.sees("\r\n") {
		newline = "\r\n"
	}
	inline := !c.eat(newline)
	start := c.at
	var parameters, functions int // that are open inside the value
	var leftFunction, spansCalls bool
	for c.seek(openParameter, closeParameter, openFunction, closeFunction) {
		tag, startsLine := c.at, inline || c.text[c.at-1] == '\n'
		endsLine := func() bool { return inline || c.sees("\n", "\r\n") }
		switch {
		case c.eat(openFunction):
			if startsLine {
				functions, spansCalls = functions+1, spansCalls || leftFunction
			}
		case c.eat(closeFunction):
			if startsLine {
				functions, leftFunction = max(functions-1, 0), leftFunction || functions == 0
			}
		case c.sees(openParameter):
			key, named := readName(c, openParameter)
			if startsLine && (endsLine() || !named) || named && (startsLine || endsLine()) && s.mayHave(key) {
				parameters, doubtful = parameters+1, doubtful || functions == 0 && s.mayHave(key)
			}
		case c.eat(closeParameter) && !startsLine && !endsLine() && !c.seesAfter(space, closeFunction):
			// Prose mentions the tag.
		case parameters > 0:
			parameters--
		case endsValue(c):
			return strings.TrimSuffix(c.text[start:tag], newline), doubtful, !spansCalls
		case startsLine && endsLine():
			doubtful = true
		}
	}
	return "", false, false
}

// endsValue reports whether what follows a closing tag is the next parameter, or the end of the function.
// The function has not ended if another closing tag comes before the next call does.
func endsValue(c *cursor) bool {
	defer c.moveTo(c.at)
	c.skip(space)
	if c.sees(openParameter) {
		return true
	}
	return c.sees(closeFunction, closeCall, openFunction, openCall) &&
		(!c.seek(closeParameter, openFunction, openCall) || !c.sees(closeParameter))
}
