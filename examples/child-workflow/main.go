// Command child-workflow serves a workflow of its own, which runs a pipeline as one of its steps.
// It needs a lanceflow worker beside it.
//
//	go run ./examples/child-workflow &
//	temporal workflow execute --type Release --task-queue releases --input '"/data/raw"' --input '"/data/table.lance"'
package main

import (
	"fmt"
	"log"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/workflows"
)

// Release rebuilds a dataset, and says which version to train on.
func Release(ctx workflow.Context, source, target string) (string, error) {
	ctx = workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{TaskQueue: workflows.DefaultTaskQueue})
	result, err := workflows.ExecuteChild(ctx, pipeline.Pipeline{
		Name: "release",
		Stages: []pipeline.Stage{{
			Read:  pipeline.Read{URI: pipeline.URIs{source}},
			Write: pipeline.Write{URI: target, Mode: pipeline.Mode{Kind: pipeline.ModeOverwrite}},
		}},
	})
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("train on version %d of %s", result.Stages[0].Version, result.Stages[0].URI), nil
}

func main() {
	c, err := client.Dial(envconfig.MustLoadDefaultClientOptions())
	if err != nil {
		log.Fatal(err)
	}
	w := worker.New(c, "releases", worker.Options{})
	w.RegisterWorkflow(Release)
	if err := w.Run(worker.InterruptCh()); err != nil {
		log.Fatal(err)
	}
}
