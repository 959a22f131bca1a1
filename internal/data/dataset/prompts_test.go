package dataset

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/parquet-go/parquet-go"
)

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// summary gives a line for each prompt, with the fields that are set.
func summary(t *testing.T, path string) string {
	t.Helper()
	prompts, err := ReadPrompts(path, "prompt")
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	for _, p := range prompts {
		out.WriteString("\n")
		if p.Text != "" {
			fmt.Fprintf(&out, "text %q", p.Text)
		}
		if p.IDs != nil {
			fmt.Fprintf(&out, "ids %v", p.IDs)
		}
		if p.Messages != nil {
			fmt.Fprintf(&out, "chat %s", p.Messages)
		}
		if p.Extra != nil {
			fmt.Fprintf(&out, " + %s", p.Extra)
		}
	}
	return out.String()
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func TestTextFormatsHoweverSaved(t *testing.T) {
	rows := []string{
		`{"z": 1.50, "prompt": "café 😀", "id": 12345678901234567890}`,
		`{"prompt": [0, 2147483647]}`,
		`{"prompt": null, "messages": [{"role": "user", "content": "hi"}]}`,
		`{"prompt": [{"role": "user", "content": "go <think>"}]}`,
		`{"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "<think>"}]}`,
		`"a bare string"`,
	}
	const wantRows = `
text "café 😀" + {"z":1.50,"id":12345678901234567890}
ids [0 2147483647]
chat [{"role":"user","content":"hi"}] + {"prompt":null}
text "go <think>"
chat [{"role":"user","content":"a"},{"role":"assistant","content":"<think>"}]
text "a bare string"`
	lines, array := strings.Join(rows, "\n")+"\n", "[\n"+strings.Join(rows, ",\n")+"\n]\n"
	files := []struct{ name, content, want string }{
		{"rows.jsonl", lines, wantRows},
		{"rows.JSON", array, wantRows},
		{"lines.json", lines, wantRows},
		{"array.jsonl", array, wantRows},
		{"lines.txt", "café 😀\n  {\"indented\"\n", "\ntext \"café 😀\"\ntext \"  {\\\"indented\\\"\""},
	}
	ends := func(end string) func(string) string {
		return func(s string) string { return strings.ReplaceAll(s, "\n", end) }
	}
	savings := map[string]func(string) string{
		"clean":             ends("\n"),
		"CRLF":              ends("\r\n"),
		"CR":                ends("\r"),
		"blank lines":       ends("\n \t\n\n"),
		"trailing spaces":   ends("  \n"),
		"joined with marks": ends("\n\ufeff"),
		"no final newline":  func(s string) string { return s[:len(s)-1] },
		"BOM":               func(s string) string { return "\ufeff" + s },
		"UTF-16LE":          func(s string) string { return inUTF16(binary.LittleEndian, "\ufeff"+ends("\r\n")(s)) },
		"UTF-16BE":          func(s string) string { return inUTF16(binary.BigEndian, "\ufeff"+s) },
	}
	for _, file := range files {
		for how, save := range savings {
			t.Run(file.name+"/"+how, func(t *testing.T) {
				if got := summary(t, writeFile(t, file.name, save(file.content))); got != file.want {
					t.Errorf("got%s\nwant%s", got, file.want)
				}
			})
		}
	}
}

func TestCellsAreTakenWhole(t *testing.T) {
	for _, c := range []struct{ name, content, want string }{
		{"a.tsv", "prompt\nHello, world\n", `text "Hello, world"`},
		{"a.tsv", "prompt\tnotes (a, b, c)\nHi\t1\n", `text "Hi" + {"notes (a, b, c)":"1"}`},
		{"a.csv", "prompt\n\"Dear Sir,\"\n", `text "Dear Sir,"`},
		{"a.csv", "id, prompt\n1, \"Hi, you\"\n", `text "Hi, you" + {"id":"1"}`},
		{"a.csv", "prompt\n[Draft] Hi\n", `text "[Draft] Hi"`},
		{"a.csv", "prompt\n" + `"[{""role"": ""user"", ""content"": ""hi""}]"`,
			`chat [{"role":"user","content":"hi"}]`},
	} {
		if got := summary(t, writeFile(t, c.name, c.content)); got != "\n"+c.want {
			t.Errorf("%q gives%s\nwant %s", c.content, got, c.want)
		}
	}
}

func TestParquetFromPyarrow(t *testing.T) {
	const chats = `
chat [{"role":"system","content":"Be brief."},{"role":"user","content":"1 + 1?","name":"Zoë"}] + ` +
		`{"data_source":"sums","reward_model":{"style":"rule","ground_truth":{"numbers":[1,1],"target":2}}}
text "Make 5.\n<think>" + {"data_source":"sums",` +
		`"reward_model":{"style":"rule","ground_truth":{"numbers":[],"target":null}}}
chat [{"role":"user","content":"答案?"}] + {"data_source":null,"reward_model":null}`
	const types = `
ids [7 8] + {"bytes":"/wA=","local":"2024-02-29T12:00:01.5","utc":"2024-02-29T12:00:01.5Z",` +
		`"date":"2024-02-29","time":"12:00:01.5",` +
		`"price":-1.50,"u64":18446744073709551615,"u32":4294967295,"i8":-1,"floats":[0.1,1.0,null],"map":{"3":true,` +
		`"4":null},"nested":[[1,null],[],null,[2]]}`
	for name, want := range map[string]string{"chats": chats, "chats_zstd_v2": chats, "types": types} {
		if got := summary(t, "testdata/"+name+".parquet"); got != want {
			t.Errorf("%s: got%s\nwant%s", name, got, want)
		}
	}
}

func TestParquetWithBareRepeatedFields(t *testing.T) {
	type row struct {
		Prompt []int32  `parquet:"prompt"`
		Tags   []string `parquet:"tags"`
	}
	path := filepath.Join(t.TempDir(), "old.parquet")
	if err := parquet.WriteFile(path, []row{{[]int32{1, 2}, nil}, {[]int32{3}, []string{"a", "b"}}}); err != nil {
		t.Fatal(err)
	}
	got, want := summary(t, path), "\nids [1 2] + {\"tags\":[]}\nids [3] + {\"tags\":[\"a\",\"b\"]}"
	if got != want {
		t.Errorf("got%s\nwant%s", got, want)
	}
}

func TestWhere(t *testing.T) {
	for path, want := range map[string]string{
		"testdata/chats.parquet":                      " row 3",
		writeFile(t, "a.txt", "a\n\nb\n"):             " line 3",
		writeFile(t, "a.jsonl", "\n\"a\"\n\n\"b\""):   " line 4",
		writeFile(t, "a.json", "[\n\"a\",\n\"b\"\n]"): " row 2 (line 3)",
	} {
		prompts, err := ReadPrompts(path, "prompt")
		if err != nil {
			t.Fatal(err)
		}
		if got := prompts[len(prompts)-1].Where; got != path+want {
			t.Errorf("the last prompt is at %q, want %q", got, path+want)
		}
	}
}

func TestBadFiles(t *testing.T) {
	const good = `{"prompt": "a"}` + "\n"
	for _, c := range []struct{ name, content, want string }{
		{"a.xlsx", "prompt\na\n", ".parquet, .jsonl, .json, .csv, .tsv or .txt"},
		{"a.txt", " \n\n", "holds no prompts"},
		{"a.json", "[]", "holds no prompts"},
		{"a.parquet", "", "holds no prompts"},
		{"a.txt", "a\ncaf\xe9\n", "line 2: this is not UTF-8"},
		{"a.txt", inUTF16(binary.LittleEndian, "\ufeffa\nb") + "\x3d\xd8", "line 2: this is not UTF-8"},
		{"a.txt", inUTF16(binary.LittleEndian, "a\nb"), "line 1: this is not UTF-8, nor UTF-16 with a byte order mark"},
		{"a.csv", "prompt\nDear Sir,\n", `line 2: the comma after "Dear Sir"`},
		{"a.csv", "id,prompt\n1,Hi\n2,Dear Sir,\n", `line 3: the comma after "Dear Sir"`},
		{"a.tsv", "prompt\n\"Hi\nBye\nSize 5\"\n", "line 2: a quoted cell spans several lines"},
		{"a.tsv", "id\tprompt\n1\t\"Hi\n2\tSize 5\"\n", "line 2: a quoted cell spans several lines"},
		{"a.csv", "prompt\n\"[{'role': 'user', 'content': 'a'}]\"\n", "line 2: the prompt's cell"},
		{"a.jsonl", good + `{"prompt": "b"` + "\n" + good, "line 2: the row is not valid JSON"},
		{"a.jsonl", good + `{"prompt": "b`, "line 2: the file ends"},
		{"a.jsonl", good + "}", "line 2: the row is not valid JSON"},
		{"a.jsonl", good + "7", "line 2: the row is a number"},
		{"a.jsonl", good + `{"question": "b"}`, `line 2: there is no column "prompt" or "messages" among ["question"]`},
		{"a.jsonl", `{"prompt": "a", "prompt": "b"}`, `"prompt" occurs twice`},
		{"a.jsonl", `{"prompt": null}`, "the prompt is null"},
		{"a.jsonl", `{"prompt": ""}`, "the prompt is empty"},
		{"a.jsonl", `{"prompt": [ ]}`, "the prompt is empty"},
		{"a.jsonl", `{"prompt": {"role": "user"}}`, "the prompt is an object"},
		{"a.jsonl", `{"prompt": [1, null]}`, "item 2 of the prompt, null,"},
		{"a.jsonl", `{"prompt": [-1]}`, "item 1 of the prompt, -1,"},
		{"a.jsonl", `{"prompt": [2147483648]}`, "is not a token id"},
		{"a.jsonl", `{"prompt": [{"from": "human", "value": "a"}]}`, "message 1 has no role"},
		{"a.jsonl", `{"prompt": [{"role": "User", "content": "a"}]}`, `message 1 has the role "User"`},
		{"a.jsonl", `{"prompt": [{"role": "user"}]}`, "message 1 has no text"},
		{"a.json", `["a", null]`, "row 2 (line 1): the row is null"},
		{"a.json", `["a", "b"`, "is not closed"},
		{"a.json", `["a"]` + "\n" + `["b"]`, "line 2: there is more text"},
		{"a.parquet", good, "is not a Parquet file"},
		{"a.parquet", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
		{"a.parquet", readFile(t, "testdata/chats.parquet")[:500], "is cut short"},
		{"a.parquet", "PAR1", "is damaged"},
	} {
		path := writeFile(t, c.name, c.content)
		_, err := ReadPrompts(path, "prompt")
		if err == nil || !strings.HasPrefix(err.Error(), path) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.40q: got %v, want the path and %q", c.content, err, c.want)
		}
	}
	dir := t.TempDir()
	for path, want := range map[string]string{dir: "is a folder", filepath.Join(dir, "a.txt"): "there is no file"} {
		if _, err := ReadPrompts(path, "prompt"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// Thrift reads the damage as a list of two billion structs, or as a count of that size.
func TestDamagedParquetNeitherPanicsNorFillsMemory(t *testing.T) {
	data := []byte(readFile(t, "testdata/chats.parquet"))
	footer := len(data) - 8 - int(binary.LittleEndian.Uint32(data[len(data)-8:]))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	refused := 0
	for at := range data {
		damaged := slices.Clone(data)
		if at >= footer {
			copy(damaged[at:], "\xfc\xff\xff\xff\xff\x07")
		} else {
			damaged[at] ^= 0x55
		}
		if _, err := parseParquet("a.parquet", damaged, nil); err != nil {
			refused++
		}
	}
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 1<<30 || refused < len(data)/2 {
		t.Errorf("%d of %d damaged files were refused, with %d bytes allocated", refused, len(data), allocated)
	}
}
