package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// A fetcher brings one repo from the hub into the cache.
type fetcher struct {
	repo      repo
	settings  settings
	cache     cache
	transport *http.Transport
	progress  io.Writer
}

func newFetcher(r repo, s settings, progress io.Writer) *fetcher {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableCompression: true}
	return &fetcher{r, s, newCache(r, s), transport, cmp.Or(progress, io.Discard)}
}

// A listing is a revision's commit, and the names of its files.
type listing struct {
	commit string
	files  []string
}

func (f *fetcher) list(ctx context.Context, attempts int) (listing, error) {
	var body struct {
		SHA      string
		Siblings []struct{ Rfilename string }
	}
	address := fmt.Sprintf("%s/api/%s/%s/revision/%s",
		f.settings.endpoint, f.repo.kind(), f.repo.name, url.PathEscape(f.repo.revision))
	err := f.retry(ctx, attempts, func() error {
		ctx, cancel := context.WithTimeoutCause(ctx, f.settings.lookupTimeout, errSlowLookup)
		defer cancel()
		response, err := f.send(ctx, http.MethodGet, address, 0)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		data, err := io.ReadAll(io.LimitReader(response.Body, 64<<20))
		if err != nil {
			return newNetworkError(ctx, err)
		}
		if json.Unmarshal(data, &body) != nil || !commitHash.MatchString(body.SHA) {
			return fmt.Errorf("%s answers, but not with the Hugging Face hub's API; check HF_ENDPOINT and any proxy",
				f.settings.endpoint.Host)
		}
		return nil
	})
	l := listing{commit: body.SHA}
	for _, sibling := range body.Siblings {
		l.files = append(l.files, sibling.Rfilename)
	}
	return l, err
}

// A remoteFile is one file of a commit.
type remoteFile struct {
	name, address string
	etag          string // safe as a file name
	size          int64  // -1 if the hub does not say
}

var safeEtag = regexp.MustCompile(`^\w[\w-]{0,127}$`)

func (f *fetcher) describe(ctx context.Context, commit, name string) (remoteFile, error) {
	escaped := (&url.URL{Path: name}).EscapedPath()
	file := remoteFile{
		name: name, address: fmt.Sprintf("%s/%s/resolve/%s/%s", f.settings.endpoint, f.repo.path(), commit, escaped),
		size: -1,
	}
	err := f.retry(ctx, maxAttempts, func() error {
		ctx, cancel := context.WithTimeoutCause(ctx, f.settings.lookupTimeout, errSlowLookup)
		defer cancel()
		response, err := f.send(ctx, http.MethodHead, file.address, 0)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		header := response.Header
		file.etag = strings.Trim(strings.TrimPrefix(cmp.Or(header.Get("X-Linked-Etag"), header.Get("ETag")), "W/"), `"`)
		if !safeEtag.MatchString(file.etag) {
			return fmt.Errorf("%s gives no usable ETag (%q); check HF_ENDPOINT and any proxy",
				f.settings.endpoint.Host, file.etag)
		}
		if size, err := strconv.ParseUint(header.Get("X-Linked-Size"), 10, 63); err == nil {
			file.size = int64(size)
		} else if response.StatusCode == http.StatusOK {
			file.size = response.ContentLength
		}
		return nil
	})
	return file, err
}

// send makes one request, for the bytes from offset on. A status of 400 or more is a [*statusError].
func (f *fetcher) send(ctx context.Context, method, address string, offset int64) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "treepo")
	request.Header.Set("Accept-Encoding", "identity")
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	f.authorize(request)
	response, err := (&http.Client{Transport: f.transport, CheckRedirect: f.redirect}).Do(request)
	if err != nil {
		return nil, newNetworkError(ctx, err)
	}
	if response.StatusCode >= http.StatusBadRequest {
		response.Body.Close()
		return nil, newStatusError(response)
	}
	return response, nil
}

// redirect follows all but a HEAD's redirect to storage: there the hub's own
// answer describes the file, and the storage's ETag is something else.
func (f *fetcher) redirect(next *http.Request, earlier []*http.Request) error {
	if len(earlier) >= 10 {
		return errors.New("too many redirects")
	}
	header := next.Response.Header
	described := header.Get("X-Linked-Etag") != "" || header.Get("ETag") != "" && !f.isHub(next.URL)
	if next.Method == http.MethodHead && described {
		return http.ErrUseLastResponse
	}
	f.authorize(next)
	return nil
}

// authorize shows the token to the hub alone. Left to itself, net/http would
// pass it on to subdomains and to other ports.
func (f *fetcher) authorize(request *http.Request) {
	request.Header.Del("Authorization")
	if f.settings.token != "" && f.isHub(request.URL) {
		request.Header.Set("Authorization", "Bearer "+f.settings.token)
	}
}

func (f *fetcher) isHub(u *url.URL) bool {
	return u.Scheme == f.settings.endpoint.Scheme && strings.EqualFold(u.Host, f.settings.endpoint.Host)
}
