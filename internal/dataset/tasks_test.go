package dataset

import (
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func TestTasksFromSeveralFiles(t *testing.T) {
	first := filepath.Join(t.TempDir(), "first.parquet")
	if err := WriteParquet(first, []map[string]any{{
		"ask": []map[string]string{{"role": "user", "content": "go <think>"}}, "kind": "countdown", "images": []string{},
		"reward_model": map[string]any{"ground_truth": map[string]any{"numbers": []int{1, 2}, "target": 3}},
	}}); err != nil {
		t.Fatal(err)
	}
	second := writeFile(t, "second.jsonl",
		`{"extra_info": {"index": 7}, "reward_model": {"ground_truth": "18"}, "kind": "openai/gsm8k", "ask": "text", "prompt": "not this"}`+"\n"+
			`{"ask": [{"role": "user", "content": [{"type": "text", "text": "hi"}]}], "kind": "k", "reward_model": {"ground_truth": 0}, "images": null}`)
	got, err := ReadTasks([]string{first, second}, Columns{Prompt: "ask", Source: "kind"})
	if err != nil {
		t.Fatal(err)
	}
	want := []Task{
		{Prompt{Where: first + " row 1", Text: "go <think>"}, Truth{DataSource: "countdown", GroundTruth: []byte(`{"numbers":[1,2],"target":3}`)}},
		{Prompt{Where: second + " line 1", Text: "text"}, Truth{DataSource: "openai/gsm8k", GroundTruth: []byte(`"18"`), ExtraInfo: []byte(`{"index":7}`)}},
		{Prompt{Where: second + " line 2", Messages: []byte(`[{"role":"user","content":[{"type":"text","text":"hi"}]}]`)}, Truth{DataSource: "k", GroundTruth: []byte(`0`)}},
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
		`{"prompt": "a", "reward_model": {"ground_truth": "1"}}`:                           `"data_source"`,
		`{"question": "a", ` + rest + `}`:                                                  `no column "prompt"`,
		`"a bare prompt"`:                                                                  `"data_source"`,
	} {
		_, err := ReadTasks([]string{writeFile(t, "a.jsonl", `{"prompt": "fine", `+rest+"}\n"+row)}, DefaultColumns())
		if err == nil || !strings.Contains(err.Error(), "line 2") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want line 2 and %s", row, err, want)
		}
	}
}
