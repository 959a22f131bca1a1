package server

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"treepo/internal/options"
)

// valid has a small request for each route that generates.
var valid = map[string]object{
	completionsPath: {"prompt": "hi", "max_tokens": 4, "seed": 1},
	chatPath:        {"messages": userSays("hi"), "max_tokens": 4, "seed": 1},
	treePath:        {"prompt": "hi", "max_tokens": 4, "seed": 1},
}

// fieldsOf has each field that a route declares.
var fieldsOf = map[string][]string{
	completionsPath: options.Of(new(completionRequest)).Names(),
	chatPath:        options.Of(new(chatRequest)).Names(),
	treePath:        options.Of(new(treeRequest)).Names(),
}

// refuses checks lines of the form "field value [value ...]", each a bad value as compact JSON.
func (s *site) refuses(path, lines string) {
	s.t.Helper()
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		words := strings.Fields(line)
		for _, value := range words[1:] {
			r := s.post(path, with(valid[path], object{words[0]: json.RawMessage(value)}))
			var body struct{ Error problem }
			check(s.t, json.Unmarshal([]byte(r.body), &body))
			p := body.Error
			if r.status != http.StatusBadRequest || p.Param != words[0] ||
				!strings.HasPrefix(p.Message, words[0]+" ") || p.Type != "invalid_request_error" {
				s.t.Errorf("%s with %s = %.40s gave %d %.200s", path, words[0], value, r.status, r.body)
			}
		}
	}
}

func TestBadValuesNameTheirField(t *testing.T) {
	s := start(t, setup{})
	for path := range valid {
		s.refuses(path, `
			temperature -1 "hot" 1e999
			top_p 0 1.5
			top_k -2 1.5
			min_p -0.1 2
			seed 1.5 1e30 "1"
			n 0 -1 1000000000 9223372036854775807
			max_tokens -2 1024 9223372036854775807
			min_tokens -1 5
			repetition_penalty 0
			presence_penalty 3
			frequency_penalty -3
			logit_bias {"1":101} {"259":1} {"-1":1} {"x":1} {"1":null} [1]
			allowed_token_ids [] [299] [null]
			stop "" [""] [1] [null]
			stop_token_ids [300] [1.5]
			bad_words [""]
			logprobs_mode "logits"
			truncate_prompt_tokens 0
			stream_options {"include_usage":true}
			temprature 1
			suffix "x"
			best_of 9
			use_beam_search true
			length_penalty 2
			response_format {"type":"yaml"}
			tools [{"type":"function"}]
			tool_choice "required"
			guided_regex "a+"
			structured_outputs {"regex":"("}
			no_stop_trim true
			chat_template "x"`)
	}
	long := `"` + strings.Repeat("a", 1025) + `"`
	prompts := `prompt 5 [-1] [259] [1,null] [1.5] [[1],2] [[[1]]] [null] [4294967297] ` + long
	s.refuses(completionsPath, prompts+`
		max_tokens -1
		logprobs -1 21 true
		prompt_logprobs -1 21
		messages []`)
	s.refuses(chatPath, `
		messages [] "hi" [null] [{"content":"x"}] [{"role":"user"}] [{"role":"user","content":5}]
		messages [{"role":"user","content":`+long+`}]
		messages [{"role":"user","content":[{"type":"image_url","image_url":{}}]}]
		max_completion_tokens -1 1024
		logprobs 1
		top_logprobs -1 2 21
		chat_template_kwargs []
		echo true
		prompt "hi"`)
	s.refuses(treePath, prompts+`
		max_width 0
		max_tokens 0
		fixed_step_width 0
		max_token_per_step 0
		max_depth 0
		random_first_div_min 2
		divergence_budget_control "by_infer_step_token_budget"
		divergence_policy "x"
		fallback_policy "x"
		answer_detector "x"
		force_answer_remaining_token 2
		entropy_top_k -1
		logprobs 5
		echo true
		continue_final_message true
		chat_template_kwargs {"a":1}`)
	for path, request := range valid {
		parse[object](t, s.post(path, request))
	}
}

func TestEveryFieldChecksItsType(t *testing.T) {
	s := start(t, setup{})
	for path, fields := range fieldsOf {
		for _, field := range fields {
			s.refuses(path, field+" [[true]]")
		}
	}
}

func TestConflictsNameAField(t *testing.T) {
	s := start(t, setup{})
	hi := userSays("hi")
	for _, c := range []struct {
		path    string
		request object
		param   string
	}{
		{completionsPath, object{}, "prompt"},
		{completionsPath, object{"prompt": "a", "stream": true, "stream_options": object{"usage": true}},
			"stream_options.usage"},
		{completionsPath, object{"prompt": []string{"a", "b", "c"}, "n": 1 << 16}, "prompt"},
		{treePath, object{"prompt": []string{"a", "b", "c"}, "n": 1 << 16}, "prompt"},
		{chatPath, object{}, "messages"},
		{chatPath, object{"messages": hi, "add_generation_prompt": true, "continue_final_message": true},
			"continue_final_message"},
		{treePath, object{}, "prompt"},
		{treePath, object{"prompt": "a", "messages": hi}, "prompt"},
		{treePath, object{"prompt": "a", "n": 2, "max_width": 3}, "n"},
		{treePath, object{"messages": userSays(strings.Repeat("a", 1024))}, "messages"},
		{"/tokenize", object{}, "prompt"},
		{"/detokenize", object{}, "tokens"},
		{"/detokenize", object{"tokens": []int{259}}, "tokens"},
	} {
		equal(t, c.path, refused(t, s.post(c.path, c.request), http.StatusBadRequest).Param, c.param)
	}
}

func TestNullsAndNeutralValuesChangeNothing(t *testing.T) {
	s := start(t, setup{})
	neutral := object{"user": "u", "request_id": "r", "priority": 1, "cache_salt": "s", "best_of": 1, "top_k": -1,
		"stop":         []string{},
		"no_stop_trim": false, "return_hidden_states": false, "separate_reasoning": true, "stream_reasoning": true,
		"response_format": object{"type": "text"}, "tools": []int{}, "length_penalty": 1.0, "model": servedName,
		"max_tokens": json.RawMessage("4.0")}
	for path, request := range valid {
		nulls := object{"suffix": nil, "guided_json": nil, "never_heard_of": nil}
		for _, field := range fieldsOf[path] {
			nulls[field] = nil
		}
		answer := func(request object) object {
			response := parse[object](t, s.post(path, request))
			delete(response, "id")
			delete(response, "created")
			return response
		}
		equal(t, path+" with nulls", answer(with(nulls, request)), answer(request))
		equal(t, path+" with neutral values", answer(with(request, neutral)), answer(request))
	}
}

func TestBadBodies(t *testing.T) {
	s := start(t, setup{options: func(o *Options) { o.MaxRequestSize = 1 << 20 }})
	for _, body := range []string{
		"null", "[]", `"hi"`, `{"prompt": "hi"`, `{"prompt": "hi"} {}`, "{\"prompt\": \"caf\xe9\"}", "prompt=hi",
	} {
		p := refused(t, s.post(completionsPath, body), http.StatusBadRequest)
		if !strings.HasPrefix(p.Message, "the body ") {
			t.Errorf("%q gave %q", body, p.Message)
		}
	}
	equal(t, "an empty body lacks", refused(t, s.post(completionsPath, ""), http.StatusBadRequest).Param, "prompt")
	padded := func(size int) string { return `{"prompt": "hi"}` + strings.Repeat(" ", size-16) }
	refused(t, s.post(completionsPath, padded(1<<20+1)), http.StatusRequestEntityTooLarge)
	parse[completion](t, s.post(completionsPath, padded(1<<20)))
	parse[completion](t, s.post(completionsPath, "\ufeff"+padded(16)))

	// A reader of unknown length is sent in chunks.
	chunked := func(size int) result {
		return s.read(s.client.Post(s.url+completionsPath, "",
			struct{ *strings.Reader }{strings.NewReader(padded(size))}))
	}
	refused(t, chunked(2<<20), http.StatusRequestEntityTooLarge)
	parse[completion](t, chunked(1<<20))
}

func TestAnotherModelIsNotFound(t *testing.T) {
	s := start(t, setup{})
	for path, request := range valid {
		equal(t, path, refused(t, s.post(path, with(request, object{"model": "other"})), http.StatusNotFound).Code,
			"model_not_found")
	}
	equal(t, "its card", refused(t, s.get("/v1/models/other"), http.StatusNotFound).Code, "model_not_found")
}

func TestEchoHidesNoCountOfAlternativesThatIsOutOfRange(t *testing.T) {
	s := start(t, setup{})
	for _, count := range []int{-1, 1 << 30} {
		for _, field := range []string{"logprobs", "prompt_logprobs"} {
			request := with(object{"prompt": "hi", "echo": true, "logprobs": 2, "n": 2}, object{field: count})
			equal(t, "the field", refused(t, s.post(completionsPath, request), http.StatusBadRequest).Param, field)
		}
	}
}
