package cli

import (
	"os"

	"github.com/spf13/cobra"

	"treepo/bench"
	"treepo/engine"
	"treepo/sampling"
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
			if o.Shape != "" {
				if model.Model != "" {
					return sampling.Invalid("shape", "takes the place of a model; give only one of the two")
				}
				dir, err := os.MkdirTemp("", "treepo-shape-")
				if err != nil {
					return err
				}
				defer os.RemoveAll(dir)
				if model.Model, err = dir, bench.WriteShape(dir, o.Shape); err != nil {
					return err
				}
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
