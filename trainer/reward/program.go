package reward

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// A block is a part of a response that may be a program.
type block struct{ language, text string }

var (
	// An opening fence starts a line and may have a title, or ends a line of prose.
	openingFence = regexp.MustCompile("^(?:\\s*(```+|~~~+)[ \t]*([\\w+#]*)[^`]*|[^`]*(```+)([\\w+#]*)\\s*)$")
	codeTags     = regexp.MustCompile(`(?s)^\s*<(?:answer|code|solution)>(.*)</(?:answer|code|solution)>\s*$`)
	codeLine     = regexp.MustCompile(
		`(?m)^[ \t]*(?:(?:async )?def \w+ ?\(|class \w+|import \w|from \S+ import |@\w|print\(|\w+(?:, *\w+)* *= *\S)`)
	definition = regexp.MustCompile(`(?m)^[ \t]*(?:(?:async )?def (\w+)|class (\w+)|(\w+) *= *lambda\b)`)
	calledName = regexp.MustCompile(`\b(\w+)\(`)
	readsInput = regexp.MustCompile(`\binput\(|stdin|\bopen\(0|\bread\(0`)
	// A statement at the top of a program that does something.
	topLevelCall = regexp.MustCompile(`(?m)^(?:if __name__|for |while |[\w.]+\()`)
)

// maxBlocks bounds the work on a response that repeats itself.
const maxBlocks = 16

// programIn extracts the final solution from a response: the last block of Python that is not a mere usage example,
// preceded by the earlier blocks whose definitions it needs. A response with no code block is itself the program.
func programIn(response string, tests []codeTest) string {
	blocks := pythonBlocks(response)
	if len(blocks) == 0 {
		return unfenced(response)
	}
	var tested []string
	for _, t := range tests {
		tested = append(append(tested, t.function), submatches(calledName, t.assertion)...)
	}
	isScript := tests[0].assertion == "" && tests[0].function == ""
	blocks = blocks[max(0, len(blocks)-maxBlocks):]
	program := blocks[0]
	for _, next := range blocks[1:] {
		defined, earlier := submatches(definition, next), submatches(definition, program)
		needsEarlier := slices.ContainsFunc(submatches(calledName, next), func(name string) bool {
			return slices.Contains(earlier, name) && !slices.Contains(defined, name)
		})
		solves := slices.ContainsFunc(defined, func(name string) bool { return slices.Contains(tested, name) })
		if isScript {
			solves = readsInput.MatchString(next) || !topLevelCall.MatchString(program)
		}
		switch {
		case !needsEarlier:
			program = next
		case solves:
			program += "\n" + next
		}
	}
	return program
}

// submatches returns the one group that each match has.
func submatches(pattern *regexp.Regexp, text string) (all []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		all = append(all, strings.Join(match[1:], ""))
	}
	return all
}

// pythonBlocks returns the blocks that are labelled as Python, and any earlier unlabelled blocks that look like Python.
func pythonBlocks(response string) (texts []string) {
	labelled, fallback := false, ""
	for _, b := range fencedBlocks(response) {
		text := dedent(b.text)
		switch {
		case strings.HasPrefix(strings.TrimSpace(text), ">>>"):
		case strings.HasPrefix(b.language, "py"):
			texts, labelled = append(texts, text), true
		case b.language != "" || labelled:
		case codeLine.MatchString(text) || len(texts) > 0 && calledName.MatchString(text):
			texts = append(texts, text)
		case strings.TrimSpace(text) != "":
			fallback = text
		}
	}
	if texts == nil && fallback != "" {
		return []string{fallback}
	}
	return texts
}

// fencedBlocks reads Markdown's fences. The last block need not be closed, and the first need not be opened, as
// when the prompt ends in its fence.
func fencedBlocks(response string) (blocks []block) {
	var fence, language string // of the open block
	start, at := 0, 0
	for line := range strings.Lines(response) {
		opening := openingFence.FindStringSubmatch(strings.TrimRight(line, "\r\n"))
		trimmed, end := strings.TrimSpace(line), at+len(line)
		if fence != "" && (strings.HasPrefix(trimmed, fence) || strings.HasSuffix(trimmed, fence)) {
			blocks = append(blocks, block{language, response[start : at+strings.Index(line, fence)]})
			fence = ""
			if opening != nil && !strings.HasPrefix(opening[2], "py") { // or else the next block has begun
				opening = nil
			}
		}
		if fence == "" && opening != nil {
			fence, language = opening[1]+opening[3], strings.ToLower(opening[2]+opening[4])
			before := response[:at+strings.Index(line, fence)]
			if start == 0 && language == "" && codeLine.MatchString(before) {
				blocks = append(blocks, block{"", before[codeLine.FindStringIndex(before)[0]:]})
			}
			start = end
		}
		at = end
	}
	if fence != "" {
		blocks = append(blocks, block{language, response[start:]})
	}
	return blocks
}

// unfenced returns a response less its reasoning, and less the tags around its code.
func unfenced(response string) string {
	const reasoningEnd = "</think>"
	end := strings.LastIndex(response, reasoningEnd)
	if end >= 0 && !strings.ContainsAny(response[max(0, end-1):end], `"'`) {
		response = response[end+len(reasoningEnd):]
	}
	if tagged := codeTags.FindStringSubmatch(response); tagged != nil {
		response = tagged[1]
	}
	return dedent(response)
}

// dedent takes the first line's indent off each line that has it.
func dedent(text string) string {
	var out strings.Builder
	indent, begun := "", false
	for line := range strings.Lines(text) {
		if code := strings.TrimLeftFunc(line, unicode.IsSpace); !begun && code != "" {
			indent, begun = strings.TrimSuffix(line, code), true
		}
		out.WriteString(strings.TrimPrefix(line, indent))
	}
	return out.String()
}
