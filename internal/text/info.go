package text

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
)

// Info returns the keys of the tokenizer's tokenizer_config.json. The special tokens are plain texts,
// and chat_template is the one in use.
func (t *Tokenizer) Info() (map[string]any, error) {
	c, err := readConfig(t.dir)
	if err != nil {
		return nil, err
	}
	info := map[string]any{}
	fields, _ := readObject(filepath.Join(t.dir, "tokenizer_config.json")) // it has just been read, or is absent
	for name, value := range fields {
		info[name] = json.RawMessage(value.Raw)
	}
	for name, token := range c.named {
		info[name] = token.content
	}
	source, err := os.ReadFile(filepath.Join(t.dir, "chat_template.jinja"))
	if errors.Is(err, os.ErrNotExist) {
		return info, nil
	}
	info["chat_template"] = string(source)
	return info, err
}
