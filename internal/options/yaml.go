package options

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
)

// ReadYAML sets the options that a file gives as "key: value", except those
// whose flag was given: flags beat the file. A key may have dashes for
// underscores, and a null value counts as absent.
func (s Set) ReadYAML(path string, flags *pflag.FlagSet) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("cannot read the config: %w", err)
	}
	mapping, err := ParseMapping(path, data)
	if err != nil {
		return err
	}
	lines := make(map[string]int)
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, node := pair[0], resolve(pair[1])
		fail := func(format string, args ...any) error {
			return fmt.Errorf("%s line %d: %s %s", path, key.Line, brief(key.Value), fmt.Sprintf(format, args...))
		}
		name := strings.ReplaceAll(key.Value, "-", "_")
		o, ok := s.find(name)
		if !ok {
			return fail("is not a known key; %s", s.hint(name))
		}
		if first, ok := lines[name]; ok {
			return fail("is also set on line %d; keep one", first)
		}
		lines[name] = key.Line
		if isNull(node) {
			continue
		}
		v, err := fromNode(node, o.value.Type())
		if err != nil {
			return fail("%s", problem(show(node), o.value.Type(), err))
		}
		if !flags.Changed(o.Flag()) {
			o.value.Set(v)
		}
	}
	return nil
}

// ParseMapping returns the one top-level map of a YAML file, which may be empty. name is the file's, for messages.
func ParseMapping(name string, data []byte) (*yaml.Node, error) {
	mapping := new(yaml.Node)
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return mapping, nil
		case err != nil:
			return nil, fmt.Errorf("%s: %w; write YAML in UTF-8, indented with spaces", name, err)
		}
		switch root := doc.Content[0]; {
		case isNull(root):
		case root.Kind != yaml.MappingNode:
			return nil, fmt.Errorf(`%s line %d is not a setting; write each as "key: value"`, name, root.Line)
		case len(mapping.Content) > 0:
			return nil, fmt.Errorf("%s line %d starts a second document; remove the ---", name, root.Line)
		default:
			mapping = root
		}
	}
}

// fromNode reads scalars by the option's type rather than by YAML's guess, so
// that a key of digits stays a string and 1e-6 is a number.
func fromNode(node *yaml.Node, t reflect.Type) (reflect.Value, error) {
	if node.Kind == yaml.ScalarNode {
		return parse(node.Value, t)
	}
	stride := 1
	switch {
	case node.Kind == yaml.MappingNode && t.Kind() == reflect.Map:
		stride = 2
	case node.Kind != yaml.SequenceNode || t.Kind() != reflect.Slice:
		return reflect.Value{}, errType
	}
	v := empty(t)
	for i := 0; i < len(node.Content); i += stride {
		key, value := resolve(node.Content[i]), resolve(node.Content[i+stride-1])
		if value.Kind != yaml.ScalarNode || isNull(value) {
			return v, errType
		}
		if err := add(v, key.Value, value.Value); err != nil {
			return v, err
		}
	}
	return v, nil
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// show prints a value on one line.
func show(node *yaml.Node) string {
	if node.Kind == yaml.ScalarNode {
		return fmt.Sprintf("%q", node.Value)
	}
	flow := yaml.Node{Kind: node.Kind, Style: yaml.FlowStyle, Content: node.Content}
	text, _ := yaml.Marshal(&flow) // it was read from YAML, so it can be written
	return strings.Join(strings.Fields(string(text)), " ")
}
