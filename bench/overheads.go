package bench

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"treepo/internal/model/safetensors"
	"treepo/internal/sys/child"
)

const (
	crowd      = 128 // sequences in a step
	crowdSteps = 64
)

// overheads times everything in a decoding step except the model. It serves a model with the same vocabulary and
// almost no weights, since the difference between two real steps would be lost in their noise.
func (b *bench) overheads(ctx context.Context) error {
	dir := filepath.Join(b.scratch, "bare")
	if err := bare(b.runner.Config.Vocabulary).write(dir); err != nil {
		return err
	}
	var ready []float64
	var shares, pushes [2][]float64
	for range b.Rounds {
		timing, err := b.time(ctx, b.engine, promptTokens, crowd, 1+8)
		if err != nil {
			return err
		}
		step := (timing.LastToken - timing.FirstToken).Seconds() / 8
		err = b.serve(ctx, b.runner.Dir, func(url string, after time.Duration) error {
			ready = append(ready, after.Seconds())
			rates, err := push(ctx, url, b.runner.Dir)
			if err == nil {
				pushes[0], pushes[1] = append(pushes[0], rates[0]), append(pushes[1], rates[1:]...)
			}
			return err
		})
		err = errors.Join(err, b.serve(ctx, dir, func(url string, _ time.Duration) error {
			for i, streams := range []bool{false, false, true} { // the first is a warm-up
				start := time.Now()
				if err := askCrowd(ctx, url, streams); err != nil {
					return err
				} else if i > 0 {
					shares[i-1] = append(shares[i-1], 100*time.Since(start).Seconds()/crowdSteps/step)
				}
			}
			return nil
		}))
		if err != nil {
			return err
		}
	}
	fmt.Fprintf(b.report, "\nAt %d sequences and a vocabulary of %d, scheduling, sampling, "+
		"detokenizing and HTTP take, in percent of a step: "+
		"%s for one rollout, and %s for as many streams with log-probs, "+
		"their client included. The server is ready after %s s, "+
		"and takes new weights at %s GB/s the first time, then at %s.\n",
		crowd, b.runner.Config.Vocabulary, medianAndRange(shares[0]), medianAndRange(shares[1]), medianAndRange(ready),
		medianAndRange(pushes[0]), medianAndRange(pushes[1]))
	return nil
}

// serve starts a server, and calls use with the time that it took to be ready.
func (b *bench) serve(ctx context.Context, model string, use func(url string, after time.Duration) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	cmd := child.Command(ctx, b.Program, "serve", "--model", model, "--port", "0", "--device",
		b.runner.DeviceID.Name(),
		"--threads", strconv.Itoa(b.info.Threads), "--kv-cache-memory",
		strconv.FormatInt(int64(min(b.info.CacheMemory, 2<<30)), 10))
	cmd.Env = append(cmd.Environ(), "TREEPO_API_KEY=")
	log, err := cmd.StderrPipe()
	if err != nil {
		return err
	}
	start := time.Now()
	if err := cmd.Start(); err != nil {
		return err
	}
	defer func() {
		stop()
		_ = cmd.Wait() // it was killed
	}()
	last := ""
	for lines := bufio.NewScanner(log); lines.Scan(); last = lines.Text() {
		if _, address, ok := strings.Cut(lines.Text(), " at http://"); ok {
			return use("http://"+address, time.Since(start))
		}
	}
	return fmt.Errorf("the server ended with %q", last)
}

// push sends a model's files to a server a few times, and returns the GB a second until it served them.
func push(ctx context.Context, url, model string) (rates []float64, err error) {
	shards, err := safetensors.Shards(os.DirFS(model))
	if err != nil {
		return nil, err
	}
	files, size := make([][]byte, len(shards)), 0
	for i, name := range shards {
		files[i], err = os.ReadFile(filepath.Join(model, name))
		if err != nil {
			return nil, err
		}
		size += len(files[i])
	}
	for range 4 {
		start := time.Now()
		for i, file := range files {
			err := send(ctx, fmt.Sprintf("%s/v1/weights?update=bench&commit=%v", url, i == len(files)-1), file)
			if err != nil {
				return nil, err
			}
		}
		rates = append(rates, float64(size)/1e9/time.Since(start).Seconds())
	}
	return rates, nil
}

func send(ctx context.Context, url string, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil || response.StatusCode == http.StatusOK {
		return err
	}
	return fmt.Errorf("%s answered %s", url, response.Status)
}

// askCrowd has a server generate for a crowd of sequences: in one rollout, or in a stream each.
func askCrowd(ctx context.Context, url string, streams bool) error {
	post := func(path string, fields map[string]any) error {
		fields["prompt"], fields["max_tokens"], fields["ignore_eos"] = []int{1}, crowdSteps, true
		body, _ := json.Marshal(fields)
		return send(ctx, url+path, body)
	}
	if !streams {
		return post("/v1/tree_rollout", map[string]any{
			"n": crowd, "fixed_step_width": crowd, "answer_detector": "none",
		})
	}
	var clients sync.WaitGroup
	failures := make([]error, crowd)
	for i := range crowd {
		clients.Go(func() { failures[i] = post("/v1/completions", map[string]any{"stream": true, "logprobs": 0}) })
	}
	clients.Wait()
	return errors.Join(failures...)
}
