package dataset

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"treepo/internal/sys/plainjson"
)

var (
	// Spreadsheets that separate cells by semicolons write decimal commas.
	decimalComma = regexp.MustCompile(`^-?\d[\d. ]*,\d+$`)
	// What stands in quotes or brackets is within one name of a header.
	withinName = regexp.MustCompile(`"[^"]*"|\([^)]*\)|\[[^\]]*\]`)
)

// parseCSV reads a table whose separator is a comma, a semicolon, a tab or a bar: the one that
// Excel's first line names, or else the one that the header has most of.
func parseCSV(path string, data []byte) ([]Record, error) { return parseTable(path, data, ",;\t|") }

func parseTSV(path string, data []byte) ([]Record, error) { return parseTable(path, data, "\t") }

// A table is a file's rows that are not blank.
type table struct {
	separator rune
	header    []string
	rows      []tableRow
}

type tableRow struct {
	where string
	cells []string
}

// parseTable reads a table under a header. Every cell is text.
func parseTable(path string, data []byte, separators string) ([]Record, error) {
	text, err := decodeText(path, data)
	if err != nil {
		return nil, err
	}
	t, err := splitTable(path, text, separators)
	if err != nil {
		return nil, err
	}
	records := make([]Record, len(t.rows))
	padded := !slices.ContainsFunc(t.rows, func(r tableRow) bool { return len(r.cells) == len(t.header) })
	for i, r := range t.rows {
		if err := t.check(r.cells, i == 0, padded); err != nil {
			return nil, fmt.Errorf("%s: %w", r.where, err)
		}
		row, err := csvRow(t.header, r.cells)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		records[i] = Record{Where: r.where, JSON: row.appendJSON(nil), AllText: true}
	}
	return records, nil
}

func splitTable(path, text, separators string) (t table, err error) {
	first, _, _ := strings.Cut(strings.TrimLeft(text, " \n"), "\n")
	names := withinName.ReplaceAllString(first, "")
	t.separator = slices.MaxFunc([]rune(separators), func(a, b rune) int {
		return strings.Count(names, string(a)) - strings.Count(names, string(b))
	})
	if first == "sep="+string(t.separator) {
		text = strings.Replace(text, first, "", 1)
	}
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma, reader.FieldsPerRecord = t.separator, -1
	// A header typed as "a, b, c" shows that such spaces belong to the separator.
	commas := strings.Count(names, ",")
	reader.TrimLeadingSpace = t.separator == ',' && commas > 0 && strings.Count(names, ", ") == commas
	for {
		cells, err := reader.Read()
		switch {
		case errors.Is(err, io.EOF):
			return t, nil
		case err != nil:
			return t, fmt.Errorf(`%s: %w; put a cell that holds a " or a %q in quotes, and double each " in it`,
				path, err, t.separator)
		case filled(cells) == 0:
		case t.header == nil:
			t.header = cells
		default:
			line, _ := reader.FieldPos(0)
			t.rows = append(t.rows, tableRow{fmt.Sprintf("%s line %d", path, line), cells})
		}
	}
}

// check refuses a row that does not fit the header, or that can be read in two ways. padded says
// that each row ends in a separator that the header lacks.
func (t table) check(cells []string, isFirst, padded bool) error {
	width := len(t.header)
	switch {
	case isFirst && filled(t.header) == 1 && filled(cells) > 1 && (len(cells) != width || t.header[0] != ""):
		return fmt.Errorf("the first line, %.60q, has one cell, and this row has more; if that line is a title, "+
			"remove it; if it is the header, put a cell that holds a %q in quotes",
			strings.Join(t.header, ""), t.separator)
	case len(cells) < width, filled(cells[width:]) > 0:
		return fmt.Errorf("the row has %d cells and the header %d; remove any title above the header, "+
			"and put a cell that holds a %q in quotes", len(cells), width, t.separator)
	case len(cells) > width && t.separator == ',' && (width == 1 || !padded && strings.Contains(cells[width-1], " ")):
		return fmt.Errorf("the comma after %.60q could belong to that cell, or start an empty one; "+
			"put the cell in quotes, or remove the comma",
			cells[width-1])
	case t.separator == ';' && slices.ContainsFunc(cells, decimalComma.MatchString):
		return fmt.Errorf(`the comma in %q could be a decimal comma; write a number as 1200.5, and a list as "1, 2"`,
			cells[slices.IndexFunc(cells, decimalComma.MatchString)])
	case t.separator == '\t' && t.mayBeSeveralRows(cells):
		return errors.New("a quoted cell spans several lines, which could also be separate rows with literal " +
			"quotes, as many TSV files have no quoting; save the file as CSV or JSONL")
	}
	return nil
}

func (t table) mayBeSeveralRows(cells []string) bool {
	lines := strings.Split(strings.Join(cells, "\t"), "\n")
	return len(lines) > 1 && !slices.ContainsFunc(lines, func(line string) bool {
		return line != "" && strings.Count(line, "\t") != len(t.header)-1
	})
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
		name = strings.TrimSpace(name)
		if name == "" {
			continue
		} else if row.index(name) >= 0 {
			return nil, fmt.Errorf("the header has %q twice; remove or rename one", name)
		}
		row = append(row, member{name, []byte(plainjson.Quote(cells[i]))})
	}
	return row, nil
}
