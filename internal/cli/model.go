package cli

import (
	"cmp"
	"context"
	"os"
	"runtime"

	"treepo/engine"
)

// defaultModel is small enough to download in a minute and to run on two cores.
const defaultModel = "HuggingFaceTB/SmolLM2-135M-Instruct"

// openEngine opens the model that o names, or the default one, and says what it opened.
func openEngine(ctx context.Context, o engine.Options) (*engine.Engine, error) {
	if o.Model == "" {
		notef("no --model given: using %s", defaultModel)
	}
	o.Model, o.Progress = cmp.Or(o.Model, defaultModel), os.Stderr
	e, err := engine.Open(ctx, o)
	if err != nil {
		return nil, err
	}
	info := e.Info()
	// The compute threads spin, and would keep HTTP's goroutines from running.
	if want := info.Threads + 2; runtime.GOMAXPROCS(0) < want {
		runtime.GOMAXPROCS(want)
	}
	if info.DeviceReason != "" {
		notef("--device %s takes %s: %s", cmp.Or(o.Device, "auto"), info.Device, info.DeviceReason)
	}
	notef("%s on %s: %v of weights, %v of KV cache, a context of %d tokens",
		info.Architecture, info.Device, info.WeightMemory, info.CacheMemory, info.MaxModelLen)
	return e, nil
}
