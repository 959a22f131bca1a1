package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/tidwall/gjson"

	"treepo/internal/dataset"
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

// rewardOptions reads a recipe and keys as "treepo train" does, and returns those of the rewards.
func rewardOptions(args []string) (reward.Options, error) {
	c, notices, err := loadConfig(args)
	if err != nil {
		return reward.Options{}, mistake{err}
	}
	for _, notice := range notices {
		if strings.Contains(notice, "reward") {
			notef("warning: %s", notice)
		}
	}
	c.Rewards.Log = os.Stderr
	return c.Rewards, nil
}

func openScorer(args []string) (*reward.Scorer, error) {
	o, err := rewardOptions(args)
	if err != nil {
		return nil, err
	}
	s, err := reward.New(o)
	if err != nil {
		return nil, mistake{err}
	}
	return s, nil
}

// rowOptions say where a file has what a reward reads.
type rowOptions struct {
	DataSource   string `json:"data_source" help:"the data source of every row, in place of its own"`
	SourceColumn string `json:"source_column" help:"the column of data sources"`
	TruthColumn  string `json:"truth_column" help:"the column of truths; ground_truth or reward_model.ground_truth if unset"`
}

func defaultRowOptions() rowOptions { return rowOptions{SourceColumn: "data_source"} }

// A scoredFile is the argument of a reward command: rows that have all been checked against their reward.
type scoredFile struct {
	scorer  *reward.Scorer
	records []dataset.Record
	tasks   []reward.Task
}

// with reads the first argument as the file, and the others as the config. It keeps at most limit rows, if that is above 0.
func (o rowOptions) with(ctx context.Context, args []string, limit int, use func(scoredFile) error) (err error) {
	var f scoredFile
	if f.scorer, err = openScorer(args[1:]); err != nil {
		return err
	}
	defer f.scorer.Close()
	if f.records, err = dataset.ReadRecords(args[0]); err != nil {
		return mistake{err}
	}
	f.records = f.records[:min(cmp.Or(limit, len(f.records)), len(f.records))]
	for _, r := range f.records {
		task, err := o.task(r)
		if err != nil {
			return mistake{err}
		}
		if err := f.scorer.Check(ctx, task); err != nil {
			return mistakef("%s: %w", r.Where, err)
		}
		f.tasks = append(f.tasks, task)
	}
	return use(f)
}

func (o rowOptions) task(r dataset.Record) (t reward.Task, err error) {
	truth := r.Column("ground_truth", "reward_model.ground_truth")
	if o.TruthColumn != "" {
		if truth, err = r.Need(o.TruthColumn); err != nil {
			return t, err
		}
	}
	if t.DataSource = o.DataSource; t.DataSource == "" {
		source, err := r.Need(o.SourceColumn)
		if err != nil {
			return t, fmt.Errorf("%w, or give --data-source", err)
		}
		t.DataSource = strings.TrimSpace(source.String())
	}
	if truth.Exists() && truth.Raw != `""` { // a table has no null
		t.GroundTruth = json.RawMessage(truth.Raw)
	}
	t.ExtraInfo = json.RawMessage(r.Column("extra_info").Raw)
	return t, nil
}

func needsFile(_ *cobra.Command, args []string) error {
	if len(args) == 0 {
		return fmt.Errorf("name a file of rows")
	}
	return nil
}

type scoreOptions struct {
	ResponseColumn string `json:"response_column" help:"the column of responses"`
}

func defaultScoreOptions() scoreOptions { return scoreOptions{ResponseColumn: "response"} }

// rowsAtOnce keeps the scorer's own limits on concurrency the ones that count.
const rowsAtOnce = 256

func scoreCommand() *cobra.Command {
	rows, o := defaultRowOptions(), defaultScoreOptions()
	cmd := &cobra.Command{
		Use:   "score FILE [RECIPE] [key=value ...]",
		Short: "Score a file of responses, and print a line of JSON for each",
		Long:  "Score a file with the columns data_source, response, ground_truth and perhaps extra_info. The keys are those of treepo train.",
		Example: "  treepo reward score responses.jsonl\n" +
			"  treepo reward score responses.csv --data-source mine custom_reward_function.path=my_reward.py",
		Args: needsFile,
		RunE: func(cmd *cobra.Command, args []string) error {
			return rows.with(cmd.Context(), args, 0, func(f scoredFile) error { return o.run(cmd.Context(), f) })
		},
	}
	configure(cmd, &rows, &o)
	return cmd
}

func (o scoreOptions) run(ctx context.Context, f scoredFile) error {
	responses := make([]string, len(f.records))
	for i, r := range f.records {
		response, err := r.Need(o.ResponseColumn)
		if err != nil {
			return mistake{err}
		} else if response.Type == gjson.JSON {
			return mistakef("%s: the response is a list or an object; give its text", r.Where)
		}
		responses[i] = response.String()
	}
	out, n := lineEncoder(), float64(len(f.records))
	var score, acc, timeouts float64
	err := inOrder(ctx, len(f.records), rowsAtOnce, func(ctx context.Context, i int) ([]reward.Result, error) {
		results, err := f.scorer.Score(ctx, f.tasks[i], responses[i])
		return results, at(dataset.Prompt{Where: f.records[i].Where}, err)
	}, func(_ int, results []reward.Result) error {
		if score, acc = score+results[0].Score, acc+results[0].Acc; results[0].TimedOut {
			timeouts++
		}
		return out.Encode(results[0])
	})
	if err == nil {
		notef("%.0f rows: mean score %.4g, mean acc %.4g; %.0f reached a limit", n, score/n, acc/n, timeouts)
	}
	return err
}

// lineEncoder writes JSON to stdout, and leaves <answer> and the like readable.
func lineEncoder() *json.Encoder {
	out := json.NewEncoder(os.Stdout)
	out.SetEscapeHTML(false)
	return out
}
