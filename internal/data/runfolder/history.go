package runfolder

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"maps"
	"math"
	"path"
	"regexp"
	"slices"
	"sync"

	"github.com/tidwall/gjson"
)

// A History is a run's metrics.
type History struct {
	Rows      []map[string]*float64 `json:"rows"`
	TreeSteps []int                 `json:"tree_steps"`
	// Columns replaces Rows in the result of [ReadColumns]. Every column is as long as the column "step".
	Columns map[string][]*float64 `json:"columns,omitempty"`
	Names   []string              `json:"names,omitempty"` // of every metric, matched or not
	// Nulls has, for a column, the steps at which it was not finite. Its other nulls are steps that did not measure it.
	Nulls  map[string][]int `json:"nulls,omitempty"`
	Ending *Ending          `json:"ending,omitempty"`
}

// startHistory returns a history without rows, and complete lines of the journal that include all steps above after.
func startHistory(top fs.FS, run string, after int) (History, []byte, error) {
	h := History{Rows: []map[string]*float64{}, Ending: readEnding(top, run)}
	text, err := readTail(top, path.Join(run, Metrics), after)
	if h.Ending != nil && errors.Is(err, fs.ErrNotExist) { // it ended in its first step
		err = nil
	}
	h.TreeSteps = treeSteps(top, run)
	return h, text, err
}

// ReadHistory returns the rows of the steps above after, and skips a half-written line. It reads back from the
// journal's end and keeps no state, so polling costs only the new rows, and notices a journal truncated by a resume.
func ReadHistory(top fs.FS, run string, after int) (History, error) {
	h, text, err := startHistory(top, run, after)
	for line := range bytes.Lines(text) {
		var row map[string]*float64
		if stepOf(line) > after && json.Unmarshal(line, &row) == nil {
			h.Rows = append(h.Rows, row)
		}
	}
	return h, err
}

// ReadColumns is [ReadHistory] by column, for the metrics whose names match. It is many times faster on a long run.
func ReadColumns(top fs.FS, run string, after int, match *regexp.Regexp) (History, error) {
	h, text, err := startHistory(top, run, after)
	parts := slices.Collect(slices.Chunk(slices.Collect(bytes.Lines(text)), linesInPart))
	tables := make([]table, len(parts))
	var work sync.WaitGroup
	for i, lines := range parts {
		work.Go(func() { tables[i] = parseTable(lines, after, match) })
	}
	work.Wait()

	whole := newTable()
	for _, part := range tables {
		for name, column := range part.columns {
			whole.columns[name] = append(padded(whole.columns[name], whole.rows), column...)
		}
		for name, steps := range part.nulls {
			whole.nulls[name] = append(whole.nulls[name], steps...)
		}
		maps.Copy(whole.wanted, part.wanted)
		whole.rows += part.rows
	}
	for name, column := range whole.columns {
		whole.columns[name] = padded(column, whole.rows)
	}
	delete(whole.wanted, "step")
	h.Columns, h.Nulls, h.Names = whole.columns, whole.nulls, slices.Sorted(maps.Keys(whole.wanted))
	return h, err
}

const linesInPart = 1024 // parts are parsed side by side

// A table is some rows of a journal. A column ends at its last value.
type table struct {
	columns map[string][]*float64
	nulls   map[string][]int
	wanted  map[string]bool // has every name in the rows
	rows    int
}

func newTable() table {
	return table{
		columns: map[string][]*float64{"step": {}}, nulls: map[string][]int{}, wanted: map[string]bool{"step": true},
	}
}

func parseTable(lines [][]byte, after int, match *regexp.Regexp) table {
	t := newTable()
	for _, line := range lines {
		step := stepOf(line)
		if step <= after || !gjson.ValidBytes(line) {
			continue
		}
		for key, value := range gjson.ParseBytes(line).ForEach {
			keep, seen := t.wanted[key.Str]
			if !seen {
				keep = match.MatchString(key.Str)
				t.wanted[key.Str] = keep
			}
			if keep && value.Type == gjson.Number && !math.IsInf(value.Num, 0) {
				t.columns[key.Str] = append(padded(t.columns[key.Str], t.rows), new(value.Num))
			} else if keep && key.Str != "step" {
				t.columns[key.Str] = padded(t.columns[key.Str], t.rows+1)
				t.nulls[key.Str] = append(t.nulls[key.Str], step)
			}
		}
		t.rows++
	}
	return t
}

// padded cuts a column to rows entries, or extends it with nils.
func padded(column []*float64, rows int) []*float64 {
	return append(column, make([]*float64, max(rows-len(column), 0))...)[:rows]
}

// stepOf returns a line's step, or math.MinInt if it has none.
func stepOf(line []byte) int {
	if step := gjson.GetBytes(line, "step"); step.Type == gjson.Number && math.Abs(step.Num) <= 1<<53 {
		return int(step.Int())
	}
	return math.MinInt
}

// readTail returns complete lines from the end of a journal, which include all steps above after.
func readTail(top fs.FS, name string, after int) ([]byte, error) {
	file, err := top.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	at, canSeek := file.(io.ReaderAt)
	for size := int64(64 << 10); err == nil && canSeek && after >= 0 && size < info.Size(); size *= 4 {
		tail := make([]byte, size)
		n, _ := at.ReadAt(tail, info.Size()-size) // fewer, if a resume has just cut the file
		_, lines, _ := bytes.Cut(tail[:n], []byte("\n"))
		first, _, whole := bytes.Cut(lines, []byte("\n"))
		if step := stepOf(first); whole && step >= 0 && step <= after {
			return lines, nil
		}
	}
	var whole bytes.Buffer
	if err == nil {
		whole.Grow(int(info.Size()) + bytes.MinRead)
	}
	_, err = whole.ReadFrom(file)
	return whole.Bytes(), err
}

func treeSteps(top fs.FS, run string) []int {
	steps := []int{}
	dir, err := top.Open(path.Join(run, Trees))
	if err != nil { // a run may have none
		return steps
	}
	defer dir.Close()
	var names []string
	if lister, ok := dir.(interface{ Readdirnames(int) ([]string, error) }); ok {
		names, _ = lister.Readdirnames(0) // unlike ReadDir, it looks at no file
	}
	for _, name := range names {
		if step, ok := dumpStep(name); ok {
			steps = append(steps, step)
		}
	}
	slices.Sort(steps)
	return steps
}
