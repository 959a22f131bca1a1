package dataset

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	"treepo/internal/sys/plainjson"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// parseLines reads a text from each line that is not blank.
func parseLines(path string, data []byte) ([]Record, error) {
	text, err := decodeText(path, data)
	if err != nil {
		return nil, err
	}
	var records []Record
	for i, line := range strings.Split(text, "\n") {
		// Spaces at the end cannot be seen in an editor, yet they change the last token.
		line = strings.TrimRightFunc(line, unicode.IsSpace)
		if line != "" {
			records = append(records, Record{
				Where: fmt.Sprintf("%s line %d", path, i+1), JSON: []byte(plainjson.Quote(line)), AllText: true,
			})
		}
	}
	return records, nil
}

// parseJSON reads one array of rows, or rows one after another. People put
// either under either extension, so the content decides.
func parseJSON(path string, data []byte) ([]Record, error) {
	text, err := decodeText(path, data)
	if err != nil {
		return nil, err
	}
	r := jsonRows{path: path, text: text, decoder: json.NewDecoder(strings.NewReader(text)), line: 1}
	if r.rest() != "" && r.rest()[0] == '[' {
		return r.readArray()
	}
	for r.rest() != "" {
		if err := r.read(fmt.Sprintf("%s line %d", path, r.nextLine())); err != nil {
			return nil, err
		}
	}
	return r.records, nil
}

type jsonRows struct {
	path, text string
	decoder    *json.Decoder
	records    []Record

	line, counted int // text[counted] is on this line
}

func (r *jsonRows) rest() string { return strings.TrimLeft(r.text[r.decoder.InputOffset():], " \t\n") }

// nextLine returns the line on which the next value starts.
func (r *jsonRows) nextLine() int {
	start := len(r.text) - len(strings.TrimLeft(r.rest(), ", \t\n"))
	r.line += strings.Count(r.text[r.counted:start], "\n")
	r.counted = start
	return r.line
}

func (r *jsonRows) readArray() ([]Record, error) {
	_, _ = r.decoder.Token() // the bracket, which the caller saw
	for r.decoder.More() {
		if err := r.read(fmt.Sprintf("%s row %d (line %d)", r.path, len(r.records)+1, r.nextLine())); err != nil {
			return nil, err
		}
	}
	if _, err := r.decoder.Token(); err != nil {
		return nil, fmt.Errorf("%s line %d: the array of rows is not closed; end it with ]", r.path, r.nextLine())
	}
	if r.rest() != "" {
		return nil, fmt.Errorf(`%s line %d: there is more text after the array of rows; `+
			`keep one array, or write each line as {"prompt": ...}`, r.path, r.nextLine())
	}
	return r.records, nil
}

func (r *jsonRows) read(where string) error {
	var raw json.RawMessage
	var row bytes.Buffer
	err := r.decoder.Decode(&raw)
	if err == nil {
		err = json.Compact(&row, raw)
	}
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return fmt.Errorf("%s: the file ends in the middle of this row; complete or remove it", where)
	case err != nil:
		return fmt.Errorf(`%s: the row is not valid JSON (%w); write it as {"prompt": "..."}, `+
			"with double quotes and no comment, NaN or stray comma", where, err)
	}
	r.records = append(r.records, Record{Where: where, JSON: row.Bytes()})
	return nil
}

// decodeText returns a file's text without byte order marks, and with \n for every line end.
// The file is UTF-8, unless its mark says that it is UTF-16.
func decodeText(path string, data []byte) (string, error) {
	decoded, _, err := transform.Bytes(textunicode.BOMOverride(textunicode.UTF8.NewDecoder()), data)
	if err != nil {
		return "", fmt.Errorf("%s: %w; save the file as UTF-8", path, err)
	}
	text := strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(string(decoded))
	broken := "\x00"
	if !utf8.Valid(data) {
		broken += "\ufffd" // what the decoder puts for bytes that are no character
	}
	if at := strings.IndexAny(text, broken); at >= 0 {
		return "", fmt.Errorf("%s line %d: this is not UTF-8, nor UTF-16 with a byte order mark; "+
			"save the file as UTF-8",
			path, 1+strings.Count(text[:at], "\n"))
	}
	// Files that were joined have a mark at the start of each.
	const mark = "\ufeff"
	return strings.ReplaceAll(strings.TrimLeft(text, mark), "\n"+mark, "\n"), nil
}
