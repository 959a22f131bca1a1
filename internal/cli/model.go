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

// usableCPUs is read before [makeRoomForIO] has raised GOMAXPROCS, so that a command's engines get the same threads.
var usableCPUs = min(runtime.GOMAXPROCS(0), runtime.NumCPU())

// openEngine opens the model that o names, or the default one, and says what it opened.
func openEngine(ctx context.Context, o engine.Options) (*engine.Engine, error) {
	if o.Model == "" {
		notef("no --model given: using %s", defaultModel)
	}
	o.Model, o.Threads, o.Progress = cmp.Or(o.Model, defaultModel), cmp.Or(o.Threads, usableCPUs), os.Stderr
	e, err := engine.Open(ctx, o)
	if err != nil {
		return nil, err
	}
	info := e.Info()
	makeRoomForIO(e)
	if info.DeviceReason != "" {
		notef("--device %s takes %s: %s", cmp.Or(o.Device, "auto"), info.Device, info.DeviceReason)
	}
	notef("%s in %s on %s: %v of weights, %v of KV cache, a context of %d tokens",
		info.Architecture, info.Precision, info.Device, info.WeightMemory, info.CacheMemory, info.MaxModelLen)
	return e, nil
}

// makeRoomForIO raises GOMAXPROCS above the engine's compute threads. They spin, and would otherwise starve the
// goroutines that serve HTTP and talk to Python workers.
func makeRoomForIO(e *engine.Engine) {
	if want := e.Info().Threads + 2; runtime.GOMAXPROCS(0) < want {
		runtime.GOMAXPROCS(want)
	}
}
