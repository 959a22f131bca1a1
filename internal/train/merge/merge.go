// Package merge finds a LoRA adapter and its base model, to merge the adapter into the weights. It knows no device.
package merge

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"

	"treepo/internal/model"
	"treepo/internal/sys/badinput"
	"treepo/internal/sys/hub"
)

// Open takes a PEFT folder or a checkpoint, and a model's folder or hub name. An empty base means the
// model that the adapter's config names.
func Open(ctx context.Context, base, adapter string, progress io.Writer) (*model.Merger, error) {
	adapter, _ = model.Find(adapter, model.Actor)
	lora, err := model.ReadLoRAConfig(os.DirFS(adapter))
	if err != nil {
		return nil, badinput.Errorf("%s: %w", adapter, err)
	}
	base, err = hub.Resolve(ctx, cmp.Or(base, lora.BaseName), progress)
	if errors.Is(err, badinput.Err) {
		return nil, badinput.Errorf("%w; give the adapter's base as --model", err)
	} else if err != nil {
		return nil, err
	}
	base, _ = model.Find(base, model.Actor)
	merger, err := model.NewMerger(base, adapter)
	return merger, badinput.Mark(err)
}
