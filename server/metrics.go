package server

import (
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/valyala/fasthttp"
	"github.com/valyala/fasthttp/fasthttpadaptor"

	"treepo/engine"
	"treepo/tree"
)

// metrics keeps vLLM's names where vLLM has the metric, so that its dashboards and routers work.
type metrics struct {
	handler fasthttp.RequestHandler

	responses, successes, trajectories       *prometheus.CounterVec
	aborted                                  prometheus.Counter
	queued, firstToken, interToken, endToEnd prometheus.Histogram
}

func newMetrics(e *engine.Engine, model string) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	labels := prometheus.Labels{"model_name": strings.ToValidUTF8(model, "\ufffd")}
	with := promauto.With(prometheus.WrapRegistererWith(labels, registry))
	registerStats(with, e)

	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	seconds := func(name, help string) prometheus.Histogram {
		return with.NewHistogram(prometheus.HistogramOpts{
			Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 2, 22),
		})
	}
	m := &metrics{
		handler:      fasthttpadaptor.NewFastHTTPHandler(promhttp.HandlerFor(registry, promhttp.HandlerOpts{})),
		responses:    counters("treepo:http_responses_total", "Responses, by route and status.", "route", "status"),
		successes:    counters("vllm:request_success_total", "Finished answers and trajectories.", "finished_reason"),
		trajectories: counters("treepo:tree_trajectories_total", "Finished trajectories of trees.", "finish_reason"),
		aborted: counters("treepo:requests_aborted_total",
			"Requests that a client, a shutdown or a fault cut short.").WithLabelValues(),
		queued:     seconds("vllm:request_queue_time_seconds", "From a request's submission to its first step."),
		firstToken: seconds("vllm:time_to_first_token_seconds", "From a request's submission to its first token."),
		interToken: seconds("vllm:inter_token_latency_seconds",
			"Mean time between the tokens of a request's longest response, once for each gap."),
		endToEnd: seconds("vllm:e2e_request_latency_seconds", "From a request's submission to its end."),
	}
	// A series that is born at 1 hides its first event from rate().
	for _, reason := range []tree.FinishReason{
		tree.Answer, tree.EOS, tree.Stop, tree.Length, tree.MaxDepth, tree.Repetition,
	} {
		m.trajectories.WithLabelValues(string(reason))
		m.successes.WithLabelValues(openAIReason(reason))
	}
	return m
}

// registerStats exports what the engine counts for itself.
func registerStats(with promauto.Factory, e *engine.Engine) {
	gauge := func(name, help string, read func(engine.Stats) float64) {
		with.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return read(e.Stats()) })
	}
	gauge("vllm:num_requests_running", "Sequences in the last step.", func(s engine.Stats) float64 {
		return float64(s.Running)
	})
	gauge("vllm:num_requests_waiting", "Sequences left out of the last step.", func(s engine.Stats) float64 {
		return float64(s.Waiting)
	})
	gauge("vllm:kv_cache_usage_perc", "Share of the KV cache's pages in use, from 0 to 1.",
		func(s engine.Stats) float64 {
			return float64(s.PagesInUse) / float64(max(s.PagesTotal, 1))
		})
	gauge("treepo:weight_version", "The number of the weights that are served.", func(s engine.Stats) float64 {
		return float64(s.WeightVersion)
	})

	counter := func(name, help string, read func(engine.Stats) int64) {
		with.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help}, func() float64 {
			return float64(read(e.Stats()))
		})
	}
	counter("vllm:prompt_tokens_total", "Prompt tokens, each prompt once.", func(s engine.Stats) int64 {
		return s.PromptTokens
	})
	counter("vllm:generation_tokens_total", "Generated tokens, each node once.", func(s engine.Stats) int64 {
		return s.GeneratedTokens
	})
	counter("vllm:prefix_cache_queries_total", "Prompt tokens sought in the prefix cache.", func(s engine.Stats) int64 {
		return s.CacheQueries
	})
	counter("vllm:prefix_cache_hits_total", "Prompt tokens found in the prefix cache.", func(s engine.Stats) int64 {
		return s.CacheHits
	})
	counter("vllm:num_preemptions_total", "Sequences that gave up their pages to others.", func(s engine.Stats) int64 {
		return s.Preemptions
	})
	counter("vllm:spec_decode_num_drafts_total", "Times that a sequence had draft tokens in a step.",
		func(s engine.Stats) int64 { return s.Drafts })
	counter("vllm:spec_decode_num_draft_tokens_total", "Draft tokens.",
		func(s engine.Stats) int64 { return s.DraftTokens })
	counter("vllm:spec_decode_num_accepted_tokens_total", "Draft tokens that were then drawn.",
		func(s engine.Stats) int64 { return s.AcceptedTokens })
	counter("treepo:tree_trajectory_tokens_total", "Tokens of finished trees, each trajectory in full.",
		func(s engine.Stats) int64 { return s.TrajectoryTokens })
	counter("treepo:tree_saved_tokens_total", "Trajectory tokens that sharing made free.", func(s engine.Stats) int64 {
		return s.SavedTokens
	})
}

func (m *metrics) serve(c *fasthttp.RequestCtx) error {
	m.handler(c)
	return nil
}

func (m *metrics) countResponse(route string, status int) {
	m.responses.WithLabelValues(route, strconv.Itoa(status)).Inc()
}

func (m *metrics) countSuccess(t *tally, timing engine.Timing, elapsed time.Duration) {
	for _, reason := range t.reasons {
		m.successes.WithLabelValues(openAIReason(reason)).Inc()
		if t.trajectory > 0 {
			m.trajectories.WithLabelValues(string(reason)).Inc()
		}
	}
	m.queued.Observe(timing.Queued.Seconds())
	m.endToEnd.Observe(elapsed.Seconds())
	if t.generated > 0 {
		m.firstToken.Observe(timing.FirstToken.Seconds())
	}
	gaps := t.longest - 1
	for range gaps {
		m.interToken.Observe((timing.LastToken - timing.FirstToken).Seconds() / float64(gaps))
	}
}
