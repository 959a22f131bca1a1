package cli

import (
	"os"

	"github.com/spf13/cobra"

	"treepo/bench"
	"treepo/engine"
)

func benchCommand() *cobra.Command {
	o, model := bench.DefaultOptions(), engine.Options{}
	cmd := &cobra.Command{
		Use:     "bench",
		Short:   "Measure prefill, decoding and the update, alone or beside llama.cpp and PyTorch",
		Example: "  treepo bench --only sampling --threads 2",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.Validate(); err != nil {
				return err
			}
			e, err := openEngine(cmd.Context(), model)
			if err != nil {
				return err
			}
			defer e.Close()
			o.Progress = os.Stderr
			return bench.Run(cmd.Context(), e, o, os.Stdout)
		},
	}
	configure(cmd, &model, &o)
	return cmd
}
