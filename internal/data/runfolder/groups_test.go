package runfolder

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"
)

// oneTree says "Hel" and then "lo" or "p".
const oneTree = `{"format_version":1,"prompt":"first","ground_truth":9007199254740993,"nodes":[` +
	`{"id":0,"token_ids":[1,2],"logprobs":[0,0],"entropy":[0,0],"response_mask":[1,1],"token_strs":["H","el"]},` +
	`{"id":1,"parent":0,"token_ids":[3,4],"logprobs":[0,0],"entropy":[0,0],"response_mask":[1,1],` +
	`"token_strs":["l","o"]},` +
	`{"id":2,"parent":0,"token_ids":[5],"logprobs":[0],"entropy":[0],"response_mask":[1],"token_strs":["p"]}],` +
	`"leaves":[{"node":1,"score":1},{"node":2,"score":0.1}]}` + "\n"

func listOf(prompts ...string) (lines []byte) {
	for _, prompt := range prompts {
		g := NewGroup(prompt, nil)
		g.Scores, g.Lengths = []float64{1, 0.1}, []int{4, 3}
		line, _ := json.Marshal(g)
		lines = append(append(lines, line...), '\n')
	}
	return lines
}

func TestGroupsAreFoundByStepPromptAndText(t *testing.T) {
	top := fstest.MapFS{
		"trees/1.jsonl": {Data: []byte(oneTree)}, // as the release wrote a step
		"trees/2.jsonl": {Data: []byte(oneTree)}, "groups/2.jsonl": {Data: listOf("first", "Second")},
	}
	for q, want := range map[GroupQuery]string{
		{Step: 1}:                   "1.0 tree match;",
		{Step: 2}:                   "2.0 tree match;2.1 match;",
		{Step: 3}:                   "",
		{Step: 2, Search: "hELLo"}:  "2.0 tree match;2.1;",
		{Step: 2, Search: "lop"}:    "2.0 tree;2.1;",
		{Step: 2, Search: "second"}: "2.0 tree;2.1 match;",
	} {
		found, err := ReadGroups(top, ".", q)
		got := ""
		for _, g := range found {
			got += fmt.Sprintf("%d.%d%s%s;", g.Step, g.Index,
				map[bool]string{true: " tree"}[g.HasTree], map[bool]string{true: " match"}[g.Matches])
		}
		if err != nil || got != want {
			t.Errorf("%+v gives %q, %v; want %q", q, got, err, want)
		}
	}
	want := Group{1, promptKey("first"), "first", "9007199254740993", []float64{1, 0.1}, []int{4, 3}}
	if found, err := ReadGroups(top, ".", GroupQuery{Step: 1}); err != nil || !reflect.DeepEqual(found[0].Group, want) {
		t.Errorf("the tree's group is %+v, %v", found, err)
	}
}

func TestAPromptIsFollowedAcrossSteps(t *testing.T) {
	long := strings.Repeat("界", 2*excerptLength)
	top := fstest.MapFS{"trees/1.jsonl": {Data: []byte(oneTree)}}
	for step, prompts := range map[int][]string{2: {"a" + long}, 3: {"b" + long, "first"}, 10: {"first"}} {
		top[fmt.Sprintf("trees/%d.jsonl", step)] = &fstest.MapFile{}
		top[fmt.Sprintf("groups/%d.jsonl", step)] = &fstest.MapFile{Data: listOf(prompts...)}
	}
	dir := t.TempDir()
	if err := os.CopyFS(dir, top); err != nil {
		t.Fatal(err)
	}
	for prompt, want := range map[string][][2]int{"first": {{1, 0}, {3, 1}, {10, 0}}, "a" + long: {{2, 0}}, "": nil} {
		found, err := ReadGroups(os.DirFS(dir), ".", GroupQuery{PromptKey: promptKey(prompt)})
		var got [][2]int
		for _, g := range found {
			got = append(got, [2]int{g.Step, g.Index})
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%.9q is at %v, %v; want %v", prompt, got, err, want)
		}
	}
}

func TestADamagedTreeIsNamed(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{`"id":1,"parent":0`, `"id":1,"parent":1`, "node 1 is out of order"},
		{`["p"]`, `[]`, "lists of node 2"},
		{`"node":2`, `"node":3`, "no node 3"},
		{`"leaves"`, `"advantages":[[0,0]],"leaves"`, "no advantages"},
		{`"format_version":1`, `"format_version":3`, "newer treepo"},
		{`0.1}]}`, `0.1`, "damaged"},
	} {
		top := fstest.MapFS{"trees/1.jsonl": {Data: []byte(strings.Replace(oneTree, c.old, c.new, 1))}}
		if _, err := ReadTrees(top, ".", 1, 0); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %s the error is %v", c.new, err)
		}
	}
}

func TestAStepThatIsBeingWrittenGivesItsWholeLines(t *testing.T) {
	dir := t.TempDir()
	whole := map[string][]byte{Groups: listOf("first", "first"), Trees: []byte(oneTree + oneTree)}
	write := func(folder string, step int, text []byte) {
		name := filepath.Join(dir, dumpName(folder, step))
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o777), os.WriteFile(name, text, 0o666)); err != nil {
			t.Fatal(err)
		}
	}
	for folder, text := range whole {
		write(folder, 1, text)
		write(folder, 2, text)
	}
	for folder, text := range whole {
		for cut := range len(text) + 1 {
			write(folder, 2, text[:cut])
			lines := bytes.Count(text[:min(cut+1, len(text))], []byte("\n"))
			found, err := ReadGroups(os.DirFS(dir), ".", GroupQuery{PromptKey: promptKey("first"), Search: "hello"})
			matches := len(slices.DeleteFunc(found, func(g FoundGroup) bool { return !g.Matches }))
			if err != nil || matches != 2+lines {
				t.Fatalf("with %s cut at %d, %d groups match, %v; want %d", folder, cut, matches, err, 2+lines)
			}
		}
	}
}

func TestTheTreesThatFitAreKeptUnderTheirOwnGroups(t *testing.T) {
	sizes, order := []int{1000, 1000, 5000, 1000, 1000, 1000}, []int{4, 2, 1, 5, 0, 3}
	for budget, want := range map[int64]struct {
		kept    []int
		offered int
	}{1: {[]int{4}, 1}, 4000: {[]int{1, 4, 5}, 4}, 11_000: {[]int{0, 1, 2, 3, 4, 5}, 6}} {
		f, offered := At(t.TempDir()), 0
		err := f.SaveTrees(1, func(yield func(SampleTree) bool) {
			for _, group := range order {
				offered++
				if !yield(SampleTree{Group: group, Prompt: strings.Repeat(strconv.Itoa(group), sizes[group])}) {
					return
				}
			}
		}, budget)
		var kept []int
		for group := range sizes {
			trees, readErr := ReadTrees(os.DirFS(f.dir), ".", 1, group)
			err = errors.Join(err, readErr)
			if len(trees) == 1 && trees[0].Prompt[:1] == strconv.Itoa(group) {
				kept = append(kept, group)
			}
		}
		if err != nil || !slices.Equal(kept, want.kept) || offered != want.offered {
			t.Errorf("%d bytes keep %v of %d, %v; want %+v", budget, kept, offered, err, want)
		}
	}
}

func FuzzReadGroups(f *testing.F) {
	f.Add([]byte(oneTree), listOf("first", "second"), "lo")
	f.Add([]byte(oneTree), []byte{}, "")
	f.Fuzz(func(t *testing.T, trees, groups []byte, search string) {
		top := fstest.MapFS{"trees/1.jsonl": {Data: trees}, "groups/1.jsonl": {Data: groups}}
		found, _ := ReadGroups(top, ".", GroupQuery{Step: 1, Search: search})
		for _, g := range found {
			if len(g.Scores) != len(g.Lengths) || search == "" && !g.Matches {
				t.Errorf("a group is %+v", g)
			}
		}
	})
}
