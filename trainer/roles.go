package trainer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"

	"treepo/internal/device"
	"treepo/internal/model"
	"treepo/internal/model/runner"
	"treepo/internal/sys/hub"
	"treepo/internal/text"
	"treepo/internal/train/learner"
)

// The folders of a checkpoint.
const (
	actorName    = model.Actor
	criticName   = "critic"
	implicitName = "reward_model"
)

// roles are a run's models. One that the config does not need is nil.
type roles struct {
	actor, reference, critic    *learner.Learner
	implicit, implicitReference *learner.Learner // PRIME's
	rewardModel                 *rewardModel
}

// learning yields the roles that a checkpoint holds, under their folders' names.
func (t *Trainer) learning() iter.Seq2[string, *learner.Learner] {
	return func(yield func(string, *learner.Learner) bool) {
		if yield(actorName, t.actor) && (t.critic == nil || yield(criticName, t.critic)) && t.implicit != nil && t.config.Prime.Update != "none" {
			yield(implicitName, t.implicit)
		}
	}
}

// A roleSpec is a role before it is loaded.
type roleSpec struct {
	name, key string // for users: what it is, and the key of its path
	into      **learner.Learner
	dir       string // first as the config names it
	overrides model.Overrides
	options   learner.Options
	groups    int // in a mini-batch

	config           *model.Config
	lengthFrom       func(actorsLongest int) int // the longest path of a role that does not read the actor's; or nil
	bytes, transient int64                       // on the device; the actor's are counted apart
}

// idle reports whether the part is an actor that the engine alone runs.
func (p *roleSpec) idle() bool {
	return p.name == actorName && p.options.Frozen && p.options.LoRA == nil
}

// findIn returns the part's model in a folder that may be a checkpoint. A critic takes the
// checkpoint's critic, if there is one.
func (p *roleSpec) findIn(dir string) string {
	if p.name == criticName && exists(filepath.Join(dir, criticName)) {
		dir = filepath.Join(dir, criticName)
	}
	dir, _ = model.Find(dir, actorName)
	return dir
}

// specs finds the folder and the config of each role that the run needs, the actor first.
func (t *Trainer) specs(ctx context.Context) ([]*roleSpec, error) {
	specs := t.listRoles()
	for _, p := range specs {
		var err error
		if p.dir, err = hub.Resolve(ctx, p.dir, t.console.out); errors.Is(err, hub.ErrNotFound) {
			return nil, badInputf("%s: %w", p.key, err)
		} else if err != nil {
			return nil, err
		}
		p.dir = p.findIn(p.dir)
		if p.config, err = model.ReadConfig(p.dir, p.overrides); err != nil {
			return nil, badInputf("%s: %w", p.key, err)
		}
	}
	return specs, t.adapt(specs[0])
}

func (t *Trainer) listRoles() []*roleSpec {
	c := t.config
	actor, path, valOnly := &c.ActorRolloutRef.Actor, c.ActorRolloutRef.Model.Path, c.Trainer.ValOnly
	seed := int64(stream(c.Trainer.Seed, streamNewWeights) >> 1)
	frozen := learner.Options{MicroBatchTokens: actor.PPOMaxTokenLenPerGPU, Frozen: true}
	trained := frozen
	trained.Frozen, trained.Recompute, trained.Offload, trained.Seed = valOnly, c.ActorRolloutRef.Model.EnableGradientCheckpointing, actor.OptimizerOffload, seed

	var specs []*roleSpec
	add := func(name, key, dir string, into **learner.Learner, o learner.Options) *roleSpec {
		specs = append(specs, &roleSpec{name: name, key: key, dir: cmp.Or(dir, path), into: into, options: o, groups: actor.PPOMiniBatchSize})
		specs[len(specs)-1].overrides.Positions = c.ActorRolloutRef.Model.MaxPositionEmbeddings
		return specs[len(specs)-1]
	}
	if p := add(actorName, "actor_rollout_ref.model.path", path, &t.actor, trained); valOnly && t.checkpoint != "" && !exists(adaptersIn(t.checkpoint)) {
		p.dir = exportIn(t.checkpoint)
	}
	if c.UsesRewardModel() {
		t.rewardModel = &rewardModel{ruleWeight: c.RewardModel.RuleWeight, readsText: c.RewardModel.InputTokenizer != ""}
		p := add("reward model", "reward_model.model.path", c.RewardModel.Path, &t.rewardModel.model, frozen)
		p.overrides, t.rewardModel.spec = model.Overrides{Scalar: true}, p
		p.lengthFrom = func(longest int) int { return min(cmp.Or(c.RewardModel.MaxLength, 2*longest+256), p.config.Context) }
	}
	if valOnly {
		return specs
	}
	if ref := c.ActorRolloutRef.Ref.ModelPath; c.UsesReference() && (ref != "" || !c.UsesLoRA()) {
		add("reference policy", "actor_rollout_ref.ref.model.path", ref, &t.reference, frozen)
	}
	if critic := &c.Critic; c.UsesCritic() {
		p := add(criticName, "critic.model.path", critic.Path, &t.critic, learner.Options{
			MicroBatchTokens: critic.PPOMaxTokenLenPerGPU, Recompute: critic.EnableGradientCheckpointing, Offload: critic.OptimizerOffload, Seed: seed,
		})
		p.overrides.Scalar, p.overrides.Positions, p.groups = true, critic.MaxPositionEmbeddings, critic.PPOMiniBatchSize
	}
	if c.UsesPrime() && c.RewardModel.Enable {
		trained.Frozen, trained.Offload = c.Prime.Update == "none", c.RewardModel.OptimizerOffload
		add("implicit reward model", "reward_model.model.path", c.RewardModel.Path, &t.implicit, trained)
		add("reference of PRIME", "reward_model.model.ref_path", cmp.Or(c.Prime.RefPath, c.RewardModel.Path), &t.implicitReference, frozen)
	}
	return specs
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// adapt describes the actor's adapters, if it has any.
func (t *Trainer) adapt(actor *roleSpec) (err error) {
	m := &t.config.ActorRolloutRef.Model
	key, from := "actor_rollout_ref.model.lora_adapter_path", m.LoRAAdapterPath
	if t.checkpoint != "" {
		switch saved := exists(adaptersIn(t.checkpoint)); {
		case saved != t.config.UsesLoRA() && !t.config.Trainer.ValOnly:
			return badInputf("%s and this config differ in whether the actor has LoRA; set actor_rollout_ref.model.lora_rank as it was, or %s", t.checkpoint, resumeHint)
		case !saved:
			return nil
		case t.config.Trainer.ValOnly:
			key, from = "the checkpoint", adaptersIn(t.checkpoint)
		}
	}
	lora := &model.LoRA{Rank: m.LoRARank, Alpha: m.LoRAAlpha}
	switch {
	case from != "":
		if lora, err = actor.config.ReadLoRA(from); err != nil {
			return badInputf("%s: %w", key, err)
		}
		if m.LoRARank > 0 && m.LoRARank != lora.Rank {
			return badInputf("actor_rollout_ref.model.lora_rank is %d, but the adapters in %s have rank %d; use that", m.LoRARank, from, lora.Rank)
		}
	case m.LoRARank == 0 || t.config.Trainer.ValOnly: // new adapters add nothing
		return nil
	default:
		if lora.Modules, err = actor.config.SelectModules(m.TargetModules, m.ExcludeModules); err != nil {
			return badInputf("actor_rollout_ref.model.target_modules: %w", err)
		}
	}
	lora.BaseName, actor.options.LoRA = m.Path, lora
	return nil
}

// readTokenizers returns the actor's, and refuses a role that would misread its ids.
func (t *Trainer) readTokenizers(specs []*roleSpec) (*text.Tokenizer, error) {
	actor, err := runner.ReadTokenizer(specs[0].dir, specs[0].config)
	if err != nil {
		return nil, badInput{err}
	}
	for _, p := range specs[1:] {
		if j := t.rewardModel; j != nil && p == j.spec && j.readsText {
			own, err := runner.ReadTokenizer(p.dir, p.config)
			if err != nil {
				return nil, badInputf("%s: %w", p.key, err)
			}
			j.tokenizer, j.actors = own.Tokenizer, actor.Tokenizer
		} else if err := p.checkIDs(actor); err != nil {
			return nil, badInputf("%s: the %s in %s %w; use a model with the actor's tokenizer", p.key, p.name, p.dir, err)
		}
	}
	return actor.Tokenizer, nil
}

func (p *roleSpec) checkIDs(actor *runner.Folder) error {
	if p.config.Vocabulary < actor.Vocabulary.Size {
		return fmt.Errorf("has %d ids, and the actor's tokenizer %d", p.config.Vocabulary, actor.Vocabulary.Size)
	}
	if p.dir == actor.Dir || !exists(filepath.Join(p.dir, "tokenizer.json")) {
		return nil
	}
	own, err := text.Load(p.dir)
	if err != nil {
		return fmt.Errorf("has a tokenizer that cannot be read (%w)", err)
	}
	for id := range int32(min(own.Size(), actor.Tokenizer.Size())) {
		if a, b := own.TokenBytes(id), actor.Tokenizer.TokenBytes(id); own.Has(id) && actor.Tokenizer.Has(id) && !bytes.Equal(a, b) {
			return fmt.Errorf("reads id %d as %q, and the actor as %q", id, a, b)
		}
	}
	return nil
}

// load puts the roles on the engine's device.
func (t *Trainer) load(ctx context.Context, specs []*roleSpec) (err error) {
	for i, p := range specs {
		if i > 0 {
			*p.into, err = learner.Load(ctx, t.runner, p.dir, p.config, p.options)
		} else if !p.idle() {
			*p.into, err = learner.New(ctx, t.runner, p.options)
		}
		switch {
		case err == nil:
		case ctx.Err() != nil || errors.Is(err, device.ErrNoMemory):
			return fmt.Errorf("loading the %s: %w", p.name, err)
		default:
			return badInputf("%s: %w", p.key, err)
		}
	}
	if j := t.rewardModel; j != nil && j.model.Headless() {
		return badInputf("reward_model.model.path: %s has no score.weight, so it is not a classifier; use a checkpoint of AutoModelForSequenceClassification", j.spec.dir)
	}
	if t.reference == nil && t.config.UsesReference() && !t.config.Trainer.ValOnly {
		t.reference = t.actor.Base()
	}
	return nil
}
