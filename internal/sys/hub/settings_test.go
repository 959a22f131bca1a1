package hub

import (
	"strings"
	"testing"
	"time"
)

func TestVariables(t *testing.T) {
	for _, c := range []struct{ variables, cache, token string }{
		{"", "~/.cache/huggingface/hub", "from-default"},
		{"XDG_CACHE_HOME=~/x", "~/x/huggingface/hub", ""},
		{"XDG_CACHE_HOME=~/x HF_HOME=$HOME/h", "~/h/hub", "from-home"},
		{"HF_HOME=~/h HUGGINGFACE_HUB_CACHE=~/old", "~/old", "from-home"},
		{"HUGGINGFACE_HUB_CACHE=~/old HF_HUB_CACHE=~/new", "~/new", "from-default"},
		{"HF_HUB_CACHE=~/c HF_TOKEN_PATH=~/h/token", "~/c", "from-home"},
		{"HF_HUB_CACHE=~/c HF_TOKEN_PATH=~/h/token HF_TOKEN=given", "~/c", "given"},
		{"HF_HUB_CACHE=~/c HF_TOKEN=given HF_HUB_DISABLE_IMPLICIT_TOKEN=yes", "~/c", ""},
	} {
		t.Run(c.variables, func(t *testing.T) {
			home := clearEnvironment(t)
			write(t, home+"/.cache/huggingface/token", "from-default\n")
			write(t, home+"/h/token", "from-home\r\n")
			for variable := range strings.FieldsSeq(c.variables) {
				name, value, _ := strings.Cut(variable, "=")
				t.Setenv(name, value)
			}
			s, err := readSettings()
			if err != nil || s.cacheRoot != home+c.cache[1:] || s.token != c.token {
				t.Errorf("got %s, %q, %v; want %s, %q", s.cacheRoot, s.token, err, c.cache, c.token)
			}
		})
	}
}

func TestEndpointAndTimeouts(t *testing.T) {
	clearEnvironment(t)
	t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "60")
	s, err := readSettings()
	if err != nil || s.endpoint.String() != "https://huggingface.co" || s.lookupTimeout != 10*time.Second ||
		s.stallTimeout != time.Minute {
		t.Errorf("got %+v, %v", s, err)
	}
	t.Setenv("HF_ENDPOINT", "no-scheme")
	_, err = readSettings()
	wantError(t, err, "HF_ENDPOINT is not a web address")
}
