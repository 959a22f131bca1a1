package dataset

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
)

// FuzzFiles gives the same bytes to each format's reader. What one takes must be rows of JSON.
func FuzzFiles(f *testing.F) {
	f.Add([]byte("prompt;data_source\r\n\"a;b\";c\r\n"))
	f.Add([]byte(`[{"prompt": [{"role": "user", "content": "a"}], "data_source": "b", ` +
		`"reward_model": {"ground_truth": 1}}, {"prompt": [1]}]`))
	f.Add([]byte("\xff\xfea\x00\n\x00"))
	files, _ := filepath.Glob("testdata/*.parquet")
	for _, path := range files {
		if data, err := os.ReadFile(path); err == nil && len(data) < 8<<10 {
			f.Add(data)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, parse := range []func(string, []byte) ([]Record, error){
			parseCSV, parseTSV, parseJSON, parseLines,
			func(path string, data []byte) ([]Record, error) { return parseParquet(path, data, []string{"prompt"}) },
		} {
			records, _ := parse("a", data)
			for _, r := range records {
				if !json.Valid(r.JSON) {
					t.Fatalf("%s is %q", r.Where, r.JSON)
				}
				_, _ = promptColumns{names: []string{"prompt"}}.parseRow(r)
				_, _, _ = r.SplitResponse("")
				if truth, _ := usualColumns.ReadTruth(r); truth.ExtraInfo != nil && !json.Valid(truth.ExtraInfo) {
					t.Fatalf("%s has the extra_info %q", r.Where, truth.ExtraInfo)
				}
			}
		}
	})
}
