package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// refuseRepeats makes each flag that takes one value refuse a second, on cmd and on the commands below it.
// Otherwise the last would win in silence.
func refuseRepeats(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		_, isList := f.Value.(pflag.SliceValue)
		if kind := f.Value.Type(); !isList && kind != "text" && !strings.HasSuffix(kind, ",...") {
			f.Value = &singleValue{Value: f.Value}
		}
	})
	for _, child := range cmd.Commands() {
		refuseRepeats(child)
	}
}

// A singleValue may be set again only to the same text.
type singleValue struct {
	pflag.Value
	given *string
}

func (v *singleValue) Set(text string) error {
	if v.given != nil && *v.given != text {
		return fmt.Errorf("it takes one value, and already has %q; give it once, or run the command for each", *v.given)
	}
	v.given = &text
	return v.Value.Set(text)
}
