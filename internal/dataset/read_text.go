package dataset

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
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
		if line = strings.TrimRightFunc(line, unicode.IsSpace); line != "" {
			records = append(records, Record{fmt.Sprintf("%s line %d", path, i+1), quote(line)})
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
	var records []Record
	for r.rest() != "" {
		p, err := r.read(fmt.Sprintf("%s line %d", path, r.nextLine()))
		if err != nil {
			return nil, err
		}
		records = append(records, p)
	}
	return records, nil
}

type jsonRows struct {
	path, text string
	decoder    *json.Decoder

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
	var records []Record
	for r.decoder.More() {
		p, err := r.read(fmt.Sprintf("%s row %d (line %d)", r.path, len(records)+1, r.nextLine()))
		if err != nil {
			return nil, err
		}
		records = append(records, p)
	}
	if _, err := r.decoder.Token(); err != nil {
		return nil, fmt.Errorf("%s line %d: the array of rows is not closed; end it with ]", r.path, r.nextLine())
	}
	if r.rest() != "" {
		return nil, fmt.Errorf(`%s line %d: more follows the array of rows; keep one array, or write each line as {"prompt": ...}`, r.path, r.nextLine())
	}
	return records, nil
}

func (r *jsonRows) read(where string) (Record, error) {
	var raw json.RawMessage
	var row bytes.Buffer
	err := r.decoder.Decode(&raw)
	if err == nil {
		err = json.Compact(&row, raw)
	}
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return Record{}, fmt.Errorf("%s: the file ends in the middle of this row; complete or remove it", where)
	case err != nil:
		return Record{}, fmt.Errorf(`%s: the row is not valid JSON (%w); write it as {"prompt": "..."}, `+
			"with double quotes and no comment, NaN or stray comma", where, err)
	}
	return Record{where, row.Bytes()}, nil
}

// decodeText returns a file's text without byte order marks, and with \n for every line end.
func decodeText(path string, data []byte) (string, error) {
	if order := utf16Order(data); order != nil {
		data = fromUTF16(data, order)
	}
	text := strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(string(data))
	number := 0
	for line := range strings.Lines(text) {
		if number++; !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return "", fmt.Errorf("%s line %d: this is not UTF-8 or UTF-16 text; save the file as UTF-8", path, number)
		}
	}
	// Files that were joined have a mark at the start of each.
	const mark = "\ufeff"
	return strings.ReplaceAll(strings.TrimLeft(text, mark), "\n"+mark, "\n"), nil
}

// utf16Order returns nil unless the data is UTF-16: it has the mark, or its first character is half zero.
func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case len(data) < 2:
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		return binary.LittleEndian
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		return binary.BigEndian
	}
	return nil
}

// fromUTF16 converts to UTF-8. Half a character ends the result with an invalid byte.
func fromUTF16(data []byte, order binary.ByteOrder) []byte {
	var out []byte
	for len(data) >= 2 {
		r, size := rune(order.Uint16(data)), 2
		if utf16.IsSurrogate(r) {
			if len(data) < 4 {
				break
			}
			if r, size = utf16.DecodeRune(r, rune(order.Uint16(data[2:]))), 4; r == utf8.RuneError {
				break
			}
		}
		out, data = utf8.AppendRune(out, r), data[size:]
	}
	if len(data) > 0 {
		out = append(out, 0xff)
	}
	return out
}
