package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
)

var errCorrupt = errors.New("the download does not match the hub's checksum; " +
	"run again, and if it recurs check HF_ENDPOINT and any proxy")

// fetch puts the named files of a commit into its snapshot, and shows its progress on out.
func (f *fetcher) fetch(ctx context.Context, commit string, names []string, out io.Writer) error {
	var files []remoteFile
	var total int64
	for _, name := range names {
		if f.cache.has(commit, name) {
			continue
		}
		file, err := f.describe(ctx, commit, name)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		files = append(files, file)
		if !f.hasBlob(file) {
			total += max(file.size, 0)
		}
	}
	if f.settings.noProgress {
		out = io.Discard
	}
	m := newMeter(out, f.repo.String(), total)
	defer m.clear()
	for _, file := range files {
		if err := f.fetchFile(ctx, commit, file, m); err != nil {
			return fmt.Errorf("%s: %w", file.name, err)
		}
	}
	return nil
}

func (f *fetcher) hasBlob(file remoteFile) bool {
	info, err := os.Stat(f.cache.blob(file.etag))
	return err == nil && (file.size < 0 || info.Size() == file.size)
}

func (f *fetcher) fetchFile(ctx context.Context, commit string, file remoteFile, m *meter) error {
	unlock, err := f.cache.lock(ctx, file.etag, func() {
		m.clear()
		f.notice("Waiting for another process that is downloading %s", file.name)
	})
	if err != nil {
		return err
	}
	defer func() { _ = unlock() }()
	if f.cache.has(commit, file.name) {
		return nil
	}
	if !f.hasBlob(file) {
		if err := f.download(ctx, file, f.cache.blob(file.etag), m.show); err != nil {
			return err
		}
		m.nextFile()
	}
	return f.cache.link(file.etag, commit, file.name)
}

// A partial is a blob that is being downloaded. It stays on disk after a failure, for the next run to resume.
type partial struct {
	file    *os.File // opened to append
	size    int64
	resumed bool // an earlier run wrote its beginning
	show    func(size int64)
}

func (p *partial) Write(data []byte) (int, error) {
	n, err := p.file.Write(data)
	p.size += int64(n)
	p.show(p.size)
	return n, err
}

func (p *partial) reset() error {
	p.size, p.resumed = 0, false
	return p.file.Truncate(0)
}

// download writes a file to path, whole and checked or not at all. The caller holds the blob's lock.
func (f *fetcher) download(ctx context.Context, file remoteFile, path string, show func(size int64)) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	out, err := os.OpenFile(path+".incomplete", os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	defer out.Close()
	p := &partial{file: out, show: show}
	p.size, err = out.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	for {
		if err := f.complete(ctx, file, p); err != nil {
			return err
		}
		err := verify(file, io.NewSectionReader(out, 0, p.size))
		if err == nil {
			break
		}
		// What an earlier run left may be at fault; a second failure is not its doing.
		if !errors.Is(err, errCorrupt) || !p.resumed {
			return errors.Join(err, os.Remove(out.Name()))
		}
		if err := p.reset(); err != nil {
			return err
		}
	}
	if err := errors.Join(out.Sync(), out.Close()); err != nil {
		return err
	}
	return os.Rename(out.Name(), path)
}

// complete downloads the rest of a file. It gives up only after maxAttempts attempts that made no progress, so a bad
// connection is slow but not fatal.
func (f *fetcher) complete(ctx context.Context, file remoteFile, p *partial) error {
	p.resumed = p.size > 0
	for furthest := p.size; ; furthest = p.size {
		err := f.retry(ctx, maxAttempts, func() error { return f.transfer(ctx, file, p) })
		if _, again := transient(err); !again || p.size <= furthest {
			return err
		}
	}
}

// transfer makes one request for the bytes that p lacks.
func (f *fetcher) transfer(ctx context.Context, file remoteFile, p *partial) error {
	if file.size >= 0 && p.size >= file.size {
		p.show(p.size)
		return nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(f.settings.stallTimeout, func() { cancel(errStalled) })
	defer watchdog.Stop()

	response, err := f.send(ctx, http.MethodGet, file.address, p.size)
	refusal, ok := errors.AsType[*statusError](err)
	if ok && refusal.status == http.StatusRequestedRangeNotSatisfiable && p.size > 0 {
		return nil // p is whole or too long; the checksum tells which
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if !strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", p.size)) {
		if err := p.reset(); err != nil {
			return err
		}
	}
	var body io.Reader = watchedReader{ctx, response.Body, func() { watchdog.Reset(f.settings.stallTimeout) }}
	if file.size >= 0 {
		body = io.LimitReader(body, file.size-p.size)
	}
	if _, err := io.CopyBuffer(p, body, make([]byte, 1<<20)); err != nil {
		return err
	}
	if p.size < file.size {
		return &networkError{io.ErrUnexpectedEOF}
	}
	return nil
}

// A watchedReader reports each read, and marks its errors as the network's and not the disk's.
type watchedReader struct {
	ctx   context.Context
	body  io.Reader
	alive func()
}

func (r watchedReader) Read(data []byte) (int, error) {
	n, err := r.body.Read(data)
	r.alive()
	if err != nil && !errors.Is(err, io.EOF) {
		err = newNetworkError(r.ctx, err)
	}
	return n, err
}

// verify checks content against the file's size and ETag: the SHA-256 of a large
// file, or git's hash of a small one. A mirror's ETag may be neither.
func verify(file remoteFile, content *io.SectionReader) error {
	if file.size >= 0 && content.Size() != file.size {
		return errCorrupt
	}
	var h hash.Hash
	switch want, err := hex.DecodeString(file.etag); {
	case err == nil && len(want) == sha256.Size:
		h = sha256.New()
	case err == nil && len(want) == sha1.Size:
		h = sha1.New()
		fmt.Fprintf(h, "blob %d\x00", content.Size())
	default:
		return nil
	}
	if _, err := io.Copy(h, content); err != nil {
		return err
	}
	if !strings.EqualFold(hex.EncodeToString(h.Sum(nil)), file.etag) {
		return errCorrupt
	}
	return nil
}
