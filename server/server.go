// Package server puts an engine behind HTTP: OpenAI's completions and chat with
// vLLM's extra fields, tree rollouts, the tokenizer, health and metrics.
//
// It translates and nothing more. What a request may ask of the model is the
// engine's decision, and the caller opens and closes the engine.
package server

import (
	"context"
	"io"
	"log"
	"math"
	"net"
	"time"

	"github.com/valyala/fasthttp"

	"treepo/engine"
	"treepo/sampling"
	"treepo/trainer/reward"
	"treepo/tree"
)

// Options say how to serve. Start from [DefaultOptions]. The tags name and
// describe the flag and the YAML key.
type Options struct {
	ServedModelName string                `json:"served_model_name" help:"the model's name in requests and metrics; the value of --model if unset"`
	APIKey          string                `json:"api_key" help:"require this bearer token on every route but /health"`
	LogprobsMode    sampling.LogprobsMode `json:"logprobs_mode" help:"for requests that name none: raw, tempered or processed; if unset, raw for completions and tempered for trees"`
	MaxRequestSize  engine.Bytes          `json:"max_request_size" help:"largest request body"`
	AllowCodeReward bool                  `json:"allow_code_reward" help:"let a request have generated code run, in the sandbox"`

	// Tree holds the defaults of /v1/tree_rollout.
	Tree tree.Options `json:"-"`
	// Rewards tunes those that a request may ask for.
	Rewards reward.Options `json:"-"`
	// Log gets the faults that are not a client's. Nil is silent.
	Log io.Writer `json:"-"`
}

// DefaultOptions returns the options of a server that asks for no key.
func DefaultOptions() Options {
	return Options{MaxRequestSize: 64 << 20, Tree: tree.DefaultOptions(), Rewards: reward.DefaultOptions()}
}

// Validate returns a [*sampling.FieldError] for an option that no model could
// serve. [New] calls it; a caller may too, before it waits for a model to load.
func (o Options) Validate() error {
	if o.MaxRequestSize < 1 {
		return sampling.Invalid("max_request_size", "is %d; use a size such as 64MiB", o.MaxRequestSize)
	}
	if _, err := o.LogprobsMode.Resolve(sampling.Raw); err != nil {
		return err
	}
	if _, err := reward.New(o.Rewards); err != nil {
		return sampling.Invalid("rewards", "are set wrongly: %v", err)
	}
	_, err := o.Tree.Resolve(math.MaxInt, 1)
	return err
}

// A Server answers HTTP requests from one engine.
type Server struct {
	engine  *engine.Engine
	scorer  *reward.Scorer
	options Options
	started time.Time
	log     *log.Logger
	metrics *metrics
	routes  map[string]route
	http    *fasthttp.Server

	// life is the parent of every request's context. Shutdown ends it.
	life context.Context
	end  context.CancelCauseFunc
}

// New returns a server for e. An error is a [*sampling.FieldError] about o.
func New(e *engine.Engine, o Options) (*Server, error) {
	if err := o.Validate(); err != nil {
		return nil, err
	}
	// Defaults that fail on the shortest prompt would fail on every one.
	shortest := engine.RolloutRequest{Prompts: [][]int32{{0}}, Tree: o.Tree, Sampling: sampling.DefaultParams()}
	if err := e.CheckRollout(shortest); err != nil {
		return nil, err
	}
	if o.ServedModelName == "" {
		o.ServedModelName = e.Info().Architecture
	}
	if o.Log == nil {
		o.Log = io.Discard
	}
	s := &Server{engine: e, options: o, started: time.Now(), log: log.New(o.Log, "", log.LstdFlags)}
	s.scorer, _ = reward.New(o.Rewards) // Validate has tried it
	s.life, s.end = context.WithCancelCause(context.Background())
	s.metrics = newMetrics(e, o.ServedModelName)
	s.routes = s.routeTable()
	s.http = &fasthttp.Server{
		Handler:      s.handle,
		ErrorHandler: s.rejectMalformed,
		// What fasthttp would log is a client's doing, and that client has been told.
		Logger:                       log.New(io.Discard, "", 0),
		ReadBufferSize:               16 << 10,
		ReadTimeout:                  5 * time.Minute,
		IdleTimeout:                  time.Hour,
		StreamRequestBody:            true, // so that the key and the size are checked first
		DisablePreParseMultipartForm: true,
		NoDefaultServerHeader:        true,
		CloseOnShutdown:              true,
	}
	return s, nil
}

// Serve answers the connections of l, and closes it. It returns nil once
// [Server.Shutdown] has begun.
func (s *Server) Serve(l net.Listener) error {
	defer l.Close()
	// fasthttp's own shutdown misses a listener that it has not been given yet.
	defer context.AfterFunc(s.life, func() { l.Close() })()
	return s.http.Serve(l)
}

// Shutdown takes no more connections and waits for the running requests. If ctx
// ends first, it fails them with a 503 or an error event, and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	cut := func() {
		s.end(&failure{status: fasthttp.StatusServiceUnavailable, message: "the server is shutting down; send the request again"})
	}
	defer s.scorer.Close()
	defer cut()
	// fasthttp waits in its first shutdown only, so that one must last until the failures are sent.
	farewell, leave := context.WithCancel(context.Background())
	defer leave()
	inTime := context.AfterFunc(ctx, func() {
		cut()
		time.AfterFunc(time.Second, leave) // a client that does not read is left behind
	})
	err := s.http.ShutdownWithContext(farewell)
	if !inTime() {
		return ctx.Err()
	}
	return err
}
