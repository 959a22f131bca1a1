package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"treepo/internal/cli/recipe"
	"treepo/internal/sys/badinput"
	"treepo/sampling"
	"treepo/trainer"
	"treepo/trainer/config"
)

type initOptions struct {
	Model string `json:"model" help:"the model to train: a Hugging Face folder, a checkpoint, or a hub name"`
	Out   string `json:"out" help:"the recipe to write; the run's folder, and any copy of the data, are named after it"`
	recipe.DataOptions
	MaxTokens int    `json:"max_tokens" help:"most tokens in a response; 0 goes by the model's own responses"`
	Device    string `json:"device" help:"auto, cpu, cuda or cuda:N; auto takes a GPU if there is one"`
	Force     bool   `json:"force" help:"replace the recipe, and its copy of the data, if they exist"`
}

func defaultInitOptions() initOptions { return initOptions{Model: defaultModel, Out: "recipe.yaml"} }

func initCommand() *cobra.Command {
	o := defaultInitOptions()
	cmd := &cobra.Command{
		Use:   "init DATA [flags]",
		Short: "Write a training recipe that suits a data set, a model and this machine",
		Long: "Write an RL recipe that suits a data set, a model and this machine, and print it with the reason for " +
			"each guess.\nDATA is a file, a folder with train and test files, or a data set on the hub as owner/name.",
		Example: "  treepo init questions.csv --model Qwen/Qwen2.5-0.5B-Instruct --out recipe.yaml",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one file or folder of data; held-out rows go in --test")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd.Context(), args[0]) },
	}
	configure(cmd, &o)
	return cmd
}

// run writes nothing until every check has passed.
func (o initOptions) run(ctx context.Context, source string) error {
	extension := filepath.Ext(o.Out)
	switch {
	case extension != ".yaml" && extension != ".yml" || strings.Contains(filepath.Base(o.Out), "="):
		return sampling.Invalid("out", "is %q; give a name that ends in .yaml and has no =", o.Out)
	case o.MaxTokens < 0:
		return sampling.Invalid("max_tokens", "is %d; use 1 or more", o.MaxTokens)
	}
	if err := o.mayWrite(o.Out); err != nil {
		return err
	}
	data, err := recipe.ReadData(ctx, source, o.DataOptions, os.Stderr)
	if err != nil {
		return badinput.Mark(err)
	}
	o.Model = cmp.Or(o.Model, defaultModel)
	stem := strings.TrimSuffix(o.Out, extension)
	folder, copies := unusedName(filepath.Join(filepath.Dir(stem), "runs", filepath.Base(stem))), stem+"-data"
	start := recipe.Recipe{recipe.Start(o.Model, o.Device, folder, o.Seed)}
	trial, err := o.try(ctx, append(start, data.Recipe(copies)...), data)
	if err != nil {
		return err
	}
	r, err := trial.Complete(append(start, data.Recipe(copies)...),
		func(c *config.Config) error { return trainer.Fits(ctx, c) })
	if err != nil {
		return err
	}
	r = slices.Insert(r, 0, recipe.Guess{Why: fmt.Sprintf(
		"To train, and then to compare the result with the starting model:\n  treepo train %s\n"+
			"  treepo eval --set %[1]s --model %s --model %s",
		shellWord(o.Out), shellWord(o.Model), shellWord(folder))})
	files, err := data.Copies(copies)
	if err != nil {
		return err
	}
	files[o.Out] = r.YAML()
	if err := o.write(files, data.Files()); err != nil {
		return err
	}
	if _, err := os.Stdout.Write(files[o.Out]); err != nil {
		return err
	}
	if warning := trial.Warning(); warning != "" {
		notef("warning: %s", warning)
	}
	return nil
}

func (o initOptions) mayWrite(path string) error {
	if _, err := os.Lstat(path); err == nil && !o.Force {
		return badinput.Errorf("%s exists; choose another --out, or give --force to replace it", path)
	}
	return nil
}

func (o initOptions) write(files map[string][]byte, sources []string) error {
	paths := slices.Sorted(maps.Keys(files))
	for _, path := range paths {
		if slices.ContainsFunc(sources, func(source string) bool { return sameFile(source, path) }) {
			return badinput.Errorf("%s is the data itself, and would be replaced; choose another --out", path)
		}
		if err := o.mayWrite(path); err != nil {
			return err
		}
	}
	for _, path := range paths {
		if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, files[path], 0o666)); err != nil {
			return badinput.Errorf("%w; choose another --out", err)
		}
	}
	notef("wrote %s", strings.Join(paths, ", "))
	return nil
}

// unusedName numbers a path that exists, since a run would resume from another run's folder.
func unusedName(path string) string {
	for name, i := path, 2; ; name, i = fmt.Sprintf("%s-%d", path, i), i+1 {
		if _, err := os.Lstat(name); err != nil {
			return name
		}
	}
}

var plainWord = regexp.MustCompile(`^[\w./@+-]+$`)

func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.NewReplacer("'", `'\''`, "\n", `'$'\n''`).Replace(text) + "'"
}
