package server

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/valyala/fasthttp"

	"treepo/engine"
	"treepo/internal/rollout/episode"
	"treepo/internal/text"
	"treepo/sampling"
	"treepo/tree"
)

const (
	episodesPath = "/v1/episodes"
	episodePath  = episodesPath + "/{episode}"
)

type episodeRequest struct {
	modelField
	Seed *int64 `json:"seed" help:"seeds the episode's calls, which then ignore their own; random if unset"`
}

type episodeResponse struct {
	ID        string `json:"id"`
	Object    string `json:"object"`
	BaseURL   string `json:"base_url"`
	Seed      int64  `json:"seed"`
	ExpiresAt int64  `json:"expires_at"`
}

type closeRequest struct {
	modelField
	Reward *float64 `json:"reward" help:"what the episode has earned"`
}

type closedEpisode struct {
	ID             string  `json:"id"`
	Object         string  `json:"object"`
	Reward         float64 `json:"reward"`
	Seed           int64   `json:"seed"`
	WeightVersions []int64 `json:"weight_versions"` // that its calls were sampled from
	PromptTokenIDs []int32 `json:"prompt_token_ids"`
	tree.Tree
}

// cutEpisode returns the id in a path under an episode, and that path's route. Any other path is its own route.
func cutEpisode(path string) (id, route string) {
	under, ok := strings.CutPrefix(path, episodesPath+"/")
	if !ok {
		return "", path
	}
	id, rest, _ := strings.Cut(under, "/")
	return id, episodePath + "/" + rest
}

func episodeID(c *fasthttp.RequestCtx) string {
	id, _ := cutEpisode(string(c.Path()))
	return id
}

func noEpisode(id string) error {
	return &failure{
		status: fasthttp.StatusNotFound, code: "episode_not_found",
		message: fmt.Sprintf("the episode %.60q is unknown, closed or too old; POST %s for a new one",
			id, episodesPath),
	}
}

func (s *Server) openEpisode(c *fasthttp.RequestCtx) error {
	var r episodeRequest
	if c.Request.Header.ContentLength() > 0 || c.Request.Header.ContentLength() == chunked {
		if err := s.decode(c, &r, nil); err != nil {
			return err
		}
	}
	seed := valueOr(r.Seed, rand.Int64()>>10)
	id, expires, err := s.options.Episodes.Open(episode.Options{Seed: seed})
	if err != nil {
		return storeIsFull(c, err.Error()+"; close some with a reward, or raise --max-episodes")
	}
	base := fmt.Sprintf("http://%s%s/%s/v1", c.Host(), episodesPath, id)
	return writeJSON(c, episodeResponse{id, "episode", base, seed, expires.Unix()})
}

func storeIsFull(c *fasthttp.RequestCtx, message string) error {
	c.Response.Header.Set(fasthttp.HeaderRetryAfter, "1")
	return &failure{status: fasthttp.StatusTooManyRequests, code: "queue_full", message: message}
}

// chunked is fasthttp's length of a body that comes in chunks.
const chunked = -1

func (s *Server) closeEpisode(c *fasthttp.RequestCtx) error {
	var r closeRequest
	if err := s.decode(c, &r, nil); err != nil {
		return err
	}
	if r.Reward == nil {
		return sampling.Invalid("reward", "is missing; give a number")
	}
	id := episodeID(c)
	e := s.options.Episodes.Close(id)
	if e == nil {
		return noEpisode(id)
	}
	e.SetReward(*r.Reward)
	leaves, versions := e.Leaves(), []int64{}
	for _, leaf := range leaves {
		for _, call := range leaf.Chain() {
			versions = append(versions, call.WeightVersion)
		}
	}
	slices.Sort(versions)
	prompt, t, err := episode.Tree(leaves, s.engine.Spell)
	if err != nil {
		return &failure{status: fasthttp.StatusConflict, message: err.Error()}
	}
	t.Nodes = append([]tree.Node{}, t.Nodes...)
	return writeJSON(c, closedEpisode{
		id, "episode.tree", *r.Reward, e.Seed, slices.Compact(versions), append([]int32{}, prompt...), t,
	})
}

// A recording is a call of an episode that has begun.
type recording struct {
	episode *episode.Episode
	history episode.History
	call    *episode.Call
	prompt  []int32 // whole; the episode keeps only what the call adds
}

// newRecording returns nil outside an episode. Inside, it makes the prompt, and sets how the request samples.
func (s *Server) newRecording(c *fasthttp.RequestCtx, r *chatRequest) (*recording, error) {
	id := episodeID(c)
	if id == "" {
		return nil, nil
	}
	e := s.options.Episodes.Get(id)
	switch {
	case e == nil:
		return nil, noEpisode(id)
	case r.N != 1:
		return nil, sampling.Invalid("n", "is %d, but an episode records one answer to a call; use 1", r.N)
	case r.TruncatePromptTokens != nil:
		return nil, sampling.Invalid("truncate_prompt_tokens", "cannot be used in an episode; remove it")
	}
	rec := &recording{episode: e, call: new(episode.Call)}
	if err := s.setPrompt(rec, r); err != nil {
		return nil, err
	}
	rec.prompt = rec.call.TokenIDs()
	limit := cmp.Or(e.MaxTokens, s.engine.Info().MaxModelLen)
	room := limit - len(rec.prompt)
	if room < 1 {
		return nil, sampling.Invalid("prompt", "has %d tokens, and an episode's call may have %d with its response; "+
			"shorten it", len(rec.prompt), limit)
	}
	r.MaxTokens = new(min(valueOr(r.MaxTokens, room), room))
	if *r.MaxTokens < 1 {
		return nil, sampling.Invalid("max_tokens", "is %d, which leaves nothing to record; raise it", *r.MaxTokens)
	}
	seed, err := s.options.Episodes.Begin(e, rec.call)
	if errors.Is(err, episode.ErrNoMemory) {
		return nil, storeIsFull(c, fmt.Sprintf("%v, over %d MiB in all; close some with a reward",
			err, s.options.Episodes.MaxBytes>>20))
	} else if err != nil {
		return nil, sampling.Invalid("prompt", "%v", err)
	}
	if e.Sampling != nil {
		own := *e.Sampling
		own.Stop, own.IncludeStop, own.StructuredOutputs =
			slices.Concat(r.Stop, own.Stop), r.IncludeStop, r.StructuredOutputs
		r.Params = own
	}
	r.Seed, r.LogprobsMode = &seed, sampling.Tempered
	return rec, nil
}

// setPrompt extends the ids of the call whose reply the messages hold. If there is none, it renders them anew.
func (s *Server) setPrompt(rec *recording, r *chatRequest) error {
	plain, o, err := s.readChat(r.chatFields)
	if err != nil {
		return err
	}
	history, parent, before, after := rec.episode.Find(fmt.Sprintf("%q %q", o.Tools, o.Variables), plain)
	rec.history = history
	if parent != nil && o.AddGenerationPrompt {
		more, err := s.engine.EncodeContinuation(parent.Response[len(parent.Response)-1], before, after, o)
		if err == nil {
			rec.call.Parent, rec.call.Added = parent, more
			return nil
		} else if !errors.Is(err, text.ErrNotAppendable) {
			return sampling.Invalid("messages", "cannot be made into a prompt: %v", err)
		}
	}
	batch, err := s.encodeChat(r.chatFields, r.textFields)
	if err == nil {
		rec.call.Added = batch[0].ids
	}
	return err
}

// finish returns what records the call, once it has its answer.
func (rec *recording) finish(
	constraint *sampling.StructuredOutputs, reader *messageReader,
) func(engine.Answer, int64) {
	return func(a engine.Answer, weightVersion int64) {
		if len(a.Tokens) == 0 { // it was aborted at once
			return
		}
		call := rec.call
		for _, t := range a.Tokens {
			call.Response = append(call.Response, t.ID)
			call.Logprobs, call.Entropy = append(call.Logprobs, t.Logprob), append(call.Entropy, t.Entropy)
		}
		reply, _ := reader.begin(0).read(piece{Answer: a})
		call.Content, call.End, call.WeightVersion = reply.Content, a.FinishReason, weightVersion
		if rec.episode.Sampling != nil {
			call.Constraint = constraint
		}
		rec.episode.Record(call, rec.history, reply)
	}
}
