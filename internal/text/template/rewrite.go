package template

import (
	"fmt"
	"slices"
	"strings"
)

// rewrite returns source for the engine. It has no plain text, so the engine's
// white-space control has nothing to act on, and its tags keep their lines.
func rewrite(tags []tag) string {
	var out strings.Builder
	line := 1
	for i, t := range tags {
		if t.line > line {
			out.WriteString("{#" + strings.Repeat("\n", t.line-line) + "#}")
			line = t.line
		}
		if !t.statement {
			out.WriteString("{{ " + call("string", expression(t.terms)) + " }}")
			continue
		}
		before, after := surroundings(tags, i)
		if t.terms[0].text == "for" {
			before, t.terms = filterPairs(before, t.terms, i)
		}
		out.WriteString(before + "{% " + t.terms[0].text + " " + expression(t.terms[1:]) + " %}" + after)
	}
	return out.String()
}

func call(function string, args ...string) string {
	return ours + function + "(" + strings.Join(args, ", ") + ")"
}

func refusal(what string) string { return "{{ " + call("refuse", quote(what)) + " }}" }

// surroundings returns what goes before and after the statement tags[i].
func surroundings(tags []tag, i int) (before, after string) {
	terms := tags[i].terms
	switch keyword := terms[0].text; keyword {
	case "macro":
		return "", "{{ " + call("enter") + " }}"
	case "endmacro":
		return "{{ " + call("leave") + " }}", ""
	case "filter", "raw":
		return refusal("{% " + keyword + " %}"), ""
	case "set":
		if index(terms, "=") < 0 && len(terms) > 2 || index(terms, ",") >= 0 {
			return refusal("{% set %} of several names, or of a filtered block,"), ""
		}
	case "for":
		targets := terms[1:max(index(terms, "in"), 1)]
		// In Jinja each turn of a loop starts from the values outside it.
		for _, name := range assignedInLoop(tags[i:]) {
			if index(targets, name) < 0 {
				saved := fmt.Sprintf("%s%d_%s", ours, i, name)
				before += "{% set " + saved + " = " + name + " %}"
				after += "{% set " + name + " = " + saved + " %}"
			}
		}
	}
	return before, after
}

// filterPairs splits {% for a, b in pairs if condition %}, whose condition the engine would test without a and b.
// It adds to before a loop that collects the pairs that pass, and returns the terms of a loop over those.
func filterPairs(before string, terms []term, position int) (string, []term) {
	in, condition := index(terms, "in"), index(terms, "if")
	if in != 4 || condition < in {
		return before, terms
	}
	kept := fmt.Sprintf("%s%d_kept", ours, position)
	before += fmt.Sprintf("{%% set %[1]s = [] %%}{%% for %[2]s %%}{%% if %[3]s %%}"+
		"{%% set %[1]s_ = %[1]s.append([%[4]s]) %%}{%% endif %%}{%% endfor %%}",
		kept, expression(terms[1:condition]), expression(terms[condition+1:]), expression(terms[1:in]))
	return before, append(terms[:in+1:in+1], term{text: kept})
}

// assignedInLoop returns the names that are set in the loop that opens tags, outside inner loops.
func assignedInLoop(tags []tag) (names []string) {
	depth := 0
	for _, t := range tags {
		if !t.statement {
			continue
		}
		switch t.terms[0].text {
		case "for":
			depth++
		case "endfor":
			depth--
		case "set":
			if depth == 1 && (len(t.terms) == 2 || index(t.terms, "=") == 2) {
				names = append(names, t.terms[1].text)
			}
		}
		if depth == 0 {
			break
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func index(terms []term, text string) int {
	return slices.IndexFunc(terms, func(t term) bool { return t.text == text })
}

// expression writes terms with + and ~ as calls. The engine would add a list or
// a missing field to a string, where Python fails.
func expression(terms []term) string {
	terms = mendTests(terms)
	var out []string
	start := 0
	for i, t := range terms {
		if bindsLooserThanPlus(t.text) && (i == 0 || terms[i-1].text != ".") {
			out = append(out, sum(terms[start:i]), t.text)
			start = i + 1
		}
	}
	return strings.Join(append(out, sum(terms[start:])), " ")
}

func bindsLooserThanPlus(text string) bool {
	switch text {
	case ",", ":", "=", "==", "!=", "<", ">", "<=", ">=", "in", "is", "not", "and", "or", "if", "else", "recursive":
		return true
	}
	return false
}

// mendTests replaces the tests "iterable" and "sequence" by a filter. In Jinja
// both hold for strings, dicts and undefined values.
func mendTests(terms []term) (mended []term) {
	for i, t := range terms {
		is := i - 1
		if is > 0 && terms[is].text == "not" {
			is--
		}
		if (t.text == "iterable" || t.text == "sequence") && is > 0 && terms[is].text == "is" {
			mended = slices.Insert(mended, len(mended)-(i-is), term{text: "|" + ours + "iterable"})
			t.text = "true"
		}
		mended = append(mended, t)
	}
	return mended
}

func sum(terms []term) string           { return operation(terms, "+", "add", concatenation) }
func concatenation(terms []term) string { return operation(terms, "~", "concat", operand) }

// operation writes the operands between each operator as the arguments of function.
func operation(terms []term, operator, function string, write func([]term) string) string {
	var args []string
	for i := index(terms, operator); i > 0; i = index(terms, operator) {
		args, terms = append(args, write(terms[:i])), terms[i+1:]
	}
	if args == nil {
		return write(terms)
	}
	return call(function, append(args, write(terms))...)
}

// operand writes terms, with our filters and string methods in place of the engine's.
func operand(terms []term) string {
	var out strings.Builder
	for i := 0; i < len(terms); i++ {
		t := terms[i]
		if bracket := strings.Index(opening, t.text); bracket >= 0 {
			out.WriteString(t.text + expression(t.inner) + " " + closing[bracket:bracket+1])
		} else if replaced, used := replacePostfix(terms[i:]); used > 0 {
			out.WriteString(replaced)
			i += used - 1
		} else if t.text == "." || i > 0 && terms[i-1].text == "." {
			out.WriteString(t.text)
		} else {
			out.WriteString(" " + t.text)
		}
	}
	return out.String()
}

// replacePostfix returns what stands for a filter, method or index that opens
// terms, and how many terms it stands for.
func replacePostfix(terms []term) (string, int) {
	if len(terms) < 2 {
		return "", 0
	}
	name := terms[1].text
	called := len(terms) > 2 && terms[2].text == "("
	switch terms[0].text + name {
	case "|tojson", "|string", "|trim", "|first", "|last", "|list":
		return "|" + ours + name, 2
	case ".strip", ".lstrip", ".rstrip", ".split", ".startswith", ".endswith", ".find":
		if called {
			return "|" + ours + name, 2
		}
	case ".items": // the engine would take a key named "items", which JSON schemas have
		if called {
			return "|items", 2
		}
	case "|map":
		if called && index(terms[2].inner, "=") != 1 {
			return "|" + call("refuse", quote("map with a filter's name")), 3
		}
	}
	if terms[0].text == "." && strings.Trim(name, "0123456789") == "" {
		return "[" + name + "]", 2
	}
	return "", 0
}
