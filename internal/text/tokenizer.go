// Package text is the tokenizer and the chat templates of a Hugging Face model folder: it encodes, decodes and renders
// chats. It gives the same results as Hugging Face's tokenizers and transformers, and refuses by name what it does not
// implement. It knows nothing of models, sampling or requests.
package text

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
)

// Tokenizer is a model's tokenizer and chat template. It is safe for concurrent use.
type Tokenizer struct {
	// TrustControlTokens encodes any text that spells a control token, such as <|im_end|>, as that token, even in a
	// user's message or a tool's result. transformers does the same. Set it before the tokenizer is used.
	TrustControlTokens bool

	// The stages of encoding, in order.
	rawTokens        matcher // added tokens that are found before normalizing
	normalizer       normalizer
	normalizedTokens matcher
	preTokenizer     preTokenizer
	model            *bpe
	frame            frame

	vocab vocabulary
	eos   int32 // noToken if the folder names none
	chat  chatTemplates

	dir      string
	controls controlTokens

	abilities func() Abilities // probes once
}

const noToken int32 = -1

// Load reads tokenizer.json from dir, and tokenizer_config.json,
// special_tokens_map.json and chat_template.jinja where they exist.
// A missing or unparsable chat template fails only Chat.
func Load(dir string) (*Tokenizer, error) { return LoadFor(dir, math.MaxInt32) }

// imageToken stands for a patch of an image in Gemma 3's tokenizer, which its text models share.
const imageToken = "<image_soft_token>"

// LoadFor is [Load] for a model whose vocabulary has modelIDs ids. An image token beyond them becomes plain text.
func LoadFor(dir string, modelIDs int) (*Tokenizer, error) {
	path := filepath.Join(dir, "tokenizer.json")
	file, err := readObject(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf(
			"%w; write it with transformers: AutoTokenizer.from_pretrained(dir).save_pretrained(dir)", err)
	}
	if err != nil {
		return nil, err
	}
	config, err := readConfig(dir)
	if err != nil {
		return nil, err
	}
	t, err := build(file, config, loadChatTemplates(dir, config), modelIDs)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	t.dir, t.abilities = dir, sync.OnceValue(t.probeAbilities)
	return t, nil
}

// build ignores the file's truncation and padding, as transformers does unless asked.
func build(file map[string]gjson.Result, config config, chat chatTemplates, modelIDs int) (t *Tokenizer, err error) {
	t = &Tokenizer{eos: noToken, chat: chat}
	model := file["model"].Map()
	if err := checkModel(model); err != nil {
		return nil, err
	}
	t.normalizer, err = parseNormalizer(file["normalizer"])
	if err != nil {
		return nil, err
	}
	t.preTokenizer, err = parsePreTokenizer(file["pre_tokenizer"])
	if err != nil {
		return nil, err
	}
	ids, err := parseVocab(model["vocab"])
	if err != nil {
		return nil, err
	}
	t.model, err = newBPE(model, ids, t.preTokenizer.byteLevel)
	if err != nil {
		return nil, err
	}
	added, err := parseAddedTokens(file["added_tokens"], config, ids)
	if err != nil {
		return nil, err
	}
	added = slices.DeleteFunc(added, func(a addedToken) bool {
		return a.content == imageToken && int(a.id) >= modelIDs
	})
	t.controls = findControlTokens(slices.Clone(added), chat)
	for i := range added {
		token := &added[i]
		if token.content == config.named["eos_token"].content {
			t.eos = token.id
		}
		if token.normalized {
			// Hugging Face decodes the normalized spelling, and skips it only if it is unchanged.
			spelling := t.normalizer.apply(token.content)
			token.content, token.special = spelling, token.special && spelling == token.content
			t.normalizedTokens.add(token)
		} else {
			t.rawTokens.add(token)
		}
	}
	t.vocab, err = newVocabulary(file["decoder"], ids, added)
	if err != nil {
		return nil, err
	}
	t.frame, err = parsePostProcessor(file["post_processor"], t.Has)
	if err != nil {
		return nil, err
	}
	return t, nil
}

// Encode returns the ids of s. With addSpecial it adds the tokens that the
// file's post-processor asks for, such as BOS. Special tokens that are written
// in s are always recognized. A run of invalid UTF-8 counts as one U+FFFD.
func (t *Tokenizer) Encode(s string, addSpecial bool) []int32 {
	return t.encode(strings.ToValidUTF8(s, replacement), addSpecial)
}

// encode is Encode for valid UTF-8 that may have barriers in it.
func (t *Tokenizer) encode(s string, addSpecial bool) []int32 {
	ids := make([]int32, 0, len(s)/4+2)
	if addSpecial {
		ids = append(ids, t.frame.before...)
	}
	var work workspace
	onToken := func(id int32) { ids = append(ids, id) }
	onWord := func(word string) { ids = t.model.appendWord(ids, word, &work) }
	t.rawTokens.cut(s, onToken, func(raw string, rawFirst bool) {
		t.normalizedTokens.cut(t.normalizer.apply(raw), onToken, func(piece string, first bool) {
			from, text := len(ids), unguard(piece)
			if text != "" {
				t.preTokenizer.split(text, rawFirst && first, onWord)
			}
			if len(text) < len(piece) {
				ids = t.spellOut(ids, from)
			}
		})
	})
	if addSpecial {
		ids = append(ids, t.frame.after...)
	}
	return ids
}

// Size returns the highest id plus one, added tokens included.
func (t *Tokenizer) Size() int { return len(t.vocab.tokens) }

// Has reports whether id is a token. A vocabulary may have holes.
func (t *Tokenizer) Has(id int32) bool { return t.vocab.token(id).kind != hole }

// TokenBytes returns a copy of the bytes that id stands for in the middle of a
// text. They need not be valid UTF-8. An unknown id has none.
func (t *Tokenizer) TokenBytes(id int32) []byte { return []byte(t.vocab.bytes(t.vocab.token(id))) }

// EOS returns the id of tokenizer_config.json's eos_token, if it names one.
func (t *Tokenizer) EOS() (int32, bool) { return t.eos, t.eos != noToken }

// TextBytes is [Tokenizer.TokenBytes] without a copy. It is empty for special tokens, except the tags of reasoning and
// of tool calls.
func (t *Tokenizer) TextBytes(id int32) string {
	if token := t.vocab.token(id); !token.special || token.tag {
		return t.vocab.bytes(token)
	}
	return ""
}

// An Owner is a tokenizer, or a type that embeds an Owner, as the engine does. Its
// method is unexported, so the engine's public API gains nothing.
type Owner interface{ owned() *Tokenizer }

func (t *Tokenizer) owned() *Tokenizer { return t }

// From returns an engine's tokenizer.
func From(engine Owner) *Tokenizer { return engine.owned() }
