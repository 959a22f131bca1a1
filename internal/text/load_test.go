package text

import (
	"os"
	"slices"
	"testing"
)

func TestRefusalsNameTheCause(t *testing.T) {
	set := func(key, value string) func(file) { return func(f file) { f[key] = raw(value) } }
	setModel := func(key, value string) func(file) { return func(f file) { f.model()[key] = raw(value) } }
	split := func(pattern string) func(file) {
		return func(f file) {
			f["pre_tokenizer"] = object{"type": "Split", "behavior": "Isolated", "pattern": object{"Regex": pattern}}
		}
	}
	for want, change := range map[string]func(file){
		`model "Unigram"`:           setModel("type", `"Unigram"`),
		"dropout":                   setModel("dropout", "0.1"),
		"end_of_word_suffix":        setModel("end_of_word_suffix", `"</w>"`),
		"continuing_subword_prefix": setModel("continuing_subword_prefix", `"##"`),
		"neither model.byte_":       setModel("byte_fallback", "false"),
		`merges[1] joins "b"`:       setModel("merges", `[["a", "b"], ["b", "a"]]`),
		"without the token <0x41>":  func(f file) { delete(f.vocab(), "<0x41>") },
		"the id -4":                 func(f file) { f.vocab()["x"] = -4 },
		"id 7 to two tokens":        func(f file) { f.vocab()["x"] = 7 },
		"listed with id 900":        set("added_tokens", `[{"id": 900, "content": "<x>"}]`),
		`normalizer "NFKC"`: set("normalizer",
			`{"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "NFKC"}]}`),
		"normalizer Replace": set("normalizer",
			`{"type": "Replace", "pattern": {"Regex": " +"}, "content": " "}`),
		`"Whitespace"`:       set("pre_tokenizer", `{"type": "Whitespace"}`),
		`behavior "Removed"`: set("pre_tokenizer", `{"type": "Split", "behavior": "Removed"}`),
		"after ByteLevel": set("pre_tokenizer",
			`{"type": "Sequence", "pretokenizers": [{"type": "ByteLevel"}, {"type": "Digits"}]}`),
		"missing byte 0x21":   set("pre_tokenizer", `{"type": "ByteLevel"}`),
		`"RobertaProcessing"`: set("post_processor", `{"type": "RobertaProcessing"}`),
		"the text 0 times":    set("post_processor", `{"type": "TemplateProcessing"}`),
		"decoder [Metaspace]": set("decoder", `{"type": "Metaspace"}`),
		"`\\w+`":              split(`\s|\w+`),
		"`+|x`":               split(`\p{L}++|x`),
		"`\\p{Han}`":          split(`\p{Han}`),
		"`[a&&b]`":            split(`[a&&b]`),
		"`$`":                 split(`\s+$`),
	} {
		t.Run(want, func(t *testing.T) {
			f := byteFallbackFile("a b")
			change(f)
			_, err := Load(f.write(t))
			wantError(t, err, want)
		})
	}
}

func TestDamagedFilesAreNamed(t *testing.T) {
	_, err := Load(t.TempDir())
	wantError(t, err, "tokenizer.json")
	for _, name := range []string{"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"} {
		_, err := Load(byteLevelFile().write(t, name, `{"model": {`))
		wantError(t, err, string(os.PathSeparator)+name+" is not a JSON object")
	}
}

func TestHolesAndSize(t *testing.T) {
	f := byteLevelFile()
	f.vocab()["Ġfar"] = 300
	tok := f.load(t)
	if tok.Size() != 301 || string(tok.TokenBytes(300)) != " far" {
		t.Errorf("size %d, last token %q", tok.Size(), tok.TokenBytes(300))
	}
	for id, want := range map[int32]bool{-1: false, 0: true, eos: true, 299: false, 300: true, 301: false} {
		if tok.Has(id) != want || len(tok.TokenBytes(id)) > 0 != want {
			t.Errorf("id %d: Has is %v, with bytes %q", id, tok.Has(id), tok.TokenBytes(id))
		}
	}
}

func TestEOS(t *testing.T) {
	if id, ok := byteLevelFile().load(t).EOS(); ok {
		t.Errorf("got %d with no config", id)
	}
	for _, c := range []struct {
		name, content string
		want          int32
	}{
		{"tokenizer_config.json", `{"eos_token": "</s>", "bos_token": null}`, eos},
		{"special_tokens_map.json", `{"eos_token": {"content": "</s>"}}`, eos},
		{"tokenizer_config.json", `{"eos_token": "<new>"}`, 258},
	} {
		tok := byteLevelFile().load(t, c.name, c.content)
		if id, ok := tok.EOS(); !ok || id != c.want {
			t.Errorf("%s: got %d, %v, want %d", c.content, id, ok, c.want)
		}
		if got := tok.Encode(string(tok.TokenBytes(c.want)), false); !slices.Equal(got, []int32{c.want}) {
			t.Errorf("%s: EOS encodes to %v", c.content, got)
		}
	}
}
