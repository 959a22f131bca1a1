// Treepo serves language models for reinforcement learning, and samples trees of
// answers from them. Run "treepo help" for its commands.
package main

import (
	"os"

	"treepo/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
