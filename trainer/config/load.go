package config

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"treepo/examples"
	"treepo/internal/options"
	"treepo/internal/options/dotted"
)

// Default returns verl's defaults.
func Default() *Config {
	c, _, err := resolve(nil)
	if err != nil {
		panic(fmt.Sprintf("the defaults are invalid: %v", err))
	}
	return c
}

// Load reads the arguments of "treepo train": key=value overrides, and at most one
// path of a YAML recipe, which they override. If they name neither a recipe nor a
// model, fallback is the recipe's text; so Load(nil, c.YAML()) gives c again. The key extends, in
// the recipe or as an argument, names a built-in recipe that both override.
//
// The notices are for the user, one line each: keys that have no effect, and
// warnings. An error is the user's mistake, and has a line for each cause. Load
// accepts a config with no model or data; call [Config.Runnable] before a run.
func Load(args []string, fallback []byte) (c *Config, notices []string, err error) {
	a, err := parseArguments(args)
	if err != nil {
		return nil, nil, err
	}
	var recipe []dotted.Setting
	switch {
	case a.recipe != "":
		recipe, err = readRecipe(a.recipe)
	case !slices.ContainsFunc(a.overrides, func(s dotted.Setting) bool {
		return s.Key == model+"path" || s.Key == extendsKey
	}):
		recipe, err = dotted.ParseYAML("the recipe", fallback)
	}
	if err != nil {
		return nil, nil, err
	}
	inherited, own, err := inherit(append(recipe, a.overrides...))
	if err != nil {
		return nil, nil, err
	}
	c, unused, err := resolve(slices.Concat(inherited, own))
	if err != nil {
		return nil, nil, err
	}
	// A built-in recipe sets keys for features that are off. Report only the unused keys that the user has set.
	unused = slices.DeleteFunc(unused, func(key string) bool {
		return !slices.ContainsFunc(own, func(s dotted.Setting) bool { return s.Key == key })
	})
	return c, c.notices(append(a.flags, unused...)), nil
}

const extendsKey = "extends"

// inherit splits off the key extends, and returns the settings of the built-in recipe that it names, and the others.
func inherit(settings []dotted.Setting) (inherited, own []dotted.Setting, err error) {
	for _, s := range settings {
		if s.Key != extendsKey {
			own = append(own, s)
			continue
		}
		name, _ := dotted.Text(s.Value)
		text, ok := examples.Recipe(name)
		if !ok {
			return nil, nil, s.Errorf("is %s; use %s", dotted.Brief(name), options.Or(examples.Names()))
		}
		base, err := dotted.ParseYAML("the recipe "+name, text)
		if err != nil {
			return nil, nil, err
		}
		below, base, err := inherit(base)
		if err != nil {
			return nil, nil, err
		}
		inherited = slices.Concat(below, base)
	}
	// Drop the inherited keys that are set again, since two spellings of one key would look like a conflict.
	return slices.DeleteFunc(inherited, func(base dotted.Setting) bool {
		return slices.ContainsFunc(own, func(s dotted.Setting) bool { return canonical(s.Key) == canonical(base.Key) })
	}), own, nil
}

type arguments struct {
	recipe    string
	overrides []dotted.Setting
	flags     []string // Hydra's, which pick one of verl's stock files
}

func parseArguments(args []string) (a arguments, err error) {
	var problems []error
	for i := 0; i < len(args); i++ {
		arg := args[i]
		name, _, assigns := strings.Cut(strings.TrimSpace(arg), "=")
		// A recipe may lie in a folder such as lr=1e-6/.
		isPath := !assigns ||
			strings.Contains(name, "/") && (strings.HasSuffix(arg, ".yaml") || strings.HasSuffix(arg, ".yml"))
		switch {
		case name == "" && !assigns: // what an empty shell variable leaves
		case name == "--config-path" || name == "--config-name":
			if !slices.Contains(a.flags, name) {
				a.flags = append(a.flags, name)
			}
			if !assigns {
				i++
			}
		case strings.HasPrefix(name, "-"):
			problems = append(problems, fmt.Errorf("%s is not a flag of treepo train; "+
				"write settings as key=value, with no dashes before them", dotted.Brief(name)))
		case !isPath:
			settings, err := dotted.ParseArgument(arg)
			a.overrides, problems = append(a.overrides, settings...), append(problems, err)
		case a.recipe == "":
			a.recipe = arg
		default:
			problems = append(problems, fmt.Errorf("%s and %s are not key=value, and only one can be the recipe; "+
				"write key=value with no spaces", dotted.Brief(a.recipe), dotted.Brief(arg)))
		}
	}
	return a, errors.Join(problems...)
}

func readRecipe(path string) ([]dotted.Setting, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the recipe: %w; give a YAML file, or write a setting as key=value", err)
	}
	return dotted.ParseYAML(path, data)
}
