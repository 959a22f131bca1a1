package options_test

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/spf13/pflag"

	"treepo/internal/options"
	"treepo/sampling"
)

type nested struct {
	Deep bool `json:"deep"`
}

type settings struct {
	Key    string  `json:"api_key" help:"a secret"`
	Nested *nested `json:"nested"`
	Hidden int     `json:"-"`
	sampling.Params
}

func defaults() settings { return settings{Params: sampling.DefaultParams()} }

// wanted is what each spelling in these tests must give.
func wanted() settings {
	s := defaults()
	s.Key, s.Temperature, s.MinP, s.TopK, s.Seed = "0012", 0, 1e-6, 1000, new(int64(0))
	s.Stop, s.StopTokenIDs = sampling.Strings{"a,b", "[é]"}, []int32{1, 2, 3}
	s.LogitBias = map[int32]float64{5: -1.5, 6: 2}
	s.IgnoreEOS, s.SkipSpecialTokens = true, false
	return s
}

func flagsOf(s *settings) *pflag.FlagSet {
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	options.Of(s).AddFlags(flags)
	return flags
}

func readYAML(t *testing.T, text string, args ...string) (settings, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	s := defaults()
	flags := flagsOf(&s)
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	err := options.Of(&s).ReadYAML(path, flags)
	return s, err
}

func TestFlags(t *testing.T) {
	s := defaults()
	err := flagsOf(&s).Parse(strings.Fields(`--api-key 0012 --temperature 0 --min-p 1e-6 --top-k 1_000 --seed 0
		--stop a,b --stop [é] --stop-token-ids 1,2 --stop-token-ids [3] --logit-bias 5=-1.5 --logit-bias {"6":2}
		--ignore-eos --skip-special-tokens=false`))
	if err != nil || !reflect.DeepEqual(s, wanted()) {
		t.Errorf("got %+v, %v", s, err)
	}
	for _, arg := range []string{
		"--top-k=1.5", "--temperature=nan", "--logit-bias=5", "--stop-token-ids=4294967297", "--hidden=1",
	} {
		name, _, _ := strings.Cut(arg, "=")
		if err := flagsOf(&s).Parse([]string{arg}); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s gave %v", arg, err)
		}
	}
}

func TestYAMLAsEditorsSaveIt(t *testing.T) {
	const text = `# a comment
api_key: 0012
temperature: 0
min-p: 1e-6
top_k: 1e3
top_p:
seed: 0
stop: ["a,b", "[é]"]
stop_token_ids:
  - 1
  - &two 2
  - 3
logit_bias: {5: -1.5, "6": *two}
ignore_eos: yes
skip_special_tokens: False
`
	wide := func(order binary.AppendByteOrder) string {
		var data []byte
		for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
			data = order.AppendUint16(data, unit)
		}
		return string(data)
	}
	for name, text := range map[string]string{
		"plain":     text,
		"markers":   "---\n" + text + "---\n",
		"BOM, CRLF": "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"UTF-16LE":  wide(binary.LittleEndian),
		"UTF-16BE":  wide(binary.BigEndian),
	} {
		if s, err := readYAML(t, text); err != nil || !reflect.DeepEqual(s, wanted()) {
			t.Errorf("%s: got %+v, %v", name, s, err)
		}
	}
}

func TestFlagsBeatTheFile(t *testing.T) {
	s, err := readYAML(t, "temperature: 0.5\ntop_k: 7\nstop: [x]", "--temperature=1", "--stop=y")
	if err != nil || s.Temperature != 1 || s.TopK != 7 || !reflect.DeepEqual(s.Stop, sampling.Strings{"y"}) {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestYAMLMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"seed: 1\ntemprature: 1":    "line 2: temprature is not a known key; did you mean temperature?",
		"colour: red":               "colour is not a known key; remove it",
		"temperature: 0,7":          `line 1: temperature is "0,7"; use a number`,
		"top_k: [1, 2]":             "top_k is [1, 2]; use a whole number",
		"stop_token_ids: [1, null]": "each item is a token id",
		"top_k: 1\ntop-k: 2":        "line 2: top-k is also set on line 1",
		"top_k: 1\n---\nseed: 2":    "a second document",
		"top_k=1":                   `write each as "key: value"`,
		"stop:\n\t- a":              "indented with spaces",
	} {
		if _, err := readYAML(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func TestJSONLeavesTheDefaultsAlone(t *testing.T) {
	shared := func() settings {
		s := defaults()
		s.Seed = new(int64(9))
		s.StopTokenIDs = []int32{7, 8, 9}
		s.LogitBias = map[int32]float64{1: 1}
		return s
	}
	base := shared()
	s := base
	err := options.Of(&s).DecodeJSON([]byte(`{"api_key": "0012", "temperature": 0, "min_p": 1e-6, "top_k": 1000.0,
		"top_p": null, "unheard_of": null, "seed": 0, "stop": ["a,b", "[é]"], "stop_token_ids": [1, 2, 3],
		"logit_bias": {"5": -1.5, "6": 2}, "ignore_eos": true, "skip_special_tokens": false}`), nil)
	if err != nil || !reflect.DeepEqual(s, wanted()) {
		t.Errorf("got %+v, %v", s, err)
	}
	if !reflect.DeepEqual(base, shared()) {
		t.Errorf("the defaults became %+v", base)
	}
}

func TestJSONMistakesNameTheField(t *testing.T) {
	other := func(name string, _ json.RawMessage) (bool, error) { return name == "user", nil }
	for body, want := range map[string]string{
		`{"user": 1, "zzz": 1}`:          "zzz is not a known field; remove it",
		`{"Temperature": 1}`:             "Temperature is not a known field; did you mean temperature?",
		`{"temperature": "1"}`:           `temperature is "1"; use a number`,
		`{"top_k": "1"}`:                 `top_k is "1"; use a whole number`,
		`{"seed": 18446744073709551615}`: "seed is 18446744073709551615; use a whole number",
		`{"ignore_eos": 1}`:              "ignore_eos is 1; use true or false",
		`{"stop": [1]}`:                  "stop is [1]; use a list",
		`{"stop_token_ids": [1, null]}`:  "stop_token_ids is [1, null]; use a list",
		`{"logit_bias": {"the": 1}}`:     "use a map from a token id to a number",
		`{"nested": []}`:                 "nested is []; use an object",
		`{"nested": {"dep": true}}`:      "nested.dep is not a known field; did you mean deep?",
	} {
		err := options.Of(new(settings)).DecodeJSON([]byte(body), other)
		if _, ok := errors.AsType[*sampling.FieldError](err); !ok || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", body, err, want)
		}
	}
	for _, body := range []string{"", "null", "[]", `{"seed": 1`, `{} {}`} {
		if options.Of(new(settings)).DecodeJSON([]byte(body), nil) == nil {
			t.Errorf("%q passed for an object", body)
		}
	}
}
