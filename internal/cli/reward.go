package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"treepo/internal/data/dataset"
	"treepo/internal/sys/badinput"
	"treepo/internal/sys/ordered"
	"treepo/trainer/config"
	"treepo/trainer/reward"
)

func rewardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reward",
		Short: "Score responses, or test a reward before a run",
		Args: func(*cobra.Command, []string) error {
			return fmt.Errorf("use %q or %q", "treepo reward score FILE", "treepo reward check FILE")
		},
		Run: func(*cobra.Command, []string) {}, // without one, cobra would not check the arguments
	}
	cmd.AddCommand(scoreCommand(), checkCommand())
	return cmd
}

// rewardConfig reads a recipe and keys as "treepo train" does, for a command that needs only the rewards.
func rewardConfig(args []string) (*config.Config, error) {
	c, notices, err := loadConfig(args, defaultFallback)
	if err != nil {
		return nil, badinput.Mark(err)
	}
	for _, notice := range notices {
		if strings.Contains(notice, "reward") {
			notef("warning: %s", notice)
		}
	}
	c.Rewards.Log = os.Stderr
	return c, nil
}

// rowOptions name the columns that hold a reward's inputs.
type rowOptions struct {
	DataSource   string `json:"data_source" help:"score every row as this data source, whatever its column says"`
	SourceColumn string `json:"source_column" help:"the column of data sources, in place of data.reward_fn_key"`
	TruthColumn  string `json:"truth_column" help:"the column of the ground truth, in place of data.ground_truth_key; if both are unset, ground_truth, reward_model.ground_truth or gts"`
}

func defaultRowOptions() rowOptions { return rowOptions{SourceColumn: "data_source"} }

// A scoredFile is the file that a reward command reads, with the scorer for its rows.
type scoredFile struct {
	scorer  *reward.Scorer
	source  string // of every row, or ""
	columns dataset.Columns
	records []dataset.Record
}

// with reads the first argument as the file, and the others as the config.
// It keeps at most limit rows, if that is above 0.
func (o rowOptions) with(args []string, limit int, use func(scoredFile) error) error {
	c, err := rewardConfig(args[1:])
	if err != nil {
		return err
	}
	f := scoredFile{source: o.DataSource}
	f.columns = dataset.Columns{
		Prompt: c.Data.PromptKey, Source: c.Data.RewardFnKey, Truth: cmp.Or(o.TruthColumn, c.Data.GroundTruthKey),
	}
	if o.SourceColumn != defaultRowOptions().SourceColumn {
		f.columns.Source = o.SourceColumn
	}
	f.scorer, err = reward.New(c.Rewards)
	if err != nil {
		return badinput.Mark(err)
	}
	defer f.scorer.Close()
	f.records, err = dataset.ReadRecords(args[0])
	if err != nil {
		return badinput.Mark(err)
	}
	f.records = f.records[:min(cmp.Or(limit, len(f.records)), len(f.records))]
	return use(f)
}

// tasks reads rows as the trainer does, and checks each against its reward.
func (f scoredFile) tasks(ctx context.Context, rows []dataset.Record) ([]reward.Task, error) {
	if name := f.columns.MissedTruth(rows[0]); name != "" {
		notef("warning: the rows have no ground_truth, so the reward gets none; "+
			"if the column %q holds it, give --truth-column %[1]s", name)
	}
	tasks := make([]reward.Task, len(rows))
	for i, r := range rows {
		t, err := f.columns.ReadTruth(r)
		if err != nil {
			return nil, badinput.Mark(err)
		}
		if flat := r.Column("ground_truth"); flat.Exists() && f.columns.Truth == "" { // it overrides verl's column
			t.GroundTruth = json.RawMessage(flat.Raw)
		}
		if string(t.GroundTruth) == `""` { // a CSV file cannot hold a null
			t.GroundTruth = nil
		}
		t.DataSource = cmp.Or(f.source, t.DataSource)
		tasks[i] = reward.Task(t)
		switch err := f.scorer.Check(ctx, tasks[i]); {
		case errors.Is(err, reward.ErrUnknownSource):
			return nil, badinput.Errorf("%s: %w, or give --data-source", r.Where, err)
		case err != nil:
			return nil, badinput.Errorf("%s: %w", r.Where, err)
		}
	}
	return tasks, nil
}

func needsFile(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return fmt.Errorf("there is no FILE; name a file with a row for each prompt or response")
	}
	return nil
}

type scoreOptions struct {
	ResponseColumn string `json:"response_column" help:"the column of responses; by default the columns output and text, which eval, train and rollout write, are tried too"`
}

func defaultScoreOptions() scoreOptions { return scoreOptions{ResponseColumn: "response"} }

// rowsAtOnce is high enough that the scorer's own limits decide the concurrency.
const rowsAtOnce = 256

func scoreCommand() *cobra.Command {
	rows, o := defaultRowOptions(), defaultScoreOptions()
	cmd := &cobra.Command{
		Use:   "score FILE [RECIPE] [key=value ...]",
		Short: "Score a file of responses, and print a line of JSON for each",
		Long: "Score a file with the columns data_source, response, ground_truth and perhaps extra_info, " +
			"or one that rollout, eval\nor train wrote. The keys are those of treepo train.",
		Example: "  treepo reward score responses.jsonl\n" +
			"  treepo reward score responses.csv --data-source mine custom_reward_function.path=my_reward.py",
		Args: needsFile,
		RunE: func(cmd *cobra.Command, args []string) error {
			return rows.with(args, 0, func(f scoredFile) error { return o.run(cmd.Context(), f) })
		},
	}
	configure(cmd, &rows, &o)
	return cmd
}

func (o scoreOptions) run(ctx context.Context, f scoredFile) error {
	column := o.ResponseColumn
	if o == defaultScoreOptions() {
		column = ""
	}
	responses, inputs := make([]string, len(f.records)), make([]dataset.Record, len(f.records))
	for i, r := range f.records {
		var err error
		responses[i], inputs[i], err = r.SplitResponse(column)
		if err != nil {
			return badinput.Mark(err)
		}
	}
	tasks, err := f.tasks(ctx, inputs)
	if err != nil {
		return err
	}
	out, n := lineEncoder(), float64(len(f.records))
	var score, acc, timeouts float64
	err = ordered.Map(ctx, len(f.records), rowsAtOnce, func(ctx context.Context, i int) ([]reward.Result, error) {
		results, err := f.scorer.Score(ctx, tasks[i], responses[i])
		return results, f.records[i].At(err)
	}, func(i int, results []reward.Result) error {
		score, acc = score+results[0].Score, acc+results[0].Acc
		if results[0].TimedOut {
			timeouts++
		}
		return out.Encode(struct {
			reward.Result
			Row int             `json:"row"` // from 1
			ID  json.RawMessage `json:"id,omitempty"`
		}{results[0], i + 1, json.RawMessage(inputs[i].Column("id", "extra_info.id").Raw)})
	})
	if err == nil {
		notef("%.0f rows: mean score %.4g, mean acc %.4g; %.0f hit a time or size limit",
			n, score/n, acc/n, timeouts)
	}
	return err
}

// lineEncoder writes JSON to stdout, and leaves <answer> and the like readable.
func lineEncoder() *json.Encoder {
	out := json.NewEncoder(os.Stdout)
	out.SetEscapeHTML(false)
	return out
}
