// Command lanceflow builds and enriches Lance datasets with durable Temporal workflows.
package main

import (
	"os"

	"github.com/lanceflow/lanceflow/internal/commands/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
