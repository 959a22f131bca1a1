// Package examples holds the recipes that are built into "treepo train".
package examples

import (
	"embed"
	"io/fs"
	"strings"
)

//go:embed *.yaml
var files embed.FS

// Names returns the recipes' names.
func Names() []string {
	names, _ := fs.Glob(files, "*.yaml") // the pattern is sound
	for i := range names {
		names[i] = strings.TrimSuffix(names[i], ".yaml")
	}
	return names
}

// Recipe returns the YAML of the recipe with a name, if there is one.
func Recipe(name string) ([]byte, bool) {
	recipe, err := files.ReadFile(name + ".yaml")
	return recipe, err == nil
}
