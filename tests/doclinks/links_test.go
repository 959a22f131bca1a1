// Package doclinks_test checks that the manual's links lead to files and headings that exist.
package doclinks_test

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	fencedCode  = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	inlineCode  = regexp.MustCompile("`[^`\n]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)
)

func TestTheManualsLinksResolve(t *testing.T) {
	root := os.DirFS("../..")
	pages := []string{"README.md", "CHANGELOG.md"}
	for _, pattern := range []string{"docs/*.md", "docs/*/*.md", "examples/*.md"} {
		found, err := fs.Glob(root, pattern)
		if err != nil {
			t.Fatal(err)
		}
		pages = append(pages, found...)
	}
	if !slices.Contains(pages, "docs/reference/api.md") {
		t.Fatalf("the manual was not found, only %v", pages)
	}
	for _, page := range pages {
		for _, target := range brokenLinks(t, root, page) {
			t.Errorf("%s links to %s, which does not exist", page, target)
		}
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	root := fstest.MapFS{
		"a/page.md": {Data: []byte("# Top\n[1](#top) [2](#gone) [3](../b.md#the-top_k-key) [4](../b.md#comment)\n" +
			"![5](b.png) [6](https://example.com/x) `f[0](x)` [7](../b.md#twice-1) [8](../b.md#twice-2)")},
		"b.md": {Data: []byte("## The `top_k` key\n```sh\n# comment\n```\n# Twice\n# Twice\n")},
	}
	want := []string{"#gone", "../b.md#comment", "b.png", "../b.md#twice-2"}
	got := brokenLinks(t, root, "a/page.md")
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// brokenLinks returns the relative links of page whose file or heading is missing.
func brokenLinks(t *testing.T, root fs.FS, page string) (broken []string) {
	for _, match := range link.FindAllStringSubmatch(inlineCode.ReplaceAllString(prose(t, root, page), ""), -1) {
		target := match[1]
		if strings.Contains(target, "://") {
			continue
		}
		name, anchor, _ := strings.Cut(target, "#")
		file := page
		if name != "" {
			file = path.Join(path.Dir(page), name)
		}
		_, err := fs.Stat(root, file)
		if err != nil || anchor != "" && !slices.Contains(anchors(prose(t, root, file)), anchor) {
			broken = append(broken, target)
		}
	}
	return broken
}

// prose returns a page without its code blocks, where a # starts a comment and not a heading.
func prose(t *testing.T, root fs.FS, page string) string {
	text, err := fs.ReadFile(root, page)
	if err != nil {
		t.Fatal(err)
	}
	return fencedCode.ReplaceAllString(string(text), "")
}

// anchors returns the ids that GitHub gives to the headings of text.
func anchors(text string) (ids []string) {
	seen := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(text, -1) {
		slug := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		id := slug
		if seen[slug] > 0 {
			id = fmt.Sprintf("%s-%d", slug, seen[slug])
		}
		seen[slug]++
		ids = append(ids, id)
	}
	return ids
}
