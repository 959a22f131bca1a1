package hub

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// settings are huggingface_hub's environment variables. An empty one counts as unset.
type settings struct {
	endpoint   *url.URL
	cacheRoot  string
	token      string
	offlineBy  string // the variable that forbids the network, if one does
	noProgress bool
	noSymlinks bool

	lookupTimeout time.Duration // for a whole request for metadata
	stallTimeout  time.Duration // between two reads of a download
	firstPause    time.Duration // before the first retry; later pauses double
}

func readSettings() (settings, error) {
	s := settings{
		noProgress:    isOn("HF_HUB_DISABLE_PROGRESS_BARS"),
		noSymlinks:    isOn("HF_HUB_DISABLE_SYMLINKS"),
		lookupTimeout: timeout("HF_HUB_ETAG_TIMEOUT"),
		stallTimeout:  timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
		firstPause:    500 * time.Millisecond,
	}
	offline := "HF_HUB_OFFLINE"
	if os.Getenv(offline) == "" {
		offline = "TRANSFORMERS_OFFLINE"
	}
	if isOn(offline) {
		s.offlineBy = offline
	}

	endpoint, err := url.Parse(strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "https" && endpoint.Scheme != "http" {
		return s, errors.New("HF_ENDPOINT is not a web address; " +
			"set it to one such as https://huggingface.co, or unset it")
	}
	s.endpoint = endpoint

	home := cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface"))
	s.cacheRoot, err = expand(cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"),
		filepath.Join(home, "hub")))
	if err != nil {
		return s, fmt.Errorf("the folder of the model cache cannot be found: %w; set HF_HOME to a folder", err)
	}
	if !isOn("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
		s.token = readToken(home)
	}
	return s, nil
}

// readToken returns "" if there is no token to be had: most models need none.
func readToken(home string) string {
	if token := strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"))); token != "" {
		return token
	}
	path, err := expand(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token")))
	if err != nil {
		return ""
	}
	token, _ := os.ReadFile(path)
	return strings.TrimSpace(string(token))
}

// expand replaces a leading ~ and the variables that are set, as Python does.
func expand(path string) (string, error) {
	if path == "~" || strings.HasPrefix(filepath.ToSlash(path), "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		path = home + path[1:]
	}
	return filepath.Clean(os.Expand(path, func(name string) string {
		if value, ok := os.LookupEnv(name); ok {
			return value
		}
		return "$" + name
	})), nil
}

func isOn(variable string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv(variable)))
}

func timeout(variable string) time.Duration {
	seconds, err := strconv.Atoi(os.Getenv(variable))
	if err != nil || seconds < 1 {
		seconds = 10
	}
	const day = 24 * 60 * 60 // people write huge values for "never"
	return time.Duration(min(seconds, day)) * time.Second
}
