package dataset

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strconv"

	"github.com/parquet-go/parquet-go"
	"github.com/tidwall/gjson"
)

// rowGroupBytes is the size of a row group, measured as JSON. A group is held in memory until it is written.
const rowGroupBytes = 64 << 20

// writeParquet converts JSONL rows, all of which fit columns.
func writeParquet(out io.Writer, rows io.Reader, columns *shape) error {
	writer := parquet.NewWriter(out, parquet.NewSchema("trajectory", columns.node()),
		parquet.Compression(&parquet.Snappy))
	lines := bufio.NewReader(rows)
	var s shredder
	for held := 0; ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return writer.Close()
		}
		if err != nil {
			return err
		}
		if _, err := writer.WriteRows([]parquet.Row{s.row(columns, line)}); err != nil {
			return err
		}
		held += len(line)
		if held >= rowGroupBytes {
			if err := writer.Flush(); err != nil {
				return err
			}
			held = 0
		}
	}
}

// isGroup is false for a struct that never had a field, which Parquet cannot hold: it is text.
func (s *shape) isGroup() bool { return s.kind == kindStruct && len(s.fields) > 0 }

// node returns the Parquet type of s. Every field and item in it is optional.
func (s *shape) node() parquet.Node {
	if s.isGroup() {
		group := orderedGroup{Group: parquet.Group{}}
		for _, f := range s.fields {
			group.Group[f.name] = parquet.Optional(f.node())
			group.order = append(group.order, f.name)
		}
		return group
	}
	switch s.kind {
	case kindList:
		return parquet.List(parquet.Optional(s.item.node()))
	case kindBool:
		return parquet.Leaf(parquet.BooleanType)
	case kindInt32:
		return parquet.Int(32)
	case kindInt64:
		return parquet.Int(64)
	case kindFloat32:
		return parquet.Leaf(parquet.FloatType)
	case kindFloat64:
		return parquet.Leaf(parquet.DoubleType)
	default:
		return parquet.String()
	}
}

// An orderedGroup keeps its fields in a given order, where a [parquet.Group] sorts them.
type orderedGroup struct {
	parquet.Group
	order []string
}

func (g orderedGroup) Fields() []parquet.Field {
	fields := make([]parquet.Field, len(g.order))
	for _, f := range g.Group.Fields() {
		fields[slices.Index(g.order, f.Name())] = f
	}
	return fields
}

// A shredder takes JSON rows apart into the values of Parquet's leaf columns.
type shredder struct {
	columns [][]parquet.Value
	next    int // the column of the next leaf
}

// levels place a value in its row, as Parquet defines them.
type levels struct {
	definition int // how many of the optional and repeated nodes above it are present
	repetition int // the depth of the list that it starts a new item of; 0 starts the row
	lists      int // how many lists it is in
}

func (sh *shredder) row(columns *shape, line []byte) parquet.Row {
	for i := range sh.columns {
		sh.columns[i] = sh.columns[i][:0]
	}
	sh.next = 0
	sh.add(columns, gjson.ParseBytes(line), levels{definition: -1}) // the root alone is not optional
	return slices.Concat(sh.columns...)
}

// add appends at least one value, perhaps a null, to each leaf column of s.
func (sh *shredder) add(s *shape, value gjson.Result, at levels) {
	if value.Type != gjson.Null {
		at.definition++
	}
	switch {
	case s.isGroup():
		members := value.Map() // a null has none
		for _, f := range s.fields {
			sh.add(f, members[f.name], at)
		}
	case s.kind == kindList:
		items, first := value.Array(), sh.next
		if len(items) == 0 {
			sh.add(s.item, gjson.Result{}, at)
		}
		at.definition++
		at.lists++
		for _, item := range items {
			sh.next = first
			sh.add(s.item, item, at)
			at.repetition = at.lists
		}
	default:
		if sh.next == len(sh.columns) {
			sh.columns = append(sh.columns, nil)
		}
		sh.columns[sh.next] = append(sh.columns[sh.next],
			leafValue(s.kind, value).Level(at.repetition, at.definition, sh.next))
		sh.next++
	}
}

// leafValue converts a value that is known to fit k.
func leafValue(k kind, value gjson.Result) parquet.Value {
	switch {
	case value.Type == gjson.Null:
		return parquet.NullValue()
	case k == kindBool:
		return parquet.BooleanValue(value.Bool())
	case k == kindInt32:
		return parquet.Int32Value(int32(value.Int()))
	case k == kindInt64:
		return parquet.Int64Value(value.Int())
	case k == kindFloat32:
		x, _ := strconv.ParseFloat(value.Raw, 32) // by way of float64 it would be rounded twice
		return parquet.FloatValue(float32(x))
	case k == kindFloat64:
		return parquet.DoubleValue(value.Num)
	}
	text := value.Raw // a value that is no string keeps its JSON
	_ = json.Unmarshal([]byte(value.Raw), &text)
	return parquet.ByteArrayValue([]byte(text))
}
