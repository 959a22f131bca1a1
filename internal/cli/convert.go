package cli

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"treepo/internal/data/convert"
	"treepo/internal/data/countdown"
	"treepo/internal/data/dataset"
	"treepo/internal/sys/badinput"
	"treepo/internal/sys/hub"
	"treepo/trainer/reward"
)

// sourceOptions name the data set to convert.
type sourceOptions struct {
	From     string `json:"from" help:"a data set on the hub as owner/name, a folder with train and test files, or one file"`
	FromTest string `json:"from_test" help:"a file of test rows, in place of the test split of --from"`
	Subset   string `json:"subset" help:"the subset (folder) of the data set; main, data or default if unset"`
}

func (o sourceOptions) read(ctx context.Context) (train, test []dataset.Record, err error) {
	var files hub.Splits
	if info, statErr := os.Stat(o.From); statErr == nil && !info.IsDir() {
		files.Train = []string{o.From}
	} else if o.From != "" {
		files, err = hub.ResolveDataset(ctx, o.From, o.Subset, os.Stderr)
	}
	if err != nil {
		return nil, nil, err
	}
	if o.FromTest != "" {
		files.Test = []string{o.FromTest}
	}
	read := func(paths []string) (all []dataset.Record) {
		for _, path := range paths {
			records, wrong := dataset.ReadRecords(path)
			all = append(all, records...)
			err = cmp.Or(err, badinput.Mark(wrong))
		}
		return all
	}
	train, test = read(files.Train), read(files.Test)
	return train, test, err
}

// convertCommand converts the hub data set named public, unless a flag names other files.
func convertCommand(name, summary, public string, converter func(convert.Columns) convert.Converter) *cobra.Command {
	var source sourceOptions
	var columns convert.Columns
	return taskCommand(name, summary, func(ctx context.Context) (_, _ []dataset.Row, err error) {
		if source.From == "" && source.FromTest == "" {
			source.From = public
		}
		trainRecords, testRecords, err := source.read(ctx)
		if err != nil {
			return nil, nil, err
		}
		train, err := convertSplit(ctx, "train", trainRecords, converter(columns))
		if err != nil {
			return nil, nil, err
		}
		test, err := convertSplit(ctx, "test", testRecords, converter(columns))
		return train, test, err
	}, &source, &columns)
}

func convertSplit(
	ctx context.Context, split string, records []dataset.Record, converter convert.Converter,
) (rows []dataset.Row, err error) {
	scorer, err := reward.New(reward.DefaultOptions())
	if err != nil {
		return nil, err
	}
	defer scorer.Close()
	for i, r := range records {
		row, err := converter(r, dataset.RowInfo{Split: split, Index: i})
		if errors.Is(err, convert.ErrEmptyBox) {
			notef("warning: %v, so the row is left out", err)
			continue
		} else if err != nil {
			return nil, badinput.Mark(err)
		}
		if err := scorer.Check(ctx, reward.Task(row.Truth())); err != nil {
			return nil, badinput.Errorf("%s: %w", r.Where, err)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// readCountdown reads Countdown tasks. If the data set has no test split, it holds some tasks out.
func readCountdown(
	ctx context.Context, source sourceOptions, columns convert.CountdownColumns, o countdown.Options,
) (train, test []countdown.Task, err error) {
	if o.Train < 1 || o.Test < 1 {
		return nil, nil, badinput.Errorf("--train and --test are %d and %d; use 1 or more", o.Train, o.Test)
	}
	trainRecords, testRecords, err := source.read(ctx)
	if err != nil {
		return nil, nil, err
	}
	tasks := make([]countdown.Task, len(trainRecords)+len(testRecords))
	for i, r := range append(trainRecords, testRecords...) {
		tasks[i], err = columns.Task(r)
		if err != nil {
			return nil, nil, badinput.Mark(err)
		}
	}
	train = tasks[:min(o.Train, len(trainRecords))]
	test = tasks[len(trainRecords):][:min(o.Test, len(testRecords))]
	if len(test) == 0 {
		train, test = convert.HoldOut(tasks, o.Train, o.Test)
	}
	if len(train)+len(test) < len(tasks) {
		notef("kept %d of %d tasks: --train and --test limit them, "+
			"and no training task may have the numbers of a test task", len(train)+len(test), len(tasks))
	}
	return train, test, nil
}
