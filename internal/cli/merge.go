package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"treepo/internal/data/runfolder"
	"treepo/internal/sys/badinput"
	"treepo/internal/train/merge"
	"treepo/sampling"
)

type mergeOptions struct {
	Model       string `json:"model" help:"the base model: a Hugging Face folder or a hub name; if unset, the base that the adapter names"`
	LoRAAdapter string `json:"lora_adapter" help:"a PEFT folder, or the checkpoint of a LoRA run"`
	Out         string `json:"out" help:"a new or empty folder for the merged model"`
	DType       string `json:"dtype" help:"bfloat16, rounded stochastically so that a small update survives; or float32, not rounded"`
}

func defaultMergeOptions() mergeOptions { return mergeOptions{DType: "bfloat16"} }

func mergeCommand() *cobra.Command {
	o := defaultMergeOptions()
	cmd := &cobra.Command{
		Use:     "merge [--model BASE] --lora-adapter DIR --out DIR",
		Short:   "Add a LoRA adapter to its model, and write a folder that transformers and vLLM load",
		Example: "  treepo merge --lora-adapter checkpoints/treepo/run/global_step_100 --out my-model",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return o.run(cmd.Context()) },
	}
	configure(cmd, &o)
	return cmd
}

func (o mergeOptions) validate() error {
	entries, err := os.ReadDir(o.Out)
	switch {
	case o.LoRAAdapter == "":
		return badinput.Errorf("there is no --lora-adapter; name a PEFT folder, or the checkpoint of a LoRA run")
	case o.Out == "":
		return badinput.Errorf("there is no --out; name a new folder")
	case len(entries) > 0 || err != nil && !errors.Is(err, os.ErrNotExist):
		return sampling.Invalid("out", "is %s, which is not a new or empty folder; name another", o.Out)
	case o.DType != "bfloat16" && o.DType != "float32":
		return sampling.Invalid("dtype", "is %q; use bfloat16 or float32", o.DType)
	}
	return nil
}

func (o mergeOptions) run(ctx context.Context) error {
	if err := o.validate(); err != nil {
		return err
	}
	merger, err := merge.Open(ctx, o.Model, o.LoRAAdapter, os.Stderr)
	if err != nil {
		return err
	}
	defer merger.Close()
	out, err := filepath.Abs(o.Out)
	if err == nil {
		err = runfolder.Publish(filepath.Dir(out), filepath.Base(out), func(dir string) error {
			_ = os.Remove(out) // It is empty, if it is there.
			return merger.Write(ctx, dir, o.DType == "bfloat16")
		})
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", o.Out, err)
	}
	notef("wrote the merged model to %s", o.Out)
	if o.DType == "float32" {
		notef("load it in float32 in other programs: their rounding to bf16 erases most of a small update")
	}
	return nil
}
