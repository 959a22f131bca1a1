// Package doctable lets a test keep the option tables of a page equal to the
// options' definitions. Run that test with -update to rewrite the page.
package doctable

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"treepo/internal/options"
)

var update = flag.Bool("update", false, "rewrite the option tables in docs/")

// Fields returns a Markdown table of request fields, whose defaults are the present values.
func Fields(set options.Set) string {
	return table("field", set, func(o options.Option) string { return o.Name })
}

// Flags is [Fields] for the command line.
func Flags(set options.Set) string {
	return table("flag", set, func(o options.Option) string { return "--" + o.Flag() })
}

func table(heading string, set options.Set, name func(options.Option) string) string {
	var b strings.Builder
	fmt.Fprintf(&b, "| %s | default | meaning |\n|---|---|---|\n", heading)
	for _, o := range set {
		value := o.Value()
		if value != "" {
			value = "`" + strings.ReplaceAll(value, "\n", `\n`) + "`"
		}
		fmt.Fprintf(&b, "| `%s` | %s | %s |\n", name(o), value, strings.ReplaceAll(o.Help, "|", `\|`))
	}
	return b.String()
}

// Check fails unless the page holds each table between the lines
// "<!-- table: NAME -->" and "<!-- end -->".
func Check(t *testing.T, page string, tables map[string]string) {
	t.Helper()
	data, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	const end = "<!-- end -->"
	text := string(data)
	for name, want := range tables {
		start := "<!-- table: " + name + " -->\n"
		before, rest, _ := strings.Cut(text, start)
		got, after, ok := strings.Cut(rest, end)
		switch {
		case !ok:
			t.Fatalf("%s has no place for a table; add %q", page, start+end)
		case strings.Contains(want, "|  |\n"):
			t.Errorf("an option in table %q has no help tag:\n%s", name, want)
		case got != want && !*update:
			t.Errorf("table %q of %s is stale; run this test with -update", name, page)
		}
		text = before + start + want + end + after
	}
	if *update {
		if err := os.WriteFile(page, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}
