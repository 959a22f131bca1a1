// Package merge finds a LoRA adapter and its base model, to add the one to the other. It knows no device.
package merge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"treepo/internal/model"
	"treepo/internal/sys/badinput"
	"treepo/internal/sys/hub"
)

// An InputError is a failure that another adapter or base would cure.
type InputError struct{ error }

func (e InputError) Unwrap() error { return e.error }

// Open takes a PEFT folder or a checkpoint, and a model's folder or hub name. An empty base is the adapter's own.
func Open(ctx context.Context, base, adapter string, progress io.Writer) (*model.Merger, error) {
	adapter, _ = model.Find(adapter, model.Actor)
	lora, err := model.ReadLoRAConfig(os.DirFS(adapter))
	if err != nil {
		return nil, InputError{fmt.Errorf("%s: %w", adapter, err)}
	}
	base, err = hub.Resolve(ctx, cmp.Or(base, lora.BaseName), progress)
	if errors.Is(err, badinput.Err) {
		return nil, InputError{fmt.Errorf("%w; give the adapter's base as --model", err)}
	} else if err != nil {
		return nil, err
	}
	base, _ = model.Find(base, model.Actor)
	merger, err := model.NewMerger(base, adapter)
	if err != nil {
		return nil, InputError{err}
	}
	return merger, nil
}
