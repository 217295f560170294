package tests

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/lanceflow/lanceflow/pipeline"
)

// gateway stands in front of a cluster's server, as a hosted one's does: it requires TLS and an API key.
// It returns its address and the path of its certificate.
func (c *cluster) gateway(key string) (address, certificate string) {
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	certificate = c.write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw})))
	server := grpc.NewServer(
		grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: donor.TLS.Certificates})),
		grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			if !slices.Contains(metadata.ValueFromIncomingContext(ctx, "authorization"), "Bearer "+key) {
				return nil, status.Error(codes.PermissionDenied, "unknown API key")
			}
			reply, err := handle(ctx, request)
			return reply, serviceerror.ToStatus(err).Err()
		}))
	forwarder, err := client.NewWorkflowServiceProxyServer(client.WorkflowServiceProxyOptions{Client: c.client.WorkflowService()})
	require.NoError(c.t, err)
	workflowservice.RegisterWorkflowServiceServer(server, forwarder)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(c.t, err)
	go server.Serve(listener) //nolint:errcheck // it ends only when it is stopped
	c.t.Cleanup(server.Stop)
	return listener.Addr().String(), certificate
}

func TestProfileWithTLSAndAPIKey(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	address, certificate := c.gateway("right-key")
	c.env = nil
	profile := func(name, key string) string {
		return fmt.Sprintf("[profile.%s]\naddress = %q\napi_key = %q\n[profile.%[1]s.tls]\nserver_ca_cert_path = %[4]q\n", name, address, key, certificate)
	}
	c.write("temporal.toml", profile("prod", "right-key")+profile("stale", "wrong-key"))
	c.writeParquet("in", 1, 10)
	job := oneStage("read: {uri: in}, write: {uri: out.lance}")

	stderr := c.fails(job, "--profile", "stale")
	require.Contains(t, stderr, "unknown API key")
	require.NotContains(t, stderr, "wrong-key")
	require.Contains(t, c.startRun(job, "--profile", "typo").exits(2).stderr.String(), "typo")
	require.Contains(t, c.fails(job, "--profile", "prod", "--namespace", "absent"), "absent")
	require.Contains(t, c.fails(job, "--address", freeAddress()), "cannot reach Temporal")

	worker := c.worker("--profile", "prod")
	c.env = []string{"TEMPORAL_PROFILE=prod"}
	require.EqualValues(t, 10, c.run(job)[0].RowsWritten)
	require.Equal(t, 1, finishedShards(worker))
	require.NoDirExists(t, c.path(".lanceflow"))
}

func TestTemporalCLI(t *testing.T) {
	t.Parallel()
	c := newCluster(newWorkspace(t))
	worker := c.worker()
	c.writeParquet("in", 2, 10)
	execute := func(id string, input ...string) *process {
		return c.temporal(append([]string{"workflow", "execute", "--type", "LancePipeline", "--task-queue", "lanceflow", "--workflow-id", id, "--output", "json"}, input...)...)
	}
	job := func(read string) []string {
		text := fmt.Sprintf(`{"id": "nightly", "stages": [{"name": "ingest", "read": {%s}, "write": {"uri": %q}}]}`, read, c.path("out.lance"))
		return []string{"--input-file", c.write("pipeline.json", text)}
	}
	source := fmt.Sprintf(`"uri": %q`, c.path("in"))

	// The pipeline's id, not the workflow's, makes the second start a repeat.
	for _, id := range []string{"first", "second"} {
		result := decode[struct{ Result pipeline.Result }](execute(id, job(source)...)).Result
		require.Equal(t, []any{"nightly", uint64(1), int64(20)}, []any{result.Job, result.Stages[0].Version, result.Stages[0].RowsWritten})
	}
	require.EqualValues(t, 20, official(t, c.path("out.lance")).NumRows())
	answer := decode[struct{ QueryResult []pipeline.Progress }](c.temporal("workflow", "query", "--workflow-id", "first", "--name", "progress", "--output", "json"))
	require.Equal(t, pipeline.StageDone, answer.QueryResult[0].Stages[0].State)

	refused := func(want string, input ...string) {
		t.Helper()
		var closed struct {
			CloseEvent struct {
				WorkflowExecutionFailedEventAttributes struct{ Failure json.RawMessage }
			}
		}
		stdout := execute("bad", input...).exits(1).stdout.String()
		require.NoError(t, json.Unmarshal([]byte(stdout), &closed), stdout)
		failure := string(closed.CloseEvent.WorkflowExecutionFailedEventAttributes.Failure)
		require.Contains(t, failure, want)
		require.Contains(t, failure, "InvalidPipeline")
		require.NotContains(t, failure+worker.stderr.String(), "hunter2")
	}
	refused("needs a name")
	refused("expected", "--input", `"pipeline.yaml"`)
	refused("never sent to Temporal", "--input", `{"name": "x", "transforms": {"x": {"command": ["true"]}}}`)
	refused("did you mean", job(source+`, "filtre": "id > 1"`)...)
	refused("stages[0].read.filter", job(source+`, "filter": "id >"`)...)
	refused("relative path", job(`"uri": "in"`)...)
	refused("stages[0].read.uri", job(`"uri": "s3://user:hunter2@bucket/in"`)...)
	refused("stages[0].read.uri", job(`"uri": "s3://bucket/in?token=hunter2"`)...)
	refused("storage_options", job(source+`, "storage_options": {"secret": "hunter2"}`)...)
}
