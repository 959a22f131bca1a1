package rollout

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"

	"github.com/tidwall/gjson"

	"treepo/tree"
)

const (
	openGroupsName = "open_groups.json"
	// Version 2 adds a checksum, a group's journal and responses, the hash of a partial tree, and draws that refer to
	// the tokens of another branch. Version 1 is the same without them.
	openGroupsVersion = 2
)

// OpenGroups are the groups that an asynchronous run has drawn and not yet trained on, as a checkpoint stores them.
type OpenGroups struct {
	FormatVersion int     `json:"format_version"`
	Sampling      string  `json:"sampling"` // a hash of the options that their trees have
	Drawn         int     `json:"drawn"`    // groups so far in the run
	Checksum      uint32  `json:"checksum"` // the CRC-32 of the JSON of Groups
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
	groups, err := json.Marshal(o.Groups)
	if err != nil {
		return err
	}
	o.FormatVersion, o.Checksum = openGroupsVersion, crc32.ChecksumIEEE(groups)
	text, _ := json.Marshal(o) // its groups have just been encoded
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
	case o.FormatVersion > 1 && o.Checksum != crc32.ChecksumIEEE([]byte(gjson.GetBytes(text, "groups").Raw)):
		return o, fmt.Errorf("%s is damaged: its groups do not match their checksum", path)
	}
	for i := range o.Groups {
		g := &o.Groups[i]
		g.Number = i
		if g.Tree != nil && g.Responses == nil {
			g.Responses = make([]Response, len(g.Tree.Trajectories))
		}
		if g.Row < 0 || g.Tree != nil && !connected(g.Tree) {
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
	return true
}
