package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"treepo/engine"
	"treepo/internal/client"
	"treepo/internal/data/dataset"
	"treepo/internal/options"
	"treepo/internal/sys/badinput"
	"treepo/internal/sys/ordered"
	"treepo/sampling"
	"treepo/trainer/config"
	"treepo/trainer/reward"
	"treepo/tree"
)

type rolloutOptions struct {
	URL         string `json:"url" help:"use the server at this address, in place of --model"`
	APIKey      string `json:"api_key" help:"that server's key"`
	Data        string `json:"data" help:"a file of prompts, in place of PROMPT: .parquet, .jsonl, .json, .csv, .tsv or .txt"`
	PromptKey   string `json:"prompt_key" help:"the column of prompts in that file"`
	Out         string `json:"out" help:"write the trajectories to this .jsonl or .parquet file"`
	Raw         bool   `json:"raw" help:"use a text as it is, not as a user's message in the chat template"`
	Concurrency int    `json:"concurrency" help:"trees that grow at once"`

	score    treeScoreOptions
	engine   engine.Options
	tree     tree.Options
	sampling sampling.Params
}

func defaultRolloutOptions() rolloutOptions {
	return rolloutOptions{
		PromptKey: "prompt", Concurrency: 32, tree: tree.DefaultOptions(), sampling: sampling.DefaultParams(),
	}
}

func rolloutCommand() *cobra.Command {
	o := defaultRolloutOptions()
	cmd := &cobra.Command{
		Use:   "rollout [flags] (PROMPT | --data FILE)",
		Short: "Draw the tree of one prompt, or write the trajectories of a file of prompts",
		Example: "  treepo rollout --max-token-per-step 32 --max-depth 4 \"What is 17 times 3?\"\n" +
			"  treepo rollout --url http://127.0.0.1:8000 --data prompts.jsonl --out trajectories.parquet",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 {
				return fmt.Errorf("there are %d arguments, %q; "+
					"put the prompt in quotes, and write a switch as --flag=false", len(args), args)
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cmp.Or(o.chooseSource(cmd.Flags()), o.validate()); err != nil {
				return err
			}
			return rollout(cmd.Context(), o, args)
		},
	}
	configure(cmd, &o.engine, &o, &o.score, &o.tree, &o.sampling)
	return cmd
}

// chooseSource leaves at most one of a model and a URL. A flag beats the file's choice.
func (o *rolloutOptions) chooseSource(flags *pflag.FlagSet) error {
	switch byModel, byURL := flags.Changed("model"), flags.Changed("url"); {
	case o.URL == "":
		return nil
	case o.engine.Model != "" && byModel == byURL:
		return badinput.Errorf("both a model and a url are given; keep one")
	case o.engine.Model != "" && byModel:
		o.URL = ""
		return nil
	}
	for _, unused := range options.Of(&o.engine) {
		if flags.Changed(unused.Flag()) {
			notef("--%s has no effect with --url; give it to \"treepo serve\"", unused.Flag())
		}
	}
	return nil
}

// validate finds what is wrong whatever the model, so that the user need not wait for one.
func (o *rolloutOptions) validate() error {
	if o.Concurrency < 1 || o.Concurrency > 4096 {
		return sampling.Invalid("concurrency", "is %d; use 1 to 4096", o.Concurrency)
	}
	if sameFile(o.Data, o.Out) {
		return sampling.Invalid("out", "is the file of prompts; choose another name")
	}
	if o.tree.Growth == tree.Adaptive {
		return sampling.Invalid("growth", "is adaptive, which only train and /v1/tree_rollout have; "+
			"use split or entropy")
	}
	_, err := o.tree.Resolve(math.MaxInt, 1)
	return cmp.Or(err, o.score.validate(o.Data, o.Out), o.sampling.Validate(func(id int32) bool { return id >= 0 }))
}

func sameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

func readPrompts(data, column string, args []string) ([]dataset.Prompt, error) {
	switch {
	case data != "" && len(args) > 0:
		return nil, errors.New("both a PROMPT and --data are given; keep one")
	case data != "":
		return dataset.ReadPrompts(data, column)
	case len(args) == 0 || strings.TrimSpace(args[0]) == "":
		return nil, errors.New("there is no prompt; give one in quotes, or a file of them as --data FILE")
	case !utf8.ValidString(args[0]):
		return nil, errors.New("the prompt is not UTF-8; set the terminal's encoding to that")
	}
	return []dataset.Prompt{{Text: args[0]}}, nil
}

func (o rolloutOptions) dial(ctx context.Context) (*connection, error) {
	if o.URL != "" {
		return dialURL(o.URL, cmp.Or(o.APIKey, os.Getenv(client.KeyVariable)), o.Concurrency)
	}
	return dialModel(ctx, o.engine, o.Concurrency)
}

func (o rolloutOptions) newEncoder() (*dataset.Encoder, error) {
	var d config.Data
	if o.Raw {
		d.ApplyChatTemplate = new(bool)
	}
	if o.URL == "" {
		if err := promptAsTrained(o.engine, &d); err != nil {
			return nil, err
		}
	}
	return encoderOf(&d), nil
}

// A rolloutRun is one run of the command.
type rolloutRun struct {
	rolloutOptions
	prompts []dataset.Prompt
	encoder *dataset.Encoder
	scorer  *treeScorer     // or nil
	writer  *dataset.Writer // nil if the tree is only drawn

	trees, trajectories         int // finished so far
	generated, trajectoryTokens int
}

func rollout(ctx context.Context, o rolloutOptions, args []string) (err error) {
	r := rolloutRun{rolloutOptions: o}
	r.prompts, err = readPrompts(o.Data, o.PromptKey, args)
	if err != nil {
		return badinput.Mark(err)
	}
	r.encoder, err = o.newEncoder()
	if err != nil {
		return err
	}
	if o.score.Reward != "" {
		r.scorer, err = o.score.open(ctx, r.prompts)
		defer func() { err = errors.Join(err, r.scorer.close()) }()
		if err != nil {
			return badinput.Mark(err)
		}
	}
	if o.Data == "" && o.Out == "" {
		return r.run(ctx)
	}
	r.writer, err = dataset.Create(o.Out)
	if err != nil {
		return badinput.Mark(err)
	}
	err = r.run(ctx)
	closeErr := r.writer.Close()
	if closeErr == nil && r.trees > 0 {
		notef("wrote %d trajectories, for %d of %d prompts, to %s",
			r.trajectories, r.trees, len(r.prompts), cmp.Or(o.Out, "stdout"))
	}
	return errors.Join(err, closeErr)
}

func (r *rolloutRun) run(ctx context.Context) error {
	c, err := r.dial(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	g := &grower{client: c, tree: r.tree, sampling: r.sampling}
	ids, err := g.encode(ctx, r.encoder, r.prompts)
	if err != nil {
		return err
	}
	seeds := sampling.Seeds(r.sampling.Seed, ids)
	grow := func(ctx context.Context, i int) (t scoredTree, err error) {
		t.Rollout, err = g.grow(ctx, ids[i], seeds[i])
		if err != nil || r.scorer == nil {
			return t, err
		}
		t.prompt, err = g.decode(ctx, ids[i])
		if err != nil {
			return t, err
		}
		t.results, err = r.scorer.scorer.Score(ctx, r.scorer.tasks[i], t.Texts()...)
		return t, r.prompts[i].At(err)
	}
	if r.Data == "" {
		return r.drawOne(ctx, grow)
	}
	if err := r.writeAll(ctx, grow); err != nil {
		return err
	}
	notef("%s", r.savings(seeds[0]))
	return nil
}

// A scoredTree has its trajectories' results and its prompt's text, if there is a reward.
type scoredTree struct {
	engine.Rollout
	results []reward.Result
	prompt  string
}

type growFunc = func(ctx context.Context, prompt int) (scoredTree, error)

func (r *rolloutRun) drawOne(ctx context.Context, grow growFunc) error {
	notef("growing %d trajectories of at most %d tokens", r.tree.MaxWidth, r.budget())
	result, err := grow(ctx, 0)
	if err != nil {
		return err
	}
	if err := r.keep(0, result); err != nil {
		return err
	}
	style := tree.DrawOptions{Prompt: r.prompts[0].Text, Width: columns(os.Stdout), Color: colored(os.Stdout)}
	if r.scorer != nil {
		style.Values = result.Values(reward.Scores(result.results))
	}
	if err := result.Draw(os.Stdout, style); err != nil {
		return err
	}
	_, err = fmt.Printf("\n%s\n", r.savings(result.Seed))
	return err
}

// budget is the length of a path where the context does not cut it.
func (r *rolloutRun) budget() int {
	resolved, _ := r.tree.Resolve(math.MaxInt, 1) // validate has passed
	return resolved.Budget()
}

func (r *rolloutRun) writeAll(ctx context.Context, grow growFunc) error {
	bar := newProgress(len(r.prompts))
	defer notef("") // ends the bar's line
	return ordered.Map(ctx, len(r.prompts), r.Concurrency, func(ctx context.Context, i int) (scoredTree, error) {
		result, err := grow(ctx, i)
		if err == nil {
			_ = bar.Add(1) // a closed stderr is no reason to stop
		}
		return result, err
	}, r.keep)
}

// keep counts the tree of prompt i, and writes it.
func (r *rolloutRun) keep(i int, result scoredTree) error {
	var rewards []float64
	if r.scorer != nil {
		rewards = reward.Scores(result.results)
		if err := r.scorer.export(result, r.encoder.AsSent(r.prompts[i])); err != nil {
			return err
		}
	}
	if r.writer != nil {
		err := r.writer.Write(r.prompts[i], i, result.Seed, result.PromptTokenIDs, result.Tree, rewards)
		if err != nil {
			return err
		}
	}
	generated, trajectoryTokens := result.Tokens()
	r.trees++
	r.trajectories += len(result.Trajectories)
	r.generated += generated
	r.trajectoryTokens += trajectoryTokens
	return nil
}

func (r *rolloutRun) savings(seed int64) string {
	saved := r.trajectoryTokens - r.generated
	return fmt.Sprintf("%d trajectories hold %d tokens; "+
		"%d were generated, and %d saved (%.0f%%). Replay with --seed %d",
		r.trajectories, r.trajectoryTokens, r.generated, saved,
		100*float64(saved)/float64(max(r.trajectoryTokens, 1)), seed)
}
