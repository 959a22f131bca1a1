package template

import (
	"strings"
	"testing"
)

// FuzzScan covers the scanner and the rewriting, outside the net that Compile spreads for its library.
func FuzzScan(f *testing.F) {
	f.Add("{%- for m in messages[1:] if m.role != 'x' -%}\n {{ m['content'].strip()[::-1] | tojson(indent=2) ~ " +
		"\"}}\" }}{# a #}{% raw %}{{{% endraw %}{% endfor %}")
	f.Fuzz(func(t *testing.T, source string) {
		tags, err := scan(source)
		if err != nil {
			return
		}
		rewritten := rewrite(tags)
		if !strings.ContainsAny(source, "{\r\n") && strings.Count(rewritten, "a") < strings.Count(source, "a") {
			t.Errorf("%q became %q", source, rewritten)
		}
	})
}
