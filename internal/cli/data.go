package cli

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"treepo/internal/arithmetic"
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
			return fmt.Errorf("there is no task %q; use countdown or arithmetic", args[0])
		},
		Run: func(*cobra.Command, []string) {}, // without one, cobra would not check the arguments
	}
	cmd.FParseErrWhitelist.UnknownFlags = true // so that a wrong task is reported, and not its flags
	cmd.AddCommand(countdownCommand(), arithmeticCommand())
	return cmd
}

func countdownCommand() *cobra.Command {
	o := countdown.DefaultOptions()
	return taskCommand("countdown", "Generate solvable Countdown tasks, with no set of numbers in both files", &o, func() (_, _ []dataset.Row, err error) {
		train, test, err := countdown.Generate(o)
		return countdown.Rows(train, "countdown", "train", countdown.Prompt), countdown.Rows(test, "countdown", "test", countdown.Prompt), err
	})
}

func arithmeticCommand() *cobra.Command {
	o := arithmetic.DefaultOptions()
	return taskCommand("arithmetic", "Generate sums and differences, with no pair of numbers in both files", &o, func() (_, _ []dataset.Row, err error) {
		return arithmetic.Generate(o)
	})
}

type outOptions struct {
	Out string `json:"out" help:"the folder for train.parquet and test.parquet"`
}

// taskCommand sets options from the flags, and then writes what generate returns.
func taskCommand(name, summary string, options any, generate func() (train, test []dataset.Row, err error)) *cobra.Command {
	var o outOptions
	cmd := &cobra.Command{
		Use:     name + " --out DIR",
		Short:   summary,
		Example: fmt.Sprintf("  treepo data %s --out data/%[1]s --train 1000", name),
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if o.Out == "" {
				return mistakef("there is no --out; name the folder to write to")
			}
			train, test, err := generate()
			if err != nil {
				return err
			}
			if err := os.MkdirAll(o.Out, 0o777); err != nil {
				return mistakef("%w; choose another --out", err)
			}
			if err := writeRows(filepath.Join(o.Out, "train.parquet"), train); err != nil {
				return err
			}
			return writeRows(filepath.Join(o.Out, "test.parquet"), test)
		},
	}
	configure(cmd, &o, options)
	return cmd
}

func writeRows(path string, rows []dataset.Row) error {
	err := dataset.WriteParquet(path, rows)
	if err == nil {
		notef("wrote %d tasks to %s", len(rows), path)
	}
	return err
}
