package report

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

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"treepo/internal/data/dataset"
)

// A Console is what the user watches: lines of text, and on a terminal a progress bar below them.
// It ignores failed writes, which are no reason to stop a run. Any goroutine may use it.
type Console struct {
	Out     io.Writer // gets what rewards and tools print
	Notices io.Writer // gets everything else; ranks other than 0 discard it
	Quiet   bool      // print no metrics and no sample responses

	mu           sync.Mutex
	bar          *progressbar.ProgressBar
	first, total int // steps done at the start, and in all
	started      time.Time
}

// Notef prints one line above the progress bar.
func (c *Console) Notef(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bar != nil {
		_ = c.bar.Clear()
		defer c.bar.RenderBlank() //nolint:errcheck
	}
	fmt.Fprintf(c.Notices, format+"\n", args...)
}

// Write passes on what a reward prints.
func (c *Console) Write(text []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, _ = c.Out.Write(text)
	return len(text), nil
}

// Start begins a progress bar of total steps, of which done have been taken already.
func (c *Console) Start(done, total int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.first, c.total, c.started = done, total, time.Now()
	if file, ok := c.Notices.(*os.File); ok && term.IsTerminal(int(file.Fd())) && done < total {
		c.bar = progressbar.NewOptions(total,
			progressbar.OptionSetWriter(c.Notices),
			progressbar.OptionShowCount(),
			progressbar.OptionSetPredictTime(false), // it would count the steps of an earlier process
			progressbar.OptionSetElapsedTime(false),
			progressbar.OptionClearOnFinish(),
		)
		_ = c.bar.Set(done)
	}
}

// Stop removes the progress bar.
func (c *Console) Stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bar != nil {
		_ = c.bar.Clear()
	}
	c.bar = nil
}

// Advance moves the bar to a step, and returns the time left, in words.
func (c *Console) Advance(step int) string {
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

func (c *Console) step(step int, m map[string]float64) {
	if _, trained := m["timing_s/step"]; trained {
		left := c.Advance(step)
		if !c.Quiet {
			c.Notef("step %d/%d  %s  %s", step, c.total, stepLine(m), left)
		}
	}
	if !c.Quiet {
		c.Validation(step, m)
	}
}

func stepLine(m map[string]float64) string {
	if loss, supervised := m["train/loss"]; supervised {
		return fmt.Sprintf("loss %.4f  %.2fs", loss, m["timing_s/step"])
	}
	kl := m["actor/ppo_kl"] // without a reference policy, show the KL from the old policy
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

// Validation prints the headline validation metrics, if m has any.
func (c *Console) Validation(step int, m map[string]float64) {
	if loss, supervised := m["val/loss"]; supervised {
		c.Notef("validation at step %d: loss %.4f", step, loss)
	}
	for _, name := range slices.Sorted(maps.Keys(m)) {
		if rest, ok := strings.CutPrefix(name, "val-core/"); ok {
			c.Notef("validation at step %d: %s %.4f", step, Printable(rest), m[name])
		}
	}
}

// Sample prints one response with its prompt and score.
func (c *Console) Sample(g dataset.Generation) {
	if !c.Quiet {
		c.Notef("  prompt: %s\n  scored %.3g: %s", Printable(g.Input), g.Score, Printable(g.Output))
	}
}

// Printable escapes newlines and control characters, so that a text stays on one line and cannot drive the terminal.
func Printable(text string) string {
	quoted := strconv.QuoteToGraphic(text)
	return quoted[1 : len(quoted)-1]
}
