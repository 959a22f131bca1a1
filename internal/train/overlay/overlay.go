// Package overlay presents a model's folder under another tokenizer or chat template, without copying its weights.
package overlay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"treepo/internal/model"
	"treepo/internal/sys/hub"
)

// Make returns a temporary folder of symlinks: the model at path, with another tokenizer or chat template.
// The two paths are folders or hub names. An empty tokenizerPath or template keeps the model's own. The caller
// removes the folder. Make returns "" if there is nothing to replace, or if the model is an adapter.
func Make(ctx context.Context, path, tokenizerPath, template string, progress io.Writer) (overlay string, err error) {
	if tokenizerPath+template == "" {
		return "", nil
	}
	dir, err := hub.Resolve(ctx, path, progress)
	if err != nil {
		return "", err
	}
	dir, isAdapter := model.Find(dir, model.Actor)
	if isAdapter {
		return "", nil
	}
	tokenizerDir, err := hub.Resolve(ctx, cmp.Or(tokenizerPath, dir), progress)
	if err != nil {
		return "", err
	}
	tokenizerDir, _ = model.Find(tokenizerDir, model.Actor)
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
