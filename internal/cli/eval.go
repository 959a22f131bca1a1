package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"treepo/engine"
	"treepo/internal/dataset"
	"treepo/internal/evaluate"
	"treepo/sampling"
	"treepo/trainer/reward"
	"treepo/tree"
)

// evalMaxTokens keeps a model that never ends from filling its whole context.
const evalMaxTokens = 1024

type evalOptions struct {
	URL         string           `json:"url" help:"use the server at this address, in place of --model"`
	APIKey      string           `json:"api_key" help:"that server's key"`
	Data        sampling.Strings `json:"data" help:"a Parquet or JSONL file in verl's layout; repeat it for more"`
	Limit       int              `json:"limit" help:"use only the first so many rows; 0 uses all"`
	N           int              `json:"n" help:"samples for each prompt"`
	MaxTokens   int              `json:"max_tokens" help:"most tokens in a response; 0 takes 1024, or what the context leaves if less"`
	Temperature *float64         `json:"temperature" help:"divides the logits; if unset, 0 for one sample and 1 for more"`
	TopP        float64          `json:"top_p" help:"keep the fewest likeliest tokens whose probability reaches this"`
	TopK        int              `json:"top_k" help:"keep the k likeliest tokens; 0 keeps all"`
	Stop        sampling.Strings `json:"stop" help:"texts that end a response, and stay in it"`
	Seed        int64            `json:"seed" help:"the same seed gives the same result"`
	Concurrency int              `json:"concurrency" help:"prompts that are sampled at once"`
	Set         sampling.Strings `json:"set" help:"a key=value of the rewards, or a recipe; repeat it for more"`
}

func defaultEvalOptions() evalOptions { return evalOptions{N: 1, TopP: 1, Concurrency: 64} }

func evalCommand() *cobra.Command {
	o, model := defaultEvalOptions(), engine.Options{}
	cmd := &cobra.Command{
		Use:   "eval [flags] --data FILE",
		Short: "Measure a model's accuracy, pass@k and majority vote",
		Long:  "Measure a model's accuracy, pass@k and majority vote. It prints a line of JSON for each data source.",
		Example: "  treepo eval --model checkpoints/treepo/run/global_step_100/actor/huggingface --data test.parquet --n 8\n" +
			"  treepo eval --url http://127.0.0.1:8000 --data test.parquet --limit 200",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r := rolloutOptions{URL: o.URL, APIKey: o.APIKey, Concurrency: o.Concurrency, engine: model, tree: tree.Plain(o.N, -1), sampling: o.params()}
			if err := cmp.Or(o.validate(), r.chooseSource(cmd.Flags()), r.validate()); err != nil {
				return err
			}
			return o.run(cmd.Context(), r)
		},
	}
	configure(cmd, &model, &o)
	return cmd
}

func (o evalOptions) validate() error {
	switch {
	case len(o.Data) == 0:
		return mistakef("there is no --data; give a file of prompts with their ground truth")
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
	p.TopP, p.TopK, p.Stop, p.IncludeStop = o.TopP, o.TopK, o.Stop, true
	if o.Temperature != nil {
		p.Temperature = *o.Temperature
	} else if o.N == 1 {
		p.Temperature = 0
	}
	return p
}

func (o evalOptions) readTasks(ctx context.Context, scorer *reward.Scorer) ([]dataset.Task, error) {
	tasks, err := dataset.ReadTasks(o.Data, dataset.DefaultColumns())
	if err != nil {
		return nil, err
	}
	tasks = tasks[:min(cmp.Or(o.Limit, math.MaxInt), len(tasks))]
	for _, t := range tasks {
		if err := scorer.Check(ctx, reward.Task(t.Truth)); err != nil {
			return nil, at(t.Prompt, err)
		}
	}
	return tasks, nil
}

// A tally is what was sampled for one data source.
type tally struct {
	source            string
	groups            evaluate.Groups
	tokens, truncated int
}

func (o evalOptions) run(ctx context.Context, r rolloutOptions) error {
	scorer, err := openScorer(o.Set)
	if err != nil {
		return err
	}
	defer scorer.Close()
	tasks, err := o.readTasks(ctx, scorer)
	if err != nil {
		return mistake{err}
	}
	c, err := r.dial(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	g := &grower{client: c, tree: tree.Plain(o.N, cmp.Or(o.MaxTokens, -1)), sampling: r.sampling}
	if err := g.meet(ctx, false); err != nil {
		return err
	}
	ids := make([][]int32, len(tasks))
	err = inOrder(ctx, len(tasks), o.Concurrency,
		func(ctx context.Context, i int) ([]int32, error) { return g.encode(ctx, tasks[i].Prompt) },
		func(i int, encoded []int32) error { ids[i] = encoded; return nil })
	if err != nil {
		return err
	}

	var tallies []*tally
	seeds, bar := sampling.Seeds(&o.Seed, ids), newProgress(len(tasks))
	bar.Describe("prompts")
	err = inOrder(ctx, len(tasks), o.Concurrency, func(ctx context.Context, i int) (scoredRollout, error) {
		one := *g
		one.tree.MaxTokens = cmp.Or(o.MaxTokens, min(evalMaxTokens, g.maxModelLen-len(ids[i])))
		result, err := one.grow(ctx, ids[i], seeds[i])
		if err != nil {
			return scoredRollout{}, err
		}
		verdicts, err := scorer.Score(ctx, reward.Task(tasks[i].Truth), result.Texts()...)
		return scoredRollout{result, verdicts}, at(tasks[i].Prompt, err)
	}, func(i int, result scoredRollout) error {
		_ = bar.Add(1) // a closed stderr is no reason to stop
		source := tasks[i].DataSource
		j := slices.IndexFunc(tallies, func(t *tally) bool { return t.source == source })
		if j < 0 {
			j, tallies = len(tallies), append(tallies, &tally{source: source})
		}
		tallies[j].add(result)
		return nil
	})
	notef("") // ends the bar's line
	for _, t := range tallies {
		if err == nil {
			err = t.print(o.N)
		}
	}
	return err
}

type scoredRollout struct {
	engine.Rollout
	verdicts []reward.Result
}

func (t *tally) add(result scoredRollout) {
	for _, sample := range result.Trajectories {
		if t.tokens += len(sample.TokenIDs); sample.FinishReason == tree.Length {
			t.truncated++
		}
	}
	t.groups = append(t.groups, result.verdicts)
}

func (t *tally) print(n int) error {
	samples := float64(n * len(t.groups))
	line := struct {
		Source    string          `json:"data_source"`
		Prompts   int             `json:"prompts"`
		N         int             `json:"n"`
		Accuracy  float64         `json:"accuracy"`
		PassAtK   map[int]float64 `json:"pass_at_k"`
		Majority  *float64        `json:"majority_vote"`
		Format    *float64        `json:"format"`
		Reward    float64         `json:"reward"`
		Tokens    float64         `json:"response_length"`
		Truncated float64         `json:"truncated"`
	}{
		t.source, len(t.groups), n, t.groups.Mean(evaluate.Acc), map[int]float64{}, nil,
		nil, t.groups.Mean(evaluate.Score), float64(t.tokens) / samples, float64(t.truncated) / samples,
	}
	for _, k := range evaluate.Ks(n) {
		line.PassAtK[k] = t.groups.Best(evaluate.Acc, k)
	}
	summary := fmt.Sprintf("%q: accuracy %.1f%%", t.source, 100*line.Accuracy)
	if n > 1 {
		summary += fmt.Sprintf(", pass@%d %.1f%%", n, 100*line.PassAtK[n])
	}
	if t.groups.HaveAnswers() {
		if line.Majority, line.Format = new(t.groups.Majority(evaluate.Acc)), new(t.groups.Mean(evaluate.Format)); n > 1 {
			summary += fmt.Sprintf(", majority vote %.1f%%", 100**line.Majority)
		}
		summary += fmt.Sprintf("; %.1f%% of the responses hold an answer", 100**line.Format)
	}
	notef("%s, and %.1f%% reached the token limit", summary, 100*line.Truncated)
	return json.NewEncoder(os.Stdout).Encode(line)
}
