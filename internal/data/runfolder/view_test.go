package runfolder

import (
	"bytes"
	"fmt"
	"io/fs"
	"testing"
	"testing/fstest"
)

// A meteredFS counts the bytes that are read from its files.
type meteredFS struct {
	fstest.MapFS
	read *int
}

type meteredFile struct {
	fs.File
	data *bytes.Reader
	read *int
}

func (m meteredFS) Open(name string) (fs.File, error) {
	file, err := m.MapFS.Open(name)
	if err != nil {
		return nil, err
	}
	return meteredFile{file, bytes.NewReader(m.MapFS[name].Data), m.read}, nil
}

func (f meteredFile) Read(p []byte) (int, error) {
	n, err := f.data.Read(p)
	*f.read += n
	return n, err
}

func (f meteredFile) ReadAt(p []byte, offset int64) (int, error) {
	*f.read += len(p)
	return f.data.ReadAt(p, offset)
}

func TestAPollReadsWhatIsNewAndSeesACut(t *testing.T) {
	var journal []byte
	ends := map[int]int{}
	for step := 1; step <= 20_000; step++ {
		journal = fmt.Appendf(journal,
			`{"step": %d, "critic/score/mean": 0.123456789, "actor/pg_loss": 0.5}`+"\n", step)
		ends[step] = len(journal)
	}
	for _, c := range []struct{ size, after, rows, mostRead int }{
		{len(journal), -1, 20_000, len(journal)},
		{len(journal), 19_990, 10, len(journal) / 10},
		{len(journal) - 9, 19_990, 9, len(journal) / 10},
		{len(journal), 15_000, 5000, 2 * len(journal)},
		{ends[15_000], 19_990, 0, len(journal) / 10},
	} {
		top := meteredFS{fstest.MapFS{Metrics: {Data: journal[:c.size]}}, new(int)}
		h, err := ReadHistory(top, ".", c.after)
		if err != nil || len(h.Rows) != c.rows || *top.read > c.mostRead {
			t.Errorf("%+v: %d rows from %d bytes, %v", c, len(h.Rows), *top.read, err)
		}
	}
}
