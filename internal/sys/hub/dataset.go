package hub

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"treepo/internal/sys/badinput"
)

// Splits holds the files of a data set's train and test splits, each sorted by name.
type Splits struct{ Train, Test []string }

// ResolveDataset returns the files of a folder, or else of owner/name[@revision] on the hub, which it downloads unless
// the cache has them.
func ResolveDataset(ctx context.Context, name, subset string, progress io.Writer) (Splits, error) {
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		return splitsIn(name, subset)
	}
	r, err := parseRepo(name)
	if err != nil {
		return Splits{}, badinput.Errorf("there is no file or folder %s; "+
			"check the path, or name a data set on the hub as owner/name", name)
	}
	s, err := readSettings()
	if err != nil {
		return Splits{}, err
	}
	r.dataset = true
	f := newFetcher(r, s, progress)
	defer f.transport.CloseIdleConnections()
	var l listing
	err = fmt.Errorf("%s forbids a download", s.offlineBy)
	if s.offlineBy == "" {
		l, err = f.list(ctx, maxAttempts)
	}
	if commit := f.cache.commitOf(r.revision); err != nil && commit != "" && ctx.Err() == nil {
		f.notice("Using the cached copy of %s: %v", r, err)
		return splitsIn(f.cache.snapshot(commit), subset)
	}
	var chosen Splits
	if err == nil {
		chosen, err = chooseSplits(name, l.files, subset)
	}
	if err == nil {
		err = f.fetch(ctx, l.commit, slices.Concat(chosen.Train, chosen.Test), f.progress)
	}
	if err != nil {
		return Splits{}, fmt.Errorf("%w; or download the data set yourself, and name its file", f.explain(err))
	}
	return chosen.under(f.finish(l.commit)), nil
}

func splitsIn(dir, subset string) (Splits, error) {
	near, _ := fs.Glob(os.DirFS(dir), "*") // the patterns are valid
	below, _ := fs.Glob(os.DirFS(dir), "*/*")
	s, err := chooseSplits(dir, append(near, below...), subset)
	return s.under(dir), err
}

func (s Splits) under(dir string) Splits {
	for _, files := range [][]string{s.Train, s.Test} {
		for i := range files {
			files[i] = filepath.Join(dir, filepath.FromSlash(files[i]))
		}
	}
	return s
}

// chooseSplits takes files named as train-00000-of-00001.parquet or test.jsonl, from one folder and in one format.
func chooseSplits(where string, names []string, subset string) (Splits, error) {
	folders := []string{"main", "data", "default", "."}
	if subset != "" {
		folders = []string{subset}
	}
	for _, folder := range folders {
		for _, format := range []string{".parquet", ".jsonl", ".json", ".csv"} {
			side := func(split string) []string {
				return slices.DeleteFunc(slices.Sorted(slices.Values(names)), func(name string) bool {
					return !staysInside(name) || path.Dir(name) != folder || path.Ext(name) != format ||
						path.Base(name) != split+format && !strings.HasPrefix(path.Base(name), split+"-")
				})
			}
			if s := (Splits{side("train"), side("test")}); len(s.Train)+len(s.Test) > 0 {
				return s, nil
			}
		}
	}
	return Splits{}, badinput.Errorf("%s has no data file named train or test in the folders %q; name another subset",
		where, folders)
}
