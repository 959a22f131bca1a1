package runfolder

import (
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const deepestRun = 4 // in folders below the top one

// Find returns the folders that hold a run: the top one, and those up to four below it. It follows links to folders.
func Find(top string) []string {
	runs := []string{}
	var visit func(name string, above []fs.FileInfo)
	visit = func(name string, above []fs.FileInfo) {
		dir := filepath.Join(top, name)
		info, err := os.Stat(dir)
		if err != nil || !info.IsDir() ||
			slices.ContainsFunc(above, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
			return
		}
		isRun := holdsRun(dir)
		if isRun {
			runs = append(runs, name)
		}
		if len(above) == deepestRun {
			return
		}
		entries, _ := os.ReadDir(dir) // what cannot be read is no run to show
		for _, e := range entries {
			passedOver := e.Type().IsRegular() || strings.HasPrefix(e.Name(), ".") ||
				strings.HasPrefix(e.Name(), checkpointPrefix) || isRun && (e.Name() == Trees || e.Name() == Groups)
			if !passedOver {
				visit(path.Join(name, e.Name()), append(above, info))
			}
		}
	}
	visit(".", nil)
	return runs
}

func holdsRun(dir string) bool { return At(dir).Has(Metrics) || At(dir).Has(EndingName) }

// OpenRun opens a run under top, by a name that [Find] returns. The path to the run may contain symbolic links, but a
// link inside the run cannot lead out of it.
func OpenRun(top, name string) (*os.Root, error) {
	local, err := filepath.Localize(name)
	if err != nil || strings.Count(name, "/") >= deepestRun || !holdsRun(filepath.Join(top, local)) {
		return nil, fmt.Errorf("there is no run %.200q", name)
	}
	return os.OpenRoot(filepath.Join(top, local))
}

// Stamp returns a version tag that changes whenever a named file is written, or a named folder gains or loses a file.
func Stamp(run fs.FS, names []string) string {
	hash := fnv.New64a()
	for _, name := range names {
		if info, err := fs.Stat(run, name); err == nil {
			fmt.Fprintln(hash, name, info.Size(), info.ModTime().UnixNano())
		}
	}
	return strconv.FormatUint(hash.Sum64(), 36)
}

// Files returns the names in a run's folder whose [Stamp] changes with the query's answer.
func (q GroupQuery) Files() []string {
	names := []string{dumpName(Groups, q.Step), dumpName(Trees, q.Step)}
	if q.PromptKey != "" { // a step's row is written after its other files
		names = append(names, Groups, Trees, Metrics)
	}
	return names
}
