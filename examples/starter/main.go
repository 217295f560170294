// Command starter runs a pipeline from Go, on whichever workers serve the default task queue.
//
//	go run ./examples/starter /data/raw /data/table.lance
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"

	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/starter"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: starter SOURCE TARGET, both absolute")
	}
	if err := ingest(context.Background(), os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func ingest(ctx context.Context, source, target string) error {
	c, err := client.Dial(envconfig.MustLoadDefaultClientOptions())
	if err != nil {
		return err
	}
	defer c.Close()

	job, err := starter.Start(ctx, c, pipeline.Pipeline{
		Name: "ingest",
		Stages: []pipeline.Stage{{
			Read:  pipeline.Read{URI: pipeline.URIs{source}},
			Write: pipeline.Write{URI: target, Mode: pipeline.Mode{Kind: pipeline.ModeOverwrite}},
		}},
	}, starter.Options{})
	if err != nil {
		return err
	}
	result, err := job.Wait(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("%d rows, version %d\n", result.Stages[0].RowsWritten, result.Stages[0].Version)
	return nil
}
