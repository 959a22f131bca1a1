package bench

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"

	"treepo/engine"
)

// growth measures scaling: the time and memory of ten times the work, on a model so small that only the
// bookkeeping shows, and the speed-up from twice the threads.
func (b *bench) growth(ctx context.Context) error {
	dir := filepath.Join(b.scratch, "tiny")
	if err := bare(300).write(dir); err != nil {
		return err
	}
	fmt.Fprint(b.report, "\n| ten times the | from | time | memory |\n|---|---|---|---|\n")
	for _, c := range []struct {
		what        string
		small, more rolloutSize
	}{
		{"prompts", rolloutSize{4 * b.Prompts, width, b.Segment}, rolloutSize{40 * b.Prompts, width, b.Segment}},
		{"width", rolloutSize{1, 32 * b.Prompts, b.Segment}, rolloutSize{1, 320 * b.Prompts, b.Segment}},
		{"data file", rolloutSize{250 * b.Prompts, 1, 1}, rolloutSize{2500 * b.Prompts, 1, 1}},
	} {
		var times, memories []float64
		for range b.Rounds {
			small, err := b.timeRollout(ctx, dir, c.small)
			if err != nil {
				return err
			}
			more, err := b.timeRollout(ctx, dir, c.more)
			if err != nil {
				return err
			}
			times = append(times, more.Seconds/small.Seconds)
			memories = append(memories, more.Memory/small.Memory)
		}
		memory := "not known"
		if m := median(memories); m > 0 && m < 1e6 {
			memory = medianAndRange(memories)
		}
		fmt.Fprintf(b.report, "| %s | %d x %d x %d | %s | %s |\n",
			c.what, c.small.prompts, c.small.width, depth*c.small.segment, medianAndRange(times), memory)
	}
	if b.info.Threads < 2 {
		return nil
	}
	return b.threads(ctx)
}

type rolloutSize struct{ prompts, width, segment int }

func (b *bench) timeRollout(ctx context.Context, model string, s rolloutSize) (measurement, error) {
	prompts := make([][]int32, s.prompts)
	for i := range prompts {
		for range 32 {
			prompts[i] = append(prompts[i], b.random.Int32N(128))
		}
	}
	data, err := b.writeData(prompts)
	if err != nil {
		return measurement{}, err
	}
	return b.runProgram(ctx, "rollout", "--model", model, "--device", "cpu", "--threads", strconv.Itoa(b.info.Threads),
		"--data", data, "--out", filepath.Join(b.scratch, "trajectories.jsonl"), "--seed", "1", "--ignore-eos",
		"--precision", b.info.Precision, "--answer-detector", "none",
		"--repetition-es-policy", "disabled", "--max-width", strconv.Itoa(s.width), "--max-token-per-step",
		strconv.Itoa(s.segment))
}

func (b *bench) threads(ctx context.Context) error {
	half, err := engine.Open(ctx, engine.Options{
		Model: b.runner.Dir, Device: "cpu", Precision: b.info.Precision, Threads: b.info.Threads / 2,
	})
	if err != nil {
		return err
	}
	defer half.Close()
	fmt.Fprintf(b.report, "\nThe speed on %d threads, over that on %d:", b.info.Threads, b.info.Threads/2)
	for _, w := range []workload{b.prefill(shortPrefill), b.decoding(32)} {
		var gains []float64
		for range 1 + b.Rounds { // the first round is a warm-up
			var turns [2]measurement
			for i, e := range []*engine.Engine{half, b.engine} {
				turns[i], err = w.ours(ctx, e)
				if err != nil {
					return err
				}
			}
			gains = append(gains, turns[0].Seconds/turns[1].Seconds)
		}
		fmt.Fprintf(b.report, " %s, %s.", w.name, medianAndRange(gains[1:]))
	}
	fmt.Fprintln(b.report)
	return nil
}
