package text

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// template is a compiled chat template, or the reason why there is none.
type template struct {
	compiled *jinja.Template
	err      error
}

func compileTemplate(source string) template {
	source = regexp.MustCompile(`\|\s*tojson\b`).ReplaceAllString(strings.TrimSuffix(source, "\n"), "|python_tojson")
	compiled, err := jinja.Compile(source)
	return template{compiled, err}
}

func (t template) render(variables map[string]jinja.Value) (prompt string, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the chat template failed: %v", cause)
		}
	}()
	variables["python_tojson"] = jinja.NewCallable("tojson", toJSON)
	return t.compiled.RenderValues(variables)
}

func isPythonSpace(r rune) bool { return unicode.IsSpace(r) || 0x1C <= r && r <= 0x1F }
