package dataset

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"

	"treepo/engine"
	"treepo/tree"
)

func rollout(index int) engine.Rollout {
	return engine.Rollout{Index: index, Seed: 1<<62 + 1, PromptTokenIDs: []int32{1, 2},
		Tree: tree.Tree{Trajectories: []tree.Trajectory{{
			NodeIDs: []int{0, 2}, TokenIDs: []int32{5, 6}, Logprobs: []float32{-0.1, -2.5}, ResponseMask: []int32{1, 0},
			Entropy: 0.5, Text: "<é>\n", FinishReason: tree.Answer, ForcedAnswer: true, Answer: new("42"),
		}}}}
}

// rolloutRow is the row of rollout(0), without its closing brace.
const rolloutRow = `{"format_version":1,"prompt_index":0,"seed":4611686018427387905,"prompt_token_ids":[1,2],` +
	`"node_ids":[0,2],"token_ids":[5,6],` +
	`"logprobs":[-0.1,-2.5],"response_mask":[1,0],"entropy":0.5,"text":"<é>\n","finish_reason":"answer",` +
	`"forced_answer":true,"answer":"42"`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t *testing.T, path string) *Writer {
	t.Helper()
	w, err := Create(path)
	must(t, err)
	return w
}

// rowsOf returns a file of either format as JSONL.
func rowsOf(t *testing.T, path string) string {
	t.Helper()
	content := readFile(t, path)
	if filepath.Ext(path) == ".jsonl" {
		return content
	}
	rows, err := parquetRows([]byte(content), []string{"prompt", "messages"})
	must(t, err)
	var out strings.Builder
	for _, row := range rows {
		out.WriteString(string(row) + "\n")
	}
	return out.String()
}

func eachFormat(t *testing.T, test func(t *testing.T, extension string)) {
	for _, extension := range []string{".jsonl", ".parquet"} {
		t.Run(extension, func(t *testing.T) { test(t, extension) })
	}
}

func TestRowsCarryThePromptsColumns(t *testing.T) {
	eachFormat(t, func(t *testing.T, extension string) {
		path := filepath.Join(t.TempDir(), "out"+extension)
		w := create(t, path)
		r := rollout(0)
		r.Trajectories = append(r.Trajectories, r.Trajectories[0])
		must(t, writeRollout(w,
			Prompt{Extra: []byte(`{"answer":"7","info":{"z":[[1],[]],"a":null},"seed":3,"prompt_seed":4}`)}, r))
		must(t, w.Close())
		want := strings.Repeat(rolloutRow+
			`,"prompt_answer":"7","info":{"z":[[1],[]],"a":null},"prompt_prompt_seed":3,"prompt_seed":4}`+"\n", 2)
		if got := rowsOf(t, path); got != want {
			t.Errorf("got\n%swant\n%s", got, want)
		}
	})
}

func TestParquetTypesComeFromAllRows(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out.parquet")
	w := create(t, path)
	want := ""
	for _, row := range [][2]string{
		{``, `"n":null,"mixed":null,"s":null,"empty":null,"late":null`},
		{`{"n":1,"mixed":4,"s":[{"a":1}],"empty":{}}`,
			`"n":1.0,"mixed":"4","s":[{"a":1,"b":null}],"empty":"{}","late":null`},
		{`{"late":true,"n":2.5,"mixed":"1/2","s":[null,{"b":["x","y"]}]}`,
			`"n":2.5,"mixed":"1/2","s":[null,{"a":null,"b":["x","y"]}],"empty":null,"late":true`},
		{`{"mixed":[1],"s":[]}`, `"n":null,"mixed":"[1]","s":[],"empty":null,"late":null`},
	} {
		must(t, writeRollout(w, Prompt{Extra: []byte(row[0])}, rollout(0)))
		want += rolloutRow + "," + row[1] + "}\n"
	}
	must(t, w.Close())
	if got := rowsOf(t, path); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestLogprobsKeepTheirBits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	r := rollout(0)
	logprobs := []float32{-math.SmallestNonzeroFloat32, -9999}
	for range 5000 {
		logprobs = append(logprobs, -math.Float32frombits(random.Uint32N(math.Float32bits(9999))))
	}
	r.Trajectories[0].Logprobs = logprobs
	type row struct {
		Logprobs []float32 `json:"logprobs" parquet:"logprobs,list"`
	}
	eachFormat(t, func(t *testing.T, extension string) {
		path := filepath.Join(t.TempDir(), "out"+extension)
		w := create(t, path)
		must(t, writeRollout(w, Prompt{}, r))
		must(t, w.Close())
		got := make([]row, 1)
		err := json.Unmarshal([]byte(readFile(t, path)), &got[0])
		if extension == ".parquet" {
			got, err = parquet.ReadFile[row](path)
		}
		must(t, err)
		if !reflect.DeepEqual(got, []row{{logprobs}}) {
			t.Error("the log-probs changed")
		}
	})
}

func TestAnOldFileStaysUntilClose(t *testing.T) {
	eachFormat(t, func(t *testing.T, extension string) {
		path := writeFile(t, "out"+extension, "old")
		must(t, create(t, path).Close())
		w := create(t, path)
		must(t, writeRollout(w, Prompt{}, rollout(0)))
		bad := rollout(1)
		bad.Trajectories = append(bad.Trajectories, tree.Trajectory{Entropy: float32(math.NaN())})
		if writeRollout(w, Prompt{}, bad) == nil {
			t.Error("a NaN was written")
		}

		// What a kill at this point would leave.
		journals, _ := filepath.Glob(path + ".*.partial.jsonl")
		if readFile(t, path) != "old" || len(journals) != 1 || readFile(t, journals[0]) != rolloutRow+"}\n" {
			t.Fatalf("before Close the file holds %q, beside the journals %v", readFile(t, path), journals)
		}

		must(t, w.Close())
		must(t, w.Close())
		if got := rowsOf(t, path); got != rolloutRow+"}\n" {
			t.Errorf("after Close the file holds %s", got)
		}
		info, err := os.Stat(path)
		must(t, err)
		if left, _ := filepath.Glob(path + ".*"); len(left) > 0 || info.Mode().Perm() != 0o600 {
			t.Errorf("the file has mode %v, and %v is left beside it", info.Mode(), left)
		}
	})
}

func TestAFailedCloseKeepsTheTrees(t *testing.T) {
	eachFormat(t, func(t *testing.T, extension string) {
		path := filepath.Join(t.TempDir(), "out"+extension)
		w := create(t, path)
		must(t, writeRollout(w, Prompt{}, rollout(0)))
		must(t, os.Mkdir(path, 0o700))
		err := w.Close()
		left, _ := filepath.Glob(path + ".*")
		if err == nil || len(left) != 1 || !strings.HasSuffix(err.Error(), left[0]) ||
			readFile(t, left[0]) != rolloutRow+"}\n" {
			t.Errorf("got %v, and the files %v", err, left)
		}
	})
}

func TestStdout(t *testing.T) {
	out, err := os.Create(filepath.Join(t.TempDir(), "stdout"))
	must(t, err)
	stdout := os.Stdout
	os.Stdout = out
	w := create(t, "")
	os.Stdout = stdout
	must(t, writeRollout(w, Prompt{}, rollout(0)))
	must(t, w.Close())
	must(t, out.Close()) // fails if the writer closed it
	if got := readFile(t, out.Name()); got != rolloutRow+"}\n" {
		t.Errorf("got %s", got)
	}
}

func TestCreateRefusesEarly(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, "folder.jsonl"), 0o700))
	for name, want := range map[string]string{
		"out.csv":           ".jsonl or .parquet",
		"folder.jsonl":      "not a plain file",
		"missing/out.jsonl": "choose a folder that exists",
	} {
		if _, err := Create(filepath.Join(dir, name)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}

func writeRollout(w *Writer, p Prompt, r engine.Rollout) error {
	return w.Write(p, r.Index, r.Seed, r.PromptTokenIDs, r.Tree, nil)
}
