package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// sendPart promises the rest of the weights, and sends at most size bytes of it.
func sendPart(w http.ResponseWriter, r *http.Request, size int) {
	from := 0
	status := http.StatusOK
	if _, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &from); err == nil {
		status = http.StatusPartialContent
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, len(weights)-1, len(weights)))
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(weights)-from))
	w.WriteHeader(status)
	fmt.Fprint(w, weights[from:min(from+size, len(weights))])
	w.(http.Flusher).Flush()
}

func (h *fakeHub) storageAnswers(answer http.HandlerFunc) {
	h.failWith(func(w http.ResponseWriter, r *http.Request) bool {
		if atStorage(r) {
			answer(w, r)
		}
		return atStorage(r)
	})
}

func TestALineThatKeepsBreakingGetsThere(t *testing.T) {
	h := newFakeHub(t)
	h.storageAnswers(func(w http.ResponseWriter, r *http.Request) { sendPart(w, r, 1500) })
	h.get(model)
	h.wantRanges("all", "bytes=1500-", "bytes=3000-", "bytes=4500-", "bytes=6000-", "bytes=7500-", "bytes=9000-")
}

func TestWhatAnEarlierRunLeft(t *testing.T) {
	for name, c := range map[string]struct {
		left   string
		ranges []string
	}{
		"a good start": {weights[:4000], []string{"bytes=4000-"}},
		"a bad start":  {"junk", []string{"bytes=4-", "all"}},
		"everything":   {weights, nil},
		"too much":     {weights + "x", []string{"all"}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newFakeHub(t)
			write(t, h.partial(), c.left)
			h.get(model)
			h.wantRanges(c.ranges...)
		})
	}
}

func TestAServerThatIgnoresRange(t *testing.T) {
	h := newFakeHub(t)
	write(t, h.partial(), weights[:4003])
	h.storageAnswers(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, weights) })
	h.get(model)
	h.wantRanges("bytes=4003-")
}

func TestAStalledDownloadIsGivenUp(t *testing.T) {
	h := newFakeHub(t)
	h.storageAnswers(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	c := h.fetcher(model, nil)
	c.settings.stallTimeout = time.Millisecond
	err := c.download(t.Context(), remoteFile{address: h.storage.URL + "/storage/x", size: 9},
		h.path("x"), func(int64) {})
	wantError(t, err, "HF_HUB_DOWNLOAD_TIMEOUT")
}

func TestACancelledDownloadResumes(t *testing.T) {
	h := newFakeHub(t)
	h.storageAnswers(func(w http.ResponseWriter, r *http.Request) {
		sendPart(w, r, 3000)
		<-r.Context().Done()
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	f := h.fetcher(model, nil)
	file, err := f.describe(ctx, h.commit, singleWeights)
	must(t, err)
	err = f.download(ctx, file, f.cache.blob(file.etag), func(size int64) {
		if size == 3000 {
			cancel()
		}
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	h.failWith(nil)
	h.get(model)
	h.wantRanges("all", "bytes=3000-")
}

func TestWrongContentIsNotKept(t *testing.T) {
	for _, name := range []string{singleWeights, "config.json"} {
		h := newFakeHub(t)
		h.failWith(func(w http.ResponseWriter, r *http.Request) bool {
			hit := r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/"+name)
			if hit {
				fmt.Fprint(w, "X"+h.files[name][1:])
			}
			return hit
		})
		_, err := h.try(model)
		wantError(t, err, name+": the download does not match")
		left := namesIn(h.path("blobs"))
		if strings.Contains(left, etagOf(name, h.files[name])) || namesIn(h.path("refs")) != "" {
			t.Errorf("the bad %s left a ref, or one of the blobs %s", name, left)
		}
	}
}

func TestTheTokenGoesToTheHubAlone(t *testing.T) {
	h := newFakeHub(t)
	t.Setenv("HF_TOKEN", "made-up")
	// A renamed repo redirects within the hub.
	h.failWith(func(w http.ResponseWriter, r *http.Request) bool {
		renamed := strings.Contains(r.URL.Path, "acme/old")
		if renamed {
			http.Redirect(w, r, strings.Replace(r.URL.Path, "acme/old", model, 1), http.StatusTemporaryRedirect)
		}
		return renamed
	})
	h.get("acme/old")
	stored := 0
	for _, r := range h.requests() {
		want := "Bearer made-up"
		if strings.HasPrefix(r.path, "/storage/") {
			want, stored = "", stored+1
		}
		if r.token != want {
			t.Errorf("%+v: want the token %q", r, want)
		}
	}
	if stored != 1 {
		t.Errorf("the storage was asked %d times", stored)
	}
}

func TestRunsAtOnceDownloadOnce(t *testing.T) {
	h := newFakeHub(t)
	var runs sync.WaitGroup
	for range 4 {
		runs.Go(func() {
			if _, err := Resolve(t.Context(), model, io.Discard); err != nil {
				t.Error(err)
			}
		})
	}
	runs.Wait()
	h.get(model)
	h.wantRanges("all")
}

func TestWithoutSymlinks(t *testing.T) {
	h := newFakeHub(t)
	t.Setenv("HF_HUB_DISABLE_SYMLINKS", "1")
	dir, _ := h.get(model)
	if info, err := os.Lstat(dir + "/" + singleWeights); err != nil || !info.Mode().IsRegular() {
		t.Errorf("got %v, %v", info, err)
	}
}

func TestProgress(t *testing.T) {
	for disabled, want := range map[string]string{"": "Downloading acme/tiny (1 MB)\n", "1": ""} {
		h := newFakeHub(t)
		h.change(func() { h.files[singleWeights] = strings.Repeat(weights, 100) })
		t.Setenv("HF_HUB_DISABLE_PROGRESS_BARS", disabled)
		var out strings.Builder
		_, err := Resolve(t.Context(), model, &out)
		if got := out.String(); err != nil || !strings.HasPrefix(got, want) || want == "" && got != "" {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}

	var out strings.Builder
	m := newMeter(&out, model, 9e6)
	m.show(4e6)
	m.nextFile()
	m.lastLine = time.Time{}
	m.show(3e6)
	if want := "Downloading acme/tiny: 7 of 9 MB\n"; !strings.HasSuffix(out.String(), want) {
		t.Errorf("got %q, want it to end in %q", out.String(), want)
	}
}
