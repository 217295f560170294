package tests

import (
	"bytes"
	"compress/gzip"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/history/v1"
	"go.temporal.io/api/temporalproto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
)

var recordAs = flag.String("record", "", "the new folder under workflows/testdata for TestRecordHistories")

// TestRecordHistories adds the histories that package workflows replays.
func TestRecordHistories(t *testing.T) {
	if *recordAs == "" {
		t.Skip("runs only with -record")
	}
	dir := filepath.Join(testenv.Root(), "workflows", "testdata", *recordAs)
	require.NoError(t, os.MkdirAll(filepath.Dir(dir), 0o777))
	require.NoError(t, os.Mkdir(dir, 0o777))
	c := newCluster(newWorkspace(t))
	c.probeWorker()
	hostname, err := os.Hostname()
	require.NoError(t, err)
	anonymous := strings.NewReplacer(c.dir, "/data", testenv.Root(), "/src", testenv.ToolsDir(t), "/tools", "@"+hostname+"@", "@host@", hostname+":", "host:")
	record := func(name string, position int) {
		save(t, filepath.Join(dir, name+".json.gz"), c.histories("job")[position], anonymous)
	}

	job := servedIngest(c.workspace, "") + "  - {name: halves, read: {uri: out.lance, target_shard_rows: 5, max_rows: 20}, " +
		`steps: [{with_columns: ["id + 1 AS next"]}], write: {uri: out.lance, columns: [next], mode: {add_columns: {}}}}` + "\n"
	run := stopAfterThreeShards(c.workspace, job)
	record("running", 0)
	c.lanceflow("cancel", "job")
	run.exits(1)
	record("cancelled", 0)
	c.release()
	c.run(job)
	record("two-stages", 0)

	c.writeParquet("many", 510, 1)
	large := func(keys string) string {
		return oneStage("read: {uri: many, target_shard_bytes: 1, " + keys + "}, " + probeStep("") + ", write: {uri: large.lance}, max_attempts: 1, max_in_flight: 64")
	}
	c.write("fail", "all")
	c.fails(strings.Replace(large("max_rows: 100"), "max_in_flight: 64", "max_in_flight: 2", 1))
	record("hopeless", 0)
	c.write("fail", "3 4 5 300")
	c.fails(large(""))
	record("large-failed", 0)
	record("large-branch", 1)
	c.remove("fail")
	c.run(large(""))
	record("large-resumed-leaf", 2)
}

// save stores a history without the names of the machine that recorded it.
func save(t *testing.T, path string, events *history.History, anonymous *strings.Replacer) {
	require.NoError(t, protorange.Range(events.ProtoReflect(), func(at protopath.Values) error {
		last := at.Index(-1)
		if last.Step.Kind() != protopath.FieldAccessStep {
			return nil
		}
		switch value := last.Value.Interface().(type) {
		case string:
			at.Index(-2).Value.Message().Set(last.Step.FieldDescriptor(), protoreflect.ValueOf(anonymous.Replace(value)))
		case []byte:
			at.Index(-2).Value.Message().Set(last.Step.FieldDescriptor(), protoreflect.ValueOf([]byte(anonymous.Replace(string(value)))))
		}
		return nil
	}))
	text, err := temporalproto.CustomJSONMarshalOptions{}.Marshal(events)
	require.NoError(t, err)
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	fmt.Fprintf(packer, "%s\n", text)
	require.NoError(t, packer.Close())
	require.NoError(t, os.WriteFile(path, packed.Bytes(), 0o666))
}
