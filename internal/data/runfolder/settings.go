package runfolder

import (
	"errors"
	"io/fs"
	"path"

	"treepo/internal/options/dotted"
)

// ReadSettings returns the values of a run's config by their dotted keys, as exact text. A run may have none.
func ReadSettings(top fs.FS, run string) (map[string]string, error) {
	values := map[string]string{}
	text, err := fs.ReadFile(top, path.Join(run, Config))
	if errors.Is(err, fs.ErrNotExist) {
		_, err = fs.Stat(top, path.Join(run, Metrics))
		return values, err
	} else if err != nil {
		return nil, err
	}
	settings, err := dotted.ParseYAML(Config, text)
	for _, s := range settings {
		values[s.Key] = dotted.Show(s.Value)
	}
	return values, err
}
