package cli

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"treepo/internal/countdown"
	"treepo/internal/dataset"
)

func dataCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "data",
		Short: "Make training and test files in verl's layout",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return fmt.Errorf("name a task, as in %q", "treepo data countdown --out DIR")
			}
			return fmt.Errorf("there is no task %q; use countdown", args[0])
		},
		Run: func(*cobra.Command, []string) {}, // without one, cobra would not check the arguments
	}
	cmd.FParseErrWhitelist.UnknownFlags = true // so that a wrong task is reported, and not its flags
	cmd.AddCommand(countdownCommand())
	return cmd
}

type countdownOptions struct {
	Out string `json:"out" help:"the folder for train.parquet and test.parquet"`
	countdown.Options
}

func countdownCommand() *cobra.Command {
	o := countdownOptions{Options: countdown.DefaultOptions()}
	cmd := &cobra.Command{
		Use:     "countdown --out DIR",
		Short:   "Generate solvable Countdown tasks, with no set of numbers in both files",
		Example: "  treepo data countdown --out data/countdown --train 100000",
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return writeCountdown(o) },
	}
	configure(cmd, &o)
	return cmd
}

func writeCountdown(o countdownOptions) error {
	if o.Out == "" {
		return mistakef("there is no --out; name the folder to write to")
	}
	train, test, err := countdown.Generate(o.Options)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(o.Out, 0o777); err != nil {
		return mistakef("%w; choose another --out", err)
	}
	for _, split := range []struct {
		name  string
		tasks []countdown.Task
	}{{"train", train}, {"test", test}} {
		path := filepath.Join(o.Out, split.name+".parquet")
		if err := dataset.WriteParquet(path, countdown.Rows(split.tasks, "countdown", split.name, countdown.Prompt)); err != nil {
			return err
		}
		notef("wrote %d tasks to %s", len(split.tasks), path)
	}
	return nil
}
