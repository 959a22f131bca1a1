// Package vectors runs test cases from a JSON file of inputs and right outputs.
package vectors

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"testing"
)

// Run calls check on each case of a file in testdata/, as a subtest.
func Run[Input, Want any](t *testing.T, name string, check func(t *testing.T, in Input, want Want)) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	var file struct {
		Cases []struct {
			Name  string
			Input Input
			Want  Want
		}
	}
	if err := json.Unmarshal(data, &file); err != nil || len(file.Cases) == 0 {
		t.Fatalf("%s has no cases: %v", name, err)
	}
	for _, c := range file.Cases {
		t.Run(c.Name, func(t *testing.T) { check(t, c.Input, c.Want) })
	}
}

// Close fails t unless got is within 1e-6 + 1e-5 |want| of want.
func Close(t *testing.T, what string, got, want float64) {
	t.Helper()
	if !(math.Abs(got-want) <= 1e-6+1e-5*math.Abs(want)) {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

// CloseRows is [Close] for each value of ragged rows, whose shapes must be equal.
func CloseRows(t *testing.T, what string, got, want [][]float64) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%s has %d rows, want %d", what, len(got), len(want))
	}
	for i := range want {
		if len(got[i]) != len(want[i]) {
			t.Fatalf("%s row %d has %d values, want %d", what, i, len(got[i]), len(want[i]))
		}
		for j := range want[i] {
			Close(t, what, got[i][j], want[i][j])
		}
	}
}
