package pyworker

import (
	"testing"
	"time"
)

// Importing PyTorch walks the stack in this way.
func TestASourceCanInspectTheStack(t *testing.T) {
	pool, err := Open(t.Context(), Options{
		Python: "python3", Name: "depth", Workers: 1, Limit: time.Minute,
		Source: "import inspect\ndef depth():\n    return len(inspect.stack()) > 0\n",
	})
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	if got, err := pool.Call(t.Context(), map[string]any{}); err != nil || string(got) != "1.0" {
		t.Errorf("got %s, %v", got, err)
	}
}
