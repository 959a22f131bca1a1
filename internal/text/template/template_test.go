package template

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func render(source string) (string, error) {
	variables, err := ParseJSON([]byte(`{"d": {"z": 1.0, "items": [null, "it's é\n"]}, "s": "\u3000é,b,c "}`))
	if err != nil {
		return "", err
	}
	t, err := Compile(source)
	if err != nil {
		return "", err
	}
	return t.Render(variables.AsDict().Data)
}

// Each case is one that the engine alone gets wrong.
func TestRendersAsPython(t *testing.T) {
	for source, want := range map[string]string{
		"a {{ 1 }}{{- 2 }}\n":                           "a 12",
		"{% if true %}{{ 1 }}\nb{% endif %}":            "1\nb",
		"a\r\n  {%+ if true +%}\nb{% endif %}":          "a\n  \nb",
		`{{ '\r\u00e9\q' }}`:                            "\ré\\q",
		"{{ d }} {{ none ~ d.z }}":                      `{'z': 1.0, 'items': [None, "it's é\n"]} None1.0`,
		"{{ d | tojson }} {{ '|tojson' }}":              `{"z": 1.0, "items": [null, "it's é\n"]} |tojson`,
		"{{ d | tojson(indent=0) | replace('\n','') }}": `{"z": 1.0,"items": [null,"it's é\n"]}`,
		"{{ d.items() | length }}{{ d | list | last }}": "2items",
		"{{ s.lstrip().split(',', 1).1 }}":              "b,c ",
		"{{ s.find('b') }} {{ s is sequence }}":         "3 True",
		"{{ absent is not iterable }}":                  "False",

		"{% for i in [1, 2] %}{{ x }}{% set x = i %}{% endfor %}": "",

		"{% for k, v in d.items() if k != 'z' %}{{ k }}{{ v[0] }}{{ loop.first }}{% endfor %}": "itemsNoneTrue",

		"{% set a = [1] + [2] + [3] %}{% set b = a + [4] %}{{ a + [5] }}{{ b }}": "[1, 2, 3, 5][1, 2, 3, 4]",
	} {
		if got, err := render(source); got != want || err != nil {
			t.Errorf("%q: got %q, %v, want %q", source, got, err, want)
		}
	}
}

func TestFailuresNameTheCause(t *testing.T) {
	for source, want := range map[string]string{
		"a\n\n{{ (1 }}":                 "line 3: ) is missing",
		"a\n{{ 1 }}\n{% include 'x' %}": "line 3",
		"{{ raise_exception('no') }}":   "no",
		"{{ s + d }}":                   "cannot add {'z'",
		"{{ d.strip() }}":               "wrong type",
		"{{ absent | tojson }}":         "undefined",
		"{{ [s] | map('trim') }}":       "map with a filter's name is not supported",

		"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}": "128 deep",
	} {
		if _, err := render(source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got error %v, want one with %q", source, err, want)
		}
	}
}

func TestPlainTextIsUnchanged(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	parts := []string{`\`, `"`, "'", "n", "\n", " ", "\t", "{ ", "}}", "%}", "é", "|tojson"}
	for range 1000 {
		text := ""
		for range rng.IntN(12) {
			text += parts[rng.IntN(len(parts))]
		}
		if got, err := render(text + "\n"); got != text || err != nil {
			t.Fatalf("got %q, %v, want %q", got, err, text)
		}
	}
}
