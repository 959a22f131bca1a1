package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"treepo/examples"
	"treepo/internal/client"
	"treepo/internal/sys/badinput"
	"treepo/internal/sys/ranks"
	"treepo/server"
	"treepo/trainer"
	"treepo/trainer/config"
)

const (
	defaultRecipe   = "countdown-nano"
	defaultFallback = "extends: " + defaultRecipe
)

func trainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "train [RECIPE] [key=value ...]",
		Short: "Train a model by RL: GRPO, TreePO, PPO, RLOO, OTB, PRIME and others",
		Long: "Train a model by RL. The same command resumes a run that was stopped.\n\n" +
			"RECIPE is a YAML file, or one of these:\n  " + strings.Join(examples.Names(), "\n  ") + "\n\n" +
			"The keys are verl's, and override the recipe. With no recipe and no model path, " +
			defaultRecipe + " runs.",
		Example: "  treepo train\n" +
			"  treepo train countdown-nano actor_rollout_ref.rollout.infer_mode=tree trainer.experiment_name=tree\n" +
			"  treepo train my-recipe.yaml trainer.seed=1 --dry-run",
		ValidArgsFunction:  cobra.FixedCompletions(examples.Names(), cobra.ShellCompDirectiveDefault),
		DisableFlagParsing: true, // a verl script's arguments include Hydra's flags
	}
	return withConfig(cmd, func(args []string) (*config.Config, []string, error) {
		return loadConfig(args, defaultFallback)
	})
}

func sftCommand() *cobra.Command {
	return withConfig(&cobra.Command{
		Use:   "sft [RECIPE] [key=value ...]",
		Short: "Train a model on given chats, with or without tools",
		Long: "Train a model on the assistant's turns of given chats. The same command resumes a run that was " +
			"stopped.\n\n" +
			"RECIPE is a YAML file. The keys are those of verl's SFT trainer, and override the recipe.",
		Example: "  treepo sft model.path=HuggingFaceTB/SmolLM2-135M-Instruct " +
			"data.train_files=chats.jsonl optim.lr=1e-4",
		DisableFlagParsing: true,
	}, config.LoadSFT)
}

// withConfig makes cmd run the config that its arguments give.
func withConfig(cmd *cobra.Command, load func(args []string) (*config.Config, []string, error)) *cobra.Command {
	flags := cmd.Flags()
	dryRun := flags.Bool("dry-run", false, "check the config and print it, defaults included; open no model or data")
	count := flags.Int("ranks", 0, "training processes to start on this machine; 0 takes those of mpirun or another "+
		"launcher, or else one for each GPU up to trainer.n_gpus_per_node")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var own, rest []string
		for i, arg := range args {
			name, _, _ := strings.Cut(arg, "=")
			if slices.Contains([]string{"--dry-run", "--dry_run", "--ranks", "--help", "-h"}, name) ||
				i > 0 && args[i-1] == "--ranks" {
				own = append(own, arg)
			} else {
				rest = append(rest, arg)
			}
		}
		if err := flags.Parse(own); err != nil {
			return badinput.Mark(err)
		}
		if flags.Changed("help") {
			return cmd.Help()
		}
		c, notices, err := load(rest)
		if err != nil {
			return badinput.Mark(err)
		}
		if *count < 0 || *count > ranks.Most {
			return badinput.Errorf("--ranks is %d; use 1 to %d", *count, ranks.Most)
		}
		if !*dryRun {
			return launchRun(cmd.Context(), c, notices, *count)
		}
		warn(notices)
		// Only a Go program can pass tools that no key names, so the trainer's check leaves that out.
		if err := errors.Join(trainer.Check(c), c.CheckToolsNamed()); err != nil {
			return badinput.Mark(err)
		}
		_, err = os.Stdout.Write(c.YAML())
		return err
	}
	return cmd
}

// loadConfig is [config.Load] with the built-in recipes. A file takes precedence over a recipe of the same name.
func loadConfig(args []string, fallback string) (*config.Config, []string, error) {
	args = slices.Clone(args)
	if i := slices.IndexFunc(args, isBuiltIn); i >= 0 {
		args[i] = "extends=" + args[i]
	}
	c, notices, err := config.Load(args, []byte(fallback))
	if errors.Is(err, os.ErrNotExist) {
		err = fmt.Errorf("%w; the built-in recipes are %s", err, strings.Join(examples.Names(), ", "))
	}
	return c, notices, err
}

func isBuiltIn(arg string) bool {
	info, err := os.Stat(arg)
	return slices.Contains(examples.Names(), arg) && (err != nil || info.IsDir())
}

func warn(notices []string) {
	for _, notice := range notices {
		notef("warning: %s", notice)
	}
}

// launchRun trains as the rank that this process is, or starts the ranks. count is --ranks.
func launchRun(ctx context.Context, c *config.Config, notices []string, count int) error {
	launch, err := findLaunch(count)
	if err != nil {
		return err
	}
	if launch.Rank == 0 && !launch.Supervised() {
		warn(notices)
	}
	count, err = ranksToStart(c, count, launch)
	switch {
	case err != nil:
		return err
	case count == 1:
		return train(ctx, c, launch)
	}
	if err := trainer.Check(c); err != nil {
		return badinput.Mark(err)
	}
	return supervise(ctx, count, c.Trainer.Device)
}

func train(ctx context.Context, c *config.Config, launch ranks.Launch) (err error) {
	var listener net.Listener
	if run := c.Trainer; run.ServePort >= 0 && launch.Rank == 0 {
		listener, err = (address{run.ServeHost, run.ServePort}).listen("trainer.serve_host", "trainer.serve_port")
		if err != nil {
			return err
		}
		defer listener.Close()
	}
	t, err := trainer.Open(ctx, c, trainer.Options{Log: os.Stderr, Distributed: launch.Size > 1})
	if err != nil {
		return err
	}
	defer exitWhenLost(t.Lost)()
	defer func() { err = errors.Join(err, t.Close()) }()
	if listener != nil || c.UsesAgentFunction() {
		makeRoomForIO(t.Engine())
	}
	if listener != nil {
		stop, err := serveLive(t, c, listener)
		if err != nil {
			return err
		}
		defer stop()
	}
	err = t.Run(ctx)
	if err != nil && ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
		notef("treepo: %v", err) // Main says only that the run was interrupted
	}
	return err
}

// serveLive serves the policy as it trains, until stop is called.
func serveLive(t *trainer.Trainer, c *config.Config, l net.Listener) (stop func(), err error) {
	o := server.DefaultOptions()
	o.ServedModelName = cmp.Or(c.ActorRolloutRef.Model.Path, c.Trainer.ExperimentName)
	o.APIKey, o.Log = os.Getenv(client.KeyVariable), os.Stderr
	o.RunsDir = c.Trainer.DefaultLocalDir
	s, err := server.New(t.Engine(), o)
	if err != nil {
		return nil, err
	}
	announce(l, o.ServedModelName, o.APIKey)
	go func() {
		if err := s.Serve(l); err != nil {
			notef("warning: the server has stopped, and training goes on: %v", err)
		}
	}()
	return func() {
		soon, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		_ = s.Shutdown(soon) // a request that is still running gets an error
	}, nil
}
