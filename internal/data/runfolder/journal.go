package runfolder

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"treepo/internal/sys/plainjson"
)

// Append adds rows to a journal: a JSONL file whose rows each have a "step", in
// rising order. They are on the disk when it returns, so a journal never lags
// behind a checkpoint that is saved after it.
func Append[Row any](f *Folder, name string, rows ...Row) error {
	return writeRows(f.Path(name), os.O_APPEND, rows)
}

// CutBack drops a journal's rows after step, and a last row that is half written.
func (f *Folder) CutBack(name string, step int) error {
	file, err := os.OpenFile(f.Path(name), os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	for lines, size := bufio.NewReader(file), int64(0); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		var row struct{ Step int }
		if err != nil || json.Unmarshal(line, &row) == nil && row.Step > step {
			return file.Truncate(size)
		}
		size += int64(len(line))
	}
}

// Dump writes a step's rows to dir, as STEP.jsonl.
func Dump[Row any](dir string, step int, rows []Row) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	return writeRows(dumpName(dir, step), os.O_TRUNC, rows)
}

// CutDumps removes the dumps of the steps after step.
func CutDumps(dir string, step int) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, e := range entries {
		if n, ok := dumpStep(e.Name()); ok && n > step {
			err = errors.Join(err, os.Remove(filepath.Join(dir, e.Name())))
		}
	}
	return err
}

func dumpStep(name string) (step int, ok bool) {
	number, isDump := strings.CutSuffix(name, ".jsonl")
	step, err := strconv.Atoi(number)
	return step, isDump && err == nil
}

func writeRows[Row any](path string, mode int, rows []Row) error {
	text, err := plainjson.Lines(rows...)
	if err != nil {
		return err
	}
	return writeSynced(path, mode, text)
}

// writeSynced returns once the text is on the disk.
func writeSynced(path string, mode int, text []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|mode, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Sync(), file.Close())
}
