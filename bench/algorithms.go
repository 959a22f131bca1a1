package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"treepo/examples"
	"treepo/internal/data/runfolder"
	"treepo/sampling"
	"treepo/trainer"
	"treepo/trainer/config"
)

// AlgorithmOptions say which algorithms to compare. Start from [DefaultAlgorithmOptions].
type AlgorithmOptions struct {
	Algorithms   []string `json:"algorithms" help:"the algorithms to compare, each the NAME of a recipe countdown-nano-NAME; the first is the baseline"`
	Seeds        int      `json:"seeds" help:"runs of each algorithm, with different seeds"`
	NoiseBatches int      `json:"noise_batches" help:"batches from which the gradient's variance is estimated; 0 skips that"`
	Set          []string `json:"set" help:"key=value, for every run; repeat it for more"`
	Out          string   `json:"out" help:"the folder for the runs and their results; a run whose result is there already is not repeated"`
	Scheme       []string `json:"scheme" help:"NAME key=value ...: train nothing, and compare this scheme's gradient with the recipe's own; repeat it for more"`
	Recipe       string   `json:"recipe" help:"the recipe or YAML file that the schemes change"`

	// Progress gets a line for each run. Nil is silent.
	Progress io.Writer `json:"-"`
}

// DefaultAlgorithmOptions compares six algorithms over three seeds.
func DefaultAlgorithmOptions() AlgorithmOptions {
	return AlgorithmOptions{
		Algorithms: []string{"grpo", "treepo", "ppo", "rloo", "otb", "prime"}, Seeds: 3, NoiseBatches: 32,
		Out: "checkpoints/algorithms", Recipe: "countdown-nano",
	}
}

const (
	recipePrefix = "countdown-nano-"
	// Before the gradient's noise is measured, a critic or a reward model trains for practiceSteps on the fixed actor.
	practiceSteps = 20
)

// An outcome is one run's figures.
type outcome struct {
	Version  int     `json:"format_version"`
	Settings string  `json:"settings"`
	Before   float64 `json:"before"` // held-out accuracy, in percent
	After    float64 `json:"after"`
	Noise    float64 `json:"noise"` // 0 where it is not known
	Tokens   float64 `json:"tokens"`
	Seconds  float64 `json:"seconds"`
	Own      float64 `json:"estimator_seconds"`
}

// Algorithms trains the nano model by each algorithm, and writes a report in Markdown.
// Given schemes, it compares their gradients instead.
func Algorithms(ctx context.Context, o AlgorithmOptions, report io.Writer) error {
	if len(o.Scheme) > 0 {
		return o.compareGradients(ctx, report)
	}
	o.Algorithms = splitCommas(o.Algorithms)
	switch {
	case len(o.Algorithms) == 0:
		return sampling.Invalid("algorithms", "is empty; name one or more")
	case o.Seeds < 1:
		return sampling.Invalid("seeds", "is %d; use 1 or more", o.Seeds)
	case o.NoiseBatches < 0 || o.NoiseBatches == 1:
		return sampling.Invalid("noise_batches", "is %d; use 2 or more, or 0", o.NoiseBatches)
	}
	for _, name := range o.Algorithms {
		if _, ok := examples.Recipe(recipePrefix + name); !ok {
			return sampling.Invalid("algorithms", "has %q, but there is no recipe %s%[1]s; see treepo train --help",
				name, recipePrefix)
		}
	}
	outcomes := make([][]outcome, len(o.Algorithms))
	for seed := range o.Seeds {
		for i, name := range o.Algorithms {
			r, err := o.outcome(ctx, name, seed)
			if err != nil {
				return fmt.Errorf("%s, seed %d: %w", name, seed, err)
			}
			outcomes[i] = append(outcomes[i], r)
			if o.Progress != nil {
				fmt.Fprintf(o.Progress, "%s, seed %d: %.1f%% to %.1f%% in %.0f s, gradient noise %.1f\n",
					name, seed, r.Before, r.After, r.Seconds, r.Noise)
			}
		}
	}
	o.table(outcomes, report)
	return nil
}

// open starts a run anew. A seed's runs share the warm start, which its first run makes.
func (o AlgorithmOptions) open(
	ctx context.Context, name string, seed int, folder string, more ...string,
) (*trainer.Trainer, error) {
	c, _, err := config.Load(slices.Concat([]string{
		"extends=" + recipePrefix + name, "trainer.save_checkpoints=false", "trainer.log_val_generations=0",
	}, o.Set, more), nil)
	if err != nil {
		return nil, sampling.Invalid("set", "gives a wrong config: %v", err)
	}
	c.Trainer.Seed = int64(seed)
	c.Data.Seed = int64(seed)
	c.Trainer.DefaultLocalDir = filepath.Join(o.Out, fmt.Sprint("seed-", seed))
	c.Trainer.ResumeMode = "disable"
	if folder != "" {
		c.ActorRolloutRef.Model.Path = filepath.Join(c.Trainer.DefaultLocalDir, "warm_start")
		c.Trainer.DefaultLocalDir = folder
	}
	return trainer.Open(ctx, c, trainer.Options{})
}

func (o AlgorithmOptions) outcome(ctx context.Context, name string, seed int) (r outcome, err error) {
	folder := filepath.Join(o.Out, fmt.Sprint(name, "-", seed))
	settings := fmt.Sprintf("%d %q", o.NoiseBatches, o.Set)
	if data, err := os.ReadFile(folder + ".json"); err == nil && json.Unmarshal(data, &r) == nil && r.Version == 1 &&
		r.Settings == settings {
		return r, nil
	}
	r = outcome{Version: 1, Settings: settings}
	use := func(folder string, do func(*trainer.Trainer) error, more ...string) error {
		t, err := o.open(ctx, name, seed, folder, more...)
		if err != nil {
			return err
		}
		return errors.Join(do(t), t.Close())
	}
	if err := use("", func(*trainer.Trainer) error { return nil }); err != nil {
		return r, err
	}
	if err := use(folder, func(t *trainer.Trainer) error { return t.Run(ctx) }); err != nil {
		return r, err
	}
	if err := r.read(filepath.Join(folder, runfolder.Metrics)); err != nil {
		return r, err
	}
	if o.NoiseBatches > 0 {
		// No step reaches critic_warmup, so every algorithm has the warm start's weights and the same draws.
		err = use(folder+"-noise", func(t *trainer.Trainer) (err error) {
			err = t.Run(ctx)
			if err == nil {
				r.Noise, err = t.GradientNoise(ctx, o.NoiseBatches)
			}
			return err
		}, fmt.Sprint("trainer.total_training_steps=", practiceSteps),
			fmt.Sprint("trainer.critic_warmup=", practiceSteps+1), "trainer.val_before_train=false",
			"trainer.test_freq=-1")
	}
	if err != nil {
		return r, err
	}
	if math.IsInf(r.Noise, 0) {
		r.Noise = 0
	}
	data, _ := json.Marshal(r) // its figures are finite
	return r, os.WriteFile(folder+".json", data, 0o666)
}

func (r *outcome) read(path string) error {
	data, err := os.ReadFile(path)
	for line := range bytes.Lines(data) {
		var row map[string]float64
		if err := json.Unmarshal(line, &row); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		r.Tokens += row["perf/generated_tokens"]
		r.Seconds += row["timing_s/step"]
		r.Own += row["timing_s/adv"] + row["timing_s/variance_proxy"]
		for name, value := range row {
			if !strings.HasPrefix(name, "val-core/") || !strings.Contains(name, "/acc/mean@") {
				continue
			}
			r.After = 100 * value
			if row["step"] == 0 {
				r.Before = r.After
			}
		}
	}
	return err
}

func (o AlgorithmOptions) table(outcomes [][]outcome, report io.Writer) {
	fmt.Fprintf(report,
		"Mean (least to most) of %d seeds. Variance, tokens and time are ratios to %s on the same seed.\n\n",
		o.Seeds, o.Algorithms[0])
	fmt.Fprint(report, "| algorithm | accuracy, % | gain, points | gradient variance | generated tokens | time | "+
		"estimator's share of a step, % |\n|---|---|---|---|---|---|---|\n")
	for i, runs := range outcomes {
		cell := func(digits int, figure func(r, first outcome) float64) string {
			var all []float64
			mean := 0.0
			for seed, r := range runs {
				all = append(all, figure(r, outcomes[0][seed]))
				mean += all[seed] / float64(len(runs))
			}
			if math.IsNaN(mean) || math.IsInf(mean, 0) || slices.Contains(all, 0) && digits > 1 {
				return "not known"
			}
			return fmt.Sprintf("%.*f (%.*f to %.*f)", digits, mean, digits, slices.Min(all), digits, slices.Max(all))
		}
		fmt.Fprintf(report, "| %s |\n", strings.Join([]string{
			o.Algorithms[i],
			cell(1, func(r, _ outcome) float64 { return r.After }),
			cell(1, func(r, _ outcome) float64 { return r.After - r.Before }),
			cell(2, func(r, first outcome) float64 { return r.Noise / first.Noise }),
			cell(2, func(r, first outcome) float64 { return r.Tokens / first.Tokens }),
			cell(2, func(r, first outcome) float64 { return r.Seconds / first.Seconds }),
			cell(2, func(r, _ outcome) float64 { return 100 * r.Own / r.Seconds }),
		}, " | "))
	}
}
