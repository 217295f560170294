package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

// row holds a table's values as text, without those that are null. A source file is spelled from the site's folder on.
type row map[string]string

func (r row) String() string {
	var cells []string
	for _, name := range slices.Sorted(maps.Keys(r)) {
		cells = append(cells, name+"="+r[name])
	}
	return strings.Join(cells, " ")
}

// changing is the table t.lance, which stages change and LanceDB reads, and a transform that counts its rows.
type changing struct {
	*liveTable
	calls atomic.Int64
	// clock is the time of the last file that was written.
	clock time.Time
}

func newChanging(t *testing.T) *changing {
	s := site{t, t.TempDir()}
	return &changing{liveTable: &liveTable{site: s, uri: s.path("t.lance"), db: oracle.LanceDB(t)}, clock: time.Now().Add(-time.Hour)}
}

// put writes a file. In JSON Lines, single quotes stand for double ones.
func (c *changing) put(name string, lines ...string) {
	c.t.Helper()
	require.NoError(c.t, os.MkdirAll(filepath.Dir(c.path(name)), 0o777))
	require.NoError(c.t, os.WriteFile(c.path(name), []byte(strings.ReplaceAll(strings.Join(lines, "\n"), "'", `"`)+"\n"), 0o666))
	c.clock = c.clock.Add(time.Second)
	require.NoError(c.t, os.Chtimes(c.path(name), c.clock, c.clock))
}

func (c *changing) remove(name string) { require.NoError(c.t, os.RemoveAll(c.path(name))) }

const countingStep = "{'map': {'transform': 'twice', 'inputs': ['id'], 'outputs': [{'name': 'twice', 'type': 'int64'}]}}"

// stageOf writes the table in a mode. Keys are more of the stage's own.
func stageOf(read, mode string, keys ...string) string {
	return strings.Join(append([]string{"'read': {" + read + "}", "'write': {'uri': '~/t.lance', 'mode': " + mode + "}"}, keys...), ", ")
}

func syncStage(keys ...string) string { return stageOf("'uri': '~/in'", "'sync'", keys...) }

func mergeStage(options string, keys ...string) string {
	return stageOf("'uri': '~/new', 'target_shard_bytes': 1", "{'merge': {'key': ['id']"+options+"}}", keys...)
}

func deleteStage(steps string) string {
	return stageOf("'uri': '~/t.lance'", "'delete'", "'steps': ["+steps+"]")
}

func (c *changing) job(stages ...string) *runner {
	return newRunner(c.t, c.pipeline(stages...), transform.Registry{"twice": transform.Rows(func(ctx context.Context, row idRow) (twiceRow, error) {
		if c.hook != nil {
			if err := c.hook(ctx, row.ID); err != nil {
				return twiceRow{}, err
			}
		}
		c.calls.Add(1)
		return twiceRow{2 * row.ID}, nil
	})})
}

// run requires a stage's counts, as in "files +1 ~0 -0 =2, rows +3 ~0 -0 =5".
func (c *changing) run(stage, counts string) pipeline.StageResult {
	c.t.Helper()
	version := c.version()
	result := c.job(stage).run()[0]
	require.Equal(c.t, counts, countsOf(result))
	if result.Committed {
		version++
	}
	require.Equal(c.t, []uint64{version, version}, []uint64{result.Version, c.version()})
	return result
}

func countsOf(r pipeline.StageResult) string {
	rows := fmt.Sprintf("rows +%d ~%d -%d =%d", r.RowsInserted, r.RowsUpdated, r.RowsDeleted, r.RowsUnchanged)
	if r.Files == nil {
		return rows
	}
	return fmt.Sprintf("files +%d ~%d -%d =%d, %s", r.Files.Added, r.Files.Changed, r.Files.Removed, r.Files.Unchanged, rows)
}

func (c *changing) version() uint64 {
	table, err := lanceio.Open(c.t.Context(), c.uri)
	if err != nil {
		require.ErrorIs(c.t, err, lanceio.ErrNotFound)
		return 0
	}
	return table.Version()
}

// read returns what LanceDB finds, in its order.
func (c *changing) read(args map[string]any) []row {
	c.t.Helper()
	table, err := c.db.Read("dump", c.uri, args)
	require.NoError(c.t, err)
	return c.rowsOf(table)
}

func (c *changing) rowsOf(table arrow.Table) (rows []row) {
	for range table.NumRows() {
		rows = append(rows, row{})
	}
	for i, field := range table.Schema().Fields() {
		next := rows
		for _, chunk := range table.Column(i).Data().Chunks() {
			for n := range chunk.Len() {
				if chunk.IsValid(n) && field.Type.ID() != arrow.NULL {
					next[n][strings.Replace(field.Name, "_source_file", "file", 1)] = strings.TrimPrefix(strings.ReplaceAll(chunk.ValueStr(n), "\n", ""), c.dir+"/")
				}
			}
			next = next[chunk.Len():]
		}
	}
	return rows
}

func spell(rows []row) []string {
	spelled := []string{}
	for _, r := range rows {
		spelled = append(spelled, r.String())
	}
	slices.Sort(spelled)
	return spelled
}

func (c *changing) requireRows(want ...string) {
	c.t.Helper()
	require.ElementsMatch(c.t, want, spell(c.read(nil)))
}

func (c *changing) columns() string {
	var columns []string
	for _, field := range c.db.Dump(c.t, c.uri, 0).Schema().Fields() {
		columns = append(columns, field.Name+":"+field.Type.String())
	}
	return strings.Join(columns, " ")
}

// official has LanceDB write rows, given in JSON, in the table's columns or else in id and n.
func (c *changing) official(op string, args map[string]any, rows ...string) {
	c.t.Helper()
	_, err := c.tryOfficial(op, args, rows...)
	require.NoError(c.t, err)
}

func (c *changing) tryOfficial(op string, args map[string]any, rows ...string) (uint64, error) {
	schema := arrow.NewSchema([]arrow.Field{{Name: "id", Type: arrow.PrimitiveTypes.Int64, Nullable: true}, {Name: "n", Type: arrow.PrimitiveTypes.Int64, Nullable: true}}, nil)
	if table, err := lanceio.Open(c.t.Context(), c.uri); err == nil {
		schema = table.Schema()
	}
	text := strings.NewReplacer("'", `"`, "~", c.dir).Replace("[" + strings.Join(rows, ",") + "]")
	require.True(c.t, json.Valid([]byte(text)), text)
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(text))
	require.NoError(c.t, err)
	return c.db.Call(op, c.uri, []arrow.RecordBatch{batch}, args)
}

// beforeCommit lets something happen once a run has done its shards.
func (r *runner) beforeCommit(meanwhile func()) *runner {
	return r.through(before("put", "/outcome/", meanwhile))
}

// neverOpening fails the test if the run opens a file whose name has one of these parts.
func (r *runner) neverOpening(parts ...string) *runner {
	return r.through(func(op, uri string, do func() error) error {
		if op == "open" && slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(uri, part) }) {
			r.t.Errorf("%s was opened", uri)
		}
		return do()
	})
}
