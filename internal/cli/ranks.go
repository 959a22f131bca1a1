package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"treepo/internal/sys/badinput"
	"treepo/internal/sys/ranks"
	"treepo/internal/train/cluster"
	"treepo/trainer/config"
)

// A reported error is the exit status of a rank that has already printed its error.
type reported int

func (r reported) Error() string { return fmt.Sprint("exit status ", int(r)) }

// supervise runs this command again in size processes, one for each rank.
func supervise(ctx context.Context, size int, device string, environment ...string) error {
	if _, err := cluster.Survey(device); err != nil {
		return err
	}
	// Only this process can restart after a GPU kernel faults, so it checks the kernels before the ranks start.
	if err := cluster.CheckKernels(device); err != nil {
		return err
	}
	err := ranks.Supervise(ctx, size, os.Args[1:], environment)
	if failure, ok := errors.AsType[*ranks.Failure](err); ok && failure.Exited() && failure.ExitCode() <= exitUsage {
		return reported(failure.ExitCode())
	}
	return err
}

// findLaunch returns this process's place among the ranks. A count of 1 makes it run alone, whatever launched it.
func findLaunch(count int) (ranks.Launch, error) {
	if count == 1 {
		return ranks.Launch{Size: 1}, nil
	}
	launch, err := ranks.Find(os.Getenv)
	if err == nil && launch.Supervised() {
		go ranks.FollowSupervisor()
	}
	return launch, badinput.Mark(err)
}

// ranksToStart returns how many ranks treepo itself starts for a run, given --ranks or 0.
func ranksToStart(c *config.Config, asked int, launch ranks.Launch) (int, error) {
	switch {
	case launch.Supervised():
		return 1, nil
	case asked > 1 && launch.Size > 1:
		return 0, badinput.Errorf("--ranks is %d, but %s has started %d ranks already; remove --ranks, or the launcher",
			asked, launch.By, launch.Size)
	case asked > 0 || launch.Size > 1 || c.Trainer.NGPUsPerNode <= 1:
		return max(1, asked), nil
	}
	gpus, err := cluster.Survey(c.Trainer.Device)
	if gpus > 1 && err != nil {
		notef("warning: this run takes one of %d GPUs, as %v", gpus, err)
		return 1, nil
	}
	return max(1, min(gpus, c.Trainer.NGPUsPerNode)), nil
}

// exitWhenLost ends this process if it is still running, as when stuck in a kernel, some time after another rank has
// died. Call stop on a normal exit.
func exitWhenLost(lost func() error) (stop func()) {
	running, stop := context.WithCancel(context.Background())
	go func() {
		for running.Err() == nil && lost() == nil {
			time.Sleep(time.Second)
		}
		time.Sleep(ranks.Grace / 2)
		if running.Err() == nil {
			notef("treepo: %v", lost())
			os.Exit(exitFailure)
		}
	}()
	return stop
}
