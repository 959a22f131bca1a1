package text

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

type object = map[string]any

// file is a tokenizer.json. In both fixtures, id b < 256 is the byte b.
type file object

func (f file) model() object { return f["model"].(object) }

func (f file) vocab() map[string]int32 { return f.model()["vocab"].(map[string]int32) }

func raw(s string) json.RawMessage { return json.RawMessage(s) }

const (
	bos     = 256
	eos     = 257
	special = `[{"id": 256, "content": "<s>", "special": true}, {"id": 257, "content": "</s>", "special": true}]`
	addBOS  = `{"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
		"special_tokens": {"<s>": {"ids": [256]}}}`
)

func newFile(vocab map[string]int32, merges []string) file {
	vocab["<s>"], vocab["</s>"] = bos, eos
	for _, merge := range merges {
		left, right, _ := strings.Cut(merge, " ")
		for _, token := range []string{left, right, left + right} {
			if _, ok := vocab[token]; !ok {
				vocab[token] = int32(len(vocab))
			}
		}
	}
	return file{
		"added_tokens": raw(special), "post_processor": raw(addBOS),
		"model": object{"type": "BPE", "vocab": vocab, "merges": merges},
	}
}

func byteLevelFile(merges ...string) file {
	vocab := map[string]int32{}
	for r := range rune(0x200) {
		if b, ok := byteOf(r); ok {
			vocab[string(r)] = int32(b)
		}
	}
	f := newFile(vocab, merges)
	f["pre_tokenizer"], f["decoder"] = object{"type": "ByteLevel"}, object{"type": "ByteLevel"}
	return f
}

func byteFallbackFile(merges ...string) file {
	vocab := map[string]int32{}
	for b := range int32(256) {
		vocab[fmt.Sprintf("<0x%02X>", b)] = b
	}
	f := newFile(vocab, merges)
	f.model()["byte_fallback"] = true
	f["pre_tokenizer"] = object{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false}
	f["decoder"] = raw(
		`{"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
		{"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}`)
	return f
}

// write returns a folder with f, and with the files that others gives as name, content, name, ...
func (f file) write(t testing.TB, others ...string) string {
	t.Helper()
	data, err := json.Marshal(f)
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	for entry := range slices.Chunk(append([]string{"tokenizer.json", string(data)}, others...), 2) {
		if err := os.WriteFile(filepath.Join(dir, entry[0]), []byte(entry[1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func (f file) load(t testing.TB, others ...string) *Tokenizer {
	t.Helper()
	tok, err := Load(f.write(t, others...))
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

// eachKind runs test on a tokenizer of each kind. "ä¸" spells the first two bytes of 世.
func eachKind(t *testing.T, test func(t *testing.T, tok *Tokenizer)) {
	t.Run("byte-level", func(t *testing.T) {
		test(t, byteLevelFile("a a", "Ġ a", "aa b", "Ġ Ġ", "ä ¸", "ĸ a").load(t))
	})
	t.Run("byte-fallback", func(t *testing.T) {
		test(t, byteFallbackFile("a a", "▁ a", "aa b", "▁ ▁", "界 a").load(t))
	})
}

func randomText(rng *rand.Rand) string {
	parts := []string{"a", "a", "b", " ", " ", "\n", "世", "界", "😀", "é", "12", "'s", "<s>", "</s>", "<", "\x00"}
	var s strings.Builder
	for range rng.IntN(30) {
		s.WriteString(parts[rng.IntN(len(parts))])
	}
	return s.String()
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got error %v, want one with %q", err, part)
	}
}
