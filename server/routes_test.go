package server

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"treepo/internal/testing/testmodel"
	"treepo/server/internal/viewer"
)

// chatIDs is what the tiny model's template makes of one message.
func chatIDs(text string) []int32 {
	start, end := []int32{testmodel.TurnStart}, []int32{testmodel.TurnEnd}
	return slices.Concat(start, ids("user\n"+text), end, ids("\n"), start, ids("assistant\n"))
}

type tokenized struct {
	Count       int
	MaxModelLen int `json:"max_model_len"`
	Tokens      []int32
	Strs        []string `json:"token_strs"`
}

func TestTokenize(t *testing.T) {
	s := start(t, setup{})
	tokenize := func(request object) tokenized { return parse[tokenized](t, s.post("/tokenize", request)) }
	equal(t, "a text", tokenize(object{"prompt": "a<|im_end|>", "return_token_strs": true}),
		tokenized{2, 1024, []int32{'a', testmodel.TurnEnd}, []string{"a", "<|im_end|>"}})
	equal(t, "no text", tokenize(object{"prompt": ""}), tokenized{0, 1024, []int32{}, nil})

	chat := chatIDs("a\n<b>")
	parts := []object{{
		"role": "user", "name": nil,
		"content": []object{{"type": "text", "text": "a"}, {"type": "text", "text": "<b>"}},
	}}
	equal(t, "a chat", tokenize(object{"messages": parts}).Tokens, chat)
	equal(t, "no new turn", tokenize(object{"messages": parts, "add_generation_prompt": false}).Tokens, chat[:13])
	equal(t, "an open turn", tokenize(object{"messages": parts, "continue_final_message": true}).Tokens, chat[:11])

	text := "héllo \"世界\"\x00<|im_end|>\u2028"
	back := parse[object](t, s.post("/detokenize", object{"tokens": tokenize(object{"prompt": text}).Tokens}))
	equal(t, "the round trip", back, object{"prompt": text})
}

func TestChatTemplateVariablesAndFaults(t *testing.T) {
	withTemplate := func(name, content string) *site {
		dir := testmodel.Write(t, testmodel.Spec{})
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		return start(t, setup{dir: dir})
	}
	s := withTemplate("chat_template.jinja", "{% if not mood %}{{ raise_exception('no mood') }}{% endif %}{{ mood }}")
	request := object{"messages": userSays("hi")}
	got := parse[tokenized](t,
		s.post("/tokenize", with(request, object{"chat_template_kwargs": object{"mood": "calm"}})))
	equal(t, "the prompt", got.Tokens, ids("calm"))
	for want, s := range map[string]*site{"no mood": s, "template": withTemplate("tokenizer_config.json", "{}")} {
		p := refused(t, s.post(chatPath, request), http.StatusBadRequest)
		if p.Param != "messages" || !strings.Contains(p.Message, want) {
			t.Errorf("got %+v; want a word about %q", p, want)
		}
	}
}

func TestWrongRouteOrMethod(t *testing.T) {
	s := start(t, setup{})
	p := refused(t, s.post("/v1/completion", valid[completionsPath]), http.StatusNotFound)
	if !strings.HasSuffix(p.Message, "/v1/completions?") {
		t.Errorf("the message is %q", p.Message)
	}
	r := s.get(completionsPath)
	refused(t, r, http.StatusMethodNotAllowed)
	equal(t, "Allow", r.header.Get("Allow"), "POST")
	parse[completion](t, s.post(completionsPath+"/?a=b", valid[completionsPath]))
	equal(t, "HEAD", s.read(s.open(t.Context(), http.MethodHead, "/health", "")).status, http.StatusOK)

	// A body that no route reads must not be taken for the connection's next request.
	for _, path := range []string{"/health", "/nowhere"} {
		s.read(s.open(t.Context(), http.MethodGet, path, strings.Repeat("x", 100_000)))
		parse[completion](t, s.post(completionsPath, valid[completionsPath]))
	}
}

func TestAPIKeyGuardsAllButHealthAndThePage(t *testing.T) {
	s := start(t, setup{options: func(o *Options) { o.APIKey = "open sesame" }})
	for _, header := range []string{
		"", "Bearer", "Bearer open", "Bearer open sesame!", "Basic open sesame", "open sesame",
	} {
		s.header.Set("Authorization", header)
		for path, route := range s.server.routes {
			r := s.read(s.open(t.Context(), route.Method, strings.Replace(path, "{file}", "main.js", 1), valid[path]))
			if path == "/health" || path == "/" || path == viewer.FilePath {
				equal(t, path, r.status, http.StatusOK)
			} else {
				equal(t, path, refused(t, r, http.StatusUnauthorized).Code, "invalid_api_key")
			}
		}
	}
	equal(t, "steps", s.engine.Stats().Steps, 0)
	s.header.Set("Authorization", "bearer open sesame")
	s.complete(valid[completionsPath])

	open := start(t, setup{})
	open.header.Set("Authorization", "Bearer ") // as lm-evaluation-harness sends it
	open.complete(valid[completionsPath])
}

// metrics returns each series by its name and labels, less the model's.
func (s *site) metrics() map[string]float64 {
	s.t.Helper()
	series := map[string]float64{}
	label := `model_name="` + servedName + `"`
	tidy := strings.NewReplacer("{"+label+"}", "", label+",", "", ","+label, "")
	for line := range strings.Lines(s.get("/metrics").body) {
		if strings.Contains(line, label) {
			name, text, _ := strings.Cut(strings.TrimSpace(tidy.Replace(line)), " ")
			value, err := strconv.ParseFloat(text, 64)
			check(s.t, err)
			series[name] = value
		}
	}
	return series
}

func TestMetricsCountTheWork(t *testing.T) {
	s := start(t, setup{})
	prompt := strings.Repeat("a", 100)
	s.complete(object{"prompt": prompt, "n": 2, "max_tokens": 5, "ignore_eos": true})
	s.joined(object{"prompt": prompt, "logit_bias": object{"258": 100}})
	tree := s.grow(with(smallTree, object{"ignore_eos": true})).Usage
	s.post(completionsPath, "{}")
	s.get("/nowhere")
	eventually(t, "the engine is idle", s.idle)

	got, stats := s.metrics(), s.engine.Stats()
	for name, want := range map[string]int{
		"vllm:num_requests_running":                                         0,
		"vllm:num_requests_waiting":                                         0,
		"vllm:kv_cache_usage_perc":                                          0,
		"vllm:prompt_tokens_total":                                          200 + tree.Prompt,
		"vllm:generation_tokens_total":                                      11 + tree.Completion,
		"vllm:prefix_cache_queries_total":                                   int(stats.CacheQueries),
		"vllm:prefix_cache_hits_total":                                      max(1, int(stats.CacheHits)),
		"vllm:num_preemptions_total":                                        0,
		`vllm:request_success_total{finished_reason="length"}`:              2 + 6,
		`vllm:request_success_total{finished_reason="stop"}`:                1,
		"vllm:request_queue_time_seconds_count":                             3,
		"vllm:time_to_first_token_seconds_count":                            3,
		"vllm:inter_token_latency_seconds_count":                            4 + 14,
		"vllm:e2e_request_latency_seconds_count":                            3,
		"treepo:tree_trajectory_tokens_total":                               6 * 15,
		"treepo:tree_saved_tokens_total":                                    6*15 - tree.Completion,
		`treepo:tree_trajectories_total{finish_reason="length"}`:            6,
		`treepo:tree_trajectories_total{finish_reason="answer"}`:            0,
		`treepo:http_responses_total{route="/v1/completions",status="200"}`: 2,
		`treepo:http_responses_total{route="/v1/completions",status="400"}`: 1,
		`treepo:http_responses_total{route="unknown",status="404"}`:         1,
		"treepo:requests_aborted_total":                                     0,
	} {
		if value, ok := got[name]; !ok || value != float64(want) {
			t.Errorf("%s is %v (present: %v); want %d", name, value, ok, want)
		}
	}
}
