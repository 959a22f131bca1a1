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
	"treepo/internal/policy"
	"treepo/sampling"
)

const (
	prefillTokens = 512
	promptTokens  = 256 // that the decoding sequences share
	decodeTokens  = 32
)

func (b *bench) prefill() string { return fmt.Sprintf("prefill of %d tokens", b.Scale*prefillTokens) }

func decoding(sequences int) string { return fmt.Sprintf("decoding, batch of %d", sequences) }

func (b *bench) batchSizes() []int {
	if b.engine.Info().OnGPU {
		return []int{1, 8, 32, 64}
	}
	return []int{1, 8, 32}
}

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
	workloads := []string{b.prefill()}
	for _, n := range b.batchSizes() {
		workloads = append(workloads, decoding(n))
	}
	b.table(workloads, ours, "llama.cpp", peers)
	info := b.engine.Info()
	if info.OnGPU {
		return b.bandwidth(ctx, ours)
	}
	fmt.Fprintf(b.report, "Peak resident memory: %s, with %v of weights and a cache of %v.\n", peakMemory(), info.WeightMemory, info.CacheMemory)
	return nil
}

// bandwidth reports how fast decoding reads the weights, which bounds it on a GPU.
func (b *bench) bandwidth(ctx context.Context, ours *contestant) error {
	return b.engine.Lend(ctx, func(p *policy.Policy) error {
		weights := p.Config.Parameters()
		if !p.Config.TiedHead {
			weights -= int64(p.Config.Vocabulary * p.Config.Hidden) // a step reads only its own rows of the embedding
		}
		fmt.Fprintf(b.report, "A decoding step reads %.2f GB of weights. In GB/s:", float64(2*weights)/1e9)
		for _, n := range b.batchSizes() {
			fmt.Fprintf(b.report, " %.0f (batch of %d)", float64(2*weights)/1e9*ours.median(decoding(n))/float64(n), n)
		}
		fmt.Fprintln(b.report, ".")
		return nil
	})
}

// sample times whole requests, so the scheduler, sampling and detokenizing count.
func (b *bench) sample(ctx context.Context) (rates, error) {
	timing, err := b.time(ctx, b.Scale*prefillTokens, 1, 1)
	if err != nil {
		return nil, err
	}
	r := rates{b.prefill(): float64(b.Scale*prefillTokens) / timing.FirstToken.Seconds()}
	for _, n := range b.batchSizes() {
		if timing, err = b.time(ctx, promptTokens, n, 1+b.Scale*decodeTokens); err != nil {
			return nil, err
		}
		r[decoding(n)] = float64(n*b.Scale*decodeTokens) / (timing.LastToken - timing.FirstToken).Seconds()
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
	l, err := run(b.Scale*prefillTokens, 1, 1)
	r := rates{b.prefill(): l.Prefill}
	for _, n := range b.batchSizes() {
		if err == nil {
			l, err = run(promptTokens, b.Scale*decodeTokens, n)
			r[decoding(n)] = l.Decoding
		}
	}
	return r, err
}
