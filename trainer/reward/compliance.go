package reward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
)

// ComplianceOptions name the rules of the compliance reward.
type ComplianceOptions struct {
	Right float64 `key:"right" default:"1" help:"the score of a response that keeps every rule"`
	Wrong float64 `key:"wrong" default:"0" help:"the score of a response that breaks a rule"`
	Rules string  `key:"rules" path:"true" help:"a YAML or JSON file of required and forbidden content"`
}

// A clause is one rule. It applies if when is empty, or if the response contains any of its entries.
type clause struct {
	name                      string
	when, required, forbidden []finder
}

func openCompliance(_ context.Context, s *Scorer) (preparer, error) {
	o := s.options.Compliance
	if o.Rules == "" {
		return nil, errors.New("the compliance reward has no rules; name their file in rewards.compliance.rules")
	}
	clauses, err := readClauses(o.Rules)
	if err != nil {
		return nil, fmt.Errorf("rewards.compliance.rules: %w", err)
	}
	return anyTask(pure(func(response string) Result {
		p := pageOf(response)
		for _, c := range clauses {
			fault := p.fault(c.required, c.forbidden)
			if fault != "" && (c.when == nil || p.first(c.when, true) != "") {
				return Pay{o.Right, o.Wrong}.unless(c.name + ": " + fault)
			}
		}
		return Pay{o.Right, o.Wrong}.unless("")
	})), nil
}

// anyTask is a reward that reads no truth.
func anyTask(grade grader) preparer { return func(Task) (grader, error) { return grade, nil } }

func readClauses(path string) (clauses []clause, err error) {
	var file struct {
		Rules []struct {
			Name                  string
			When, Require, Forbid texts
			WhenPattern           texts `json:"when_pattern"`
			RequirePattern        texts `json:"require_pattern"`
			ForbidPattern         texts `json:"forbid_pattern"`
		}
	}
	data, err := readRules(path)
	if err != nil {
		return nil, err
	}
	const hint = "list them under rules, each with require, forbid, require_pattern or forbid_pattern, " +
		"and perhaps name, when and when_pattern"
	if err := strictly(data, &file); err != nil || len(file.Rules) == 0 {
		return nil, fmt.Errorf("%s: %w; %s", path, cmp.Or(err, errors.New("there are no rules")), hint)
	}
	for i, r := range file.Rules {
		c := clause{name: cmp.Or(r.Name, fmt.Sprint("rule ", i+1))}
		var errs [3]error
		c.when, errs[0] = findersOf(r.When, r.WhenPattern)
		c.required, errs[1] = findersOf(r.Require, r.RequirePattern)
		c.forbidden, errs[2] = findersOf(r.Forbid, r.ForbidPattern)
		if err := cmp.Or(errs[:]...); err != nil {
			return nil, fmt.Errorf("%s, %s: %w", path, c.name, err)
		}
		clauses = append(clauses, c)
		if c.required == nil && c.forbidden == nil {
			return nil, fmt.Errorf("%s: %s asks for nothing; %s", path, c.name, hint)
		}
	}
	return clauses, nil
}
