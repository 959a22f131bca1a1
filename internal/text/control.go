package text

import (
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"

	"treepo/internal/text/toolcall"
)

// barrier is a byte that never occurs in valid UTF-8. It guards against special-token injection: it is put inside each
// control token that must stay plain text. No added token matches across it, and the encoder removes it before BPE.
const barrier = "\xff"

// controlTokens are the added tokens that give a chat its structure.
type controlTokens struct {
	matcher
	ids map[int32]bool
}

// findControlTokens takes the special tokens and the tags that tokenizers often leave unmarked, such as
// </tool_response>. Other added tokens, such as Gemma's runs of spaces and its HTML tags, are ordinary text.
func findControlTokens(added []addedToken, chat chatTemplates) (c controlTokens) {
	c.ids = map[int32]bool{}
	tag, barred := regexp.MustCompile(`^[<\[].+[>\]]$`), regexp.MustCompile(`^<[|｜].+[|｜]>$`)
	sources := toolsPreamble
	for _, t := range chat.byName {
		sources += t.source
	}
	for _, named := range chat.tokens { // a template writes these by name, such as eos_token
		sources += named.content
	}
	for i, token := range added {
		if token.special || toolcall.IsTag(token.content) || barred.MatchString(token.content) ||
			tag.MatchString(token.content) && strings.Contains(sources, token.content) {
			c.add(&added[i])
			c.ids[token.id] = true
		}
	}
	return c
}

// replace rewrites each control token in s. It leaves <think> and </think> in a user's message, unless they are special
// tokens: prompts that ask for reasoning name them, and they cannot forge a turn, a call or a result.
func (c *controlTokens) replace(s string, byUser bool, rewrite func(token string) string) string {
	var out strings.Builder
	done := 0
	for i := 0; i < len(s); i++ {
		if !c.starts[s[i]] {
			continue
		}
		token := c.longest(s[i:])
		if token != nil && (!byUser || token.special || token.content != openThought && token.content != closeThought) {
			out.WriteString(s[done:i] + rewrite(token.content))
			done = i + len(token.content)
			i = done - 1
		}
	}
	if done == 0 {
		return s
	}
	return out.String() + s[done:]
}

// replaceIn rewrites the control tokens in all messages except the system's, the developer's and the assistant's.
func (c *controlTokens) replaceIn(chat []jinja.Value, rewrite func(token string) string) []jinja.Value {
	chat = slices.Clone(chat)
	for i, message := range chat {
		if !isInstruction(message) && field(message, "role") != "assistant" {
			chat[i] = mapStrings(message, func(s string) string { return c.replace(s, isUser(message), rewrite) })
		}
	}
	return chat
}

// newMark returns a text that no message holds. It is all digits, which pass unchanged through a template's
// filters. It is removed from what is rendered, so no result depends on it.
func newMark() string { return strconv.FormatUint(rand.Uint64()|1<<63, 10) }

// spread puts a mark after each character of a token.
func spread(token, mark string) string { return strings.Join(strings.Split(token, ""), mark) + mark }

func unguard(guarded string) string { return strings.ReplaceAll(guarded, barrier, "") }

// guard renders a chat with barriers in the control tokens that its users and tools wrote.
func (t *Tokenizer) guard(chat []jinja.Value, r renderer) (string, error) {
	plain, err := r.prompt(chat)
	plain = strings.ToValidUTF8(plain, replacement)
	if err != nil || t.TrustControlTokens {
		return plain, err
	}
	// A template may look for such a token, as Qwen3's looks for <tool_response> at both ends of a user's
	// message. Written twice around a mark, the token is still found, so the template takes the same path.
	mark, found := newMark(), map[string]bool{}
	var pairs []string
	doubled := t.controls.replaceIn(chat, func(token string) string {
		if !found[token] {
			found[token], pairs = true, append(pairs, token+mark+token, spread(token, barrier))
		}
		return token + mark + token
	})
	if pairs == nil {
		return plain, nil
	}
	text, err := r.prompt(doubled)
	text = strings.NewReplacer(pairs...).Replace(text)
	if err == nil && unguard(text) == plain {
		return text, nil
	}
	// The template cuts or rewrites messages at the token, so it must not find one.
	text, err = r.prompt(t.controls.replaceIn(chat, func(token string) string { return spread(token, mark) }))
	return strings.ReplaceAll(strings.ToValidUTF8(text, replacement), mark, barrier), err
}

// spellOut replaces each control token among ids[from:] by its characters. BPE can arrive at one by merges
// where the model's own vocabulary lists it.
func (t *Tokenizer) spellOut(ids []int32, from int) []int32 {
	out := ids[:from]
	for _, id := range slices.Clone(ids[from:]) {
		if t.controls.ids[id] {
			out = t.model.appendUnmerged(out, string(t.TokenBytes(id)))
		} else {
			out = append(out, id)
		}
	}
	return out
}
