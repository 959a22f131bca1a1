// Command learndriver lets tests/test_gradients.py call the learner. It takes a job
// as JSON on its input, and leaves in a folder the first step's gradient and the
// weights after the last.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"path/filepath"

	"treepo/engine"
	"treepo/internal/model"
	"treepo/internal/model/runner"
	"treepo/internal/train/learner"
	"treepo/trainer/objective"
)

type job struct {
	Model, Out  string
	Precision   string
	Options     learner.Options
	Temperature float64
	Policy      objective.Policy
	AdamW       learner.AdamW
	Steps       int
	Trees       []learner.Tree
	// Terms has, by tree, node and token, a term for each trajectory that trains on the token.
	Terms [][][][]objective.Token
}

func main() {
	var j job
	if err := json.NewDecoder(os.Stdin).Decode(&j); err != nil {
		log.Fatal(err)
	}
	if err := j.run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func (j *job) run(ctx context.Context) error {
	e, err := engine.Open(ctx, engine.Options{Model: j.Model, Precision: j.Precision})
	if err != nil {
		return err
	}
	defer e.Close()
	r := runner.From(e)
	l, err := learner.New(ctx, r, j.Options)
	if err != nil {
		return err
	}
	for step := range j.Steps {
		if err := j.step(ctx, l, step); err != nil {
			return err
		}
	}
	return l.Save(ctx, j.Out)
}

func (j *job) step(ctx context.Context, l *learner.Learner, step int) (err error) {
	u, err := l.BeginUpdate(ctx)
	if err != nil {
		return err
	}
	defer u.Release(&err)
	var totals objective.Totals
	err = u.Backward(j.Trees, j.Temperature, func(t learner.Token) (dLogprob, dEntropy float64) {
		for _, term := range j.Terms[t.Tree][t.Node][t.Index] {
			term.Logprob, term.Entropy = float64(t.Logprob), float64(t.Entropy)
			a, b := j.Policy.Add(&totals, term)
			dLogprob, dEntropy = dLogprob+a, dEntropy+b
		}
		return dLogprob, dEntropy
	})
	if err != nil {
		return err
	}
	if step == 0 {
		if err := model.WriteFile(filepath.Join(j.Out, "gradient.safetensors"), u.WriteGradient); err != nil {
			return err
		}
	}
	_, err = u.Step(j.AdamW)
	return err
}
