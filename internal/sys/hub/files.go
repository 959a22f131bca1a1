package hub

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"treepo/internal/sys/badinput"
)

const (
	singleWeights = "model.safetensors"
	shardIndex    = "model.safetensors.index.json"
)

// chooseFiles picks what treepo reads from the names of a repo's files. If the
// weights are sharded it returns none, and their index is among the small files.
// Its errors follow the repo's name in a sentence.
func chooseFiles(names []string) (small, weights []string, err error) {
	switch {
	case slices.Contains(names, singleWeights):
		weights = []string{singleWeights}
	case slices.Contains(names, shardIndex):
		small = []string{shardIndex}
	default:
		weights = slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			return !isWeights(name) || strings.Contains(name, "/")
		})
		if len(weights) == 0 {
			return nil, nil, errors.New("has no safetensors weights; " +
				"treepo does not read .bin or GGUF files, so name a repository that has them")
		}
	}
	for _, name := range []string{"config.json", "tokenizer.json"} {
		if !slices.Contains(names, name) {
			return nil, nil, fmt.Errorf(
				"has no %s; name a whole model, or save this one with transformers and give its folder", name)
		}
		small = append(small, name)
	}
	for _, name := range []string{
		"generation_config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
		"chat_template.jinja", "chat_template.json",
	} {
		if slices.Contains(names, name) {
			small = append(small, name)
		}
	}
	return small, weights, nil
}

// readShardNames returns the files that the index in a snapshot refers to.
func readShardNames(snapshot string) ([]string, error) {
	path := filepath.Join(snapshot, shardIndex)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(data, &index); err != nil || len(index.WeightMap) == 0 {
		return nil, badinput.Errorf("%s lists no weights; try another revision of the model", path)
	}
	shards := slices.Compact(slices.Sorted(maps.Values(index.WeightMap)))
	for _, name := range shards {
		if !isWeights(name) {
			return nil, badinput.Errorf("%s names %q, which is not a safetensors file inside the repository; "+
				"try another revision of the model", path, name)
		}
	}
	return shards, nil
}

func isWeights(name string) bool { return strings.HasSuffix(name, ".safetensors") && staysInside(name) }

// staysInside reports whether a name with slashes, joined to a folder, lies below it on every system.
func staysInside(name string) bool {
	return fs.ValidPath(name) && name != "." && filepath.IsLocal(name) && !strings.ContainsAny(name, "\\\x00")
}
