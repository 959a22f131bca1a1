package dataset

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/tidwall/gjson"
)

// A Task is a row in verl's layout: a prompt, and what its responses are scored against.
type Task struct {
	Prompt
	Truth
}

// Truth is what a row says about its reward. It converts to a reward.Task.
type Truth struct {
	DataSource             string
	GroundTruth, ExtraInfo json.RawMessage
}

// Columns name the two columns that verl lets a config rename.
type Columns struct{ Prompt, Source string }

// DefaultColumns returns verl's names.
func DefaultColumns() Columns { return Columns{"prompt", "data_source"} }

// ReadTasks returns the rows of the files, one file after another.
func ReadTasks(paths []string, c Columns) ([]Task, error) {
	names := promptColumns{c.Prompt}
	if c.Prompt == "prompt" {
		names = append(names, "messages")
	}
	var tasks []Task
	for _, path := range paths {
		prompts, err := names.read(path)
		if err != nil {
			return nil, err
		}
		for _, p := range prompts {
			t := Task{Prompt: p}
			if err := t.takeColumns(c.Source); err != nil {
				return nil, fmt.Errorf("%s: %w", p.Where, err)
			}
			tasks = append(tasks, t)
		}
	}
	return tasks, nil
}

// takeColumns moves what a reward needs out of Extra, and lets go of the rest.
func (t *Task) takeColumns(source string) error {
	row := Record{JSON: t.Extra}
	t.Extra = nil
	if holdsMedia(row, t.Messages) {
		return errors.New("the row holds an image or a video, and treepo trains on text only; remove such rows")
	}
	if t.DataSource = row.Column(source).Str; t.DataSource == "" {
		return fmt.Errorf(`the row has no text in the column %q, which picks its reward; add one, such as "countdown" or "openai/gsm8k"`, source)
	}
	if truth := row.Column("reward_model.ground_truth", "ground_truth"); truth.Exists() { // a reward that needs one says so
		t.GroundTruth = json.RawMessage(truth.Raw)
	}
	if info := row.Column("extra_info"); info.Type != gjson.Null {
		t.ExtraInfo = json.RawMessage(info.Raw)
	}
	return nil
}

func holdsMedia(row Record, messages []byte) bool {
	if len(row.Column("images").Array())+len(row.Column("videos").Array()) > 0 {
		return true
	}
	return slices.ContainsFunc(gjson.GetBytes(messages, "#.content.#.type|@flatten").Array(), func(kind gjson.Result) bool {
		return kind.Str != "text"
	})
}

// WriteParquet writes rows, each of which marshals to a JSON object. A file that
// is already at path stays until the new one is whole.
func WriteParquet[Row any](path string, rows []Row) error {
	var lines bytes.Buffer
	columns := &shape{}
	for _, row := range rows {
		line, err := marshal(row)
		if err != nil {
			return err
		}
		columns.widen(line)
		lines.Write(append(line, '\n'))
	}
	w := Writer{path: path}
	out, err := w.createBeside(".tmp")
	if err != nil {
		return fmt.Errorf("%s cannot be written: %w; choose a folder that you may write", path, errors.Unwrap(err))
	}
	if err = writeParquet(out, &lines, columns); err == nil {
		err = w.install(out)
	}
	if err != nil {
		out.Close()
		os.Remove(out.Name())
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}
