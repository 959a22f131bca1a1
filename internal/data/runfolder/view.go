package runfolder

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"treepo/internal/sys/plainjson"
	"treepo/tree"
)

// Reading a run takes no lock, so it works while the run is training.

// In version 1 a step kept its first trees, and a tree's line gave its group. From version 2 each names its group.
const treesVersion = 2

// A SampleTree is one of a step's trees, stored for the viewer.
type SampleTree struct {
	FormatVersion int             `json:"format_version"`
	Group         int             `json:"group"` // the index of its group in its step
	Prompt        string          `json:"prompt"`
	GroundTruth   json.RawMessage `json:"ground_truth,omitempty"`
	Nodes         []tree.Node     `json:"nodes"`
	Leaves        []Leaf          `json:"leaves"`
	// Advantages has, for each token of each node, the mean advantage of the trajectories through it. It may be nil.
	Advantages [][]float32 `json:"advantages,omitempty"`
	// Episodes says that tokens with the mask 0 came between the model's turns, as tool results do. Otherwise they are
	// a forced answer's.
	Episodes bool `json:"episodes,omitempty"`
}

// A Leaf is the end of a trajectory.
type Leaf struct {
	Node         int               `json:"node"`
	FinishReason tree.FinishReason `json:"finish_reason"`
	Score        float64           `json:"score"`
}

// SaveTrees stores as many of a step's trees as fit in budget bytes. offered yields them in order of preference, and
// the first is stored at any size. It stops after twice the budget, so a large batch costs no more than a small one.
func (f *Folder) SaveTrees(step int, offered iter.Seq[SampleTree], budget int64) error {
	kept := map[int][]byte{} // by group
	var keptBytes, offeredBytes int64
	for t := range offered {
		t.FormatVersion = treesVersion
		line, err := plainjson.Lines(t)
		if err != nil {
			return err
		}
		size := int64(len(line))
		if len(kept) == 0 || keptBytes+size <= budget {
			kept[t.Group], keptBytes = line, keptBytes+size
		}
		offeredBytes += size
		if offeredBytes/2 >= budget {
			break
		}
	}
	var lines []byte
	for _, group := range slices.Sorted(maps.Keys(kept)) {
		lines = append(lines, kept[group]...)
	}
	if err := os.MkdirAll(f.Path(Trees), 0o777); err != nil {
		return err
	}
	return writeSynced(f.Path(dumpName(Trees, step)), os.O_TRUNC, lines)
}

// ReadTrees returns the trees that a step has kept: all of them, or only those of the given groups.
func ReadTrees(top fs.FS, run string, step int, groups ...int) ([]SampleTree, error) {
	text, err := readDump(top, run, Trees, step)
	if err != nil {
		return nil, err
	}
	trees, lines := []SampleTree{}, treesByGroup(text)
	maps.DeleteFunc(lines, func(group int, _ []byte) bool { return len(groups) > 0 && !slices.Contains(groups, group) })
	for _, group := range slices.Sorted(maps.Keys(lines)) {
		t, err := parseTree(lines[group], group)
		if err != nil {
			return nil, err
		}
		trees = append(trees, t)
	}
	return trees, nil
}

func dumpName(dir string, step int) string { return path.Join(dir, strconv.Itoa(step)+".jsonl") }

// readDump leaves out a last line that is half written.
func readDump(top fs.FS, run, dir string, step int) ([]byte, error) {
	text, err := fs.ReadFile(top, path.Join(run, dumpName(dir, step)))
	if last := bytes.LastIndexByte(text, '\n') + 1; !gjson.ValidBytes(text[last:]) {
		text = text[:last]
	}
	return text, err
}

// treesByGroup returns the lines of a step's trees, without parsing them.
func treesByGroup(text []byte) map[int][]byte {
	lines := map[int][]byte{}
	for line := range bytes.Lines(text) {
		group := len(lines)
		if gjson.GetBytes(line, "format_version").Int() > 1 {
			group = int(gjson.GetBytes(line, "group").Int())
		}
		lines[group] = line
	}
	return lines
}

func parseTree(line []byte, group int) (t SampleTree, err error) {
	err = json.Unmarshal(line, &t)
	if t.FormatVersion > treesVersion {
		return t, fmt.Errorf("the trees have format %d, from a newer treepo", t.FormatVersion)
	}
	if err := cmp.Or(err, t.check()); err != nil {
		return t, fmt.Errorf("the trees are damaged: %w", err)
	}
	t.Group = group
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
