package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/valyala/fasthttp"

	"treepo/internal/option"
)

type route struct {
	method string
	handle func(*fasthttp.RequestCtx) error
}

const (
	healthPath = "/health"
	modelPath  = "/v1/models/" // and a name, which may hold slashes
)

func (s *Server) routeTable() map[string]route {
	return map[string]route{
		"/v1/completions":      {fasthttp.MethodPost, s.completions},
		"/v1/chat/completions": {fasthttp.MethodPost, s.chat},
		"/v1/tree_rollout":     {fasthttp.MethodPost, s.treeRollout},
		"/v1/models":           {fasthttp.MethodGet, s.models},
		modelPath:              {fasthttp.MethodGet, s.model},
		"/tokenize":            {fasthttp.MethodPost, s.tokenize},
		"/detokenize":          {fasthttp.MethodPost, s.detokenize},
		healthPath:             {fasthttp.MethodGet, s.health},
		"/metrics":             {fasthttp.MethodGet, s.metrics.serve},
	}
}

func (s *Server) handle(c *fasthttp.RequestCtx) {
	path := strings.TrimSuffix(string(c.Path()), "/")
	if strings.HasPrefix(path, modelPath) {
		path = modelPath
	}
	if err := guard(func() error { return s.dispatch(c, path) }); err != nil {
		discardBody(c)
		s.writeFailure(c, err)
	}
	if _, ok := s.routes[path]; !ok {
		path = "unknown" // a client must not be able to add label values
	}
	s.metrics.countResponse(path, c.Response.StatusCode())
}

func (s *Server) dispatch(c *fasthttp.RequestCtx, path string) error {
	if path != healthPath && !s.authorized(c) {
		c.Response.Header.Set(fasthttp.HeaderWWWAuthenticate, "Bearer")
		return &failure{
			status:  fasthttp.StatusUnauthorized,
			message: `the API key is missing or wrong; send it as "Authorization: Bearer KEY"`,
			code:    "invalid_api_key",
		}
	}
	r, ok := s.routes[path]
	if !ok {
		return s.noRoute(path)
	}
	if method := string(c.Method()); method != r.method && (r.method != fasthttp.MethodGet || !c.IsHead()) {
		c.Response.Header.Set(fasthttp.HeaderAllow, r.method)
		return &failure{status: fasthttp.StatusMethodNotAllowed, message: fmt.Sprintf("%s does not take %s; use %s", path, method, r.method)}
	}
	return r.handle(c)
}

func (s *Server) noRoute(path string) error {
	paths := slices.DeleteFunc(slices.Sorted(maps.Keys(s.routes)), func(p string) bool { return p == modelPath })
	cure := "use one of " + strings.Join(paths, ", ")
	if near := option.Suggest(path, paths); near != "" {
		cure = "did you mean " + near + "?"
	}
	return &failure{status: fasthttp.StatusNotFound, message: fmt.Sprintf("there is no route %q; %s", path, cure)}
}

func (s *Server) authorized(c *fasthttp.RequestCtx) bool {
	if s.options.APIKey == "" {
		return true
	}
	scheme, key, _ := strings.Cut(string(c.Request.Header.Peek(fasthttp.HeaderAuthorization)), " ")
	// Hashes have one length, so the time taken does not tell the key's.
	got, want := sha256.Sum256([]byte(strings.TrimSpace(key))), sha256.Sum256([]byte(s.options.APIKey))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && strings.EqualFold(scheme, "Bearer")
}
