// Package oracle lets tests read and change datasets with the two official Lance implementations.
//
// Each runs as a child process, shared by the tests of one binary, that ends when its input closes.
// The operations and their arguments are those of the workers in tests/oracle/lanceconf:
//
//	create            data; file_version, v2_manifest_names, stable_row_ids, max_rows_per_file (pylance)
//	append, overwrite data
//	append_external   data, whose blobs may be URIs (LanceDB)
//	upsert            data; on
//	patch             data; on (pylance)
//	append_paged      data, one page per batch (pylance)
//	delete            where
//	update            where, values
//	add_column        name, sql
//	add_null_columns  data, of which only the schema counts
//	drop_column, scalar_index, vector_index, tag   name
//	rename_column, cast_column                     name, to
//	compact
//	purge             compacts, and removes every older version (LanceDB)
//	start_log         on; later upserts go to a write-ahead log (LanceDB)
//	flushed_upsert    data; on; other handles see the logged rows (LanceDB)
//	stop_log          (LanceDB)
//	restore           version
//	dump              version, columns, where, offset, limit, row_ids
//	take              rows; version, columns
//	search            name, vector; limit, bypass_index, columns (LanceDB)
//	hold              keeps the dataset open for one later operation that has the argument held
//
// For an s3:// URI they get the test's current AWS_* variables. LanceDB needs such a URI,
// and any that it creates, to end in ".lance".
package oracle

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
)

// Oracle is one official implementation. It is safe for concurrent use, and runs one operation at a time.
type Oracle struct {
	worker *worker
}

var (
	sharedMu sync.Mutex
	shared   = map[string]*Oracle{}
)

// LanceDB returns the reference implementation.
func LanceDB(t testing.TB) *Oracle {
	t.Helper()
	return get(t, "lancedb", testenv.Tool(t, "node"), filepath.Join(scripts(), "lanceconf", "lancedb_worker.mjs"))
}

// Pylance returns an older implementation, which reads file version 2.0 and most of 2.1.
func Pylance(t testing.TB) *Oracle {
	t.Helper()
	return get(t, "pylance", testenv.Tool(t, "python"), "-B", "-m", "lanceconf.pylance_worker")
}

func get(t testing.TB, name string, argv ...string) *Oracle {
	env := environment(t)
	sharedMu.Lock()
	defer sharedMu.Unlock()
	if shared[name] == nil {
		// A shared process outlives the test that starts it, so it must not keep that test's AWS settings.
		var lasting []string
		for _, variable := range env {
			if !strings.HasPrefix(variable, "AWS_") {
				lasting = append(lasting, variable)
			}
		}
		lasting = append(lasting, "AWS_EC2_METADATA_DISABLED=true")
		shared[name] = &Oracle{&worker{name: name, argv: argv, env: lasting}}
	}
	return shared[name]
}

// Separate returns the same implementation in a process of its own, for tests of concurrent writers.
func (o *Oracle) Separate(t testing.TB) *Oracle {
	w := &worker{name: o.worker.name, argv: o.worker.argv, env: o.worker.env}
	t.Cleanup(w.close)
	return &Oracle{w}
}

// Name is "lancedb" or "pylance".
func (o *Oracle) Name() string { return o.worker.name }

func scripts() string { return filepath.Join(testenv.Root(), "tests", "oracle") }

func environment(t testing.TB) []string {
	return append(os.Environ(), "LANCE_ORACLES="+testenv.ToolsDir(t), "PYTHONPATH="+scripts(),
		"LANCE_LOG=error", "LANCEDB_LOG=error", "RUST_BACKTRACE=0", "AWS_EC2_METADATA_DISABLED=true")
}

// Call runs one operation and returns the dataset's version afterwards.
func (o *Oracle) Call(op, uri string, data []arrow.RecordBatch, args map[string]any) (uint64, error) {
	request := map[string]any{"op": op, "dataset": uri}
	if path := strings.TrimPrefix(uri, "file://"); strings.Contains(path, "://") {
		options, err := s3Options(uri)
		if err != nil {
			return 0, err
		}
		request["storage_options"] = options
	} else {
		absolute, err := filepath.Abs(path)
		if err != nil {
			return 0, err
		}
		request["dataset"] = absolute
	}
	if len(data) > 0 {
		path, err := writeTemporary(data)
		if err != nil {
			return 0, err
		}
		defer os.Remove(path)
		request["data"] = path
	}
	maps.Copy(request, args)
	version, err := o.worker.exchange(request)
	if err != nil {
		return 0, fmt.Errorf("%s %s %s: %w", o.Name(), op, uri, err)
	}
	return version, nil
}

// s3Options refuses to go on without a test server and keys, where Lance would turn to the real service.
func s3Options(uri string) (map[string]string, error) {
	endpoint := os.Getenv("AWS_ENDPOINT_URL")
	if endpoint == "" {
		endpoint = os.Getenv("AWS_ENDPOINT")
	}
	if !strings.HasPrefix(uri, "s3://") || endpoint == "" || os.Getenv("AWS_ACCESS_KEY_ID") == "" {
		return nil, fmt.Errorf("%s: the oracles need a local path, or s3:// with AWS_ENDPOINT_URL and keys set", uri)
	}
	options := map[string]string{
		"aws_endpoint":          endpoint,
		"aws_access_key_id":     os.Getenv("AWS_ACCESS_KEY_ID"),
		"aws_secret_access_key": os.Getenv("AWS_SECRET_ACCESS_KEY"),
		"aws_region":            "us-east-1",
		"allow_http":            "true",
	}
	if region := os.Getenv("AWS_REGION"); region != "" {
		options["aws_region"] = region
	}
	return options, nil
}

// Do is Call, failing the test on an error.
func (o *Oracle) Do(t testing.TB, op, uri string, data []arrow.RecordBatch, args map[string]any) uint64 {
	t.Helper()
	version, err := o.Call(op, uri, data, args)
	require.NoError(t, err)
	return version
}

// Read runs "dump", "take" or "search" and returns the rows.
func (o *Oracle) Read(op, uri string, args map[string]any) (arrow.Table, error) {
	out, err := os.MkdirTemp("", "oracle-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(out)
	request := map[string]any{"out": out}
	maps.Copy(request, args)
	if _, err := o.Call(op, uri, nil, request); err != nil {
		return nil, err
	}
	return readNumbered(out)
}

// Dump returns the rows of a version in scan order. Version 0 is the latest.
func (o *Oracle) Dump(t testing.TB, uri string, version uint64) arrow.Table {
	t.Helper()
	args := map[string]any{}
	if version != 0 {
		args["version"] = version
	}
	rows, err := o.Read("dump", uri, args)
	require.NoError(t, err)
	return rows
}

// Take returns the rows at these ascending offsets of the latest version, by random access.
func (o *Oracle) Take(t testing.TB, uri string, offsets []int) arrow.Table {
	t.Helper()
	rows, err := o.Read("take", uri, map[string]any{"rows": offsets})
	require.NoError(t, err)
	return rows
}

// Indexes returns the names of the latest version's indexes. Only LanceDB can tell.
func (o *Oracle) Indexes(t testing.TB, uri string) []string {
	t.Helper()
	out := filepath.Join(t.TempDir(), "indexes.json")
	o.Do(t, "indexes", uri, nil, map[string]any{"out": out})
	data, err := os.ReadFile(out)
	require.NoError(t, err)
	var names []string
	require.NoError(t, json.Unmarshal(data, &names))
	return names
}

// Blobs returns the values of a blob column in scan order, as LanceDB's fetchBlobs gives them. A null is nil.
func (o *Oracle) Blobs(t testing.TB, uri, column string) (values [][]byte) {
	t.Helper()
	rows, err := o.Read("dump", uri, map[string]any{"row_ids": true})
	require.NoError(t, err)
	ids := []string{}
	for _, chunk := range rows.Column(rows.Schema().FieldIndices("_rowid")[0]).Data().Chunks() {
		for i := range chunk.Len() {
			ids = append(ids, chunk.ValueStr(i))
		}
	}
	out := filepath.Join(t.TempDir(), "blobs.json")
	o.Do(t, "fetch_blobs", uri, nil, map[string]any{"name": column, "rows": ids, "out": out})
	data, err := os.ReadFile(out)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &values))
	return values
}

// Python runs a script that may import lance, pyarrow, numpy and lanceconf, and returns its output.
func Python(t testing.TB, script string, args ...string) string {
	t.Helper()
	cmd := exec.Command(testenv.Tool(t, "python"), append([]string{"-B", "-c", script}, args...)...)
	cmd.Env = environment(t)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "python said:\n%s", &stderr)
	return string(out)
}
