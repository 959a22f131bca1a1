package runfolder

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"testing"
	"testing/fstest"
)

// A meteredFS counts the bytes that are read from its files.
type meteredFS struct {
	fstest.MapFS
	read *int
}

type meteredFile struct {
	fs.File
	data *bytes.Reader
	read *int
}

func (m meteredFS) Open(name string) (fs.File, error) {
	file, err := m.MapFS.Open(name)
	if err != nil {
		return nil, err
	}
	return meteredFile{file, bytes.NewReader(m.MapFS[name].Data), m.read}, nil
}

func (f meteredFile) Read(p []byte) (int, error) {
	n, err := f.data.Read(p)
	*f.read += n
	return n, err
}

func (f meteredFile) ReadAt(p []byte, offset int64) (int, error) {
	*f.read += len(p)
	return f.data.ReadAt(p, offset)
}

func TestAPollReadsWhatIsNewAndSeesACut(t *testing.T) {
	var journal []byte
	ends := map[int]int{}
	for step := 1; step <= 20_000; step++ {
		journal = fmt.Appendf(journal,
			`{"step": %d, "critic/score/mean": 0.123456789, "actor/pg_loss": 0.5}`+"\n", step)
		ends[step] = len(journal)
	}
	for _, c := range []struct{ size, after, rows, mostRead int }{
		{len(journal), -1, 20_000, len(journal)},
		{len(journal), 19_990, 10, len(journal) / 10},
		{len(journal) - 9, 19_990, 9, len(journal) / 10},
		{len(journal), 15_000, 5000, 2 * len(journal)},
		{ends[15_000], 19_990, 0, len(journal) / 10},
	} {
		top := meteredFS{fstest.MapFS{Metrics: {Data: journal[:c.size]}}, new(int)}
		h, err := ReadHistory(top, ".", c.after)
		if err != nil || len(h.Rows) != c.rows || *top.read > c.mostRead {
			t.Errorf("%+v: %d rows from %d bytes, %v", c, len(h.Rows), *top.read, err)
		}
	}
}

func TestColumnsHaveAnEntryForEachStep(t *testing.T) {
	top := fstest.MapFS{Metrics: {Data: []byte(`{"step":0,"val/a":0.1234567890123}
{"step":1,"a":null,"b":1}
{"a":7,"step":2,"a":2}
{"step":3,"a":1e999}
{"step":4,"a":`)}}
	h, err := ReadColumns(top, ".", -1, regexp.MustCompile("a$"))
	got, _ := json.Marshal(h)
	want := `{"rows":[],"tree_steps":[],"columns":{"a":[null,null,2,null],"step":[0,1,2,3],` +
		`"val/a":[0.1234567890123,null,null,null]},"names":["a","b","val/a"],"nulls":{"a":[1,3]}}`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestARunWithNoRowOrABadRecordStillHasAHistory(t *testing.T) {
	for record, want := range map[string]Outcome{
		`{"format_version":1,"outcome":"failed","step":0}`: Failed,
		`{"format_version":2,"outcome":"failed","step":0}`: Unreadable,
		`{"format_version":1,"outc`:                        Unreadable,
	} {
		h, err := ReadHistory(fstest.MapFS{EndingName: {Data: []byte(record)}}, ".", -1)
		if err != nil || h.Ending.Outcome != want {
			t.Errorf("%s gives %+v, %v", record, h.Ending, err)
		}
	}
}

func FuzzReadColumns(f *testing.F) {
	f.Add([]byte("{\"step\":1,\"a\":2}\n{\"step\":2,\"b\":null}\n{\"st"))
	f.Fuzz(func(t *testing.T, journal []byte) {
		h, err := ReadColumns(fstest.MapFS{Metrics: {Data: journal}}, ".", -1, regexp.MustCompile(""))
		if _, unsendable := json.Marshal(h); err != nil || unsendable != nil {
			t.Fatal(err, unsendable)
		}
		for name, column := range h.Columns {
			if len(column) != len(h.Columns["step"]) || name == "step" && slices.Contains(column, nil) {
				t.Errorf("%q is %v, for %d steps", name, column, len(h.Columns["step"]))
			}
		}
	})
}

func TestARareMetricKeepsItsStepInALongJournal(t *testing.T) {
	var journal []byte
	const steps, every = 5 * linesInPart, 2*linesInPart + 7
	for step := range steps {
		name := map[bool]string{true: "rare", false: "usual"}[step%every == 0]
		journal = fmt.Appendf(journal, `{"step":%d,%q:%d}`+"\n", step, name, step)
	}
	h, err := ReadColumns(fstest.MapFS{Metrics: {Data: journal}}, ".", -1, regexp.MustCompile("rare"))
	if err != nil || len(h.Columns["rare"]) != steps {
		t.Fatalf("%d entries, %v", len(h.Columns["rare"]), err)
	}
	for step, value := range h.Columns["rare"] {
		if (value != nil) != (step%every == 0) || value != nil && *value != *h.Columns["step"][step] {
			t.Errorf("step %d has %v", step, value)
		}
	}
}
