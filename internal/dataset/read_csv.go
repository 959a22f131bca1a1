package dataset

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

// Spreadsheets that part cells by semicolons write numbers so.
var decimalComma = regexp.MustCompile(`^-?\d[\d. ]*,\d+$`)

// parseCSV reads a table under a header. Every cell is text. The separator is a comma, a semicolon,
// a tab or a bar: the one that Excel's first line names, or else the one that the header has most of.
func parseCSV(path string, data []byte) ([]Record, error) {
	text, err := decodeText(path, data)
	if err != nil {
		return nil, err
	}
	first, _, _ := strings.Cut(strings.TrimLeft(text, " \n"), "\n")
	separator := slices.MaxFunc([]rune(",;\t|"), func(a, b rune) int { return strings.Count(first, string(a)) - strings.Count(first, string(b)) })
	if first == "sep="+string(separator) {
		text = strings.Replace(text, first, "", 1)
	}
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma, reader.FieldsPerRecord = separator, -1

	var header []string
	var records []Record
	for {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return records, nil
		} else if err != nil {
			return nil, fmt.Errorf(`%s: %w; put a cell that holds a " or a %q in quotes, and double each " in it`, path, err, separator)
		}
		line, _ := reader.FieldPos(0)
		where := fmt.Sprintf("%s line %d", path, line)
		switch {
		case filled(cells) == 0:
		case header == nil:
			header = cells
		case records == nil && filled(header) == 1 && filled(cells) > 1 && (len(cells) != len(header) || header[0] != ""):
			return nil, fmt.Errorf("%s: the first line, %.60q, has one cell, and this one has more; if that is a title, remove it, and if it is the header, put a cell that holds a %q in quotes",
				where, strings.Join(header, ""), separator)
		case len(cells) < len(header), filled(cells[len(header):]) > 0:
			return nil, fmt.Errorf("%s: the row has %d cells and the header %d; remove any title above the header, and put a cell that holds a %q in quotes",
				where, len(cells), len(header), separator)
		case separator == ';' && slices.ContainsFunc(cells, decimalComma.MatchString):
			return nil, fmt.Errorf(`%s: the comma in %q may be a decimal one; write a number as 1200.5, and a list as "1, 2"`, where, cells[slices.IndexFunc(cells, decimalComma.MatchString)])
		default:
			row, err := csvRow(header, cells)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
			records = append(records, Record{where, row.appendJSON(nil)})
		}
	}
}

func filled(cells []string) (n int) {
	for _, cell := range cells {
		if strings.TrimSpace(cell) != "" {
			n++
		}
	}
	return n
}

// csvRow leaves out a column with no name, such as a data frame's index.
func csvRow(header, cells []string) (row object, err error) {
	for i, name := range header {
		if name = strings.TrimSpace(name); name == "" {
			continue
		} else if row.index(name) >= 0 {
			return nil, fmt.Errorf("the header has %q twice; remove or rename one", name)
		}
		row = append(row, member{name, quote(cells[i])})
	}
	return row, nil
}
