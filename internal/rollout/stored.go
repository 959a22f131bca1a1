package rollout

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"treepo/tree"
)

const (
	openGroupsName = "open_groups.json"
	// Version 2 adds a group's journal and responses, the hash of a partial tree, and draws that refer to the tokens
	// of another branch. Version 1 is the same without them.
	openGroupsVersion = 2
)

// OpenGroups are the groups that an asynchronous run has drawn and not yet trained on, as a checkpoint stores them.
type OpenGroups struct {
	FormatVersion int     `json:"format_version"`
	Sampling      string  `json:"sampling"` // a hash of the options that their trees have
	Drawn         int     `json:"drawn"`    // groups so far in the run
	Groups        []Group `json:"groups"`   // the oldest first
}

// A storedResponse also has the fields that the JSON of a [reward.Result] leaves out.
type storedResponse struct {
	*plainResponse
	AccIsScore *bool `json:"acc_is_score"`
	Lost       *bool `json:"lost"`
	NoAnswers  *bool `json:"no_answers"`
}

type plainResponse Response

func (r *Response) stored() *storedResponse {
	return &storedResponse{(*plainResponse)(r), &r.Result.AccIsScore, &r.Result.Lost, &r.Result.NoAnswers}
}

// MarshalJSON implements [json.Marshaler].
func (r *Response) MarshalJSON() ([]byte, error) { return json.Marshal(r.stored()) }

// UnmarshalJSON implements [json.Unmarshaler].
func (r *Response) UnmarshalJSON(text []byte) error { return json.Unmarshal(text, r.stored()) }

// Write adds the groups to the checkpoint at dir. It writes nothing for a synchronous run.
func (o OpenGroups) Write(dir string) error {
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

// ReadOpenGroups reads the groups of the checkpoint at dir. The caller gives each its Prompt.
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
	for i := range o.Groups {
		g := &o.Groups[i]
		g.Number = i
		if g.Tree != nil && g.Responses == nil {
			g.Responses = make([]Response, len(g.Tree.Trajectories))
		}
		if !g.consistent() {
			return o, fmt.Errorf("%s is damaged: the parts of group %d do not fit each other", path, i)
		}
	}
	return o, nil
}

// consistent reports whether a stored group's parts fit each other, so that a damaged file cannot cause a panic.
func (g *Group) consistent() bool {
	if slices.ContainsFunc(g.Responses, func(r Response) bool { return (r.Outcome == nil) != (g.Agent == "") }) {
		return false
	}
	if g.Tree == nil {
		return g.Row >= 0 && len(g.Responses) <= len(g.Partial.Rewards) && g.Journal.consistent()
	}
	if g.Row < 0 || len(g.Responses) != len(g.Tree.Trajectories) || len(g.Responses)+len(g.Excluded) == 0 {
		return false
	}
	for i, r := range g.Responses {
		outside := func(s constrainedSpan) bool {
			return s.Start < 0 || s.End < s.Start || s.End > len(g.Trajectory(i).TokenIDs) || s.Constraint.IsZero()
		}
		if r.Outcome != nil && slices.ContainsFunc(r.Outcome.Calls, outside) {
			return false
		}
	}
	return connected(g.Tree)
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
	return true
}
