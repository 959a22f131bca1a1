package hub

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// linePeriod is the time between two lines of progress in a log.
const linePeriod = 10 * time.Second

// A meter shows how far a series of files has come: as a bar on a terminal, and
// as a line now and then anywhere else.
type meter struct {
	out      io.Writer
	model    string
	bar      *progressbar.ProgressBar // nil off a terminal
	lastLine time.Time

	total, earlierFiles, thisFile int64 // bytes
}

func newMeter(out io.Writer, model string, total int64) *meter {
	m := &meter{out: out, model: model, total: total, lastLine: time.Now()}
	if total == 0 {
		m.out = io.Discard
		return m
	}
	fmt.Fprintf(out, "Downloading %s (%.0f MB)\n", model, float64(total)/1e6)
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		m.bar = progressbar.NewOptions64(total,
			progressbar.OptionSetWriter(out),
			progressbar.OptionShowBytes(true),
			progressbar.OptionShowCount(),
			progressbar.OptionSetWidth(24),
			progressbar.OptionThrottle(100*time.Millisecond),
			progressbar.OptionClearOnFinish(),
		)
	}
	return m
}

// show takes the size that the current file has reached.
func (m *meter) show(size int64) {
	m.thisFile = size
	done := min(m.earlierFiles+size, m.total)
	if m.bar != nil {
		_ = m.bar.Set64(done) // a bar that cannot be drawn is no reason to stop
	} else if time.Since(m.lastLine) >= linePeriod {
		m.lastLine = time.Now()
		fmt.Fprintf(m.out, "Downloading %s: %.0f of %.0f MB\n", m.model, float64(done)/1e6, float64(m.total)/1e6)
	}
}

func (m *meter) nextFile() { m.earlierFiles, m.thisFile = m.earlierFiles+m.thisFile, 0 }

// clear frees the bar's line for other output.
func (m *meter) clear() {
	if m.bar != nil {
		_ = m.bar.Clear()
	}
}
