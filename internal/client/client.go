// Package client calls a treepo server over HTTP, for the commands and the trainer.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"treepo/engine"
	"treepo/sampling"
	"treepo/tree"
)

// KeyVariable holds the API key when no option does, which keeps it out of the process list.
const KeyVariable = "TREEPO_API_KEY"

// A Client calls one server.
type Client struct {
	base *url.URL
	key  string
	http http.Client
}

// New returns a client for the server at address, which may end in /v1 as OpenAI's clients want it.
func New(address, key string, transport *http.Transport) (*Client, error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	base, err := url.Parse(strings.TrimSuffix(strings.TrimRight(address, "/"), "/v1"))
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, sampling.Invalid("url", "is %q; use one such as http://127.0.0.1:8000", address)
	}
	return &Client{base, key, http.Client{Transport: transport}}, nil
}

// String names the server, without any password.
func (c *Client) String() string { return c.base.Redacted() }

// Close frees the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// A Refusal is a server's error object.
type Refusal struct {
	Message string `json:"message"`
	Param   string `json:"param"`
	Status  int    `json:"-"`
}

func (r *Refusal) Error() string { return r.Message }

// Mistake reports whether the request was at fault, so that sending it again will not help.
func (r *Refusal) Mistake() bool {
	return r.Status < http.StatusInternalServerError && r.Status != http.StatusConflict &&
		r.Status != http.StatusTooManyRequests
}

// Post sends a request as JSON.
func (c *Client) Post(ctx context.Context, path string, request, response any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return c.Call(ctx, http.MethodPost, path, body, response)
}

// Call sends a body as it is.
func (c *Client) Call(ctx context.Context, method, path string, body []byte, response any) error {
	r, err := http.NewRequestWithContext(ctx, method, c.base.String()+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	if !strings.HasPrefix(path, "/v1/weights") {
		r.Header.Set("Content-Type", "application/json")
	}
	if c.key != "" {
		r.Header.Set("Authorization", "Bearer "+c.key)
	}
	answer, err := c.http.Do(r)
	if err == nil {
		defer answer.Body.Close()
		body, err = io.ReadAll(answer.Body)
	}
	if err != nil {
		return fmt.Errorf("%w; check that \"treepo serve\" is running there", err)
	}
	var failed struct {
		Error *Refusal `json:"error"`
	}
	switch status := answer.StatusCode; {
	case status == http.StatusOK && json.Unmarshal(body, response) == nil:
		return nil
	case status == http.StatusUnauthorized:
		return &Refusal{
			Message: "the server's API key is missing or wrong; give it as --api-key or " + KeyVariable, Status: status,
		}
	case json.Unmarshal(body, &failed) != nil || failed.Error == nil:
		return fmt.Errorf("%s answered %s with %.80q; check that it is a treepo server",
			r.URL.Redacted(), answer.Status, body)
	}
	failed.Error.Status = answer.StatusCode
	return failed.Error
}

// Rollout grows the tree of a request's one prompt, and names the weights that it came from. It sends every
// option, so that the server's own defaults play no part.
func (c *Client) Rollout(
	ctx context.Context, r engine.RolloutRequest,
) (_ engine.Rollout, weightVersion int64, _ error) {
	request := struct {
		Prompt       []int32 `json:"prompt"`
		SumPiSquared bool    `json:"return_sum_pi_squared"`
		tree.Options
		sampling.Params
		PauseAfter int            `json:"pause_after,omitempty"`
		Resume     []tree.Partial `json:"resume,omitempty"`
	}{r.Prompts[0], r.SumPiSquared, r.Tree, r.Sampling, r.PauseAfter, r.Resume}
	if request.LogprobsMode == "" {
		request.LogprobsMode = sampling.Tempered
	}
	var response struct {
		Trees         []engine.Rollout `json:"trees"`
		WeightVersion int64            `json:"weight_version"`
	}
	if err := c.Post(ctx, "/v1/tree_rollout", request, &response); err != nil {
		return engine.Rollout{}, 0, err
	}
	if len(response.Trees) != 1 {
		return engine.Rollout{}, 0, fmt.Errorf("%v sent %d trees for one prompt; check that it is a treepo server",
			c, len(response.Trees))
	}
	return response.Trees[0], response.WeightVersion, nil
}
