// Package hub turns the name of a model or a data set into local files. It downloads from the
// Hugging Face hub into the cache that huggingface_hub keeps, so that each
// program finds what the other fetched. It knows which files make a model, and
// nothing of what is in them. A wrong name, or a lack of access, gives an error marked with [badinput.Err].
package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"treepo/internal/sys/badinput"
)

// Resolve returns the folder of a model. A folder that exists is returned as it
// is. owner/name[@revision] is looked up on the hub, and the files that the cache
// lacks are downloaded. Progress and notices go to progress, unless it is nil.
func Resolve(ctx context.Context, model string, progress io.Writer) (dir string, err error) {
	info, err := os.Stat(model)
	switch {
	case err == nil && info.IsDir():
		return model, nil
	case err == nil:
		return "", badinput.Errorf("%s is a file; give the folder with the model's config.json and weights", model)
	case errors.Is(err, fs.ErrPermission) && filepath.IsAbs(model):
		return "", badinput.Errorf("the model folder %s cannot be opened; check its permissions", model)
	}
	r, err := parseRepo(model)
	if err != nil {
		return "", err
	}
	s, err := readSettings()
	if err != nil {
		return "", err
	}
	return newFetcher(r, s, progress).resolve(ctx)
}

// A repo is a model or a data set on the hub, at a branch, tag or commit.
type repo struct {
	name, revision string
	dataset        bool
}

// kind is the repo's type, as the hub's URLs and the cache spell it.
func (r repo) kind() string {
	if r.dataset {
		return "datasets"
	}
	return "models"
}

// path leads to the repo's page.
func (r repo) path() string { return strings.TrimPrefix(r.kind()+"/"+r.name, "models/") }

const defaultRevision = "main"

func (r repo) String() string {
	if r.revision == defaultRevision {
		return r.name
	}
	return r.name + "@" + r.revision
}

var (
	repoName   = regexp.MustCompile(`^\w([\w.-]*\w)?/\w([\w.-]*\w)?$`)
	commitHash = regexp.MustCompile(`^[0-9a-f]{40}$`)
)

func parseRepo(model string) (repo, error) {
	name, revision, pinned := strings.Cut(model, "@")
	if !pinned {
		revision = defaultRevision
	}
	switch {
	case model == "":
		return repo{}, badinput.Errorf("no model is given; name a folder, or a model on the hub as owner/name")
	case strings.Contains(model, "://"):
		return repo{}, badinput.Errorf("%s is a URL; name the model as owner/name, and a mirror in HF_ENDPOINT",
			model)
	case !repoName.MatchString(name) || strings.Contains(name, "--") || strings.Contains(name, ".."):
		return repo{}, badinput.Errorf("there is no folder %s; check the path, or name a hub model as owner/name",
			model)
	case !staysInside(revision):
		return repo{}, badinput.Errorf("%s has no valid revision after the @; give a branch, a tag or a commit", model)
	}
	return repo{name: name, revision: revision}, nil
}

func (f *fetcher) resolve(ctx context.Context) (string, error) {
	cached, whole := f.cache.lookUp(f.repo.revision)
	if f.settings.offlineBy != "" {
		if !whole {
			return "", badinput.Errorf("%s is not a folder, nor complete in the cache at %s, and %s forbids a "+
				"download; check the name, or unset the variable",
				f.repo, f.settings.cacheRoot, f.settings.offlineBy)
		}
		return cached, nil
	}
	defer f.transport.CloseIdleConnections()

	// With a copy to fall back on, the hub gets a single try.
	attempts := maxAttempts
	if whole {
		attempts = 1
	}
	l, err := f.list(ctx, attempts)
	if err != nil && whole && ctx.Err() == nil {
		f.notice("Using the cached copy of %s: %v", f.repo, err)
		return cached, nil
	}
	if err == nil {
		err = f.fetchModel(ctx, l)
	}
	if err != nil {
		return "", f.explain(err)
	}
	return f.finish(l.commit), nil
}

// finish points the revision at a commit, and returns the commit's snapshot. It comes after the download, so that a
// revision never moves from a complete snapshot to a partial one.
func (f *fetcher) finish(commit string) string {
	if err := f.cache.setRef(f.repo.revision, commit); err != nil {
		f.notice("%s will not be found offline: %v", f.repo, err)
	}
	return f.cache.snapshot(commit)
}

// fetchModel gets the weights after all else, so that a snapshot that has them is whole.
func (f *fetcher) fetchModel(ctx context.Context, l listing) error {
	small, weights, err := chooseFiles(l.files)
	if err != nil {
		return badinput.Errorf("%s %v", f.repo, err)
	}
	if err := f.fetch(ctx, l.commit, small, io.Discard); err != nil {
		return err
	}
	if len(weights) == 0 {
		weights, err = readShardNames(f.cache.snapshot(l.commit))
		if err != nil {
			return err
		}
	}
	return f.fetch(ctx, l.commit, weights, f.progress)
}

func (f *fetcher) notice(format string, args ...any) { fmt.Fprintf(f.progress, format+"\n", args...) }
