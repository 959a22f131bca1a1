package dotted

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"treepo/internal/options"

	"go.yaml.in/yaml/v3"
)

// maxNodes bounds what a file's aliases may expand to.
const maxNodes = 100_000

// ParseYAML reads a file of nested maps, whose keys may be dotted too. name is the file's, for messages.
func ParseYAML(name string, data []byte) ([]Setting, error) {
	mapping, err := options.ParseMapping(name, data)
	if err != nil {
		return nil, err
	}
	return (&reader{name: name}).settings("", mapping, 0)
}

type reader struct {
	name  string
	nodes int
}

func (r *reader) where(node *yaml.Node) string { return fmt.Sprintf("%s line %d", r.name, node.Line) }

// enter follows an alias, and counts the visit.
func (r *reader) enter(node *yaml.Node, depth int) (*yaml.Node, error) {
	r.nodes++
	if r.nodes > maxNodes || depth > maxDepth {
		return nil, fmt.Errorf("%s nests too deeply or repeats too much; look for a YAML alias that refers to itself",
			r.where(node))
	}
	if node.Kind == yaml.AliasNode {
		return node.Alias, nil
	}
	return node, nil
}

// settings returns a map's entries. Those merged in with << come first, so that the map's own entries override them.
func (r *reader) settings(prefix string, mapping *yaml.Node, depth int) ([]Setting, error) {
	var merged, own []Setting
	seen := make(map[string]string)
	for pair := range slices.Chunk(mapping.Content, 2) {
		key := pair[0]
		node, err := r.enter(pair[1], depth)
		if err != nil {
			return nil, err
		}
		entries := []Setting{{Key: prefix + key.Value, Where: r.where(key)}}
		switch {
		case key.ShortTag() == "!!merge":
			inherited, err := r.merge(prefix, node, depth+1)
			if err != nil {
				return nil, err
			}
			merged = append(merged, inherited...)
			continue
		case node.Kind == yaml.MappingNode && len(node.Content) > 0:
			entries, err = r.settings(entries[0].Key+".", node, depth+1)
		case node.Kind != yaml.MappingNode:
			entries[0].Value, err = r.value(node, depth)
		}
		if err != nil {
			return nil, err
		}
		for _, s := range entries {
			if first, ok := seen[s.Key]; ok {
				return nil, s.Errorf("is also set in %s; keep one", first)
			}
		}
		for _, s := range entries {
			seen[s.Key] = s.Where
		}
		own = append(own, entries...)
	}
	return append(merged, own...), nil
}

// merge reads what follows <<: a map, or a list of maps of which the first wins.
func (r *reader) merge(prefix string, node *yaml.Node, depth int) (settings []Setting, err error) {
	sources := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		sources = node.Content
	}
	for _, source := range slices.Backward(sources) {
		source, err = r.enter(source, depth)
		if err != nil {
			return nil, err
		}
		if source.Kind != yaml.MappingNode {
			return nil, fmt.Errorf("%s: << merges only maps; give it one", r.where(source))
		}
		entries, err := r.settings(prefix, source, depth)
		if err != nil {
			return nil, err
		}
		settings = append(settings, entries...)
	}
	return settings, nil
}

func (r *reader) value(node *yaml.Node, depth int) (Value, error) {
	node, err := r.enter(node, depth)
	switch {
	case err != nil || node.ShortTag() == "!!null":
		return nil, err
	case node.Kind == yaml.ScalarNode && (node.Style == 0 || node.ShortTag() != "!!str"):
		return wordOrNull(node.Value), nil
	case node.Kind == yaml.ScalarNode:
		return node.Value, nil
	}
	items := make([]Value, len(node.Content))
	for i, child := range node.Content {
		items[i], err = r.value(child, depth+1)
		if err != nil {
			return nil, err
		}
	}
	if node.Kind == yaml.SequenceNode {
		return items, nil
	}
	entries := make(map[string]Value)
	for i := 0; i < len(items); i += 2 {
		entries[node.Content[i].Value] = items[i+1]
	}
	return entries, nil
}

// FormatYAML writes settings, whose values are Go's own types, as block YAML
// that [ParseYAML] and [Resolver] read back. Keys keep their order within a section.
func FormatYAML(settings []Setting) []byte {
	var out bytes.Buffer
	writeSection(&out, settings, "")
	return out.Bytes()
}

func writeSection(out *bytes.Buffer, settings []Setting, indent string) {
	isLeaf := make(map[string]bool)
	for _, s := range settings {
		isLeaf[s.Key] = true
	}
	var order []string
	leaves, sections := make(map[string]Value), make(map[string][]Setting)
	for _, s := range settings {
		// A name cannot hold both a value and a section: keys below it then stay dotted.
		head, rest, nested := strings.Cut(s.Key, ".")
		if !nested || isLeaf[head] {
			order, leaves[s.Key] = append(order, s.Key), s.Value
			continue
		}
		if sections[head] == nil {
			order = append(order, head)
		}
		sections[head] = append(sections[head], Setting{Key: rest, Value: s.Value})
	}
	for _, name := range order {
		key := name
		if name != "n" { // a bool by the letter of YAML 1.1, but to none of its readers
			key = Show(name)
		}
		switch list := reflect.ValueOf(leaves[name]); {
		case sections[name] != nil:
			fmt.Fprintf(out, "%s%s:\n", indent, key)
			writeSection(out, sections[name], indent+"  ")
		case (list.Kind() == reflect.Slice || list.Kind() == reflect.Array) && list.Len() > 0:
			fmt.Fprintf(out, "%s%s:\n", indent, key)
			for _, item := range list.Seq2() {
				fmt.Fprintf(out, "%s  - %s\n", indent, Show(escape(item.Interface())))
			}
		default:
			fmt.Fprintf(out, "%s%s: %s\n", indent, key, Show(escape(leaves[name])))
		}
	}
}
