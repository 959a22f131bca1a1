package dataset

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go"
)

const parquetMagic = "PAR1"

func parseParquet(path string, data []byte, templated []string) ([]Record, error) {
	switch {
	case len(data) == 0:
		return nil, nil
	case bytes.HasPrefix(data, []byte("version https://git-lfs")):
		return nil, fmt.Errorf("%s is a Git LFS pointer, not the data; run git lfs pull", path)
	case !bytes.HasPrefix(data, []byte(parquetMagic)):
		return nil, fmt.Errorf("%s is not a Parquet file; give it the extension of its format, or download it again",
			path)
	case !bytes.HasSuffix(data, []byte(parquetMagic)):
		return nil, fmt.Errorf("%s is cut short; download or write it again", path)
	}
	rows, err := parquetRows(data, templated)
	if err != nil {
		if len(rows) > 0 {
			path = fmt.Sprintf("%s after row %d", path, len(rows))
		}
		return nil, fmt.Errorf("%s: the file is damaged (%w); download or write it again", path, err)
	}
	records := make([]Record, len(rows))
	for i, row := range rows {
		records[i] = Record{Where: fmt.Sprintf("%s row %d", path, i+1), JSON: row}
	}
	return records, nil
}

// parquetRows returns each row as a JSON object. With an error, it returns the rows before it.
func parquetRows(data []byte, templated []string) (rows [][]byte, err error) {
	// The library trusts the file's offsets and counts, and so does the assembler.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	if err := checkSizes(data); err != nil {
		return nil, err
	}
	file, err := parquet.OpenFile(bytes.NewReader(data), int64(len(data)), parquet.SkipPageIndex(true),
		parquet.SkipBloomFilters(true))
	if err != nil {
		return nil, err
	}
	a := assembler{columns: make([][]parquet.Value, len(file.Schema().Columns())), templated: templated}
	for _, group := range file.RowGroups() {
		err := eachRow(group, func(row parquet.Row) { rows = append(rows, a.row(file.Root(), row)) })
		err = errors.Join(err, a.err)
		if err != nil {
			return rows, err
		}
	}
	if int64(len(rows)) != file.NumRows() {
		return rows, fmt.Errorf("it should have %d rows", file.NumRows())
	}
	return rows, nil
}

func eachRow(group parquet.RowGroup, use func(parquet.Row)) error {
	reader := group.Rows()
	defer reader.Close()
	batch := make([]parquet.Row, 64)
	for {
		n, err := reader.ReadRows(batch)
		switch {
		case err != nil && !errors.Is(err, io.EOF):
			return err
		case n == 0:
			return nil
		}
		for _, row := range batch[:n] {
			use(row)
		}
	}
}
