package runner

// A Handle lets treepo's own packages reach an engine's runner. The engine embeds one. Its method is
// unexported, so the engine's public API gains nothing.
type Handle struct{ runner *Runner }

// NewHandle returns the handle that an engine embeds.
func NewHandle(r *Runner) Handle { return Handle{r} }

func (h Handle) held() *Runner { return h.runner }

// An Owner is a type that embeds a [Handle], such as the engine.
type Owner interface{ held() *Runner }

// From returns an engine's runner. Take a [Lease] before using its device.
func From(engine Owner) *Runner { return engine.held() }
