package model

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Overlay makes a temporary folder of links that is the model in dir, but with the tokenizer of another folder
// and with a chat template. Either may be "", which keeps the model's own. The caller removes the folder.
func Overlay(dir, tokenizerDir, template string) (overlay string, err error) {
	tokenizerDir, _ = Find(cmp.Or(tokenizerDir, dir), Actor)
	if _, err := os.Stat(filepath.Join(tokenizerDir, "tokenizer.json")); err != nil {
		return "", fmt.Errorf("%s has no tokenizer.json; give a folder that a tokenizer's save_pretrained wrote",
			tokenizerDir)
	}
	overlay, err = os.MkdirTemp("", "treepo-model-")
	if err != nil {
		return "", err
	}
	isTemplate := func(name string) bool { return strings.Contains(name, "chat_template") }
	isTokenizer := func(name string) bool {
		return strings.Contains(name, "token") || name == "vocab.json" || name == "merges.txt"
	}
	err = errors.Join(
		linkEntries(dir, overlay, func(name string) bool { return !isTokenizer(name) && !isTemplate(name) }),
		linkEntries(tokenizerDir, overlay, func(name string) bool {
			return isTokenizer(name) || isTemplate(name) && template == ""
		}))
	if err == nil && template != "" {
		err = os.WriteFile(filepath.Join(overlay, "chat_template.jinja"), []byte(template), 0o666)
	}
	if err != nil {
		return "", errors.Join(err, os.RemoveAll(overlay))
	}
	return overlay, nil
}

func linkEntries(from, to string, wanted func(name string) bool) error {
	from, err := filepath.Abs(from)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(from)
	for _, entry := range entries {
		if wanted(entry.Name()) {
			err = errors.Join(err, os.Symlink(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())))
		}
	}
	return err
}
