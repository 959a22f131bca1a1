package dataset

import (
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

var usualColumns = Columns{Prompt: "prompt", Source: "data_source"}

func TestTasksFromSeveralFiles(t *testing.T) {
	first := filepath.Join(t.TempDir(), "first.parquet")
	if err := WriteParquet(first, []map[string]any{{
		"ask": []map[string]string{{"role": "user", "content": "go <think>"}}, "kind": "countdown",
		"images":       []string{},
		"reward_model": map[string]any{"ground_truth": map[string]any{"numbers": []int{1, 2}, "target": 3}},
	}}); err != nil {
		t.Fatal(err)
	}
	second := writeFile(t, "second.jsonl",
		`{"extra_info": {"index": 7}, "reward_model": {"ground_truth": "18"}, "kind": "openai/gsm8k", "ask": "text", `+
			`"prompt": "not this"}`+"\n"+
			`{"ask": [{"role": "user", "content": [{"type": "text", "text": "hi"}]}], "kind": "k", `+
			`"reward_model": {"ground_truth": 0}, "images": null}`)
	got, err := ReadTasks([]string{first, second}, Columns{Prompt: "ask", Source: "kind"}, t.Errorf)
	if err != nil {
		t.Fatal(err)
	}
	want := []Task{
		{
			Prompt{Where: first + " row 1", Text: "go <think>", Finished: true},
			Truth{
				DataSource: "countdown", GroundTruth: []byte(`{"numbers":[1,2],"target":3}`),
				ExtraInfo: []byte(`{"images":[]}`),
			},
		},
		{
			Prompt{Where: second + " line 1", Text: "text"},
			Truth{
				DataSource: "openai/gsm8k", GroundTruth: []byte(`"18"`),
				ExtraInfo: []byte(`{"index":7,"prompt":"not this"}`),
			},
		},
		{
			Prompt{
				Where:    second + " line 2",
				Messages: []byte(`[{"role":"user","content":[{"type":"text","text":"hi"}]}]`),
			}, Truth{DataSource: "k", GroundTruth: []byte(`0`), ExtraInfo: []byte(`{"images":null}`)},
		},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestBadTasksAreRefusedByLine(t *testing.T) {
	const rest = `"data_source": "countdown", "reward_model": {"ground_truth": "1"}`
	for row, want := range map[string]string{
		`{"prompt": "a", "images": [{"bytes": "x"}], ` + rest + `}`:                        "image",
		`{"prompt": "a", "videos": ["a.mp4"], ` + rest + `}`:                               "video",
		`{"prompt": [{"role": "user", "content": [{"type": "image_url"}]}], ` + rest + `}`: "image",
		`{"question": "a", ` + rest + `}`:                                                  `no column "prompt"`,
	} {
		_, err := ReadTasks([]string{writeFile(t, "a.jsonl", `{"prompt": "fine", `+rest+"}\n"+row)},
			usualColumns, t.Errorf)
		if err == nil || !strings.Contains(err.Error(), "line 2") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want line 2 and %s", row, err, want)
		}
	}
}
