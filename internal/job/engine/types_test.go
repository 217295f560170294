package engine

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

// load runs a stage as a job of its own.
func (c *changing) load(read, mode string, keys ...string) pipeline.StageResult {
	c.t.Helper()
	r := c.job(stageOf(read, mode, keys...))
	r.request.Pipeline.Name = fmt.Sprint("load-", c.version(), len(read), len(keys))
	return r.run()[0]
}

func (c *changing) putParquet(name, fields, rows string) {
	columns, err := arrowx.ParseType("struct<" + fields + ">")
	require.NoError(c.t, err)
	schema := arrow.NewSchema(columns.(*arrow.StructType).Fields(), nil)
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(rows))
	require.NoError(c.t, err)
	arrowtest.WriteParquet(c.t, c.path(name), arrowtest.Table(schema, batch), 0)
}

func TestTheTargetKnowsTheTypes(t *testing.T) {
	for _, mode := range []string{"'append'", "'sync'", "{'merge': {'key': ['id']}}"} {
		t.Run(mode, func(t *testing.T) {
			c := newChanging(t)
			c.put("a/hour=09/a.csv", "id,zip,day,ok,n", "1,02134,2026-01-01,true,1")
			c.load("'uri': '~/a'", "'create'")
			c.put("b/hour=10/a.csv", "id,code,day,ok,n", "2,94107,,0,07")
			result := c.load("'uri': '~/b'", mode, "'steps': [{'rename': {'code': 'zip'}}]")
			require.Contains(t, strings.Join(result.Warnings, "\n"), `line 2: "n" is a number in the table, so "07" loses its spelling`)
			c.put("c/hour=11/a.jsonl", "{'id': '3', 'zip': 10001, 'day': '2026-01-03'}", "{'id': 4, 'zip': {'a': 1}}")
			c.load("'uri': '~/c/'", mode)
			rows := c.read(nil)
			for _, r := range rows {
				delete(r, "file")
			}
			require.Equal(t, []string{"day=2026-01-01 hour=09 id=1 n=1 ok=true zip=02134", "day=2026-01-03 hour=11 id=3 zip=10001",
				"hour=10 id=2 n=7 ok=false zip=94107", `hour=11 id=4 zip={"a": 1}`}, spell(rows))
		})
	}
}

func TestAWrongGuessWidensWithoutRepeatingCalls(t *testing.T) {
	const rows = 120
	for _, mode := range []string{"'create'", "'sync'", "{'merge': {'key': ['id']}}"} {
		for _, steps := range []string{countingStep, "", "{'filter': 'late IS NULL OR late'}"} {
			c := newChanging(t)
			var lines []string
			for id := range rows {
				lines = append(lines, fmt.Sprintf("{'id': %d, 'm': null, 'x': 1, 'pad': '%s'}", id, strings.Repeat("x", 10_000)))
			}
			c.put("in/a.jsonl", append(lines, "{'id': -1, 'm': 'late', 'x': 0.5, 'late': true}")...)
			c.job(stageOf("'uri': '~/in', 'num_shards': 4", mode, "'steps': ["+steps+"]")).run()
			require.Contains(t, c.columns(), "id:int64 m:utf8 x:float64 pad:utf8 late:bool")
			got := c.read(nil)
			require.Len(t, got, rows+1)
			require.Equal(t, "late", got[rows]["m"])
			if steps == countingStep {
				require.EqualValues(t, rows+1, c.calls.Load())
			}
		}
	}
}

func TestAppendFillsPlaceholders(t *testing.T) {
	c := newChanging(t)
	c.put("a.jsonl", "{'m': null, 'id': 1, 'metadata': {}, 'tags': []}")
	c.load("'uri': '~/a.jsonl'", "'create'")
	c.put("b.jsonl", "{'m': 5, 'id': 2, 'extra': 1}")
	_, err := c.job(stageOf("'uri': '~/b.jsonl'", "'append'")).try()
	require.ErrorContains(t, err, `has no column "extra"`)
	c.put("b.jsonl", "{'m': 5, 'id': 2, 'metadata': {'k': 1}, 'tags': ['x']}")
	c.load("'uri': '~/b.jsonl'", "'append'")
	c.official("append", nil, "{'m': 6, 'id': 3}")
	require.Equal(t, "m:int64 id:int64 metadata:utf8 tags:list<item: utf8, nullable>", c.columns())
	c.requireRows("id=1 metadata={} tags=[]", `id=2 m=5 metadata={"k": 1} tags=["x"]`, "id=3 m=6")
}

func TestFilesWithoutRowsChangeNothing(t *testing.T) {
	const steps = "'steps': [{'with_columns': ['n + 1 AS next']}]"
	for name, content := range map[string]string{"a.jsonl": "", "a.json": "[]", "a.csv": "id,n"} {
		c := newChanging(t)
		c.put("empty/"+name, content)
		_, err := c.job(stageOf("'uri': '~/empty'", "'create'", steps)).try()
		require.ErrorContains(t, err, "the source is empty")
		c.put("full/a.jsonl", "{'id': 1, 'n': 1}")
		c.load("'uri': '~/full'", "'create'", steps)
		for i, mode := range []string{"'append'", "{'merge': {'key': ['id']}}", "'sync'"} {
			require.Zero(t, c.load("'uri': '~/empty'"+strings.Repeat(" ", i), mode, steps).RowsWritten)
		}
		require.Len(t, c.read(nil), 1)
	}
}

func TestAppendRoundsFloatsAndSpreadsCategories(t *testing.T) {
	c := newChanging(t)
	c.put("a.jsonl", "{'tag': 't0', 'v': [1, 2]}")
	created := c.load("'uri': '~/a.jsonl', 'types': {'tag': 'dictionary<int8, string>', 'v': 'fixed_size_list<float32, 2>'}", "'create'")
	require.Contains(t, strings.Join(created.Warnings, "\n"), "official compaction can make it unreadable: widen it to dictionary<int32, string> in read.types")
	var rows []string
	want := []string{"tag=t0 v=[1,2]"}
	for i := range 600 {
		rows, want = append(rows, fmt.Sprintf(`{"tag": "t%d", "v": [0.1, 0.2]}`, i%300)), append(want, fmt.Sprintf("tag=t%d v=[0.1,0.2]", i%300))
	}
	c.putParquet("b.parquet", "tag: dictionary<int16, string>, v: list<float64>", "["+strings.Join(rows, ",")+"]")
	c.load("'uri': '~/b.parquet'", "'append'")
	c.requireRows(want...)
}

func TestSyncReadsAgainWhenTextOptionsChange(t *testing.T) {
	c := newChanging(t)
	c.put("in/a.csv", "id,zip", "1,94107")
	c.run(syncStage(), "files +1 ~0 -0 =0, rows +1 ~0 -0 =0")
	c.run(stageOf("'uri': '~/in', 'types': {'zip': 'string'}", "'sync'"), "files +0 ~1 -0 =0, rows +1 ~0 -1 =0")
	require.Contains(t, c.columns(), "zip:utf8")
	c.run(stageOf("'uri': '~/in', 'types': {'zip': 'string'}, 'csv': {'null_values': ['94107']}", "'sync'"), "files +0 ~1 -0 =0, rows +1 ~0 -1 =0")
	c.requireRows("file=in/a.csv id=1")
}

func TestACopyOfAComputedColumnIsPlain(t *testing.T) {
	c := newChanging(t)
	c.official("create", nil, "{'id': 1, 'n': 2}")
	c.do("add_computed_column", "name", "doubled", "sql", "n * 2")
	c.job("'read': {'uri': '~/t.lance'}, 'write': {'uri': '~/copy.lance'}").run()
	c.uri = c.path("copy.lance")
	c.official("append", nil, "{'id': 2, 'n': 3, 'doubled': 7}")
	c.requireRows("doubled=4 id=1 n=2", "doubled=7 id=2 n=3")
}

func TestAStageThatCannotKeepItsMemoryBoundIsRefused(t *testing.T) {
	c := newChanging(t)
	var names []string
	for i := range 400 {
		names = append(names, fmt.Sprint("c", i))
	}
	c.put("in/a.csv", strings.Join(names, ","), strings.Repeat("1,", 399)+"1")
	stage := func(bound string) string {
		return stageOf("'uri': '~/in'", "'create', 'io': {'upload_concurrency': 1, 'target_batch_bytes': '5MiB', 'max_buffered_bytes': '"+bound+"'}")
	}
	_, err := c.job(stage("20MiB")).try()
	require.ErrorContains(t, err, "400 columns, counting those within others, need write.io.max_buffered_bytes of at least 50MiB")
	c.job(stage("50MiB")).run()
	require.Len(t, c.read(nil), 1)
}

func TestFloatsAreRoundedToAnOutputAndToAColumn(t *testing.T) {
	c := newChanging(t)
	c.put("a.jsonl", "{'id': 1, 'f': null}")
	r := newRunner(t, c.pipeline(stageOf("'uri': '~/a.jsonl', 'types': {'f': 'float32'}", "'create'",
		"'steps': [{'map': {'transform': 'tenth', 'inputs': ['id'], 'outputs': [{'name': 'v', 'type': 'fixed_size_list<float32, 1>'}]}}]")),
		transform.Registry{"tenth": transform.Func(func(context.Context, arrow.RecordBatch) (arrow.RecordBatch, error) {
			schema := arrow.NewSchema([]arrow.Field{{Name: "v", Type: arrow.ListOf(arrow.PrimitiveTypes.Float64)}}, nil)
			batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(`[{"v": [0.1]}]`))
			return batch, err
		})})
	r.run()
	c.job("'read': {'uri': '~/t.lance'}, 'steps': [{'with_columns': ['CAST(id AS DOUBLE) / 5 AS f']}], " +
		"'write': {'uri': '~/t.lance', 'columns': ['f'], 'mode': {'add_columns': {'only_missing': true}}}").run()
	c.requireRows("f=0.2 id=1 v=[0.1]")
	require.Contains(t, c.columns(), "f:float32")
}
