package logic

import (
	"go/token"
	"go/types"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestPrecedence(t *testing.T) {
	// Each table lists the values from abc = 000 to 111.
	for text, want := range map[string]string{
		"a | b & c": "00011111", "a -> b -> c": "11111101", "a OR b IMPLIES c": "11010101", "~a & b": "00110000",
		"a <-> b -> c": "00101101", "a ^ b & c": "00011110", "a ∨ b ⊕ c": "01101111",
		"!!a & true | False": "00001111",
	} {
		f, err := Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		for i := range 8 {
			if f.Holds(map[string]bool{"a": i&4 != 0, "b": i&2 != 0, "c": i&1 != 0}) != (want[i] == '1') {
				t.Errorf("%s is wrong at %03b", text, i)
			}
		}
	}
}

func TestAgreesWithGo(t *testing.T) {
	rng, words, valid := rand.New(rand.NewPCG(1, 2)), strings.Fields("a b a b && || ! ( )"), 0
	for range 20000 {
		text := ""
		for range 1 + rng.IntN(8) {
			text += words[rng.IntN(len(words))] + " "
		}
		f, err := Parse(text)
		want, wrong := types.Eval(token.NewFileSet(), nil, token.NoPos,
			strings.NewReplacer("a", "true", "b", "false").Replace(text))
		if (err == nil) != (wrong == nil) ||
			err == nil && f.Holds(map[string]bool{"a": true}) != (want.Value.String() == "true") {
			t.Fatalf("%s: we say %v, and Go %v, %v", text, err, want.Value, wrong)
		} else if err == nil {
			valid++
		}
	}
	if valid < 1000 {
		t.Errorf("only %d formulas were valid", valid)
	}
}

func TestDepthIsBounded(t *testing.T) {
	for _, opening := range []string{"(", "~", "a&"} {
		_, err := Parse(strings.Repeat(opening, 200_000) + "a")
		if err == nil || !strings.Contains(err.Error(), "nested") {
			t.Errorf("got %.200v", err)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("(a -> ~b) <-> c xor d & true | ¬e")
	f.Fuzz(func(t *testing.T, text string) {
		formula, err := Parse(text)
		if err != nil {
			return
		}
		values := map[string]bool{}
		for i, name := range formula.Variables {
			values[name] = i%2 == 0
		}
		if negated, err := Parse("~(" + text + ")"); err == nil && negated.Holds(values) == formula.Holds(values) ||
			err != nil && len(text) < 10_000 {
			t.Errorf("its negation agrees with it, or gives %v", err)
		}
	})
}
