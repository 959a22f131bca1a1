// Package grammar constrains a response to a JSON Schema, a regular expression or a choice. It gives, for the
// tokens so far, the mask of those that may follow. It knows no model and no logits.
package grammar

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/tidwall/gjson"

	"treepo/sampling"
)

// A Vocabulary is the tokens of a model.
type Vocabulary interface {
	Size() int
	// TextBytes returns what an id adds to a text. It is empty for a special or an unknown one.
	TextBytes(id int32) string
}

// A Compiler makes the grammars of one model, and keeps the latest. It is safe for concurrent use.
type Compiler struct {
	vocabulary Vocabulary
	eos        []int32
	sorted     func() []token
	recent     *lru.Cache[[sha256.Size]byte, *Grammar]
}

// A token is an entry of the vocabulary in byte order, which is a walk of its trie.
type token struct {
	text   string
	id     int32
	shared int32 // bytes that it has in common with the one before
}

// NewCompiler takes the ids that end a response. It reads the vocabulary only when a grammar needs it.
func NewCompiler(v Vocabulary, eos []int32) *Compiler {
	c := &Compiler{vocabulary: v, eos: eos}
	c.sorted = sync.OnceValue(c.sortTokens)
	c.recent, _ = lru.New[[sha256.Size]byte, *Grammar](16) // the size is valid
	return c
}

func (c *Compiler) sortTokens() (tokens []token) {
	for id := range int32(c.vocabulary.Size()) {
		if text := c.vocabulary.TextBytes(id); text != "" && !slices.Contains(c.eos, id) {
			tokens = append(tokens, token{text: text, id: id})
		}
	}
	slices.SortFunc(tokens, func(a, b token) int { return cmp.Compare(a.text, b.text) })
	for i := 1; i < len(tokens); i++ {
		t, before := &tokens[i], tokens[i-1].text
		for int(t.shared) < len(before) && before[t.shared] == t.text[t.shared] {
			t.shared++
		}
	}
	return tokens
}

const field = "structured_outputs"

// Compile returns nil if o constrains nothing. An error is a [*sampling.FieldError].
func (c *Compiler) Compile(o *sampling.StructuredOutputs) (*Grammar, error) {
	if o.IsZero() {
		return nil, nil
	}
	if len(c.eos) == 0 {
		return nil, sampling.Invalid(field, "needs a model with an end-of-sequence token; name one in its config")
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%#v", *o))
	if g, ok := c.recent.Get(key); ok {
		return g, nil
	}
	b := newBuilder()
	entry := b.outputs(*o)(returnPC)
	if b.err != nil {
		return nil, sampling.Invalid(field, "%v", b.err)
	}
	b.program.prune()
	g := &Grammar{compiler: c, automaton: newAutomaton(b.program)}
	g.first = g.start(entry)
	if g.work >= maxWork {
		return nil, tooAmbiguous()
	}
	if g.first == g.dead {
		return nil, sampling.Invalid(field, "allows no text at all; loosen its bounds")
	}
	if _, err := g.Mask(g.first); err != nil {
		return nil, err
	}
	c.recent.Add(key, g)
	return g, nil
}

func (b *builder) outputs(o sampling.StructuredOutputs) expr {
	each := func(all []sampling.StructuredOutputs) (parts []expr) {
		for _, part := range all {
			parts = append(parts, b.outputs(part))
		}
		return parts
	}
	var kinds []expr
	if o.JSONObject {
		kinds = append(kinds, b.schema([]byte(`{"type": "object"}`), o))
	}
	if o.JSON != nil {
		kinds = append(kinds, b.schema(o.JSON, o))
	}
	if o.Regex != "" {
		kinds = append(kinds, b.pattern(pattern{source: o.Regex, most: unbounded, spell: b.plainRune}))
	}
	if o.Choice != nil {
		choices := make([]expr, len(o.Choice))
		for i, text := range o.Choice {
			choices[i] = b.literal(text)
		}
		kinds = append(kinds, b.anyOf(choices...))
	}
	if o.Until != "" {
		kinds = append(kinds, b.until(o.Until))
	}
	if o.Sequence != nil {
		kinds = append(kinds, b.sequence(each(o.Sequence)...))
	}
	if o.AnyOf != nil {
		kinds = append(kinds, b.anyOf(each(o.AnyOf)...))
	}
	switch {
	case len(kinds) != 1:
		return b.fail("has %d of json, json_object, regex and choice; give one", len(kinds))
	case o.Repeat:
		return b.repeat(kinds[0], 0, unbounded)
	}
	return kinds[0]
}

// schema takes JSON Schema, or a string that holds it.
func (b *builder) schema(source json.RawMessage, o sampling.StructuredOutputs) expr {
	var inner string
	if json.Unmarshal(source, &inner) == nil {
		source = []byte(inner)
	}
	if len(source) > maxSchemaBytes {
		return b.fail("has a schema of %d bytes, over the limit of %d; shorten it", len(source), maxSchemaBytes)
	}
	if err := json.Unmarshal(source, new(json.RawMessage)); err != nil {
		return b.fail("has a schema that is not JSON: %v; correct it", err)
	}
	if nesting(source) > 2*maxSchemaDepth {
		return b.fail("nests more than %d deep; flatten it", maxSchemaDepth)
	}
	// Free white space lets a small model write that for ever.
	space := cmp.Or(o.WhitespacePattern, `( |\n[ \t]{0,32})?`)
	if o.DisableAnyWhitespace {
		space = ""
	}
	d := &document{
		builder: b, root: gjson.ParseBytes(bytes.TrimSpace(source)), id: fmt.Sprint(len(b.program), ":"),
		closed: o.DisableAdditionalProperties, refs: map[string]gjson.Result{}, rooted: map[string]bool{},
	}
	d.space = b.rule("space"+space, func() expr {
		return b.pattern(pattern{source: space, most: unbounded, spell: func(c class) expr {
			return b.utf8(c, '\t', '\n', '\r', '\r', ' ', ' ')
		}})
	})
	return d.value(d.root, "#")
}

// nesting returns the depth of valid JSON.
func nesting(source []byte) (deepest int) {
	decoder := json.NewDecoder(bytes.NewReader(source))
	decoder.UseNumber()
	for depth := 0; ; deepest = max(deepest, depth) {
		switch token, err := decoder.Token(); {
		case err != nil:
			return deepest
		case token == json.Delim('{'), token == json.Delim('['):
			depth++
		case token == json.Delim('}'), token == json.Delim(']'):
			depth--
		}
	}
}

// A Grammar is a set of responses. It is safe for concurrent use.
type Grammar struct {
	compiler *Compiler
	first    *State

	mu sync.Mutex
	*automaton
}

// maxWork bounds the time of one mask, which the engine's loop waits for.
const maxWork = 1 << 21

func tooAmbiguous() error {
	return sampling.Invalid(field, "can be read in too many ways at once; simplify its patterns or its anyOf")
}

// Start returns the state of an empty response.
func (g *Grammar) Start() *State { return g.first }

// Advance returns the state after a token that the mask of s allows.
func (g *Grammar) Advance(s *State, id int32) *State {
	if slices.Contains(g.compiler.eos, id) {
		return s
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.work = 0
	for _, b := range []byte(g.compiler.vocabulary.TextBytes(id)) {
		if s != g.dead {
			s = g.step(s, b)
		}
	}
	return s
}

// Mask returns the ids that may follow: id i is bit i % 32 of word i / 32. Do not change it.
func (g *Grammar) Mask(s *State) ([]uint32, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.mask != nil {
		return s.mask, nil
	}
	g.trim()
	g.work = 0
	mask := make([]uint32, (g.compiler.vocabulary.Size()+31)/32)
	path := []*State{s} // after each byte of the last token, as far as it was allowed
	for _, t := range g.compiler.sorted() {
		if s == g.dead || int(t.shared) >= len(path) {
			continue
		}
		path = path[:t.shared+1]
		for len(path) <= len(t.text) && g.work < maxWork {
			next := g.step(path[len(path)-1], t.text[len(path)-1])
			if next == g.dead {
				break
			}
			path = append(path, next)
		}
		if len(path) > len(t.text) {
			mask[t.id/32] |= 1 << (t.id % 32)
		}
	}
	for _, id := range g.compiler.eos {
		if s.accepts && int(id/32) < len(mask) {
			mask[id/32] |= 1 << (id % 32)
		}
	}
	switch {
	case g.work >= maxWork:
		g.bytes = cacheBytes // some states are unfinished
		g.trim()
		return nil, tooAmbiguous()
	case slices.Max(mask) == 0:
		return nil, sampling.Invalid(field, "asks for a character that the model's tokens cannot spell; leave it out")
	}
	g.keep(s)
	s.mask = mask
	g.bytes += 4 * len(mask)
	return mask, nil
}

// Replay returns the mask under which each token of a response was drawn.
func (g *Grammar) Replay(ids []int32) ([][]uint32, error) {
	masks, s := make([][]uint32, len(ids)), g.Start()
	for i, id := range ids {
		mask, err := g.Mask(s)
		if err != nil {
			return nil, err
		}
		if id < 0 || int(id/32) >= len(mask) || mask[id/32]>>(id%32)&1 == 0 {
			return nil, errors.New("a response does not follow its grammar")
		}
		masks[i], s = mask, g.Advance(s, id)
	}
	return masks, nil
}
