package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
)

type composeService struct {
	Image               string
	Restart             string
	Entrypoint, Command []string
	Environment         map[string]string
	Healthcheck         struct{ Test []string }
	Ports               []struct {
		HostIP string `json:"host_ip"`
	}
}

// TestComposeTopology runs docker-compose.yml's own commands, variables and health checks as plain
// processes. Temporal's development server stands in for the three services that need PostgreSQL.
func TestComposeTopology(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	config := w.startProgram(testenv.Tool(t, "docker-compose"), "--file", filepath.Join(testenv.Root(), "docker-compose.yml"), "config", "--format", "json")
	services := decode[struct{ Services map[string]composeService }](config).Services
	for name, service := range services {
		require.True(t, service.Restart == "" || len(service.Healthcheck.Test) > 0, "%s needs a health check", name)
		if name != "worker" {
			require.Regexp(t, `:\d+\.\d+`, service.Image)
		}
		for _, port := range service.Ports {
			require.Equal(t, "127.0.0.1", port.HostIP, name)
		}
	}

	binary, err := builtBinary()
	require.NoError(t, err)
	ports := s3test.FreePorts(7)
	at := func(i int) string { return fmt.Sprint(ports[i]) }
	locally := func(text, metricsPort string) string {
		return strings.NewReplacer("temporal:", "127.0.0.1:", "s3://", "s3://", "s3:", "127.0.0.1:", "-ip=s3", "-ip=127.0.0.1", "0.0.0.0", "127.0.0.1",
			"7233", at(0), "8333", at(1), "9333", at(2), "9090", metricsPort, "/data", w.dir).Replace(text)
	}
	start := func(service composeService, metricsPort string, argv ...string) *process {
		own := *w
		own.env = []string{"PATH=" + filepath.Dir(testenv.Tool(t, "weed")) + ":" + os.Getenv("PATH"), "AWS_CONFIG_FILE=" + os.DevNull}
		for name, value := range service.Environment {
			own.env = append(own.env, name+"="+locally(value, metricsPort))
		}
		for i := range argv {
			argv[i] = locally(argv[i], metricsPort)
		}
		return own.startProgram("env", argv...)
	}
	up := func(name, metricsPort string, more ...string) *process {
		service := services[name]
		if name == "worker" {
			service.Entrypoint = []string{binary}
		}
		p := start(service, metricsPort, slices.Concat(service.Entrypoint, service.Command, more)...)
		w.await(name+" to be ready", func() bool {
			if len(service.Healthcheck.Test) == 0 {
				return p.exits(0) != nil
			}
			require.True(t, p.running(), p.stderr.String())
			check := start(service, metricsPort, slices.Clone(service.Healthcheck.Test[1:])...)
			<-check.ended
			return check.command.ProcessState.Success()
		})
		return p
	}

	t.Cleanup(func() { // SeaweedFS puts these in /tmp whatever it is told
		for _, port := range ports[1:5] {
			sockets, _ := filepath.Glob(fmt.Sprintf("/tmp/seaweedfs-*-grpc-%d.sock", port+10_000))
			for _, socket := range sockets {
				os.Remove(socket)
			}
		}
	})
	w.temporal("server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", at(0), "--dynamic-config-value", "frontend.enableServerVersionCheck=false")
	up("s3", "", "-volume.port="+at(3), "-filer.port="+at(4), "-volume.minFreeSpace=0", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock")
	up("namespace", "")
	up("bucket", "")
	up("bucket", "") // as at the next docker compose up
	workers := []*process{up("worker", at(5)), up("worker", at(6))}

	keys := services["worker"].Environment
	lake, err := storage.OpenWith(t.Context(), "s3://lake", map[string]string{
		"aws_endpoint": "http://127.0.0.1:" + at(1), "allow_http": "true", "aws_access_key_id": keys["AWS_ACCESS_KEY_ID"], "aws_secret_access_key": keys["AWS_SECRET_ACCESS_KEY"],
	})
	require.NoError(t, err)
	w.writeParquet("in", 40, 10)
	w.upload(lake, "in")
	w.run(oneStage(`read: {uri: "s3://lake/in", target_shard_bytes: 1}, write: {uri: "s3://lake/out.lance"}`), "--address", "127.0.0.1:"+at(0))
	require.Positive(t, min(finishedShards(workers[0]), finishedShards(workers[1])))
	w.download(lake, "out.lance")
	require.Equal(t, column(t, rowsTable(0, 400), "id"), column(t, official(t, w.path("out.lance")), "id"))
}

// upload copies a folder of the workspace to the same place in a store.
func (w *workspace) upload(store storage.Store, folder string) {
	for _, path := range filesBelow(w.t, w.path(folder)) {
		data, err := os.ReadFile(path)
		require.NoError(w.t, err)
		require.NoError(w.t, storage.Put(w.t.Context(), store, folder+strings.TrimPrefix(path, w.path(folder)), data))
	}
}

// download is the reverse of upload.
func (w *workspace) download(store storage.Store, folder string) {
	objects, err := storage.Walk(w.t.Context(), store, folder)
	require.NoError(w.t, err)
	for _, object := range objects {
		data, err := storage.ReadAll(w.t.Context(), store, object.Key)
		require.NoError(w.t, err)
		w.write(object.Key, string(data))
	}
}
