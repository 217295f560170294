package main

import (
	"testing"

	"github.com/stretchr/testify/mock"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/workflow"

	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/workflows"
)

// A stand-in under the pipeline's workflow type needs no server, no worker and no data.
func TestReleaseWithAStandIn(t *testing.T) {
	env := new(testsuite.WorkflowTestSuite).NewTestWorkflowEnvironment()
	env.RegisterWorkflowWithOptions(func(_ workflow.Context, p pipeline.Pipeline) (pipeline.Result, error) {
		return pipeline.Result{Stages: []pipeline.StageResult{{URI: p.Stages[0].Write.URI, Version: 7}}}, nil
	}, workflow.RegisterOptions{Name: workflows.Type})

	env.ExecuteWorkflow(Release, "/data/raw", "/data/table.lance")
	var advice string
	require.NoError(t, env.GetWorkflowResult(&advice))
	require.Equal(t, "train on version 7 of /data/table.lance", advice)
}

// A mock of the real workflow matches its context, the pipeline, and the run options that a parent leaves out.
func TestReleaseWithAMock(t *testing.T) {
	env := new(testsuite.WorkflowTestSuite).NewTestWorkflowEnvironment()
	workflows.Register(env)
	env.OnWorkflow(workflows.Type, mock.Anything, mock.Anything, mock.Anything).
		Return(&pipeline.Result{Stages: []pipeline.StageResult{{URI: "/data/table.lance", Version: 7}}}, nil)

	env.ExecuteWorkflow(Release, "/data/raw", "/data/table.lance")
	var advice string
	require.NoError(t, env.GetWorkflowResult(&advice))
	require.Equal(t, "train on version 7 of /data/table.lance", advice)
}
