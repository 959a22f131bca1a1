package text

import (
	"cmp"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"
)

// gpt2Pattern is what ByteLevel's use_regex stands for.
const gpt2Pattern = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

// splitter cuts a non-empty text into non-empty parts. first says that s opens the input.
type splitter func(s string, first bool, emit func(part string))

// preTokenizer cuts a text into words, which BPE never merges across.
type preTokenizer struct {
	split     splitter
	byteLevel bool // the vocabulary spells bytes, not characters
}

func parsePreTokenizer(stage gjson.Result) (preTokenizer, error) {
	var p preTokenizer
	var steps []splitter
	for i, step := range stages(stage, "pretokenizers") {
		kind := step.Get("type").Str
		if p.byteLevel {
			return p, unsupported("pre_tokenizer %q after ByteLevel", kind)
		}
		var split splitter
		var err error
		switch kind {
		case "Split":
			split, err = parseSplit(step)
		case "Digits":
			split = splitDigits(step.Get("individual_digits").Bool())
		case "ByteLevel":
			p.byteLevel = true
			split, err = parseByteLevel(step)
		case "Metaspace":
			if i > 0 {
				return p, unsupported("pre_tokenizer Metaspace after another step")
			}
			split, err = parseMetaspace(step)
		default:
			err = unsupported("pre_tokenizer %q", kind)
		}
		if err != nil {
			return p, err
		}
		steps = append(steps, split)
	}
	p.split = chain(steps)
	return p, nil
}

func keepWhole(s string, _ bool, emit func(string)) { emit(s) }

// chain applies each step to the parts that the one before it gives.
func chain(steps []splitter) splitter {
	switch len(steps) {
	case 0:
		return keepWhole
	case 1:
		return steps[0]
	}
	head, rest := steps[0], chain(steps[1:])
	return func(s string, first bool, emit func(string)) {
		head(s, first, func(part string) { rest(part, false, emit) })
	}
}

func parseSplit(step gjson.Result) (splitter, error) {
	behavior, separator := step.Get("behavior").Str, stringField(step, "pattern.String")
	if behavior == "MergedWithPrevious" && separator != "" && !step.Get("invert").Bool() {
		return splitAfter(separator), nil
	}
	if behavior != "Isolated" {
		return nil, unsupported("pre_tokenizer Split with behavior %q", behavior)
	}
	// invert swaps matches and gaps, which changes nothing when both are kept apart.
	pattern := stringField(step, "pattern.Regex")
	if pattern == "" {
		return nil, unsupported("pre_tokenizer Split without a regular expression")
	}
	return splitPattern(pattern)
}

func splitAfter(separator string) splitter {
	return func(s string, _ bool, emit func(string)) {
		for part := range strings.SplitAfterSeq(s, separator) {
			if part != "" {
				emit(part)
			}
		}
	}
}

func parseByteLevel(step gjson.Result) (splitter, error) {
	var split splitter = keepWhole
	if step.Get("use_regex").Type != gjson.False {
		var err error
		split, err = splitPattern(gpt2Pattern)
		if err != nil {
			return nil, err
		}
	}
	if !step.Get("add_prefix_space").Bool() {
		return split, nil
	}
	return func(s string, first bool, emit func(string)) { split(withPrefix(s, " "), first, emit) }, nil
}

func parseMetaspace(step gjson.Result) (splitter, error) {
	mark := stringField(step, "replacement")
	scheme := cmp.Or(stringField(step, "prepend_scheme"), "always")
	if step.Get("add_prefix_space").Type == gjson.False {
		scheme = "never"
	}
	if mark == "" || scheme != "always" && scheme != "first" && scheme != "never" {
		return nil, unsupported("pre_tokenizer Metaspace with replacement %q and prepend_scheme %q", mark, scheme)
	}
	splitAtMarks := step.Get("split").Type != gjson.False
	return func(s string, first bool, emit func(string)) {
		s = strings.ReplaceAll(s, " ", mark)
		if scheme == "always" || scheme == "first" && first {
			s = withPrefix(s, mark)
		}
		for splitAtMarks {
			end := 1 + strings.Index(s[1:], mark)
			if end == 0 {
				break
			}
			emit(s[:end])
			s = s[end:]
		}
		emit(s)
	}, nil
}

func withPrefix(s, prefix string) string {
	if strings.HasPrefix(s, prefix) {
		return s
	}
	return prefix + s
}

// splitDigits sets apart each digit, or each run of digits.
func splitDigits(individual bool) splitter {
	return func(s string, _ bool, emit func(string)) {
		start, afterDigit := 0, false
		for i, r := range s {
			digit := unicode.IsNumber(r)
			if i > 0 && (digit != afterDigit || digit && individual) {
				emit(s[start:i])
				start = i
			}
			afterDigit = digit
		}
		emit(s[start:])
	}
}
