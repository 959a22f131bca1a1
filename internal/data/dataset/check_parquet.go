package dataset

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// checkSizes compares the counts in a Parquet file's footer and page headers with
// the file's size and with each other. The library allocates whatever they say,
// and a program cannot recover from running out of memory.
func checkSizes(data []byte) error {
	end := len(data) - 4 - len(parquetMagic)
	if end < len(parquetMagic) || int64(binary.LittleEndian.Uint32(data[end:])) > int64(end) {
		return errors.New("the footer is longer than the file")
	}
	var footer format.FileMetaData
	if _, err := decodeThrift(data[end-int(binary.LittleEndian.Uint32(data[end:])):end], &footer); err != nil {
		return fmt.Errorf("footer: %w", err)
	}
	for _, group := range footer.RowGroups {
		for i := range group.Columns {
			chunk := &group.Columns[i].MetaData
			if err := checkPages(data, chunk); err != nil {
				return fmt.Errorf("column %q: %w", strings.Join(chunk.PathInSchema, "."), err)
			}
		}
	}
	return nil
}

func checkPages(data []byte, chunk *format.ColumnMetaData) error {
	start := cmp.Or(chunk.DictionaryPageOffset, chunk.DataPageOffset)
	size := chunk.TotalCompressedSize
	if start < 0 || size < 0 || size > int64(len(data))-start {
		return errors.New("its data lies outside the file")
	}
	for pages := data[start : start+size]; len(pages) > 0; {
		var h format.PageHeader
		n, err := decodeThrift(pages, &h)
		if err != nil {
			return err
		}
		pages = pages[n:]
		switch {
		case h.CompressedPageSize < 0 || int(h.CompressedPageSize) > len(pages),
			int64(h.UncompressedPageSize) > chunk.TotalUncompressedSize,
			int64(max(h.DataPageHeader.V.NumValues, h.DataPageHeaderV2.V.NumValues)) > chunk.NumValues,
			h.DictionaryPageHeader.V.NumValues/8 > h.UncompressedPageSize:
			return errors.New("a page is larger than its column")
		}
		pages = pages[h.CompressedPageSize:]
	}
	return nil
}

// decodeThrift reads one struct from the start of data, and returns its length.
func decodeThrift(data []byte, into any) (int, error) {
	reader := boundedReader{new(thrift.CompactProtocol).NewReaderFromBytes(data), len(data)}
	err := thrift.NewDecoder(reader).Decode(into)
	return reader.BytesRead(), err
}

// A boundedReader refuses a list with more items than there are bytes.
type boundedReader struct {
	thrift.BytesReader
	size int
}

func (r boundedReader) ReadList() (thrift.List, error) {
	list, err := r.BytesReader.ReadList()
	if int(list.Size) > r.size {
		return thrift.List{}, errors.New("a list is longer than the file")
	}
	return list, err
}
