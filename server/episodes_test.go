package server

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"treepo/internal/rollout/episode"
)

// openEpisode returns the path under which its routes lie.
func (s *site) openEpisode(seed int) string {
	s.t.Helper()
	opened := parse[episodeResponse](s.t, s.post(episodesPath, object{"seed": seed}))
	return strings.TrimSuffix(strings.TrimPrefix(opened.BaseURL, s.url), "/v1")
}

func TestAnEpisodeExtendsTheSampledIDsAndBranchesWhereAHistoryDiffers(t *testing.T) {
	s := start(t, setup{})
	play := func() (closedEpisode, [][]int32) {
		path, seen := s.openEpisode(7), [][]int32(nil)
		ask := func(messages ...object) wireMessage {
			r := parse[chatResult](t, s.post(path+chatPath, with(withTools, object{
				"messages": messages, "return_token_ids": true, "seed": nil, "max_tokens": 150,
			})))
			seen = append(seen, slices.Concat(r.PromptTokenIDs, r.Choices[0].TokenIDs))
			return r.Choices[0].Message
		}
		user := userSays("go")[0]
		call := ask(user).Calls[0].Function
		sentBack := object{"role": assistant, "tool_calls": []object{{"id": "other", "function": object{
			"name": call.Name, "arguments": strings.Join(strings.Fields(call.Arguments), ""),
		}}}}
		ask(user, sentBack, object{"role": "tool", "content": "A"})
		ask(user, sentBack, object{"role": "tool", "content": "BB"})
		ask(user, object{"role": assistant, "content": "never said"}, userSays(strings.Repeat("x", 99))[0])
		closed := parse[closedEpisode](t, s.post(path+"/reward", object{"reward": 0.5}))
		equal(t, "once closed", refused(t, s.post(path+chatPath, withTools), 404).Code, "episode_not_found")
		closed.ID = ""
		return closed, seen
	}
	got, seen := play()
	equal(t, "trajectories", len(got.Trajectories), 3)
	first := len(seen[0]) - len(got.PromptTokenIDs)
	for _, trajectory := range got.Trajectories {
		whole := slices.Concat(got.PromptTokenIDs, trajectory.TokenIDs)
		i := slices.IndexFunc(seen, func(ids []int32) bool { return slices.Equal(ids, whole) })
		runs := fmt.Sprint(slices.Compact(slices.Clone(trajectory.ResponseMask)))
		if i == 3 {
			equal(t, "the mask of the history that was never sampled", runs, "[0 1]")
			continue
		}
		equal(t, "the first turn", whole[:len(seen[0])], seen[0])
		equal(t, "the mask", []any{i > 0, runs, slices.Index(trajectory.ResponseMask, 0)},
			[]any{true, "[1 0 1]", first})
	}
	again, _ := play()
	equal(t, "the same seed", again, got)
}

func TestOnlyWhiteSpaceAroundAReplyIsExcused(t *testing.T) {
	s := start(t, setup{})
	for name, c := range map[string]struct {
		example, question, around string
		trajectories              int
	}{
		"the reply is padded":       {"y", "x = 1", " ", 1},
		"a user's text is indented": {"y", "    x = 1", "", 2},
		"an example is indented":    {"    y", "x = 1", "", 2},
	} {
		path := s.openEpisode(7)
		chat := func(example, question string) []object {
			return []object{userSays("a")[0], {"role": assistant, "content": example}, userSays(question)[0]}
		}
		first := parse[chatResult](t, s.post(path+chatPath, object{"messages": chat("y", "x = 1"), "max_tokens": 3}))
		reply := object{"role": assistant, "content": c.around + *first.Choices[0].Message.Content + c.around}
		messages := append(chat(c.example, c.question), reply, userSays("so?")[0])
		parse[chatResult](t, s.post(path+chatPath, object{"messages": messages, "max_tokens": 3}))
		closed := parse[closedEpisode](t, s.post(path+"/reward", object{"reward": 0}))
		equal(t, name, len(closed.Trajectories), c.trajectories)
	}
}

func TestOpenEpisodesHoldOnlyWhatTheirCallsAddUpToALimit(t *testing.T) {
	s := start(t, setup{episodes: func(store *episode.Store) {
		store.MaxBytes = 10_000 // ten calls that each kept the prompt of 200 tokens would pass that
	}})
	path, messages := s.openEpisode(0), userSays(strings.Repeat("x", 200))
	for range 10 {
		r := parse[chatResult](t, s.post(path+chatPath, object{"messages": messages, "max_tokens": 1}))
		messages = append(messages, object{"role": assistant, "content": r.Choices[0].Message.Content}, userSays("")[0])
	}
	other, request := s.openEpisode(0), object{"messages": messages, "max_tokens": 1}
	equal(t, "past the limit", refused(t, s.post(other+chatPath, request), 429).Code, "queue_full")
	equal(t, "paths", len(parse[closedEpisode](t, s.post(path+"/reward", object{"reward": 0})).Trajectories), 1)
	parse[chatResult](t, s.post(other+chatPath, request))
}

func TestEpisodesAreLimitedAndNeedTheKey(t *testing.T) {
	s := start(t, setup{options: func(o *Options) { o.MaxEpisodes, o.APIKey = 1, "k" }})
	refused(t, s.post(episodesPath, object{}), 401)
	s.header.Set("Authorization", "Bearer k")
	path := s.openEpisode(0)
	refused(t, s.post(episodesPath, object{}), 429)
	equal(t, "n", refused(t, s.post(path+chatPath, with(withTools, object{"n": 2})), 400).Param, "n")
	equal(t, "no reward", refused(t, s.post(path+"/reward", object{}), 400).Param, "reward")
	s.header.Del("Authorization")
	refused(t, s.post(path+chatPath, withTools), 401)
	s.header.Set("Authorization", "Bearer k")
	equal(t, "an empty tree", len(parse[closedEpisode](t, s.post(path+"/reward", object{"reward": 1})).Nodes), 0)
	s.openEpisode(0)

	old := start(t, setup{episodes: func(store *episode.Store) { store.MaxOpen, store.MaxAge = 1, -time.Hour }})
	old.openEpisode(0)
	refused(t, old.post(old.openEpisode(0)+chatPath, withTools), 404)
}

func TestResponsesGiveAChatsCall(t *testing.T) {
	s := start(t, setup{})
	flat := func(name string) object { return object{"type": "function", "name": name, "parameters": smallSchema} }
	request := object{
		"input": "go", "tools": []object{flat("f"), flat("g")}, "tool_choice": "required", "seed": 1,
		"parallel_tool_calls": false, "include": []string{}, "max_output_tokens": 300,
	}
	whole := parse[responseObject](t, s.post("/v1/responses", request))
	if call := whole.Output[0]; whole.Status != completed || !smallValue.MatchString(*call.Arguments) {
		t.Fatalf("got %+v", call)
	}
	stream := events[struct {
		Type     string
		Response responseObject
	}](t, s.post("/v1/responses", with(request, object{"stream": true})))
	last := stream[len(stream)-1]
	equal(t, "the stream's end", []any{last.Type, last.Response.Output}, []any{"response.completed", whole.Output})

	cut := parse[responseObject](t, s.post("/v1/responses", with(request, object{"max_output_tokens": 3})))
	equal(t, "a cut one", []any{cut.Status, cut.Output[0].Content[0].Text}, []any{"incomplete", "<to"})
	for field, value := range (object{
		"previous_response_id": "a", "input": []object{{"role": "user", "content": []object{{"type": "input_image"}}}},
	}) {
		equal(t, "param", refused(t, s.post("/v1/responses", with(request, object{field: value})), 400).Param, field)
	}
}
