package cli

import (
	"os"

	"github.com/spf13/cobra"

	"treepo/internal/client"
	"treepo/server"
)

func viewCommand() *cobra.Command {
	at := defaultAddress()
	cmd := &cobra.Command{
		Use:     "view [FOLDER]",
		Short:   "Show the training runs under a folder in a web page: curves, groups and trees",
		Example: "  treepo view checkpoints",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			o := server.DefaultOptions()
			o.RunsDir = append(args, "checkpoints")[0]
			o.APIKey = os.Getenv(client.KeyVariable)
			o.Log = os.Stderr
			s, err := server.NewViewer(o)
			if err != nil {
				return err
			}
			listener, err := at.listen("--host", "--port")
			if err != nil {
				return err
			}
			announce(listener, "the runs in "+o.RunsDir, o.APIKey)
			return serveUntil(cmd.Context(), s, listener, 0)
		},
	}
	configure(cmd, &at)
	return cmd
}
