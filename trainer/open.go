package trainer

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"treepo/engine"
	"treepo/internal/rollout/replica"
	"treepo/internal/sys/badinput"
	"treepo/internal/sys/ram"
	"treepo/internal/train/report"
	"treepo/trainer/config"
	"treepo/trainer/reward"
)

// Open checks the config, the data and the memory, locks the run's folder, and
// loads the model or the checkpoint to resume. The context bounds this work only.
func Open(ctx context.Context, c *config.Config, o Options) (*Trainer, error) {
	if err := Check(c); err != nil {
		return nil, err
	}
	if o.findMemory == nil {
		o.findMemory = ram.Find
	}
	if o.freeDisk == nil {
		o.freeDisk = ram.FreeDisk
	}
	log := cmp.Or(o.Log, io.Discard)
	own := *c // the nano run fills in its paths
	t := &Trainer{
		config:  &own,
		console: &report.Console{Out: log, Notices: log, Quiet: !slices.Contains(c.Trainer.Logger, "console")},
	}
	var err error
	t.peers, t.folder, err = joinRanks(ctx, c, o, t.console)
	if err != nil {
		return nil, err
	}
	local, release := t.peers.local(ctx)
	defer release()
	t.failure = t.open(local, o)
	if t.failure != nil {
		return nil, errors.Join(cmp.Or(t.peers.Lost(), t.failure), t.Close())
	}
	return t, nil
}

// open builds the parts. What can be refused without the weights is refused before they are loaded.
func (t *Trainer) open(ctx context.Context, o Options) (err error) {
	c := t.config
	if t.peers.samplers.Size > 1 && c.Trainer.ServePort >= 0 {
		return badinput.Errorf("trainer.serve_port does not work with " +
			"actor_rollout_ref.rollout.tensor_model_parallel_size; unset one of them")
	}
	t.roles = &roles{config: c, console: t.console, ranks: t.peers.Group}
	t.collector = &collector{config: c, console: t.console, peers: t.peers, roles: t.roles}
	t.collector.tools = toolbox{config: c, console: t.console, own: o.Environments}
	if err := t.collector.connect(ctx); err != nil {
		return err
	}
	t.checkpointer = &checkpointer{
		config: c, console: t.console, peers: t.peers, folder: t.folder, roles: t.roles, freeDisk: o.freeDisk,
	}
	t.state, err = t.checkpointer.find()
	if err != nil {
		return err
	}
	if c.Nano.Enable {
		task, err := t.prepareNano(ctx)
		if err != nil {
			return err
		}
		if m := c.ActorRolloutRef.Rollout.MultiTurn; m.ToolConfigPath+m.FunctionToolPath == "" &&
			o.Environments == nil {
			t.collector.tools.own = task.Tools
		}
	}

	if err := t.peers.rank0First(func() error { return t.roles.resolve(ctx, t.checkpointer.from) }); err != nil {
		return err
	}
	p, err := t.planMemory(o.findMemory())
	if err != nil {
		return err
	}
	t.collector.folder, err = t.roles.readTokenizers()
	if err != nil {
		return err
	}
	t.steps, err = t.collector.readData(ctx, t.collector.promptReader(p.Context))
	if err != nil {
		return err
	}
	if err := t.checkpointer.checkOrigins(ctx, &t.state); err != nil {
		return err
	}

	t.engine, err = t.openEngine(ctx, p)
	if err != nil {
		return err
	}
	if info := t.engine.Info(); info.DeviceReason != "" {
		t.console.Notef("trainer.device=%s takes %s: %s", t.config.Trainer.Device, info.Device, info.DeviceReason)
	}
	t.reporter = &report.Reporter{Config: c, Console: t.console, Folder: t.folder, Silent: t.peers.Rank > 0}
	if err := t.collector.attach(t.engine); err != nil {
		return err
	}
	if err := t.collector.checkSampling(t.engine); err != nil {
		return err
	}
	t.roles.step, t.roles.steps = t.state.Step, t.steps
	if err := t.roles.load(ctx, t.engine); err != nil {
		return err
	}
	if !c.Trainer.ValOnly {
		err = t.checkpointer.restore(ctx, &t.state, t.collector.loader.prompts)
	}
	return t.peers.compare(err, map[string]any{
		"checkpoints": t.state.Step, "training data": t.state.DataHash, "validation data": hashOf(t.collector.val),
		"weights": t.state.Origins,
	})
}

// connect opens the rewards, and the replicas or the agent's function if the run has any.
func (c *collector) connect(ctx context.Context) (err error) {
	rewards := c.config.Rewards
	rewards.Log = cmp.Or[io.Writer](rewards.Log, c.console)
	c.scorer, err = reward.New(rewards)
	if err != nil {
		return badinput.Mark(err)
	}
	if addresses := c.config.ActorRolloutRef.Rollout.Replicas; len(addresses) > 0 {
		c.replicas, err = replica.New(addresses, c.console.Notef)
		if err != nil {
			return err
		}
	}
	if c.config.UsesAgentFunction() {
		return c.openFunction(ctx)
	}
	return nil
}

// attach chooses the source of rollouts, once the run's own engine is open.
func (c *collector) attach(e *engine.Engine) error {
	c.source = engineSource{e}
	if c.replicas != nil {
		c.source = replicaSource{pool: c.replicas, roles: c.roles, device: e.Info().Numerics}
	}
	if a := c.config.Async(); a != nil {
		c.partial = &partialRollouts{collector: c, Async: *a, owners: map[int64]int{}}
		if slices.ContainsFunc(c.loader.prompts, func(p *prompt) bool { return p.tools != nil }) {
			return badinput.Errorf("some rows use tools, which only trainer.v1.trainer_mode=sync runs; set that")
		}
	}
	if c.function != nil {
		return c.function.serve(e, min(c.roles.specs[0].Options.LongestPath, e.Info().MaxModelLen), c.console)
	}
	return nil
}

// readData returns the number of steps in the run.
func (c *collector) readData(ctx context.Context, e promptReader) (steps int, err error) {
	data, run := &c.config.Data, &c.config.Trainer
	c.val, err = e.read(ctx, "data.val_files", data.ValFiles, data.ValMaxSamples, data.MaxResponseLength)
	if err != nil {
		return 0, err
	}
	if run.ValOnly {
		return 0, c.checkToolsUsed()
	}
	shape, _ := c.config.TrainSampling()
	c.loader = dataLoader{batchSize: roundSize(c.config), shuffled: data.Shuffle, seed: data.Seed}
	c.loader.prompts, err = e.read(ctx, "data.train_files", data.TrainFiles, data.TrainMaxSamples, shape.Budget())
	if err != nil {
		return 0, err
	}
	if err := c.checkToolsUsed(); err != nil {
		return 0, err
	}
	key := "data.train_batch_size"
	if c.config.Algorithm.FilterGroups.Enable {
		key = "data.gen_batch_size"
	}
	if c.config.UsesPrime() {
		key = "data.oversample_factor x " + key
		c.loader.batchSize = int(min(float64(roundSize(c.config))*c.config.Prime.OversampleFactor, 1<<50))
	}
	if c.loader.batchesIn(1) == 0 {
		return 0, badinput.Errorf("there are %d training prompts, fewer than %s=%d; lower it, or add data",
			len(c.loader.prompts), key, c.loader.batchSize)
	}
	steps = cmp.Or(run.TotalTrainingSteps, c.loader.batchesIn(run.TotalEpochs))
	if most := c.config.TotalPrompts; most > 0 {
		steps = min(steps, max(1, most/data.TrainBatchSize))
	}
	c.console.Notef("%d training and %d validation prompts; %d steps of %d prompts x %d responses, into %s",
		len(c.loader.prompts), len(c.val), steps, data.TrainBatchSize, shape.MaxWidth, run.DefaultLocalDir)
	return steps, nil
}

// checkToolsUsed refuses a run that names tools and would not offer them, unless it says that this is meant.
func (c *collector) checkToolsUsed() error {
	const key = "actor_rollout_ref.rollout.agent.default_agent_loop"
	if !c.tools.named() || c.tools.set != nil || slices.Contains(c.config.Given(), key) {
		return nil
	}
	return badinput.Errorf("no row uses the tools; give rows the agent_name tool_agent, or set %s=tool_agent; "+
		"to run without the tools, set it to single_turn_agent", key)
}

// checkSampling finds what only the model's tokenizer can tell, such as a forced tag that is too long.
func (c *collector) checkSampling(e *engine.Engine) error {
	if len(c.loader.prompts) == 0 || c.config.SFT.Enable {
		return nil
	}
	shape, params := c.config.TrainSampling()
	err := e.CheckRollout(engine.RolloutRequest{
		Prompts: [][]int32{c.loader.prompts[0].ids}, Tree: shape, Sampling: params,
	})
	if err != nil {
		return badinput.Errorf("among the keys under actor_rollout_ref.rollout, %w", err)
	}
	return nil
}
