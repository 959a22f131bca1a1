package text

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// addedToken is a token that is cut out of the text before BPE sees it.
type addedToken struct {
	id         int32
	content    string
	special    bool // decoding may skip it
	normalized bool // it is looked for in the normalized text
	singleWord bool // it does not match inside a word
	lstrip     bool // it swallows the white space before it
	rstrip     bool // and after it
}

func parseAddedToken(entry gjson.Result) addedToken {
	token := addedToken{
		id:         int32(entry.Get("id").Int()),
		content:    stringField(entry, "content"),
		special:    entry.Get("special").Bool(),
		singleWord: entry.Get("single_word").Bool(),
		lstrip:     entry.Get("lstrip").Bool(),
		rstrip:     entry.Get("rstrip").Bool(),
	}
	normalized := entry.Get("normalized")
	token.normalized = normalized.Bool() || !normalized.Exists() && !token.special
	return token
}

// parseAddedTokens returns the file's added tokens, then those that only the
// config has. Hugging Face ignores the ids that are written beside them and
// numbers them in turn; where the two disagree, one of them is not the id that
// the model was trained with, so that is an error.
func parseAddedTokens(list gjson.Result, c config, vocab map[string]int32) ([]addedToken, error) {
	var tokens []addedToken
	index := map[string]int{}
	next := int32(len(vocab))
	put := func(token addedToken) int32 {
		if i, ok := index[token.content]; ok {
			token.id = tokens[i].id
			token.special = token.special || tokens[i].special
			tokens[i] = token
			return token.id
		}
		var ok bool
		token.id, ok = vocab[token.content]
		if !ok {
			token.id = next
		}
		next = max(next, token.id+1)
		index[token.content] = len(tokens)
		tokens = append(tokens, token)
		return token.id
	}

	var listed []addedToken
	for _, entry := range list.Array() {
		listed = append(listed, parseAddedToken(entry))
	}
	byID := func(a, b addedToken) int { return cmp.Compare(a.id, b.id) }
	for _, token := range append(listed, slices.SortedFunc(slices.Values(c.added), byID)...) {
		if token.content == "" {
			continue
		}
		if id := put(token); id != token.id {
			return nil, fmt.Errorf("added token %q is listed with id %d, but Hugging Face gives it %d; "+
				"number the added tokens in turn, from the end of the vocabulary", token.content, token.id, id)
		}
	}
	for _, token := range c.special {
		if _, ok := index[token.content]; !ok && token.content != "" {
			put(token)
		}
	}
	return tokens, nil
}

// matcher finds added tokens in a text, leftmost first and then longest.
// It is a trie over bytes, whose root is node 0.
type matcher struct {
	starts [256]bool // the first bytes of the tokens
	edges  map[edge]int32
	ends   map[int32]*addedToken
}

type edge struct {
	from  int32
	label int32
}

func (m *matcher) add(token *addedToken) {
	if m.edges == nil {
		m.edges, m.ends = map[edge]int32{}, map[int32]*addedToken{}
	}
	m.starts[token.content[0]] = true
	var node int32
	for _, b := range []byte(token.content) {
		e := edge{node, int32(b)}
		if m.edges[e] == 0 {
			m.edges[e] = int32(len(m.edges)) + 1
		}
		node = m.edges[e]
	}
	m.ends[node] = token
}

// longest returns the longest token that s starts with, or nil.
func (m *matcher) longest(s string) (found *addedToken) {
	var node int32
	for i := range len(s) {
		node = m.edges[edge{node, int32(s[i])}]
		if node == 0 {
			break
		}
		found = cmp.Or(m.ends[node], found)
	}
	return found
}

// cut reports, in order, the tokens in s and the non-empty texts between them.
// first says that the text opens s.
func (m *matcher) cut(s string, onToken func(id int32), onText func(text string, first bool)) {
	done := 0
	for i := 0; i < len(s); i++ {
		if !m.starts[s[i]] {
			continue
		}
		token := m.longest(s[i:])
		if token == nil {
			continue
		}
		start, end := i, i+len(token.content)
		i = end - 1
		if token.singleWord && touchesWord(s[:start], s[end:]) {
			continue
		}
		if token.lstrip && start > done {
			start = done + len(strings.TrimRightFunc(s[done:start], unicode.IsSpace))
		}
		if token.rstrip {
			end = len(s) - len(strings.TrimLeftFunc(s[max(end, done):], unicode.IsSpace))
		}
		if start > done {
			onText(s[done:start], done == 0)
		}
		onToken(token.id)
		done = end
	}
	if done < len(s) {
		onText(s[done:], done == 0)
	}
}

func touchesWord(before, after string) bool {
	left, _ := utf8.DecodeLastRuneInString(before)
	right, _ := utf8.DecodeRuneInString(after)
	return isWordRune(left) || isWordRune(right)
}

// isWordRune is \w as Unicode's standard for regular expressions defines it.
func isWordRune(r rune) bool {
	return unicode.In(r, unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc, unicode.Other_Alphabetic,
		unicode.Join_Control)
}
