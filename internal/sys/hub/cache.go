package hub

import (
	"context"
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// A cache is one repo's part of the Hugging Face cache:
//
//	models--owner--name/blobs/{etag}               a file's content
//	models--owner--name/snapshots/{commit}/{file}  a relative link to the blob
//	models--owner--name/refs/{revision}            a commit
//	.locks/models--owner--name/{etag}.lock         held by whoever writes the blob
//
// Names from the hub are checked where they are received, before they get here.
type cache struct {
	dir, locks string
	noSymlinks bool
}

func newCache(r repo, s settings) cache {
	folder := r.kind() + "--" + strings.ReplaceAll(r.name, "/", "--")
	return cache{filepath.Join(s.cacheRoot, folder), filepath.Join(s.cacheRoot, ".locks", folder), s.noSymlinks}
}

func (c cache) blob(etag string) string       { return filepath.Join(c.dir, "blobs", etag) }
func (c cache) snapshot(commit string) string { return filepath.Join(c.dir, "snapshots", commit) }
func (c cache) ref(revision string) string    { return filepath.Join(c.dir, "refs", revision) }

// commitOf returns the commit that a revision last stood for, or "".
func (c cache) commitOf(revision string) string {
	if commitHash.MatchString(revision) {
		return revision
	}
	data, _ := os.ReadFile(c.ref(revision))
	return commitHash.FindString(strings.TrimSpace(string(data)))
}

// has reports whether a snapshot's file is there, and is no dangling link.
func (c cache) has(commit, name string) bool {
	_, err := os.Stat(filepath.Join(c.snapshot(commit), name))
	return err == nil
}

// lookUp returns a revision's snapshot, and whether a model can be loaded from it.
func (c cache) lookUp(revision string) (dir string, whole bool) {
	commit := c.commitOf(revision)
	if commit == "" {
		return "", false
	}
	dir = c.snapshot(commit)
	names, _ := fs.Glob(os.DirFS(dir), "*") // the pattern is valid
	small, weights, err := chooseFiles(names)
	if err == nil && len(weights) == 0 {
		weights, err = readShardNames(dir)
	}
	missing := func(name string) bool { return !c.has(commit, name) }
	return dir, err == nil && !slices.ContainsFunc(slices.Concat(small, weights), missing)
}

func (c cache) setRef(revision, commit string) error {
	if c.commitOf(revision) == commit {
		return nil
	}
	return replace(c.ref(revision), func(temporary string) error {
		return os.WriteFile(temporary, []byte(commit), 0o666)
	})
}

// lock takes a blob's lock, and calls waiting first if another process has it.
func (c cache) lock(ctx context.Context, etag string, waiting func()) (unlock func() error, err error) {
	if err := os.MkdirAll(c.locks, 0o777); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(c.locks, etag+".lock"), flock.SetPermissions(0o664))
	got, err := lock.TryLock()
	if err == nil && !got {
		waiting()
		_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	}
	return lock.Unlock, err
}

// link makes a blob appear in a snapshot. Where links cannot be made, it moves there.
func (c cache) link(etag, commit, name string) error {
	path := filepath.Join(c.snapshot(commit), name)
	target, err := filepath.Rel(filepath.Dir(path), c.blob(etag))
	if err != nil {
		return err
	}
	return replace(path, func(temporary string) error {
		if !c.noSymlinks && os.Symlink(target, temporary) == nil {
			return nil
		}
		// Other snapshots may refer to the blob; a hard link leaves it to them.
		blob, err := filepath.EvalSymlinks(c.blob(etag))
		if err != nil || os.Link(blob, temporary) == nil {
			return err
		}
		return os.Rename(blob, temporary)
	})
}

// replace puts the file that create makes at path, in one step.
func replace(path string, create func(temporary string) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	temporary := path + "." + rand.Text() + ".tmp"
	defer os.Remove(temporary)
	if err := create(temporary); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}
