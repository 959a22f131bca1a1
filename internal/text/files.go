package text

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/tidwall/gjson"
)

// readObject returns the fields of a JSON file. Their strings point into one
// copy of the whole file, so clone those that outlive Load.
func readObject(path string) (map[string]gjson.Result, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	root := gjson.Parse(string(data))
	if !root.IsObject() || !gjson.Valid(root.Raw) {
		return nil, fmt.Errorf("%s is not a JSON object; if it is cut short or a Git LFS pointer, download it again",
			path)
	}
	return root.Map(), nil
}

// stringField returns a field's text, detached from the file.
func stringField(object gjson.Result, path string) string {
	return strings.Clone(object.Get(path).Str)
}

// stages flattens a stage of tokenizer.json, which is null, one object, or a
// Sequence that lists further stages under key.
func stages(stage gjson.Result, key string) []gjson.Result {
	if stage.Type == gjson.Null {
		return nil
	}
	if stage.Get("type").Str != "Sequence" {
		return []gjson.Result{stage}
	}
	var all []gjson.Result
	for _, inner := range stage.Get(key).Array() {
		all = append(all, stages(inner, key)...)
	}
	return all
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf("%s is not supported; "+
		"use a model whose tokenizer is byte-level or byte-fallback BPE (docs/reference/text.md lists the options)",
		fmt.Sprintf(format, args...))
}

// config is what tokenizer_config.json and special_tokens_map.json add to tokenizer.json.
type config struct {
	added        []addedToken          // added_tokens_decoder
	named        map[string]addedToken // by a name such as "eos_token"
	special      []addedToken          // the named ones, then the extra ones
	chatTemplate gjson.Result
}

func readConfig(dir string) (config, error) {
	fields, err := readObject(filepath.Join(dir, "tokenizer_config.json"))
	if errors.Is(err, os.ErrNotExist) {
		fields = map[string]gjson.Result{}
	} else if err != nil {
		return config{}, err
	}
	if fields["split_special_tokens"].Bool() {
		return config{}, fmt.Errorf("%s: split_special_tokens is not supported; remove it from tokenizer_config.json",
			dir)
	}
	// As in transformers, the older file counts only where the newer key is absent.
	if !fields["added_tokens_decoder"].Exists() {
		older, err := readObject(filepath.Join(dir, "special_tokens_map.json"))
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return config{}, err
		}
		maps.Copy(fields, older)
	}

	c := config{named: map[string]addedToken{}, chatTemplate: fields["chat_template"]}
	for id, entry := range fields["added_tokens_decoder"].ForEach {
		token := parseAddedToken(entry)
		token.id = int32(id.Int())
		c.added = append(c.added, token)
	}
	for _, name := range []string{
		"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token",
	} {
		if token := parseSpecialToken(fields[name]); token.content != "" {
			c.named[name] = token
			c.special = append(c.special, token)
		}
	}
	for _, key := range []string{"additional_special_tokens", "extra_special_tokens"} {
		for name, entry := range fields[key].ForEach {
			token := parseSpecialToken(entry)
			if name.Str != "" {
				c.named[name.Str] = token
			}
			c.special = append(c.special, token)
		}
	}
	return c, nil
}

// parseSpecialToken reads a token that is given as its text or as an object.
func parseSpecialToken(entry gjson.Result) addedToken {
	token := addedToken{content: entry.Str}
	if entry.IsObject() {
		token = parseAddedToken(entry)
	}
	token.special = true
	return token
}
