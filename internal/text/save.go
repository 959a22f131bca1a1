package text

import (
	"errors"
	"os"
	"path/filepath"
)

// SavedFiles returns the files of a folder's tokenizer and chat templates, by their paths in it, as a model
// that was trained with them must be saved. A template that leaves out tools gets the preamble that showed them
// in training, so that transformers and vLLM write the same prompts.
func SavedFiles(dir string) (map[string][]byte, error) {
	c, err := readConfig(dir)
	if err != nil {
		return nil, err
	}
	paths := []string{
		"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "vocab.json",
		"merges.txt", "tokenizer.model",
	}
	files := map[string][]byte{}
	a := (&Tokenizer{chat: loadChatTemplates(dir, c)}).probeAbilities()
	for name, path := range templatePaths() {
		if t, ok := a.templates.byName[name]; ok && a.hasPreamble && t.err == nil {
			files[path] = []byte(t.source)
		} else if ok {
			paths = append(paths, path)
		}
	}
	for _, path := range paths {
		if data, err := os.ReadFile(filepath.Join(dir, path)); err == nil {
			files[path] = data
		} else if !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
	}
	return files, nil
}

// FolderOf returns the folder whose tokenizer and chat template go with a LoRA adapter: its own if it has them,
// as those that it was trained with, and else its base's. adapter may be empty.
func FolderOf(base, adapter string) string {
	if _, err := os.Stat(filepath.Join(adapter, "tokenizer.json")); adapter != "" && err == nil {
		return adapter
	}
	return base
}
