package runfolder

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"treepo/tree"
)

// Reading a run takes no lock, so it works on one that is going on.

const treesVersion = 1

// A SampleTree is one of a step's trees, as people look at it.
type SampleTree struct {
	FormatVersion int             `json:"format_version"`
	Prompt        string          `json:"prompt"`
	GroundTruth   json.RawMessage `json:"ground_truth,omitempty"`
	Nodes         []tree.Node     `json:"nodes"`
	Leaves        []Leaf          `json:"leaves"`
}

// A Leaf is the end of a trajectory.
type Leaf struct {
	Node         int               `json:"node"`
	FinishReason tree.FinishReason `json:"finish_reason"`
	Score        float64           `json:"score"`
}

// SaveTrees keeps a step's sample trees.
func (f *Folder) SaveTrees(step int, trees []SampleTree) error {
	for i := range trees {
		trees[i].FormatVersion = treesVersion
	}
	return Dump(f.Path(Trees), step, trees)
}

// Find returns the folders that hold a run: the top one, and those up to four below it.
func Find(top fs.FS) []string {
	runs := []string{}
	// what cannot be read is no run to show
	_ = fs.WalkDir(top, ".", func(name string, entry fs.DirEntry, _ error) error {
		if entry == nil || !entry.IsDir() {
			return nil
		}
		if strings.Count(name, "/") >= 4 || name != "." && strings.HasPrefix(entry.Name(), ".") ||
			strings.HasPrefix(entry.Name(), checkpointPrefix) {
			return fs.SkipDir
		}
		if entry.Name() == Trees && slices.Contains(runs, path.Dir(name)) {
			return fs.SkipDir
		}
		if _, err := fs.Stat(top, path.Join(name, Metrics)); err == nil {
			runs = append(runs, name)
		}
		return nil
	})
	return runs
}

// A History is a run's metrics.
type History struct {
	Rows      []map[string]*float64 `json:"rows"`
	TreeSteps []int                 `json:"tree_steps"`
}

// ReadHistory returns the rows after a step. It passes over a line that is half written. It reads back from the
// journal's end and remembers nothing, so a poll costs what is new, and sees a journal that was cut back.
func ReadHistory(top fs.FS, run string, after int) (History, error) {
	h := History{[]map[string]*float64{}, treeSteps(top, run)}
	text, err := readTail(top, path.Join(run, Metrics), after)
	for line := range bytes.Lines(text) {
		var row map[string]*float64
		if stepOf(line) > after && json.Unmarshal(line, &row) == nil {
			h.Rows = append(h.Rows, row)
		}
	}
	return h, err
}

// stepOf returns the least int for a line that has no step.
func stepOf(line []byte) int {
	if step := gjson.GetBytes(line, "step"); step.Type == gjson.Number {
		return int(step.Int())
	}
	return math.MinInt
}

// readTail returns whole lines from the end of a journal, among them all those after a step.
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
	return io.ReadAll(file)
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

// ReadTrees returns a step's sample trees.
func ReadTrees(top fs.FS, run string, step int) ([]SampleTree, error) {
	trees := []SampleTree{}
	text, err := fs.ReadFile(top, path.Join(run, Trees, strconv.Itoa(step)+".jsonl"))
	for line := range bytes.Lines(text) {
		var t SampleTree
		err := json.Unmarshal(line, &t)
		if t.FormatVersion > treesVersion {
			return nil, fmt.Errorf("the trees have format %d, from a newer treepo", t.FormatVersion)
		} else if err != nil {
			return nil, fmt.Errorf("the trees are damaged, or still being written: %w", err)
		}
		trees = append(trees, t)
	}
	return trees, err
}
