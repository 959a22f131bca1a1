package report

import (
	"context"
	"encoding/json"
	"io"
	"os/exec"
	"strings"
	"time"

	"treepo/internal/sys/child"
	"treepo/trainer/config"
)

// wandbWait is how long the logger may take to upload at the end of a run.
const wandbWait = 2 * time.Minute

// A wandb pipes the metrics to treepo's Python package, which logs them to Weights & Biases.
// If that process fails or falls behind, the run goes on without it.
type wandb struct {
	rows  chan any
	kill  context.CancelFunc
	ended chan struct{}
}

func startWandb(c *config.Config, out *Console, settings string, resume bool) *wandb {
	ctx, kill := context.WithCancel(context.Background())
	run := &c.Trainer
	w := &wandb{make(chan any, 1<<16), kill, make(chan struct{})}
	w.rows <- map[string]any{
		"project": run.ProjectName, "name": run.ExperimentName, "folder": run.DefaultLocalDir, "config": settings,
		"resume": resume,
	}
	go func() {
		defer close(w.ended)
		// With -P, a folder named treepo in the working directory is not taken for the package.
		if why := w.feed(child.Command(ctx, run.Python, "-P", "-m", "treepo.wandb")); why != "" {
			out.Notef("warning: nothing more goes to Weights & Biases (%s); "+
				"install the Python package with its extra wandb, "+
				"and name that Python in trainer.python. The metrics are in metrics.jsonl", why)
		}
	}()
	return w
}

// feed runs the logger until the rows end, and returns why it failed, or "".
func (w *wandb) feed(cmd *exec.Cmd) string {
	log := &child.Capped{Limit: 1 << 20, Full: func() {}}
	cmd.Stderr = log
	in, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err.Error()
	}
	go func(in io.WriteCloser) {
		defer in.Close()
		for row := range w.rows {
			_ = json.NewEncoder(in).Encode(row) // if the logger has died, Wait reports it
		}
	}(in)
	if err := cmd.Wait(); err != nil {
		lines := strings.Split(strings.TrimSpace(err.Error()+"\n"+string(log.Bytes)), "\n")
		return lines[len(lines)-1]
	}
	return ""
}

func (w *wandb) log(row metricsRow) {
	select {
	case w.rows <- row:
	default:
	}
}

func (w *wandb) close() {
	close(w.rows)
	defer time.AfterFunc(wandbWait, w.kill).Stop()
	<-w.ended
	w.kill()
}
