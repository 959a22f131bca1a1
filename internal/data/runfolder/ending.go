package runfolder

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
)

// EndingName is the file that says why a run ended. A run that is going on, or that was killed, has none.
const EndingName = "ending.json"

const endingVersion = 1

// An Outcome says how a run ended.
type Outcome string

// The outcomes.
const (
	Finished    Outcome = "finished"    // it did all its steps
	Interrupted Outcome = "interrupted" // a signal stopped it
	Failed      Outcome = "failed"
	Unreadable  Outcome = "unreadable" // never stored: the record is damaged, or from a newer treepo
)

// An Ending says when and why a run ended.
type Ending struct {
	FormatVersion int     `json:"format_version"`
	Outcome       Outcome `json:"outcome"`
	Step          int     `json:"step"`             // the last completed step
	Reason        string  `json:"reason,omitempty"` // the error, if there was one
}

// SaveEnding records why the run ended.
func (f *Folder) SaveEnding(e Ending) error {
	e.FormatVersion = endingVersion
	return f.Publish(EndingName, func(path string) error { return writeRows(path, os.O_TRUNC, []Ending{e}) })
}

// readEnding returns nil if the run has no record. A bad record is no error, since the run's metrics are still good.
func readEnding(top fs.FS, run string) *Ending {
	text, err := fs.ReadFile(top, path.Join(run, EndingName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var e Ending
	if err == nil {
		err = json.Unmarshal(text, &e)
	}
	if e.FormatVersion > endingVersion {
		err = fmt.Errorf("it has format %d, from a newer treepo", e.FormatVersion)
	}
	if err != nil {
		return &Ending{Outcome: Unreadable, Reason: fmt.Sprintf("%s cannot be read: %v", EndingName, err)}
	}
	return &e
}
