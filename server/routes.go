package server

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/valyala/fasthttp"

	"treepo/internal/data/runfolder"
	"treepo/internal/options"
)

type route struct {
	method string
	access access
	handle func(*fasthttp.RequestCtx) error

	// For the schema: what it does, and values of its types. Each may be nil.
	summary               string
	query, body, response any
}

const (
	modelPath = "/v1/models/" // and a name, which may hold slashes
	get       = fasthttp.MethodGet
	post      = fasthttp.MethodPost
)

// viewerRoutes are those that need no engine.
func (s *Server) viewerRoutes() map[string]route {
	return map[string]route{
		"/":             {get, public, servePage, "The web page", nil, nil, nil},
		pagePath:        {get, public, servePageFile, "A script or style of the web page", nil, nil, nil},
		"/openapi.json": {get, keyed, s.schema, "This schema", nil, nil, map[string]any{}},
		"/v1/runs":      {get, private, s.runs, "The training runs under --runs-dir", nil, nil, runList{}},
		"/v1/runs/metrics": {get, private, s.runMetrics, "A run's metrics, and the steps that have sample trees",
			&runQuery{}, nil, runfolder.History{}},
		"/v1/runs/trees": {get, private, s.runTrees, "A step's sample trees", &stepQuery{}, nil,
			[]runfolder.SampleTree{}},
		"/v1/runs/groups": {get, private, s.runGroups, "The groups of a step, or of a prompt", &groupsQuery{}, nil,
			[]runfolder.FoundGroup{}},
		"/v1/runs/config": {get, private, s.runConfig, "A run's config, by dotted key", &runField{}, nil,
			map[string]string{}},
	}
}

func (s *Server) engineRoutes() map[string]route {
	generate, weights := s.defaultGenerateFields(), defaultWeightsQuery()
	trees := &treeRequest{Params: s.defaultParams(), Options: s.options.Tree}
	routes := map[string]route{
		"/v1/responses": {post, keyed, s.responses, "An answer to a chat, as OpenAI's Responses API gives it", nil,
			&responsesRequest{Params: s.defaultParams()}, responseObject{}},
		"/inference/v1/generate": {post, keyed, s.generateTokens, "Token ids that follow token ids", nil,
			&tokensRequest{}, generateResponse{}},
		episodesPath: {post, keyed, s.openEpisode, "Open an episode, whose base URL records an agent's calls", nil,
			&episodeRequest{}, episodeResponse{}},
		episodePath + "/reward": {post, keyed, s.closeEpisode, "Close an episode, and get its tree", nil,
			&closeRequest{}, closedEpisode{}},
		"/v1/completions": {post, keyed, s.completions, "Answers to texts or token ids, and scores of prompts",
			nil, &completionRequest{generateFields: generate}, generateResponse{}},
		"/v1/chat/completions": {post, keyed, s.chat, "Answers to a chat", nil, &chatRequest{generateFields: generate},
			generateResponse{}},
		"/v1/tree_rollout": {post, keyed, s.treeRollout, "A tree of answers to each prompt", nil, trees,
			treeResponse{}},
		"/v1/models": {get, keyed, s.models, "The served model, in a list", nil, nil, modelList{}},
		modelPath:    {get, keyed, s.model, "The served model", nil, nil, modelCard{}},
		"/tokenize": {post, keyed, s.tokenize, "The ids of a text or a chat", nil, &tokenizeRequest{},
			tokenizeResponse{}},
		"/detokenize": {post, keyed, s.detokenize, "The text of ids", nil, &detokenizeRequest{},
			detokenizeResponse{}},
		"/tokenizer_info": {get, keyed, s.tokenizerInfo, "The tokenizer's config and chat template", nil, nil,
			map[string]any{}},
		"/server_info": {get, keyed, s.info, "The model's name, the device and the state", nil, nil,
			serverInfo{}},
		"/health":  {get, public, s.health, "200 while the engine runs", nil, nil, map[string]string{}},
		"/metrics": {get, keyed, s.metrics.serve, "Prometheus metrics", nil, nil, nil},

		"/v1/weights": {post, changing, s.setWeights, "Serve new weights: safetensors, or a folder's", &weights,
			&weightsRequest{}, weightsResponse{}},
		"/sleep":              {post, changing, s.sleep, "Free the device", &sleepQuery{}, nil, state{}},
		"/wake_up":            {post, changing, s.wake, "Take the device again", &wakeQuery{}, nil, state{}},
		"/pause":              {post, changing, s.pause, "Stop generating", &pauseQuery{}, nil, state{}},
		"/resume":             {post, changing, s.resume, "Go on generating", nil, nil, state{}},
		"/reset_prefix_cache": {post, changing, s.resetPrefixCache, "Empty the prefix cache", nil, nil, state{}},
		"/is_sleeping":        {get, keyed, s.state, "The state", nil, nil, state{}},
		"/is_paused":          {get, keyed, s.state, "The state", nil, nil, state{}},

		"/get_world_size": {get, keyed, s.worldSize, "The ranks that receive a broadcast", nil, nil, worldSize{}},
		"/init_weight_transfer_engine": {post, changing, s.initTransfer, "Join a trainer's NCCL group", nil,
			&initTransferRequest{}, state{}},
		"/shutdown_weight_transfer_engine": {post, changing, s.shutDownTransfer, "Leave it", nil, nil, state{}},
		"/start_weight_update": {post, changing, s.startUpdate, "Begin an update over NCCL", nil,
			&startUpdateRequest{IsCheckpointFormat: true}, state{}},
		"/update_weights": {post, changing, s.updateWeights, "Receive tensors over NCCL", nil,
			&updateWeightsRequest{}, state{}},
		"/finish_weight_update": {post, changing, s.finishUpdate, "Serve the tensors of that update", nil,
			&finishUpdateRequest{}, state{}},
	}
	for _, path := range []string{"/v1/chat/completions", "/v1/responses", "/v1/models"} {
		inEpisode := routes[path]
		inEpisode.summary = "As " + path + ", in an episode"
		routes[episodePath+path] = inEpisode
	}
	return routes
}

func (s *Server) handle(c *fasthttp.RequestCtx) {
	_, path := cutEpisode("/" + strings.Trim(string(c.Path()), "/"))
	if strings.HasPrefix(path, modelPath) {
		path = modelPath
	} else if strings.HasPrefix(path, pageFolder) {
		path = pagePath
	}
	c.Response.Header.Set(fasthttp.HeaderXContentTypeOptions, "nosniff")
	if err := guard(func() error { return s.dispatch(c, path) }); err != nil {
		discardBody(c)
		s.writeFailure(c, err)
	} else if c.IsGet() || c.IsHead() {
		discardBody(c) // or it would be read as the next request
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
		r.access = keyed
	}
	if err := s.admit(c, r.access); err != nil {
		return err
	} else if !ok {
		return s.noRoute(path)
	}
	if method := string(c.Method()); method != r.method && (r.method != get || !c.IsHead()) {
		c.Response.Header.Set(fasthttp.HeaderAllow, r.method)
		return &failure{
			status:  fasthttp.StatusMethodNotAllowed,
			message: fmt.Sprintf("%s does not take %s; use %s", path, method, r.method),
		}
	}
	return r.handle(c)
}

func (s *Server) noRoute(path string) error {
	paths := slices.DeleteFunc(slices.Sorted(maps.Keys(s.routes)), func(p string) bool { return p == modelPath })
	hint := "use one of " + strings.Join(paths, ", ")
	if near := options.Suggest(path, paths); near != "" {
		hint = "did you mean " + near + "?"
	}
	return &failure{status: fasthttp.StatusNotFound, message: fmt.Sprintf("there is no route %q; %s", path, hint)}
}
