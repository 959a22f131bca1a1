package server

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"treepo/internal/model/safetensors"
	"treepo/internal/testing/testmodel"
)

const weightsPath = "/v1/weights"

// probe has a prompt of several pages, which a stale cache would hold.
var probe = object{
	"prompt": strings.Repeat("abcde", 40), "max_tokens": 8, "seed": 1, "logprobs": 0, "ignore_eos": true,
	"return_token_ids": true,
}

type tensors map[string]safetensors.Entry

func tensorsIn(t *testing.T, dir string) tensors {
	t.Helper()
	checkpoint, err := safetensors.OpenFolder(dir)
	check(t, err)
	defer checkpoint.Close()
	all := tensors{}
	for name, tensor := range checkpoint.Tensors {
		values := make([]float32, (tensor.Offsets[1]-tensor.Offsets[0])/4)
		check(t, new(safetensors.Reader).Read(values, tensor, 0))
		all.set(name, values, tensor.Shape...)
	}
	return all
}

func (all tensors) set(name string, values []float32, shape ...int) tensors {
	all[name] = safetensors.Entry{Name: name, Shape: shape, Values: func() []float32 { return values }}
	return all
}

// where returns the tensors whose names have a text, or lack it.
func (all tensors) where(text string, has bool) tensors {
	some := maps.Clone(all)
	maps.DeleteFunc(some, func(name string, _ safetensors.Entry) bool { return strings.Contains(name, text) != has })
	return some
}

func (all tensors) file() string {
	var file bytes.Buffer
	_ = safetensors.Write(&file, slices.SortedFunc(maps.Values(all), func(a, b safetensors.Entry) int {
		return cmp.Compare(a.Name, b.Name)
	}))
	return file.String()
}

// adapter returns a LoRA of a rank on the first layer's queries.
func adapter(rank int, value float32) tensors {
	const module = "base_model.model.model.layers.0.self_attn.q_proj.lora_"
	fill := func(n int) (values []float32) {
		for i := range n {
			values = append(values, value*float32(i%7-3))
		}
		return values
	}
	return tensors{}.set(module+"A.weight", fill(rank*48), rank, 48).set(module+"B.weight", fill(64*rank), 64, rank)
}

func (s *site) push(query, body string) int64 {
	s.t.Helper()
	return parse[weightsResponse](s.t, s.post(weightsPath+query, body)).WeightVersion
}

// serves fails unless the probe gets these choices, from this version.
func (s *site) serves(what string, want []choice, version int64) {
	s.t.Helper()
	got := s.complete(probe)
	equal(s.t, what, got.Choices, want)
	equal(s.t, "the version "+what, *got.WeightVersion, version)
}

// another returns a second model of the same shape, and what a fresh server of it gives the probe.
func another(t *testing.T, seed uint64) (dir string, all tensors, choices []choice) {
	dir = testmodel.Write(t, testmodel.Spec{Seed: seed})
	return dir, tensorsIn(t, dir), start(t, setup{dir: dir}).complete(probe).Choices
}

func TestNewWeightsGiveAFreshServersBits(t *testing.T) {
	dir, second, want := another(t, 1)
	_, third, later := another(t, 2)
	s := start(t, setup{options: func(o *Options) { o.WeightsDir = filepath.Dir(dir) }})
	first := s.complete(probe).Choices

	equal(t, "the version", s.push("", second.file()), 1)
	s.serves("after a whole body", want, 1)

	s.push("?update=a&commit=false", third.where("layers.0", true).file())
	s.push("?update=a&commit=false", third.where("layers.0", false).file())
	s.serves("before the commit", want, 1)
	s.push("?update=a&weight_version=70", "")
	s.serves("after parts", later, 70)

	for i, path := range []string{dir, filepath.Base(dir)} {
		s.push("", fmt.Sprintf(`{"path": %q}`, path))
		s.serves("after a folder", want, int64(71+i))
	}
	if fmt.Sprint(first[0].TokenIDs) == fmt.Sprint(want[0].TokenIDs) {
		t.Error("the models do not differ")
	}
}

// The CPU takes bf16 by a path of its own where a matrix is whole panels, as all but down_proj are here.
func TestPushedBF16GivesAFreshServersBits(t *testing.T) {
	spec := testmodel.Spec{Config: object{"hidden_size": 64, "intermediate_size": 96},
		Edit: func(_ string, values []float32) {
			for i, v := range values {
				values[i] = math.Float32frombits(math.Float32bits(v) &^ 0xffff)
			}
		}}
	s := start(t, setup{dir: testmodel.Write(t, spec)})
	spec.Seed = 1
	dir := testmodel.Write(t, spec)
	all := tensorsIn(t, dir)
	for name, entry := range all {
		entry.BF16 = true
		all[name] = entry
	}
	s.push("", all.file())
	s.serves("after bf16", start(t, setup{dir: dir}).complete(probe).Choices, 1)
}

func TestBadWeightsLeaveTheOldOnesServing(t *testing.T) {
	dir, good, _ := another(t, 1)
	top := t.TempDir()
	check(t, os.Symlink(dir, filepath.Join(top, "link")))
	check(t, os.Mkdir(filepath.Join(top, "inner"), 0o777))
	check(t, os.Symlink(filepath.Join(dir, "model.safetensors"), filepath.Join(top, "inner", "model.safetensors")))
	s := start(t, setup{options: func(o *Options) { o.WeightsDir = top }})
	want, whole := s.complete(probe).Choices, good.file()
	const norm = "model.norm.weight"
	withNorm := func(last float32) string {
		return maps.Clone(good).set(norm, append(make([]float32, 47), last), 48).file()
	}
	for _, c := range []struct{ query, body, cause string }{
		{"", withNorm(float32(math.NaN())), norm + " holds NaN"},
		{"", withNorm(math.MaxFloat32), norm + " holds 3.4"},
		{"", maps.Clone(good).set(norm, make([]float32, 47), 47).file(), "shape [47]"},
		{"", maps.Clone(good).set("other", []float32{1}, 1).file(), `no tensor "other"`},
		{"", good.where(norm, false).file(), norm + " is missing"},
		{"", whole[:len(whole)-1], "broke off"},
		{"", whole + "x", "past its last"},
		{"", "", "is missing"},
		{"", "version https://git-lfs", "LFS"},
		{"", adapter(2, 1).file(), "lora_alpha"},
		{"?lora_alpha=2", adapter(2, 1).where("_A", true).file(), "lora_B.weight is missing"},
		{"?lora_alpha=2", whole, "no adapter"},
		{"?commit=false", whole, "update is missing"},
		{"?mode=later", whole, "wait, abort or keep"},
		{"?comit=false", whole, "did you mean commit"},
		{"", `{"path": "../` + filepath.Base(dir) + `"}`, "under --weights-dir"},
		{"", fmt.Sprintf(`{"path": %q}`, dir), "under --weights-dir"},
		{"", `{"path": "link"}`, "escapes"},
		{"", `{"path": "inner"}`, "escapes"},
		{"", `{"path": "."}`, "no model.safetensors"},
	} {
		p := refused(t, s.post(weightsPath+c.query, c.body), http.StatusBadRequest)
		if !strings.Contains(p.Message, c.cause) {
			t.Errorf("%q is not in %q", c.cause, p.Message)
		}
		s.serves("after "+c.cause, want, 0)
	}

	// The parts of two updates never mix.
	s.push("?update=a&commit=false", good.where(norm, true).file())
	refused(t, s.post(weightsPath+"?update=b", good.where(norm, false).file()), http.StatusBadRequest)

	before := s.metrics()[`treepo:http_responses_total{route="/v1/weights",status="400"}`]
	conn, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
	check(t, err)
	fmt.Fprintf(conn, "POST /v1/weights HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s",
		len(whole), whole[:len(whole)-9])
	check(t, conn.Close())
	eventually(t, "the broken push has been refused", func() bool {
		return s.metrics()[`treepo:http_responses_total{route="/v1/weights",status="400"}`] > before
	})
	s.serves("after a broken connection", want, 0)
	refused(t, start(t, setup{}).post(weightsPath, `{"path": "a"}`), http.StatusForbidden)
}

func TestRunningRequestsFinishOnTheOldWeights(t *testing.T) {
	_, second, want := another(t, 1)
	s, long := start(t, setup{}), with(probe, object{"max_tokens": 400, "n": 2})
	old := s.complete(long)
	wait := s.begin(t.Context(), completionsPath, long)
	s.push("", second.file())
	got := parse[completion](t, s.read(wait()))
	equal(t, "the running request", []any{got.Choices, *got.WeightVersion}, []any{old.Choices, int64(0)})
	s.serves("afterwards", want, 1)
}

func TestAbortGivesAnswersSoFarAndFailsTrees(t *testing.T) {
	_, second, want := another(t, 1)
	s := start(t, setup{})
	answers := s.begin(t.Context(), completionsPath, with(endless[completionsPath], object{
		"n": 300, "return_token_ids": true, "seed": 1,
	}))
	trees := s.begin(t.Context(), treePath, endless[treePath])
	eventually(t, "both have arrived", func() bool { stats := s.engine.Stats(); return stats.PromptTokens == 4 })
	s.push("?mode=abort", second.file())
	equal(t, "the code", refused(t, s.read(trees()), http.StatusConflict).Code, "aborted")
	got := parse[completion](t, s.read(answers()))
	equal(t, "answers", len(got.Choices), 300)
	for _, c := range got.Choices {
		equal(t, "the reason", c.FinishReason, "abort")
	}
	tokens := got.Choices[0].TokenIDs
	alone := start(t, setup{}).complete(with(endless[completionsPath], object{
		"n": 1, "return_token_ids": true, "seed": 1, "max_tokens": len(tokens),
	}))
	equal(t, "the tokens so far", tokens, alone.Choices[0].TokenIDs)
	s.serves("afterwards", want, 1)
}

func TestAKeptRequestGoesOnUnderTheNewWeights(t *testing.T) {
	dir, second, _ := another(t, 1)
	var s *site
	var wait func() (*http.Response, error)
	cut := 800
	for cut == 800 { // the pause came too late
		s = start(t, setup{})
		wait = s.begin(t.Context(), completionsPath, with(probe, object{"max_tokens": 800, "n": 4}))
		equal(t, "paused", parse[state](t, s.post("/pause?mode=keep", "")).IsPaused, true)
		cut = int(s.engine.Stats().GeneratedTokens / 4)
	}
	s.push("", second.file())
	equal(t, "tokens while paused", int(s.engine.Stats().GeneratedTokens/4), cut)
	parse[state](t, s.post("/resume", ""))
	got := parse[completion](t, s.read(wait()))
	equal(t, "the version", *got.WeightVersion, 1)
	c := got.Choices[0]
	scored := start(t, setup{dir: dir}).complete(object{
		"prompt": slices.Concat(c.PromptTokenIDs, c.TokenIDs), "echo": true, "logprobs": 0, "max_tokens": 0,
	})
	equal(t, "the later log-probs", c.Logprobs.Values[cut:],
		scored.Choices[0].Logprobs.Values[len(c.PromptTokenIDs)+cut:])
}

func TestSleepAndWake(t *testing.T) {
	_, second, want := another(t, 1)
	s := start(t, setup{})
	first := s.complete(probe).Choices
	do := func(path string, asleep bool) {
		t.Helper()
		equal(t, "asleep after "+path, parse[state](t, s.post(path, "")).IsSleeping, asleep)
		equal(t, "/is_sleeping", parse[state](t, s.get("/is_sleeping")).IsSleeping, asleep)
		for _, stream := range []bool{false, true} {
			if asleep {
				equal(t, "the code", refused(t, s.post(completionsPath, with(probe, object{"stream": stream})),
					http.StatusServiceUnavailable).Code, "asleep")
			}
		}
		equal(t, "health", s.get("/health").status, http.StatusOK)
	}
	do("/sleep?level=2", true)
	do("/wake_up", false)
	s.serves("from the folder again", first, 0)

	do("/sleep", true) // verl's order
	do("/wake_up?tags=weights", true)
	s.push("", second.file())
	do("/wake_up?tags=kv_cache", false)
	s.serves("as pushed in its sleep", want, 1)

	s.push("?lora_alpha=8", adapter(4, 0.1).file())
	adapted := s.complete(probe).Choices
	do("/sleep?level=1", true)
	do("/wake_up?tags=weights&tags=kv_cache", false)
	s.serves("kept on the host", adapted, 2)

	do("/sleep?level=2", true)
	do("/wake_up", true)
	s.push("", second.file())
	s.serves("after level 2", want, 3)
	do("/reset_prefix_cache", false)
	for _, path := range []string{"/sleep?level=3", "/wake_up?tags=all", "/pause?mode=", "/resume?x=1"} {
		refused(t, s.post(path, ""), http.StatusBadRequest)
	}
	refused(t, s.post("/sleep", `{"level": 2}`), http.StatusBadRequest)
}

func TestAdaptersComeAndGo(t *testing.T) {
	dir := testmodel.Write(t, testmodel.Spec{})
	s := start(t, setup{dir: dir})
	plain, seen := s.complete(probe).Choices, map[string]bool{}
	for i, c := range []struct {
		query string
		lora  tensors
	}{
		{"?lora_alpha=4", adapter(4, 0.1)}, {"?lora_alpha=8", adapter(4, 0.1)},
		{"?lora_alpha=8&use_rslora=true", adapter(4, 0.1)}, {"?lora_alpha=4", adapter(2, 0.2)},
		{"?lora_alpha=4", adapter(4, 0.3)},
	} {
		fresh := start(t, setup{dir: dir})
		fresh.push(c.query, c.lora.file())
		s.push(c.query, c.lora.file())
		want := fresh.complete(probe).Choices
		s.serves(c.query, want, int64(i+1))
		seen[fmt.Sprint(*want[0].Logprobs.Values[0])] = true
		if len(seen) != i+1 {
			t.Errorf("adapter %d changes nothing", i)
		}
	}
	s.push("", tensorsIn(t, dir).file())
	s.serves("with no adapter", plain, 6)
}
