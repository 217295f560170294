package engine

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

// liveTable is a dataset that official Lance writes, with the columns id and n, and a transform that doubles n.
type liveTable struct {
	site
	uri string
	db  *oracle.Oracle
	end int

	mu sync.Mutex
	// computed counts the transform's rows by id.
	computed map[int64]int
	// hook, if set, comes before each row, and may fail or drop it.
	hook func(ctx context.Context, id int64) error
}

// newLiveTable has fragments of these sizes, in the file version that both official implementations share.
func newLiveTable(t *testing.T, sizes ...int) *liveTable {
	return createLiveTable(t, map[string]any{"file_version": "2.0"}, sizes...)
}

func createLiveTable(t *testing.T, options map[string]any, sizes ...int) *liveTable {
	s := site{t, t.TempDir()}
	l := &liveTable{site: s, uri: s.path("data.lance"), db: oracle.LanceDB(t), computed: map[int64]int{}}
	l.db.Do(t, "create", l.uri, l.next(sizes[0]), options)
	for _, size := range sizes[1:] {
		l.append(size)
	}
	return l
}

func (l *liveTable) next(rows int) []arrow.RecordBatch {
	fields := []arrow.Field{{Name: "id", Type: arrow.PrimitiveTypes.Int64}, {Name: "n", Type: arrow.PrimitiveTypes.Int64}}
	builder := array.NewRecordBuilder(memory.DefaultAllocator, arrow.NewSchema(fields, nil))
	for _, field := range builder.Fields() {
		field.(*array.Int64Builder).AppendValues(idRange(int64(l.end), int64(l.end+rows)), nil)
	}
	l.end += rows
	return []arrow.RecordBatch{builder.NewRecordBatch()}
}

func (l *liveTable) append(rows int) { l.db.Do(l.t, "append", l.uri, l.next(rows), nil) }

// do takes the operation's arguments as keys and values.
func (l *liveTable) do(op string, pairs ...any) uint64 {
	l.t.Helper()
	args := map[string]any{}
	for i := 0; i < len(pairs); i += 2 {
		args[pairs[i].(string)] = pairs[i+1]
	}
	return l.db.Do(l.t, op, l.uri, nil, args)
}

func (l *liveTable) update(where string) {
	l.do("update", "where", where, "values", map[string]string{"n": "n + 1000"})
}

// pylance runs a statement on the dataset, as ds.
func (l *liveTable) pylance(statement string) {
	oracle.Python(l.t, "import datetime, sys, lance\nds = lance.dataset(sys.argv[1])\n"+statement, l.uri)
}

// compactSmall rewrites only neighbouring fragments of under 100 rows.
func (l *liveTable) compactSmall() {
	l.pylance("ds.optimize.compact_files(target_rows_per_fragment=100, materialize_deletions=False, num_threads=1)")
}

// forget adds a version, and removes all the untagged ones before it.
func (l *liveTable) forget() {
	for _, interval := range []string{"1", "1000000"} {
		ds, err := lanceio.Open(l.t.Context(), l.uri)
		require.NoError(l.t, err)
		_, err = ds.UpdateConfig(l.t.Context(), map[string]string{"lance.auto_cleanup.interval": interval, "lance.auto_cleanup.retain_versions": "1"})
		require.NoError(l.t, err)
	}
}

type nRow struct {
	ID int64 `arrow:"id"`
	N  int64 `arrow:"n"`
}

func (l *liveTable) twice(ctx context.Context, row nRow) (twiceRow, error) {
	if l.hook != nil {
		if err := l.hook(ctx, row.ID); err != nil {
			return twiceRow{}, err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.computed[row.ID]++
	return twiceRow{2 * row.N}, nil
}

// backfill is the keys that a test adds to each block of the stage, and its mode.
type backfill struct{ stage, read, call, mode string }

func (l *liveTable) runner(b backfill) *runner {
	more := func(keys string) string {
		if keys == "" {
			return ""
		}
		return ", " + keys
	}
	mode := "{'add_columns': {" + b.mode + "}}"
	if b.mode == "strict" {
		mode = "'add_columns'"
	}
	return l.runnerOf(fmt.Sprintf("'read': {'uri': '~/data.lance'%s}, 'write': {'uri': '~/data.lance', 'columns': ['twice'], 'mode': %s}, "+
		"'steps': [{'map': {'transform': 'twice', 'outputs': [{'name': 'twice', 'type': 'int64'}]%s}}]%s", more(b.read), mode, more(b.call), more(b.stage)))
}

func (l *liveTable) runnerOf(stage string) *runner {
	return newRunner(l.t, l.pipeline(stage), transform.Registry{"twice": transform.Rows(l.twice)})
}

// follow runs a job of one stage to its end, planning again as the workflow does. Meanwhile comes before the first commit.
func (r *runner) follow(meanwhile func()) (result *pipeline.StageResult, rounds int, err error) {
	opened, err := r.engine.OpenJob(r.ctx, r.request)
	if err != nil {
		return nil, 0, err
	}
	for planned := opened.First; planned != nil && planned.Done == nil; {
		rounds++
		require.Less(r.t, rounds, 5)
		var request protocol.CommitRequest
		if request, err = r.collect(planned, 0); err == nil {
			if rounds == 1 && meanwhile != nil {
				meanwhile()
			}
			result, err = r.commit(request)
		}
		if err == nil {
			break
		} else if !protocol.PlanOutdated.Is(err) {
			return nil, rounds, err
		}
		if planned, err = r.engine.PlanStage(r.ctx, protocol.PlanRequest{Job: opened.Job, Stage: r.request.Pipeline.Stages[0], Follow: true}); err != nil {
			return nil, rounds, err
		}
	}
	if result == nil {
		return &r.run()[0], rounds, nil
	}
	end := protocol.End{Definitions: []string{definition.Digest(r.request.Pipeline.Stages[0])}, Result: &pipeline.Result{Stages: []pipeline.StageResult{*result}}}
	tidying, err := r.engine.FinishJob(r.ctx, protocol.FinishRequest{Job: opened.Job, End: end})
	return result, rounds, errors.Join(tidying, err)
}

// finish is follow for a job that must succeed, in so many rounds.
func (r *runner) finish(rounds int, meanwhile func()) *pipeline.StageResult {
	r.t.Helper()
	result, took, err := r.follow(meanwhile)
	require.NoError(r.t, err)
	require.Equal(r.t, rounds, took, "rounds")
	return result
}

// spelled returns each row's values as official Lance reads them, by column.
func (l *liveTable) spelled() map[string][]string {
	table, columns := l.db.Dump(l.t, l.uri, 0), map[string][]string{}
	for i, field := range table.Schema().Fields() {
		for _, chunk := range table.Column(i).Data().Chunks() {
			for row := range chunk.Len() {
				columns[field.Name] = append(columns[field.Name], strings.ReplaceAll(chunk.ValueStr(row), "\n", ""))
			}
		}
	}
	return columns
}

// requireValues checks a column on every row. Nil stands for null.
func (l *liveTable) requireValues(name string, want func(id, n int) any) {
	l.t.Helper()
	columns := l.spelled()
	require.NotEmpty(l.t, columns[name])
	for row, value := range columns[name] {
		id, _ := strconv.Atoi(columns["id"][row])
		n, _ := strconv.Atoi(columns["n"][row])
		expected := array.NullValueStr
		if wanted := want(id, n); wanted != nil {
			expected = fmt.Sprint(wanted)
		}
		require.Equal(l.t, expected, value, "%s of id %d", name, id)
	}
}

// requireTwiceBelow checks that the rows below an id are computed, and that the others are null.
func (l *liveTable) requireTwiceBelow(end int) {
	l.t.Helper()
	l.requireValues("twice", func(id, n int) any {
		if id >= end {
			return nil
		}
		return 2 * n
	})
}

// takeComputed describes the rows that were computed since the last call, as in "0-99 100-109x2".
func (l *liveTable) takeComputed() string {
	var runs []string
	for id := int64(0); id < int64(l.end); id++ {
		first, times := id, l.computed[id]
		for id+1 < int64(l.end) && l.computed[id+1] == times {
			id++
		}
		if times > 0 {
			runs = append(runs, strings.TrimSuffix(fmt.Sprintf("%d-%dx%d", first, id, times), "x1"))
		}
	}
	clear(l.computed)
	return strings.Join(runs, " ")
}

func (l *liveTable) requireNoWork() {
	l.t.Helper()
	for _, path := range l.files("data.lance/_jobs") {
		require.NotContains(l.t, strings.TrimPrefix(path, l.dir), "/work/")
	}
}
