package runfolder

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	groupsVersion = 1
	excerptLength = 300 // in characters
)

// A Group summarizes the trajectories of one prompt in one step. A run stores it even if it does not store the tree.
type Group struct {
	FormatVersion int       `json:"format_version"`
	PromptKey     string    `json:"prompt_key"` // the same for the same prompt, in any step and any run
	Prompt        string    `json:"prompt"`     // only the end, since all chats start alike
	Truth         string    `json:"truth"`      // the end of its JSON
	Scores        []float64 `json:"scores"`     // one for each trajectory
	Lengths       []int     `json:"lengths"`    // likewise, in tokens
}

// NewGroup returns the group of a prompt, with no trajectory yet.
func NewGroup(prompt string, truth json.RawMessage) Group {
	return Group{groupsVersion, promptKey(prompt), excerpt(prompt), excerpt(string(truth)), []float64{}, []int{}}
}

func promptKey(prompt string) string {
	sum := sha256.Sum256([]byte(prompt))
	return hex.EncodeToString(sum[:8])
}

func excerpt(text string) string {
	if letters := []rune(text); len(letters) > excerptLength {
		return "…" + string(letters[len(letters)-excerptLength:])
	}
	return text
}

// A FoundGroup is a group and its place in a run.
type FoundGroup struct {
	Group
	Step    int  `json:"step"`
	Index   int  `json:"index"` // in its step
	HasTree bool `json:"has_tree"`
	Matches bool `json:"matches"` // it holds the text that was searched for
}

// A GroupQuery picks groups.
type GroupQuery struct {
	Step      int    `json:"step" help:"return the groups of this step"`
	PromptKey string `json:"prompt_key" help:"return this prompt's groups in all steps, instead of one step's"`
	Search    string `json:"search" help:"mark the groups whose prompt, ground truth or stored trajectories contain this text, in any letter case"`
}

// ReadGroups returns the groups that a query picks, in the run's order. A step may have none, and one that is being
// written has only some.
func ReadGroups(top fs.FS, run string, q GroupQuery) ([]FoundGroup, error) {
	if _, err := fs.Stat(top, run); err != nil {
		return nil, err
	}
	steps := []int{q.Step}
	if q.PromptKey != "" {
		steps = treeSteps(top, run)
	}
	found := []FoundGroup{}
	for _, step := range steps {
		more, err := groupsOfStep(top, run, step, q)
		if err != nil {
			return nil, fmt.Errorf("step %d: %w", step, err)
		}
		found = append(found, more...)
	}
	return found, nil
}

// groupsOfStep reads only the complete lines of a step's files, which the trainer may still be writing.
func groupsOfStep(top fs.FS, run string, step int, q GroupQuery) (found []FoundGroup, _ error) {
	list, err := readDump(top, run, Groups, step)
	hasList := err == nil // a run of release 0.1.0 has only its trees
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if hasList && !bytes.Contains(list, []byte(q.PromptKey)) {
		return nil, nil
	}
	text, err := readDump(top, run, Trees, step)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	trees, listed := treesByGroup(text), map[int][]byte{}
	for line := range bytes.Lines(list) {
		listed[len(listed)] = line
	}
	if !hasList {
		listed = trees
	}
	for _, i := range slices.Sorted(maps.Keys(listed)) {
		g := FoundGroup{Step: step, Index: i, HasTree: trees[i] != nil}
		var err error
		if hasList {
			g.Group, err = parseGroup(listed[i])
		} else {
			g.PromptKey = promptKey(gjson.GetBytes(trees[i], "prompt").Str)
		}
		if err != nil {
			return nil, err
		}
		if q.PromptKey != "" && g.PromptKey != q.PromptKey {
			continue
		}
		var t SampleTree
		if !hasList || g.HasTree && q.Search != "" {
			t, err = parseTree(trees[i], i)
		}
		if err != nil {
			return nil, err
		}
		if !hasList {
			g.Group = t.group()
		}
		g.Matches = g.holds(&t, q.Search)
		found = append(found, g)
	}
	return found, nil
}

func parseGroup(line []byte) (Group, error) {
	g := NewGroup("", nil)
	err := json.Unmarshal(line, &g)
	switch {
	case g.FormatVersion > groupsVersion:
		return g, fmt.Errorf("the groups have format %d, from a newer treepo", g.FormatVersion)
	case err != nil:
		return g, fmt.Errorf("the groups are damaged: %w", err)
	case len(g.Scores) == 0 || len(g.Scores) != len(g.Lengths):
		return g, errors.New("the groups are damaged: one lacks scores or lengths")
	}
	return g, nil
}

func (t *SampleTree) group() Group {
	g := NewGroup(t.Prompt, t.GroundTruth)
	for _, leaf := range t.Leaves {
		g.Scores = append(g.Scores, leaf.Score)
		g.Lengths = append(g.Lengths, len(t.spelled(leaf)))
	}
	return g
}

// holds reports whether g or its tree contains text, which may span tokens and nodes.
func (g *Group) holds(t *SampleTree, text string) bool {
	text = strings.ToLower(text)
	in := func(whole string) bool { return strings.Contains(strings.ToLower(whole), text) }
	return slices.ContainsFunc([]string{g.Prompt, g.Truth, t.Prompt}, in) ||
		slices.ContainsFunc(t.Leaves, func(leaf Leaf) bool { return in(strings.Join(t.spelled(leaf), "")) })
}
