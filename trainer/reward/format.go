package reward

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// FormatOptions set the scores of the format reward, and what it asks of every row.
type FormatOptions struct {
	Right float64 `key:"right" default:"1" help:"the score of a response that keeps every rule"`
	Wrong float64 `key:"wrong" default:"0" help:"the score of a response that breaks a rule"`
	Rules string  `key:"rules" path:"true" help:"a YAML or JSON file of format rules for every row, in addition to the rules in a row's ground truth"`
}

// formatRules are what a row's ground truth, or the file of rules, asks of a response.
type formatRules struct {
	JSON, XML, Fenced bool
	Schema            json.RawMessage
	Pattern           texts
	Required, Banned  texts

	Chars, Words, Sentences, Lines, Paragraphs bounds
	Counts                                     []struct {
		Pattern string
		bounds
	}
}

type bounds struct{ Min, Max *float64 }

// A formatCheck returns what is wrong with a response, or "".
type formatCheck func(response string) string

func openFormat(_ context.Context, s *Scorer) (preparer, error) {
	o := s.options.Format
	var common []formatCheck
	if o.Rules != "" {
		data, err := readRules(o.Rules)
		if err == nil {
			common, err = formatChecks(o.Rules, data)
		}
		if err != nil {
			return nil, fmt.Errorf("rewards.format.rules: %w", err)
		}
	}
	pay := Pay{o.Right, o.Wrong}
	return func(t Task) (grader, error) {
		var own []formatCheck
		var err error
		if t.GroundTruth != nil {
			own, err = formatChecks(fmt.Sprintf("the ground truth %.80s", t.GroundTruth), unquoted(t.GroundTruth))
		} else if common == nil {
			err = errors.New("the format reward has no rules; give them as the row's ground truth, " +
				"as extra_info.truths.format, or in the file rewards.format.rules")
		}
		return s.limited(pure(func(response string) Result {
			for _, check := range slices.Concat(common, own) {
				if fault := check(strings.TrimSpace(response)); fault != "" {
					return pay.unless(fault)
				}
			}
			return pay.unless("")
		}), pay.unless("late")), err
	}, nil
}

func formatChecks(where string, data []byte) ([]formatCheck, error) {
	const hint = `give an object with json, schema, xml, fenced, pattern, required, banned, chars, words, sentences, ` +
		`lines, paragraphs or counts, ` +
		`as in {"json": true, "words": {"max": 50}}`
	var r formatRules
	if err := strictly(data, &r); err != nil {
		return nil, fmt.Errorf("%s: %w; %s", where, err, hint)
	}
	syntax, errSyntax := r.syntaxChecks()
	content, errContent := r.contentChecks()
	if err := cmp.Or(errSyntax, errContent); err != nil {
		return nil, fmt.Errorf("%s: %w", where, err)
	}
	if syntax == nil && content == nil {
		return nil, fmt.Errorf("%s asks for nothing; %s", where, hint)
	}
	return append(syntax, content...), nil
}

var wholeFence = regexp.MustCompile("(?s)^```\\w*\\s*\n(.*)```$")

func (r formatRules) syntaxChecks() (checks []formatCheck, err error) {
	add := func(what string, validate func(document string) error) {
		checks = append(checks, func(response string) string {
			if m := wholeFence.FindStringSubmatch(response); r.Fenced && m != nil {
				response = m[1]
			}
			if err := validate(response); err != nil {
				return fmt.Sprintf("it is not %s: %s", what, strings.Join(strings.Fields(err.Error()), " "))
			}
			return ""
		})
	}
	if r.JSON {
		add("JSON", func(document string) error { return json.Unmarshal([]byte(document), new(json.RawMessage)) })
	}
	if r.XML {
		add("XML", checkXML)
	}
	if r.Schema != nil && string(r.Schema) != "null" {
		schema, err := compileSchema(unquoted(r.Schema))
		if err != nil {
			return nil, fmt.Errorf("its schema is not a valid JSON Schema without external references: %w", err)
		}
		add("JSON that fits the schema", func(document string) error {
			value, err := jsonschema.UnmarshalJSON(strings.NewReader(document))
			if err != nil {
				return err
			}
			return schema.Validate(value)
		})
	}
	return checks, nil
}

func compileSchema(data []byte) (*jsonschema.Schema, error) {
	const name = "urn:schema"
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // or $ref would read this machine's files
	compiler.AssertFormat()
	if err := compiler.AddResource(name, document); err != nil {
		return nil, err
	}
	return compiler.Compile(name)
}

// checkXML adds what Go's decoder leaves out: one root, no text outside it, and no attribute twice.
func checkXML(document string) error {
	decoder, depth, roots := xml.NewDecoder(strings.NewReader(document)), 0, 0
	decoder.CharsetReader = func(_ string, text io.Reader) (io.Reader, error) { return text, nil }
	for {
		token, err := decoder.Token()
		switch token := token.(type) {
		case xml.StartElement:
			depth++
			if depth == 1 {
				roots++
			}
			names := map[xml.Name]bool{}
			for _, a := range token.Attr {
				names[a.Name] = true
			}
			if len(names) < len(token.Attr) {
				return fmt.Errorf("%s has an attribute twice", token.Name.Local)
			}
		case xml.EndElement:
			depth--
		case xml.CharData:
			if depth == 0 && len(bytes.TrimSpace(token)) > 0 {
				return errors.New("there is text outside the root")
			}
		}
		switch ended := errors.Is(err, io.EOF); {
		case ended && roots != 1:
			return fmt.Errorf("it has %d roots", roots)
		case ended:
			return nil
		case err != nil:
			return err
		}
	}
}

var (
	sentenceEnd    = regexp.MustCompile(`[.!?…]+["'”’)]*(?:\s+|$)|[。！？]+`)
	paragraphBreak = regexp.MustCompile(`\n\s*\n`)
)

// filled counts the pieces that are not blank.
func filled(pieces []string) int {
	return len(slices.DeleteFunc(pieces, func(piece string) bool { return strings.TrimSpace(piece) == "" }))
}

func (r formatRules) contentChecks() (checks []formatCheck, err error) {
	required, errRequired := findersOf(r.Required, r.Pattern)
	banned, errBanned := findersOf(r.Banned, nil)
	err = cmp.Or(errRequired, errBanned)
	if required != nil || banned != nil {
		checks = append(checks, func(response string) string { return pageOf(response).fault(required, banned) })
	}
	add := func(what string, b bounds, count func(string) int) {
		if b.Min != nil && b.Max != nil && *b.Min > *b.Max {
			err = fmt.Errorf("the min of %s is over its max; swap them", what)
		} else if b != (bounds{}) {
			checks = append(checks, func(response string) string {
				if n := float64(count(response)); b.Min != nil && n < *b.Min || b.Max != nil && n > *b.Max {
					return fmt.Sprint("it has ", n, " ", what)
				}
				return ""
			})
		}
	}
	add("chars", r.Chars, utf8.RuneCountInString)
	add("words", r.Words, func(text string) int { return len(strings.Fields(text)) })
	add("sentences", r.Sentences, func(text string) int { return filled(sentenceEnd.Split(text, -1)) })
	add("lines", r.Lines, func(text string) int { return filled(strings.Split(text, "\n")) })
	add("paragraphs", r.Paragraphs, func(text string) int { return filled(paragraphBreak.Split(text, -1)) })
	for _, c := range r.Counts {
		finders, wrong := findersOf(nil, []string{c.Pattern})
		if wrong != nil || c.Pattern == "" || c.bounds == (bounds{}) {
			return nil, cmp.Or(wrong, errors.New("a count needs a pattern, and a min or a max"))
		}
		add(fmt.Sprintf("matches of %q", c.Pattern), c.bounds, func(text string) int {
			return len(finders[0].pattern.FindAllStringIndex(text, -1))
		})
	}
	return checks, err
}
