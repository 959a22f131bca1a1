package dataset

import (
	"strings"
	"testing"
)

func TestTablesHoweverSaved(t *testing.T) {
	for _, text := range []string{
		"id,text\n007,\"a,\n\"\"b\"\"\"\n",
		"\ufeff\r\n id ;text;\r\n;;\r\n007;\"a,\r\n\"\"b\"\"\";\r\n",
		"sep=|\nid|text\n007|\"a,\n\"\"b\"\"\"|\n",
		"\tid\ttext\n0\t007\t\"a,\n\"\"b\"\"\"",
	} {
		got, err := parseCSV("a.csv", []byte(text))
		if err != nil || len(got) != 1 || string(got[0].JSON) != `{"id":"007","text":"a,\n\"b\""}` ||
			got[0].Column("ID").Str != "007" {
			t.Errorf("%q gives %+v, %v", text, got, err)
		}
	}
	if got := (Record{JSON: []byte(`{"Ground Truth": "7"}`)}).Column("ground_truth").Str; got != "7" {
		t.Errorf("a header in words gives %q", got)
	}
	for text, cause := range map[string]string{
		"a,b\n1,2,3\n": "line 2: the row has 3 cells", "a,b\n1\n": "1 cells", "My data\na,b\n1,2\n": "title",
		"My data,\na,b\n1,2\n": "title", "Data, 2026\na,b,c\n1,2,3\n": "title", "a,a\n1,2\n": "twice",
		"a;b\n1;2,5\n": "decimal", "a\n\"x\n": "in quotes",
	} {
		if _, err := parseCSV("a.csv", []byte(text)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q gives %v", text, err)
		}
	}
}
