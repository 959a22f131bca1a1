// Package webcall posts to a service that answers in JSON.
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
)

const maxReply = 64 << 20

// A Service is one address.
type Service struct {
	address *url.URL
	key     string
	client  *http.Client
}

// New returns the service at an address, to which it adds the part of path that the address lacks.
// A key that is not empty is sent as a bearer token.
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
	return &Service{u, key, &http.Client{Timeout: limit}}, nil
}

// Post sends [url.Values] as a form, and anything else as JSON, and decodes the reply.
func (s *Service) Post(ctx context.Context, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	kind := "application/json"
	if form, ok := request.(url.Values); ok {
		body, kind = []byte(form.Encode()), "application/x-www-form-urlencoded"
	}
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, s.address.String(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	r.Header.Set("Content-Type", kind)
	if s.key != "" {
		r.Header.Set("Authorization", "Bearer "+s.key)
	}
	response, err := s.client.Do(r)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		failed.URL = s.String()
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch body, err = io.ReadAll(io.LimitReader(response.Body, maxReply)); {
	case err != nil:
		return fmt.Errorf("the reply of %s broke off: %w", s, err)
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("%s answers %s: %.200q", s, response.Status, body)
	case json.Unmarshal(body, reply) != nil:
		return fmt.Errorf("%s answers %.200q, which is not the JSON that is expected; check the address", s, body)
	}
	return nil
}

// String leaves out the user and the arguments, where keys go.
func (s *Service) String() string { return s.address.Scheme + "://" + s.address.Host + s.address.Path }
