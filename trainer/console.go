package trainer

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"treepo/internal/data/dataset"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// A console is what the user watches: lines, and on a terminal a bar below them.
// A write that fails is no reason to stop a run.
type console struct {
	out     io.Writer // for what rewards and tools print
	notices io.Writer // for the rest; only rank 0 has a reader
	quiet   bool      // notices only

	mu           sync.Mutex
	bar          *progressbar.ProgressBar
	first, total int // steps done at the start, and in all
	started      time.Time
}

func (c *console) notef(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bar != nil {
		_ = c.bar.Clear()
		defer c.bar.RenderBlank() //nolint:errcheck
	}
	fmt.Fprintf(c.notices, format+"\n", args...)
}

// Write passes on what a reward prints.
func (c *console) Write(text []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, _ = c.out.Write(text)
	return len(text), nil
}

// start begins a stretch of steps, of which some may be done already.
func (c *console) start(done, total int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.first, c.total, c.started = done, total, time.Now()
	if file, ok := c.notices.(*os.File); ok && term.IsTerminal(int(file.Fd())) && done < total {
		c.bar = progressbar.NewOptions(total,
			progressbar.OptionSetWriter(c.notices),
			progressbar.OptionShowCount(),
			progressbar.OptionSetPredictTime(false), // it would count the steps of an earlier process
			progressbar.OptionSetElapsedTime(false),
			progressbar.OptionClearOnFinish(),
		)
		_ = c.bar.Set(done)
	}
}

func (c *console) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bar != nil {
		_ = c.bar.Clear()
	}
	c.bar = nil
}

// advance moves the bar to a step, and returns the time left, in words.
func (c *console) advance(step int) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	pace := time.Since(c.started) / time.Duration(step-c.first)
	left := (pace * time.Duration(c.total-step)).Round(time.Second).String() + " left"
	if c.bar != nil {
		c.bar.Describe(left)
		_ = c.bar.Set(step)
	}
	return left
}

func (c *console) step(step int, m metrics) {
	if _, trained := m["timing_s/step"]; trained {
		left := c.advance(step)
		if !c.quiet {
			c.notef("step %d/%d  %s  %s", step, c.total, stepLine(m), left)
		}
	}
	if !c.quiet {
		c.validation(step, m)
	}
}

func stepLine(m metrics) string {
	if loss, supervised := m["train/loss"]; supervised {
		return fmt.Sprintf("loss %.4f  %.2fs", loss, m["timing_s/step"])
	}
	kl := m["actor/ppo_kl"] // with no reference policy, the drift within the step
	for _, name := range []string{"actor/reward_kl_penalty", "actor/kl_loss"} {
		if value, ok := m[name]; ok {
			kl = value
		}
	}
	var phases []string
	for _, phase := range []string{"gen", "reward", "ref", "values", "reward_model", "update_critic", "update_actor"} {
		if seconds, ok := m["timing_s/"+phase]; ok {
			phases = append(phases, fmt.Sprintf("%s %.2f", strings.TrimSuffix(phase, "_actor"), seconds))
		}
	}
	return fmt.Sprintf("reward %.3f  length %.1f  kl %.4f  entropy %.3f  saved %.0f%%  %.2fs (%s)",
		m["critic/score/mean"], m["response_length/mean"], kl, m["actor/entropy"], 100*m["tree/saved_ratio"],
		m["timing_s/step"], strings.Join(phases, ", "))
}

func (c *console) validation(step int, m metrics) {
	if loss, supervised := m["val/loss"]; supervised {
		c.notef("validation at step %d: loss %.4f", step, loss)
	}
	for _, name := range slices.Sorted(maps.Keys(m)) {
		if rest, ok := strings.CutPrefix(name, "val-core/"); ok {
			c.notef("validation at step %d: %s %.4f", step, printable(rest), m[name])
		}
	}
}

func (c *console) sample(g dataset.Generation) {
	if !c.quiet {
		c.notef("  prompt: %s\n  scored %.3g: %s", printable(g.Input), g.Score, printable(g.Output))
	}
}

// printable keeps a text on one line, and keeps it from commanding the terminal.
func printable(text string) string {
	quoted := strconv.QuoteToGraphic(text)
	return quoted[1 : len(quoted)-1]
}
