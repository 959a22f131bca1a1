package runfolder

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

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
	_ = fs.WalkDir(top, ".", func(name string, entry fs.DirEntry, _ error) error { // what cannot be read is no run to show
		if entry == nil || !entry.IsDir() {
			return nil
		}
		if strings.Count(name, "/") >= 4 || name != "." && strings.HasPrefix(entry.Name(), ".") || strings.HasPrefix(entry.Name(), checkpointPrefix) {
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

// ReadHistory returns the rows after a step. It passes over a line that is half written.
func ReadHistory(top fs.FS, run string, after int) (History, error) {
	h := History{[]map[string]*float64{}, []int{}}
	text, err := fs.ReadFile(top, path.Join(run, Metrics))
	for line := range bytes.Lines(text) {
		var row map[string]*float64
		if json.Unmarshal(line, &row) == nil && row["step"] != nil && *row["step"] > float64(after) {
			h.Rows = append(h.Rows, row)
		}
	}
	dumps, _ := fs.ReadDir(top, path.Join(run, Trees)) // a run may have none
	for _, d := range dumps {
		if step, ok := dumpStep(d.Name()); ok {
			h.TreeSteps = append(h.TreeSteps, step)
		}
	}
	slices.Sort(h.TreeSteps)
	return h, err
}

// ReadTrees returns a step's sample trees.
func ReadTrees(top fs.FS, run string, step int) ([]SampleTree, error) {
	trees := []SampleTree{}
	text, err := fs.ReadFile(top, path.Join(run, Trees, strconv.Itoa(step)+".jsonl"))
	for line := range bytes.Lines(text) {
		var t SampleTree
		if err := json.Unmarshal(line, &t); t.FormatVersion > treesVersion {
			return nil, fmt.Errorf("the trees have format %d, from a newer treepo", t.FormatVersion)
		} else if err != nil {
			return nil, fmt.Errorf("the trees are damaged, or still being written: %w", err)
		}
		trees = append(trees, t)
	}
	return trees, err
}
