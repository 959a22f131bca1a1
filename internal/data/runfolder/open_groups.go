package runfolder

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"treepo/tree"
)

const (
	openGroupsName = "open_groups.json"
	// In version 2, a branch may refer to the tokens of another, and a partial tree has a hash. Version 1 is the
	// same without them.
	openGroupsVersion = 2
)

// OpenGroups are the prompts that an asynchronous run has drawn and not yet trained on.
type OpenGroups struct {
	FormatVersion int         `json:"format_version"`
	Sampling      string      `json:"sampling"` // a hash of the options that their trees have
	Drawn         int         `json:"drawn"`    // groups so far in the run
	Groups        []OpenGroup `json:"groups"`   // the oldest first. States share the list: change a copy
}

// An OpenGroup is a prompt, and its tree as far as that has grown.
type OpenGroup struct {
	Prompt  int          `json:"prompt"` // its place among the training prompts
	Opened  int          `json:"opened"` // the step whose weights drew its first tokens; 0 until then
	Ended   int          `json:"ended"`  // and its last
	Partial tree.Partial `json:"partial"`
	Tree    *tree.Tree   `json:"tree,omitempty"` // once it is whole; Partial then has only the seed
}

func (o OpenGroups) write(dir string) error {
	if o.Drawn == 0 {
		return nil
	}
	o.FormatVersion = openGroupsVersion
	text, err := json.Marshal(o)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, openGroupsName), text, 0o666)
}

// ReadOpenGroups reads those of the checkpoint at dir. One of a synchronous run has none.
func ReadOpenGroups(dir string) (o OpenGroups, err error) {
	path := filepath.Join(dir, openGroupsName)
	text, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return o, nil
	} else if err != nil {
		return o, err
	}
	err = json.Unmarshal(text, &o)
	switch {
	case o.FormatVersion > openGroupsVersion:
		return o, fmt.Errorf("%s has format %d, from a newer treepo; this one reads up to %d",
			path, o.FormatVersion, openGroupsVersion)
	case err != nil:
		return o, fmt.Errorf("%s is damaged: %w", path, err)
	case o.FormatVersion < 1:
		return o, fmt.Errorf("%s is damaged: it has no format_version", path)
	}
	for i, g := range o.Groups {
		if g.Prompt < 0 || g.Tree != nil && !connected(g.Tree) {
			return o, fmt.Errorf("%s is damaged: the parts of group %d do not fit each other", path, i)
		}
	}
	return o, nil
}

// connected reports whether each trajectory is a chain of the tree's nodes, with lists of their length.
func connected(t *tree.Tree) bool {
	for _, r := range t.Trajectories {
		length, parent := 0, -1
		for _, id := range r.NodeIDs {
			if id <= parent || id >= len(t.Nodes) {
				return false
			}
			n := &t.Nodes[id]
			count := len(n.TokenIDs)
			if (n.Parent == nil) != (parent < 0) || n.Parent != nil && *n.Parent != parent ||
				len(n.Logprobs) != count || len(n.Entropy) != count || len(n.ResponseMask) != count {
				return false
			}
			length, parent = length+count, id
		}
		if length == 0 || len(r.TokenIDs) != length || len(r.Logprobs) != length || len(r.ResponseMask) != length {
			return false
		}
	}
	return len(t.Trajectories) > 0
}
