package server

import (
	"maps"
	"slices"
	"strings"

	"github.com/valyala/fasthttp"

	"treepo/internal/options"
	"treepo/server/internal/httpx"
	"treepo/server/internal/viewer"
)

const (
	modelPath = "/v1/models/" // followed by the model's name, which may hold slashes

	public, keyed, changing = httpx.Public, httpx.Keyed, httpx.Changing
)

func (s *Server) engineRoutes() map[string]httpx.Route {
	get, post := httpx.Get, httpx.Post
	generate, weights := s.defaultGenerateFields(), defaultWeightsQuery()
	trees := &treeRequest{Params: s.defaultParams(), Options: s.options.Tree}
	routes := map[string]httpx.Route{
		"/v1/responses": post(keyed, s.responses, "An answer to a chat, as OpenAI's Responses API gives it", nil,
			&responsesRequest{Params: s.defaultParams()}, responseObject{}),
		"/inference/v1/generate": post(keyed, s.generateTokens, "Token ids that follow token ids", nil,
			&tokensRequest{}, generateResponse{}),
		episodesPath: post(keyed, s.openEpisode, "Open an episode, whose base URL records an agent's calls", nil,
			&episodeRequest{}, episodeResponse{}),
		episodePath + "/reward": post(keyed, s.closeEpisode, "Close an episode, and get its tree", nil,
			&closeRequest{}, closedEpisode{}),
		"/v1/completions": post(keyed, s.completions, "Answers to texts or token ids, and scores of prompts",
			nil, &completionRequest{generateFields: generate}, generateResponse{}),
		"/v1/chat/completions": post(keyed, s.chat, "Answers to a chat", nil, &chatRequest{generateFields: generate},
			generateResponse{}),
		"/v1/tree_rollout": post(keyed, s.treeRollout, "A tree of answers to each prompt", nil, trees,
			treeResponse{}),
		"/v1/models": get(keyed, s.models, "The served model, in a list", nil, modelList{}),
		modelPath:    get(keyed, s.model, "The served model", nil, modelCard{}),
		"/tokenize": post(keyed, s.tokenize, "The ids of a text or a chat", nil, &tokenizeRequest{},
			tokenizeResponse{}),
		"/detokenize": post(keyed, s.detokenize, "The text of ids", nil, &detokenizeRequest{},
			detokenizeResponse{}),
		"/tokenizer_info": get(keyed, s.tokenizerInfo, "The tokenizer's config and chat template", nil,
			map[string]any{}),
		"/server_info": get(keyed, s.info, "The model's name, the device and the state", nil,
			serverInfo{}),
		"/health":  get(public, s.health, "200 while the engine runs", nil, map[string]string{}),
		"/metrics": get(keyed, s.metrics.serve, "Prometheus metrics", nil, nil),

		"/v1/weights": post(changing, s.setWeights, "Serve new weights: safetensors, or a folder's", &weights,
			&weightsRequest{}, weightsResponse{}),
		"/sleep":              post(changing, s.sleep, "Free the device", &sleepQuery{}, nil, state{}),
		"/wake_up":            post(changing, s.wake, "Take the device again", &wakeQuery{}, nil, state{}),
		"/pause":              post(changing, s.pause, "Stop generating", &pauseQuery{}, nil, state{}),
		"/resume":             post(changing, s.resume, "Go on generating", nil, nil, state{}),
		"/reset_prefix_cache": post(changing, s.resetPrefixCache, "Empty the prefix cache", nil, nil, state{}),
		"/is_sleeping":        get(keyed, s.state, "The state", nil, state{}),
		"/is_paused":          get(keyed, s.state, "The state", nil, state{}),

		"/get_world_size": get(keyed, s.worldSize, "The ranks that receive a broadcast", nil, worldSize{}),
		"/init_weight_transfer_engine": post(changing, s.initTransfer, "Join a trainer's NCCL group", nil,
			&initTransferRequest{}, state{}),
		"/shutdown_weight_transfer_engine": post(changing, s.shutDownTransfer, "Leave it", nil, nil, state{}),
		"/start_weight_update": post(changing, s.startUpdate, "Begin an update over NCCL", nil,
			&startUpdateRequest{IsCheckpointFormat: true}, state{}),
		"/update_weights": post(changing, s.updateWeights, "Receive tensors over NCCL", nil,
			&updateWeightsRequest{}, state{}),
		"/finish_weight_update": post(changing, s.finishUpdate, "Serve the tensors of that update", nil,
			&finishUpdateRequest{}, state{}),
	}
	for _, path := range []string{"/v1/chat/completions", "/v1/responses", "/v1/models"} {
		inEpisode := routes[path]
		inEpisode.Summary = "As " + path + ", in an episode"
		routes[episodePath+path] = inEpisode
	}
	return routes
}

func (s *Server) handle(c *fasthttp.RequestCtx) {
	_, path := cutEpisode("/" + strings.Trim(string(c.Path()), "/"))
	if strings.HasPrefix(path, modelPath) {
		path = modelPath
	} else if strings.HasPrefix(path, viewer.Folder) {
		path = viewer.FilePath
	}
	c.Response.Header.Set(fasthttp.HeaderXContentTypeOptions, "nosniff")
	if err := guard(func() error { return s.dispatch(c, path) }); err != nil {
		httpx.DiscardBody(c)
		s.writeFailure(c, err)
	} else if c.IsGet() || c.IsHead() {
		httpx.DiscardBody(c) // or it would be read as the next request
	}
	if _, ok := s.routes[path]; !ok {
		path = "unknown" // a client must not be able to add label values
	}
	if s.metrics != nil {
		s.metrics.countResponse(path, c.Response.StatusCode())
	}
}

func (s *Server) dispatch(c *fasthttp.RequestCtx, path string) error {
	r, ok := s.routes[path]
	if !ok {
		r.Access = keyed
	}
	if err := s.gate.Admit(c, r.Access); err != nil {
		return err
	} else if !ok {
		return s.noRoute(path)
	}
	if method := string(c.Method()); method != r.Method && (r.Method != fasthttp.MethodGet || !c.IsHead()) {
		c.Response.Header.Set(fasthttp.HeaderAllow, r.Method)
		return httpx.Errorf(fasthttp.StatusMethodNotAllowed, "%s does not take %s; use %s", path, method, r.Method)
	}
	return r.Handle(c)
}

// A request is the body of a POST. Any may name the model.
type request interface{ modelName() string }

// decode reads the body into r, which holds the defaults. other decides on the fields that r lacks.
func (s *Server) decode(c *fasthttp.RequestCtx, r request, other options.Other) error {
	body, err := s.bodies.Read(c)
	if err != nil {
		return err
	}
	return s.decodeBody(body, r, other)
}

func (s *Server) decodeBody(body []byte, r request, other options.Other) error {
	if err := httpx.DecodeJSON(body, r, other); err != nil {
		return err
	}
	return s.checkModel(r.modelName())
}

// decodeOptional is decode for a route whose body may be empty.
func (s *Server) decodeOptional(c *fasthttp.RequestCtx, r request) error {
	const chunked = -1
	if length := c.Request.Header.ContentLength(); length > 0 || length == chunked {
		return s.decode(c, r, nil)
	}
	return nil
}

func (s *Server) noRoute(path string) error {
	paths := slices.DeleteFunc(slices.Sorted(maps.Keys(s.routes)), func(p string) bool { return p == modelPath })
	hint := "use one of " + strings.Join(paths, ", ")
	if near := options.Suggest(path, paths); near != "" {
		hint = "did you mean " + near + "?"
	}
	return httpx.Errorf(fasthttp.StatusNotFound, "there is no route %q; %s", path, hint)
}
