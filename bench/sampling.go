package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strconv"

	"treepo/engine"
	"treepo/sampling"
)

const (
	prefillTokens = 512
	promptTokens  = 256 // that the decoding sequences share
	decodeTokens  = 32
	prefill       = "prefill of 512 tokens"
)

func decoding(sequences int) string { return fmt.Sprintf("decoding, batch of %d", sequences) }

func batchSizes() []int { return []int{1, 8, 32} }

func (b *bench) sampling(ctx context.Context) error {
	if _, err := b.sample(ctx); err != nil { // it touches the memory that the rounds use
		return err
	}
	var peers []*contestant
	if b.LlamaCpp != "" {
		for _, flash := range []string{"on", "off"} {
			for _, cache := range []string{"--kv-unified", "--no-kv-unified"} {
				peers = append(peers, &contestant{setting: fmt.Sprintf("`-fa %s %s`", flash, cache), run: func(ctx context.Context) (rates, error) {
					return b.sampleLlamaCpp(ctx, "-fa", flash, cache)
				}})
			}
		}
	}
	ours := &contestant{setting: "treepo", run: b.sample}
	peers, err := b.race(ctx, ours, peers)
	if err != nil {
		return err
	}
	workloads := []string{prefill}
	for _, n := range batchSizes() {
		workloads = append(workloads, decoding(n))
	}
	b.table(workloads, ours, "llama.cpp", peers)
	info := b.engine.Info()
	fmt.Fprintf(b.report, "Peak resident memory: %s, with %v of weights and a cache of %v.\n", peakMemory(), info.WeightMemory, info.CacheMemory)
	return nil
}

// sample times whole requests, so the scheduler, sampling and detokenizing count.
func (b *bench) sample(ctx context.Context) (rates, error) {
	timing, err := b.time(ctx, prefillTokens, 1, 1)
	if err != nil {
		return nil, err
	}
	r := rates{prefill: prefillTokens / timing.FirstToken.Seconds()}
	for _, n := range batchSizes() {
		if timing, err = b.time(ctx, promptTokens, n, 1+decodeTokens); err != nil {
			return nil, err
		}
		r[decoding(n)] = float64(n*decodeTokens) / (timing.LastToken - timing.FirstToken).Seconds()
	}
	return r, nil
}

func (b *bench) time(ctx context.Context, prompt, n, maxTokens int) (engine.Timing, error) {
	params := sampling.DefaultParams()
	params.IgnoreEOS, params.Seed = true, new(int64(1))
	s, err := b.engine.StreamGenerate(ctx, engine.GenerateRequest{Prompts: [][]int32{b.tokens(prompt)}, N: n, MaxTokens: maxTokens, Sampling: params})
	if err != nil {
		return engine.Timing{}, err
	}
	defer s.Close()
	for err == nil {
		_, err = s.Next()
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return s.Timing(), err
}

// sampleLlamaCpp runs llama.cpp's own benchmark, which does not sample.
func (b *bench) sampleLlamaCpp(ctx context.Context, setting ...string) (rates, error) {
	type line struct {
		Sequences int     `json:"pl"`
		Prefill   float64 `json:"speed_pp"`
		Decoding  float64 `json:"speed_tg"`
	}
	run := func(prompt, tokens, sequences int) (l line, err error) {
		threads := strconv.Itoa(b.engine.Info().Threads)
		args := []string{
			"-m", filepath.Join(b.LlamaCpp, "model.gguf"), "-t", threads, "-tb", threads, "--output-format", "jsonl", "-pps",
			"-npp", strconv.Itoa(prompt), "-ntg", strconv.Itoa(tokens), "-npl", strconv.Itoa(sequences), "-c", strconv.Itoa(2 * sequences * (prompt + tokens)),
		}
		out, err := runPeer(ctx, filepath.Join(b.LlamaCpp, "llama-batched-bench"), append(args, setting...)...)
		if err != nil {
			return l, err
		}
		if start := bytes.IndexByte(out, '{'); start < 0 || json.NewDecoder(bytes.NewReader(out[start:])).Decode(&l) != nil || l.Sequences != sequences {
			return l, fmt.Errorf("llama-batched-bench printed no result, but %q", out)
		}
		return l, nil
	}
	l, err := run(prefillTokens, 1, 1)
	r := rates{prefill: l.Prefill}
	for _, n := range batchSizes() {
		if err == nil {
			l, err = run(promptTokens, decodeTokens, n)
			r[decoding(n)] = l.Decoding
		}
	}
	return r, err
}
