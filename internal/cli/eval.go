package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/tidwall/gjson"

	"treepo/engine"
	"treepo/internal/data/dataset"
	"treepo/internal/sys/badinput"
	"treepo/internal/sys/ordered"
	"treepo/internal/train/evaluate"
	"treepo/sampling"
	"treepo/trainer/config"
	"treepo/trainer/reward"
	"treepo/tree"
)

// evalMaxTokens keeps a model that never ends from filling its whole context.
const evalMaxTokens = 1024

type evalOptions struct {
	URL         string           `json:"url" help:"use the server at this address, in place of --model"`
	APIKey      string           `json:"api_key" help:"that server's key"`
	Data        sampling.Strings `json:"data" help:"a file of prompts with their truths; repeat it for more"`
	Out         string           `json:"out" help:"write each response, with its score, to this .jsonl or .parquet file"`
	Limit       int              `json:"limit" help:"use only the first so many rows; 0 uses all"`
	N           int              `json:"n" help:"samples for each prompt"`
	MaxTokens   int              `json:"max_tokens" help:"most tokens in a response; 0 takes 1024, or what the context leaves if less"`
	Temperature *float64         `json:"temperature" help:"divides the logits; if unset, 0 for one sample and 1 for more"`
	TopP        float64          `json:"top_p" help:"keep the fewest likeliest tokens whose probability reaches this"`
	TopK        int              `json:"top_k" help:"keep the k likeliest tokens; 0 keeps all"`
	Stop        sampling.Strings `json:"stop" help:"texts that end a response, and stay in it"`
	IgnoreEOS   bool             `json:"ignore_eos" help:"go on past the model's end-of-sequence ids"`
	Seed        int64            `json:"seed" help:"the same seed gives the same result"`
	Concurrency int              `json:"concurrency" help:"prompts that are sampled at once"`
	Set         sampling.Strings `json:"set" help:"a recipe or a key=value, for the model, the data, the rewards and how validation samples; flags beat it; repeat it for more"`
}

func defaultEvalOptions() evalOptions { return evalOptions{N: 1, TopP: 1, Concurrency: 64} }

func evalCommand() *cobra.Command {
	o, model := defaultEvalOptions(), engine.Options{}
	cmd := &cobra.Command{
		Use:   "eval [flags] --data FILE",
		Short: "Measure a model's accuracy, pass@k and majority vote",
		Long:  "Measure a model's accuracy, pass@k and majority vote. It prints a line of JSON for each data source.",
		Example: "  treepo eval --model checkpoints/treepo/run/global_step_100 --data test.parquet --n 8\n" +
			"  treepo eval --url http://127.0.0.1:8000 --data test.parquet --limit 200",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			recipe, err := newEvalRecipe(&o, &model, cmd.Flags())
			if err != nil {
				return err
			}
			if o.URL == "" {
				recipe.applyModel(&model)
				if err := promptAsTrained(model, &recipe.Data); err != nil {
					return err
				}
			}
			replaced, err := recipe.replaceTokenizer(cmd.Context(), &model, o.URL)
			if err != nil {
				return err
			}
			defer os.RemoveAll(replaced)
			recipe.applySampling(&o)
			r := rolloutOptions{
				URL: o.URL, APIKey: o.APIKey, Concurrency: o.Concurrency, engine: model, tree: tree.Plain(o.N, -1),
				sampling: o.params(),
			}
			if err := cmp.Or(o.validate(), r.chooseSource(cmd.Flags()), r.validate()); err != nil {
				return err
			}
			return o.run(cmd.Context(), r, recipe)
		},
	}
	configure(cmd, &model, &o)
	return cmd
}

func (o evalOptions) validate() error {
	switch {
	case len(o.Data) == 0:
		return badinput.Errorf("there is no --data; give a file of prompts with their ground truth")
	case slices.ContainsFunc(o.Data, func(data string) bool { return sameFile(data, o.Out) }):
		return sampling.Invalid("out", "is a file of prompts; choose another name")
	case o.N < 1 || o.N > 1<<16:
		return sampling.Invalid("n", "is %d; use 1 to 65536", o.N)
	case o.Limit < 0:
		return sampling.Invalid("limit", "is %d; use 1 or more, or 0 for all rows", o.Limit)
	case o.MaxTokens < 0:
		return sampling.Invalid("max_tokens", "is %d; use 1 or more", o.MaxTokens)
	}
	return nil
}

func (o evalOptions) params() sampling.Params {
	p := sampling.DefaultParams()
	p.TopP, p.TopK, p.Stop, p.IncludeStop, p.IgnoreEOS = o.TopP, o.TopK, o.Stop, true, o.IgnoreEOS
	if o.Temperature != nil {
		p.Temperature = *o.Temperature
	} else if o.N == 1 {
		p.Temperature = 0
	}
	return p
}

func (o evalOptions) readTasks(ctx context.Context, scorer *reward.Scorer, d *config.Data) ([]dataset.Task, error) {
	tasks, err := dataset.ReadTasks(o.Data,
		dataset.Columns{Prompt: d.PromptKey, Source: d.RewardFnKey, Truth: d.GroundTruthKey}, notef)
	if err != nil {
		return nil, err
	}
	tasks = tasks[:min(cmp.Or(o.Limit, math.MaxInt), len(tasks))]
	for _, t := range tasks {
		if name := gjson.GetBytes(t.ExtraInfo, "agent_name").Str; name != "" && name != "single_turn_agent" {
			return nil, t.At(fmt.Errorf("agent_name is %.60q, and eval runs no tools; %s", name, validateInstead))
		}
		if err := scorer.Check(ctx, reward.Task(t.Truth)); err != nil {
			return nil, t.At(err)
		}
	}
	return tasks, nil
}

// An evalRun is one run of the command.
type evalRun struct {
	evalOptions
	scorer  *reward.Scorer
	grower  *grower
	writer  *dataset.Writer // or nil
	tallies []*tally
}

func (o evalOptions) run(ctx context.Context, source rolloutOptions, recipe *evalRecipe) (err error) {
	r, encoder := &evalRun{evalOptions: o}, recipe.encoder()
	recipe.noteUnused()
	r.scorer, err = reward.New(recipe.Rewards)
	if err != nil {
		return badinput.Mark(err)
	}
	defer r.scorer.Close()
	tasks, err := o.readTasks(ctx, r.scorer, &recipe.Data)
	if err != nil {
		return badinput.Mark(err)
	}
	if o.Out != "" {
		r.writer, err = dataset.Create(o.Out)
		if err != nil {
			return badinput.Mark(err)
		}
		defer func() { err = errors.Join(err, r.writer.Close()) }()
	}
	c, err := source.dial(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	r.grower = &grower{client: c, tree: tree.Plain(o.N, cmp.Or(o.MaxTokens, -1)), sampling: source.sampling}
	ids, err := r.grower.encode(ctx, encoder, dataset.PromptsOf(tasks))
	if err != nil {
		return err
	}
	if err := r.sampleAll(ctx, tasks, ids); err != nil {
		return err
	}
	for _, t := range r.tallies {
		if err := t.print(o.N); err != nil {
			return err
		}
	}
	return nil
}

// sampleAll passes over the tasks whose ids are nil.
func (r *evalRun) sampleAll(ctx context.Context, tasks []dataset.Task, ids [][]int32) error {
	seeds, bar := sampling.Seeds(&r.Seed, ids), newProgress(len(tasks))
	bar.Describe("prompts")
	defer notef("") // ends the bar's line
	return ordered.Map(ctx, len(tasks), r.Concurrency, func(ctx context.Context, i int) (*scoredRollout, error) {
		if ids[i] == nil {
			return nil, nil
		}
		result, err := r.sample(ctx, tasks[i], ids[i], seeds[i])
		return result, tasks[i].At(err)
	}, func(i int, result *scoredRollout) error {
		_ = bar.Add(1) // a closed stderr is no reason to stop
		if result == nil {
			return nil
		}
		return r.keep(tasks[i], result)
	})
}

type scoredRollout struct {
	engine.Rollout
	input    string // only for the writer
	verdicts []reward.Result
}

func (r *evalRun) sample(
	ctx context.Context, task dataset.Task, ids []int32, seed int64,
) (_ *scoredRollout, err error) {
	g, result := *r.grower, new(scoredRollout)
	g.tree.MaxTokens = cmp.Or(r.MaxTokens, min(evalMaxTokens, g.maxModelLen-len(ids)))
	result.Rollout, err = g.grow(ctx, ids, seed)
	if err != nil {
		return nil, err
	}
	if r.writer != nil {
		result.input, err = g.decode(ctx, ids)
		if err != nil {
			return nil, err
		}
	}
	result.verdicts, err = r.scorer.Score(ctx, reward.Task(task.Truth), result.Texts()...)
	return result, err
}

// keep counts a prompt's responses, and writes them.
func (r *evalRun) keep(task dataset.Task, result *scoredRollout) error {
	source := cmp.Or(task.DataSource, evaluate.NoSource)
	i := slices.IndexFunc(r.tallies, func(t *tally) bool { return t.source == source })
	if i < 0 {
		i, r.tallies = len(r.tallies), append(r.tallies, &tally{source: source})
	}
	r.tallies[i].add(result)
	if r.writer == nil {
		return nil
	}
	var rows []dataset.Generation
	for i, v := range result.verdicts {
		row := dataset.NewGeneration(task.Truth, result.input, result.Trajectories[i].Text,
			result.Trajectories[i].TokenIDs)
		row.Score, row.Acc, row.Parts, row.Why = v.Score, v.Acc, v.Parts, v.Why
		rows = append(rows, row)
	}
	return dataset.WriteRows(r.writer, rows)
}
