package reward

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"

	"treepo/internal/data/dataset"
)

// readRules returns a YAML or JSON file as JSON.
func readRules(path string) (json.RawMessage, error) {
	text, err := dataset.ReadText(path)
	if err != nil || json.Valid([]byte(text)) {
		return json.RawMessage(text), err
	}
	var rules any
	decoder := yaml.NewDecoder(strings.NewReader(text))
	if err := decoder.Decode(&rules); errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s is empty; write the rules in it", path)
	} else if err != nil {
		return nil, fmt.Errorf("%s is neither YAML nor JSON: %w", path, err)
	}
	if !errors.Is(decoder.Decode(new(any)), io.EOF) {
		return nil, fmt.Errorf("%s holds more than one document; join them", path)
	}
	data, err := json.Marshal(rules)
	if err != nil {
		return nil, fmt.Errorf("%s has a key that is not a text, or a number that is not finite; put it in quotes",
			path)
	}
	return data, nil
}
