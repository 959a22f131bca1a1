package runfolder

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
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
	// Advantages has, for each token of each node, the mean advantage of the trajectories through it. It may be nil.
	Advantages [][]float32 `json:"advantages,omitempty"`
	// Episodes says that tokens with the mask 0 came between the model's turns. If not, they were forced.
	Episodes bool `json:"episodes,omitempty"`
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
		if (entry.Name() == Trees || entry.Name() == Groups) && slices.Contains(runs, path.Dir(name)) {
			return fs.SkipDir
		}
		if _, err := fs.Stat(top, path.Join(name, Metrics)); err == nil {
			runs = append(runs, name)
		}
		return nil
	})
	return runs
}

// ReadTrees returns a step's sample trees.
func ReadTrees(top fs.FS, run string, step int) ([]SampleTree, error) {
	trees := []SampleTree{}
	text, err := readDump(top, run, Trees, step)
	for line := range bytes.Lines(text) {
		t, err := parseTree(line)
		if err != nil {
			return nil, err
		}
		trees = append(trees, t)
	}
	return trees, err
}

// ReadTree returns the tree of one of a step's groups, in a list; or none, if it was not kept.
func ReadTree(top fs.FS, run string, step, group int) ([]SampleTree, error) {
	text, err := readDump(top, run, Trees, step)
	lines := slices.Collect(bytes.Lines(text))
	if group < 0 || group >= len(lines) {
		return []SampleTree{}, err
	}
	t, err := parseTree(lines[group])
	return []SampleTree{t}, err
}

func readDump(top fs.FS, run, dir string, step int) ([]byte, error) {
	return fs.ReadFile(top, path.Join(run, dir, strconv.Itoa(step)+".jsonl"))
}

func parseTree(line []byte) (t SampleTree, err error) {
	err = json.Unmarshal(line, &t)
	if t.FormatVersion > treesVersion {
		return t, fmt.Errorf("the trees have format %d, from a newer treepo", t.FormatVersion)
	}
	if err := cmp.Or(err, t.check()); err != nil {
		return t, fmt.Errorf("the trees are damaged, or still being written: %w", err)
	}
	return t, nil
}

// check makes sure that each path leads to the prompt, and that each token has all its figures.
func (t *SampleTree) check() error {
	if t.Advantages != nil && len(t.Advantages) != len(t.Nodes) {
		return errors.New("some nodes have no advantages")
	}
	for id, n := range t.Nodes {
		if n.ID != id || n.Parent != nil && (*n.Parent < 0 || *n.Parent >= id) {
			return fmt.Errorf("node %d is out of order", id)
		}
		lengths := []int{len(n.TokenIDs), len(n.TokenStrs), len(n.Logprobs), len(n.Entropy), len(n.ResponseMask)}
		if t.Advantages != nil {
			lengths = append(lengths, len(t.Advantages[id]))
		}
		if slices.Min(lengths) != slices.Max(lengths) {
			return fmt.Errorf("the lists of node %d differ in length", id)
		}
	}
	for _, leaf := range t.Leaves {
		if leaf.Node < 0 || leaf.Node >= len(t.Nodes) {
			return fmt.Errorf("there is no node %d", leaf.Node)
		}
	}
	return nil
}

// spelled returns the text of each token of the trajectory that ends at a leaf.
func (t *SampleTree) spelled(leaf Leaf) []string {
	var parts [][]string
	for id := &leaf.Node; id != nil; id = t.Nodes[*id].Parent {
		parts = append(parts, t.Nodes[*id].TokenStrs)
	}
	slices.Reverse(parts)
	return slices.Concat(parts...)
}
