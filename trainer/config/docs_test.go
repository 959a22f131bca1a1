package config

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"treepo/internal/options"
	"treepo/internal/options/dotted"
	"treepo/sampling"
	"treepo/tree"
)

var update = flag.Bool("update", false, "rewrite the key reference in docs/reference/config.md")

const (
	docsPath = "../../docs/reference/config.md"
	marker   = "<!-- The rest is generated: go test ./trainer/config -run Docs -update -->\n"
)

func TestDocsAreCurrent(t *testing.T) {
	page, err := os.ReadFile(docsPath)
	if err != nil {
		t.Fatal(err)
	}
	head, _, _ := strings.Cut(string(page), marker)
	want := head + marker + keyTables(t) + otherTables()
	if *update {
		if err := os.WriteFile(docsPath, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(page) != want {
		t.Error("docs/reference/config.md is stale; run: go test ./trainer/config -run Docs -update")
	}
}

func code(texts ...string) string { return "`" + strings.Join(texts, "`, `") + "`" }

func keyTables(t *testing.T) string {
	helps := make(map[string]string)
	for _, o := range options.Of(new(tree.Options), new(sampling.Params)) {
		helps[o.Name] = o.Help
	}
	sections := []string{
		"data.", model, roles + "ref.", actor, rollout, "critic.", "algorithm.", "reward.", "reward_model.", "trainer.",
		"async_training.", "rollout.", "nano.", "distillation.", "sft.", roles,
	}
	rows := make(map[string]string)
	for _, f := range dotted.Fields(Default()) {
		help := cmp.Or(f.Tag.Get("help"), helps[f.Tag.Get("request")])
		at := slices.IndexFunc(sections, func(prefix string) bool { return strings.HasPrefix(f.Key, prefix) })
		if help == "" || at < 0 {
			t.Fatalf("%s lacks a help text or a section", f.Key)
		}
		rows[sections[at]] += row(f, strings.TrimPrefix(f.Key, sections[at]), help)
	}
	for _, f := range dotted.Fields(&Default().Prime) {
		rows["PRIME"] += row(f, f.Key, f.Tag.Get("help"))
	}
	var out strings.Builder
	for _, section := range sections {
		fmt.Fprintf(&out, "\n## %s\n\n| key | default | meaning |\n|---|---|---|\n%s",
			code(strings.TrimSuffix(section, ".")), rows[section])
	}
	out.WriteString(
		"\n## Rewards\n\n[rewards.md](rewards.md) describes each.\n\n| key | default | meaning |\n|---|---|---|\n")
	for _, f := range dotted.Fields(&Default().Rewards) {
		out.WriteString(row(f, f.Key, f.Tag.Get("help")))
	}
	fmt.Fprintf(&out, "\n## PRIME\n\n%s\n\n| key | default | meaning |\n|---|---|---|\n%s",
		primeIntroduction, rows["PRIME"])
	return out.String()
}

const primeIntroduction = "`algorithm.adv_estimator=prime` selects it, " +
	"and so does `rloo` with any of these keys. Then `rollout.n` defaults to 4,\n" +
	"`entropy_coeff` to 0.001, `data.truncation` to right, `val_before_train` to false, " +
	"`reward_model.enable` to true, and\n" +
	"`reward_model.model.path` to the actor's."

func row(f dotted.Field, name, help string) string {
	if f.Tag.Get("in") != "" || f.Tag.Get("oneof") != "" {
		help += " (" + f.Allowed() + ")"
	}
	value := dotted.Show(f.Get())
	if text := f.Tag.Get("default"); strings.Contains(text, "${") {
		value = text
	}
	return fmt.Sprintf("| %s | %s | %s |\n", code(name), code(value), strings.ReplaceAll(help, "<", "&lt;"))
}

func otherTables() string {
	var out strings.Builder
	out.WriteString("\n## Other spellings\n\n| also accepted | means |\n|---|---|\n")
	star := strings.NewReplacer(".`", ".*`")
	for _, a := range aliases() {
		fmt.Fprintf(&out, "| %s | %s |\n", star.Replace(code(a.old)), star.Replace(code(a.current)))
	}
	var ignored, refused string
	for _, f := range verlOnlyKeys() {
		harmless := code(append([]string{"null"}, f.harmless...)...)
		if f.harmless == nil {
			ignored += fmt.Sprintf("| %s | %s |\n", f.about, code(f.patterns...))
		} else {
			refused += fmt.Sprintf("| %s | %s | %s |\n", code(f.patterns...), f.about, harmless)
		}
	}
	out.WriteString("\n## No effect\n\n`*` is any text, dots too. Where two patterns fit a key, " +
		"the more exact one counts.\n\n| about | keys |\n|---|---|\n" + ignored)
	out.WriteString("\n## Refused\n\n| keys | ask for | accepted values |\n|---|---|---|\n" + refused)
	return out.String()
}
