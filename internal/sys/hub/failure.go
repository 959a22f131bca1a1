package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"treepo/internal/sys/badinput"
)

const maxAttempts = 5

var (
	errSlowLookup = errors.New("no answer within HF_HUB_ETAG_TIMEOUT")
	errStalled    = errors.New("no data within HF_HUB_DOWNLOAD_TIMEOUT")
)

// A networkError is a transient failure of the connection, which is worth a retry.
type networkError struct{ cause error }

func (e *networkError) Error() string { return "the connection to the hub failed: " + e.cause.Error() }

func newNetworkError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	} else if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err // the address may be signed, and is long
	}
	return &networkError{err}
}

// A statusError is a refusal by the hub or its storage.
type statusError struct {
	status     int
	code       string        // the hub's own name for it, if any
	retryAfter time.Duration // the pause that it asks for, if any
}

func (e *statusError) Error() string {
	return fmt.Sprintf("the hub answered %d %s", e.status, http.StatusText(e.status))
}

// maxPause is twice the five minutes over which the hub counts requests.
const maxPause = 10 * time.Minute

// rateLimitReset finds the seconds to wait in a header such as RateLimit: "api";r=0;t=55.
var rateLimitReset = regexp.MustCompile(`;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)`)

func newStatusError(response *http.Response) error {
	header := response.Header
	seconds, _ := strconv.Atoi(header.Get("Retry-After"))
	if at, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		seconds = int(time.Until(at).Seconds()) + 1
	}
	if reset := rateLimitReset.FindStringSubmatch(header.Get("RateLimit")); reset != nil {
		left, _ := strconv.Atoi(reset[1])
		seconds = max(seconds, left) + 1 // the hub rounds down
	}
	pause := time.Duration(min(seconds, int(maxPause.Seconds()))) * time.Second
	return &statusError{response.StatusCode, header.Get("X-Error-Code"), pause}
}

// transient reports whether another try might succeed, and the least pause before it.
func transient(err error) (pause time.Duration, ok bool) {
	if e, ok := errors.AsType[*statusError](err); ok {
		return e.retryAfter, e.status >= 500 || e.status == http.StatusRequestTimeout ||
			e.status == http.StatusTooManyRequests
	}
	_, ok = errors.AsType[*networkError](err)
	return 0, ok
}

// retry calls try until it succeeds, fails for good, or has had its attempts.
func (f *fetcher) retry(ctx context.Context, attempts int, try func() error) error {
	for attempt := 1; ; attempt++ {
		err := try()
		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		pause, again := transient(err)
		if !again || attempt == attempts {
			return err
		}
		if pause > 2*time.Second {
			fmt.Fprintf(f.progress, "%v, and asks for a pause of %v\n", err, pause)
		}
		select {
		case <-time.After(max(pause, f.settings.firstPause<<(attempt-1))):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// explain adds the repo's name and a cure to the error of a download.
func (f *fetcher) explain(err error) error {
	if errors.Is(err, badinput.Err) {
		return err
	}
	if _, ok := transient(err); ok {
		return fmt.Errorf("downloading %s: %w; check the network and HF_ENDPOINT, then run again to resume",
			f.repo, err)
	}
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("downloading %s: %w; set HF_HOME to a folder that you may write, on a disk with room",
			f.repo, err)
	}
	if refusal, ok := errors.AsType[*statusError](err); ok {
		access := "set HF_TOKEN"
		if f.settings.token != "" {
			access = "check that your token is valid and may read it"
		}
		switch {
		case refusal.code == "GatedRepo":
			return badinput.Errorf("%s is gated; ask for access at %s/%s, and %s",
				f.repo, f.settings.endpoint.Redacted(), f.repo.path(), access)
		case refusal.code == "RevisionNotFound":
			return badinput.Errorf("%s has no revision %s; give a branch, a tag or a commit that it has",
				f.repo.name, f.repo.revision)
		case refusal.code == "EntryNotFound":
			return badinput.Errorf("%s lacks a file that it needs (%v); try another revision", f.repo, err)
		case refusal.status == http.StatusUnauthorized, refusal.status == http.StatusForbidden,
			refusal.status == http.StatusNotFound:
			return badinput.Errorf("%s is neither a folder nor a %s that you can access on the hub (%v); "+
				"check the spelling, or if the %[2]s is private, %[4]s",
				f.repo, strings.TrimSuffix(f.repo.kind(), "s"), err, access)
		}
	}
	return fmt.Errorf("downloading %s: %w", f.repo, err)
}
