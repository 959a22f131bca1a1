package model

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

// In a checkpoint, the folder of a role (actor, critic, ...) holds one of these.
const (
	ModelFolder   = "huggingface"
	AdapterFolder = "lora_adapter"
)

// Actor is the folder of a checkpoint's policy.
const Actor = "actor"

// Locate returns where a folder has a model or an adapter: at its top, or where a checkpoint or
// one of its roles keeps it. It returns "." if there is none.
func Locate(folder fs.FS, role string) (sub string, isAdapter bool) {
	for _, place := range []struct{ sub, file string }{
		{".", "config.json"}, {".", AdapterConfigFile},
		{ModelFolder, "config.json"}, {AdapterFolder, AdapterConfigFile},
		{path.Join(role, ModelFolder), "config.json"}, {path.Join(role, AdapterFolder), AdapterConfigFile},
	} {
		if _, err := fs.Stat(folder, path.Join(place.sub, place.file)); err == nil {
			return place.sub, place.file == AdapterConfigFile
		}
	}
	return ".", false
}

// Find is [Locate] for a path.
func Find(dir, role string) (found string, isAdapter bool) {
	sub, isAdapter := Locate(os.DirFS(dir), role)
	if sub == "." {
		return dir, isAdapter
	}
	return filepath.Join(dir, sub), isAdapter
}

// noConfig returns the error for a folder without config.json, with a guess at what the folder is.
func noConfig(dir string) error {
	if lora, err := ReadLoRAConfig(os.DirFS(dir)); err == nil {
		return fmt.Errorf("%s has no config.json, as it is a LoRA adapter of %q; "+
			"give that model and the adapter separately, or combine them with treepo merge", dir, lora.BaseName)
	}
	if checkpoints, _ := fs.Glob(os.DirFS(dir), "global_step_*"); len(checkpoints) > 0 {
		return fmt.Errorf("%s has no config.json, as it is a run's folder; give a checkpoint in it, such as %s",
			dir, checkpoints[0])
	}
	return fmt.Errorf("%s has no config.json; give the folder that save_pretrained wrote", dir)
}
