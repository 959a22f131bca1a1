// Package webcall calls an HTTP service that answers in JSON. It knows no particular service.
package webcall

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"treepo/internal/sys/plainjson"
)

// A Service is an HTTP endpoint. Change its fields only before the first call.
type Service struct {
	HTTP     http.Client
	MaxReply int64 // in bytes

	address *url.URL
	key     string
}

// New returns the service at an address, to which it adds the part of path that the address lacks.
// A key that is not empty is sent as a bearer token. limit bounds the time of a call, unless it is 0.
func New(address, path, key string, limit time.Duration) (*Service, error) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, fmt.Errorf("is not a web address; write it as http://host:port%s", path)
	}
	base := strings.TrimRight(u.Path, "/")
	if path != "" {
		shared := len(path)
		for !strings.HasSuffix(base, path[:shared]) {
			shared--
		}
		u.Path = base + path[shared:]
	}
	return &Service{http.Client{Timeout: limit}, 64 << 20, u, key}, nil
}

// A BadReply has a status other than 200, or a body that is not the expected JSON.
type BadReply struct {
	From   string
	Status int
	Body   []byte
}

func (r *BadReply) Error() string {
	if r.Status != http.StatusOK {
		return fmt.Sprintf("%s answers %d %s: %.200q", r.From, r.Status, http.StatusText(r.Status), r.Body)
	}
	return fmt.Sprintf("%s answers %.200q, which is not the JSON that is expected; check the address", r.From, r.Body)
}

// Post calls the service's own address.
func (s *Service) Post(ctx context.Context, request, reply any) error {
	return s.Call(ctx, http.MethodPost, "", request, reply)
}

// Call sends a request to a path below the service's address, and decodes the reply. It sends bytes as they are,
// [url.Values] as a form, nil as no body, and anything else as JSON. The JSON has no HTML escapes, since a server's
// grammar takes a schema's constants as they are written.
func (s *Service) Call(ctx context.Context, method, path string, request, reply any) (err error) {
	var body []byte
	contentType := "application/json"
	switch request := request.(type) {
	case nil:
	case []byte:
		body, contentType = request, "application/octet-stream"
	case url.Values:
		body, contentType = []byte(request.Encode()), "application/x-www-form-urlencoded"
	default:
		body, err = plainjson.Lines(request)
	}
	if err != nil {
		return err
	}
	r, err := http.NewRequestWithContext(ctx, method, s.address.String()+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	r.Header.Set("Content-Type", contentType)
	if s.key != "" {
		r.Header.Set("Authorization", "Bearer "+s.key)
	}
	response, err := s.HTTP.Do(r)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		failed.URL = s.String() + path
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch body, err = io.ReadAll(io.LimitReader(response.Body, s.MaxReply)); {
	case err != nil:
		return fmt.Errorf("the reply of %s broke off: %w", s, err)
	case response.StatusCode != http.StatusOK || json.Unmarshal(body, reply) != nil:
		return &BadReply{s.String() + path, response.StatusCode, body}
	}
	return nil
}

// String returns the address without its user and query, which may hold secrets.
func (s *Service) String() string { return s.address.Scheme + "://" + s.address.Host + s.address.Path }
