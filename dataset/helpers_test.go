package dataset_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
)

// schemaOf parses "a: int64, b: string".
func schemaOf(t testing.TB, fields string) *arrow.Schema {
	t.Helper()
	parsed, err := arrowx.ParseType("struct<" + fields + ">")
	require.NoError(t, err)
	return arrow.NewSchema(parsed.(*arrow.StructType).Fields(), nil)
}

func spell(schema *arrow.Schema) string {
	var fields []string
	for _, field := range schema.Fields() {
		fields = append(fields, field.Name+": "+arrowx.FormatType(field.Type))
	}
	return strings.Join(fields, ", ")
}

func batchOf(t testing.TB, fields, rows string) arrow.RecordBatch {
	t.Helper()
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schemaOf(t, fields), strings.NewReader(rows))
	require.NoError(t, err)
	return batch
}

func tableOf(t testing.TB, fields, rows string) arrow.Table {
	t.Helper()
	batch := batchOf(t, fields, rows)
	return arrowtest.Table(batch.Schema(), batch)
}

// idBatch has the column id, from first up to end.
func idBatch(first, end int64) arrow.RecordBatch {
	builder := array.NewRecordBuilder(memory.DefaultAllocator, arrow.NewSchema([]arrow.Field{{Name: "id", Type: arrow.PrimitiveTypes.Int64, Nullable: true}}, nil))
	builder.Field(0).(*array.Int64Builder).AppendValues(sequence(first, end), nil)
	return builder.NewRecordBatch()
}

func sequence(first, end int64) (ids []int64) {
	for id := first; id < end; id++ {
		ids = append(ids, id)
	}
	return ids
}

func writeIDs(t testing.TB, path string, first, end, rowsPerGroup int64) {
	t.Helper()
	batch := idBatch(first, end)
	arrowtest.WriteParquet(t, path, arrowtest.Table(batch.Schema(), batch), rowsPerGroup)
}

// writeFiles makes a folder from pairs of a name and its content.
func writeFiles(t testing.TB, pairs ...string) string {
	t.Helper()
	dir := t.TempDir()
	for pair := range slices.Chunk(pairs, 2) {
		writeFile(t, filepath.Join(dir, pair[0]), pair[1])
	}
	return dir
}

func writeFile(t testing.TB, path, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
}

func where(t testing.TB, sql string) expr.Expr {
	t.Helper()
	if sql == "" {
		return expr.Expr{}
	}
	filter, err := expr.Parse(sql)
	require.NoError(t, err)
	return filter
}

// job is a source and a way to read it.
type job struct {
	uri   string
	open  dataset.Options
	scan  dataset.ScanOptions
	shard dataset.ShardOptions
}

func (j job) scanner(ctx context.Context) (*dataset.Scanner, error) {
	source, err := dataset.Open(ctx, []string{j.uri}, j.open)
	if err != nil {
		return nil, err
	}
	return source.Scanner(j.scan)
}

// drain keeps a reader's batches, and closes it.
func drain(reader *dataset.Reader) (batches []arrow.RecordBatch, err error) {
	defer reader.Close()
	for reader.Next() {
		reader.RecordBatch().Retain()
		batches = append(batches, reader.RecordBatch())
	}
	return batches, reader.Err()
}

// checked keeps track of a test's batches, and at its end requires that releasing them frees all memory.
type checked struct {
	*memory.CheckedAllocator
	batches []arrow.RecordBatch
}

func newChecked(t testing.TB) *checked {
	c := &checked{CheckedAllocator: memory.NewCheckedAllocator(memory.DefaultAllocator)}
	t.Cleanup(func() {
		for _, batch := range c.batches {
			batch.Release()
		}
		c.AssertSize(t, 0)
	})
	return c
}

func (c *checked) drain(reader *dataset.Reader) error {
	batches, err := drain(reader)
	c.batches = append(c.batches, batches...)
	return err
}

func (c *checked) table(t testing.TB, schema *arrow.Schema) arrow.Table {
	table := arrowtest.Table(schema, c.batches...)
	t.Cleanup(table.Release)
	return table
}

// tryStream reads through a scanner's reader.
func (j job) tryStream(ctx context.Context, t testing.TB) (arrow.Table, dataset.Stats, error) {
	t.Helper()
	mem := newChecked(t)
	j.scan.Allocator = mem
	scanner, err := j.scanner(ctx)
	if err != nil {
		return nil, dataset.Stats{}, err
	}
	reader := scanner.Reader(ctx)
	err = mem.drain(reader)
	j.checkBatches(t, reader.Schema(), mem.batches)
	return mem.table(t, reader.Schema()), reader.Stats(), err
}

func (j job) checkBatches(t testing.TB, schema *arrow.Schema, batches []arrow.RecordBatch) {
	t.Helper()
	for _, batch := range batches {
		require.Equal(t, spell(schema), spell(batch.Schema()))
		require.Positive(t, batch.NumRows())
		if j.scan.BatchSize > 0 {
			require.LessOrEqual(t, batch.NumRows(), int64(j.scan.BatchSize))
		}
	}
}

func (j job) stream(t testing.TB) arrow.Table {
	t.Helper()
	table, _, err := j.tryStream(t.Context(), t)
	require.NoError(t, err)
	return table
}

// tryPlan returns the plan as another process would get it.
func (j job) tryPlan(ctx context.Context) (*dataset.Plan, error) {
	scanner, err := j.scanner(ctx)
	if err != nil {
		return nil, err
	}
	plan, err := scanner.Plan(ctx, j.shard)
	if err != nil || j.open.Bucket != nil {
		return plan, err
	}
	encoded, err := json.Marshal(plan)
	if err != nil {
		return nil, err
	}
	var decoded dataset.Plan
	if err := json.Unmarshal(encoded, &decoded); err != nil {
		return nil, err
	}
	if !slices.Equal(keysOf(plan), keysOf(&decoded)) {
		return nil, errors.New("JSON changed the shards' keys")
	}
	return &decoded, nil
}

func (j job) plan(t testing.TB) *dataset.Plan {
	t.Helper()
	plan, err := j.tryPlan(t.Context())
	require.NoError(t, err)
	return plan
}

func (j job) tryRead(ctx context.Context, t testing.TB, plan *dataset.Plan) (arrow.Table, error) {
	t.Helper()
	mem := newChecked(t)
	for _, shard := range plan.Shards {
		reader, err := plan.Source.Read(ctx, shard, dataset.ReadOptions{Allocator: mem})
		if err != nil {
			return nil, err
		}
		if err := mem.drain(reader); err != nil {
			return nil, err
		}
		if shard.Limit() == 0 {
			require.Equal(t, shard.Bytes(), reader.BytesDone())
		}
	}
	j.checkBatches(t, plan.Source.Schema(), mem.batches)
	return mem.table(t, plan.Source.Schema()), nil
}

func (j job) read(t testing.TB, plan *dataset.Plan) arrow.Table {
	t.Helper()
	table, err := j.tryRead(t.Context(), t, plan)
	require.NoError(t, err)
	return table
}

func (j job) trySharded(ctx context.Context, t testing.TB) (arrow.Table, error) {
	t.Helper()
	plan, err := j.tryPlan(ctx)
	if err != nil {
		return nil, err
	}
	return j.tryRead(ctx, t, plan)
}

// gives requires these rows of both a reader and a plan.
func (j job) gives(t testing.TB, want arrow.Table) {
	t.Helper()
	j.scan.UnifySchemas = true
	arrowtest.RequireSame(t, want, j.stream(t))
	arrowtest.RequireSame(t, want, j.read(t, j.plan(t)))
}

// warns requires one warning with this phrase, or none for "", of both a reader and a plan.
func (j job) warns(t testing.TB, phrase string) {
	t.Helper()
	j.scan.UnifySchemas = true
	scanner, err := j.scanner(t.Context())
	require.NoError(t, err)
	warningsOf := func(reader *dataset.Reader) (messages []string) {
		_, err := drain(reader)
		require.NoError(t, err)
		for _, warning := range reader.Warnings() {
			messages = append(messages, warning.Message)
		}
		return messages
	}
	plan, err := scanner.Plan(t.Context(), dataset.ShardOptions{NumShards: 1})
	require.NoError(t, err)
	shard, err := plan.Source.Read(t.Context(), plan.Shards[0], dataset.ReadOptions{})
	require.NoError(t, err)
	warnings := warningsOf(scanner.Reader(t.Context()))
	require.Equal(t, warnings, slices.Concat(plan.Warnings(), warningsOf(shard)))
	if phrase == "" {
		require.Empty(t, warnings)
	} else {
		require.Len(t, warnings, 1)
		require.Contains(t, warnings[0], phrase)
	}
}

// fails requires this error of both a reader and a plan.
func (j job) fails(t testing.TB, kind failure.Kind, phrases ...string) {
	t.Helper()
	j.scan.UnifySchemas = true
	_, _, err := j.tryStream(t.Context(), t)
	requireFailure(t, err, kind, phrases...)
	_, err = j.trySharded(t.Context(), t)
	requireFailure(t, err, kind, phrases...)
}

func requireFailure(t testing.TB, err error, kind failure.Kind, phrases ...string) {
	t.Helper()
	require.Error(t, err)
	for _, phrase := range phrases {
		require.ErrorContains(t, err, phrase)
	}
	got, _ := failure.KindOf(err)
	require.Equal(t, kind, got, "%v", err)
}

func idsOf(table arrow.Table) (ids []int64) {
	for _, chunk := range table.Column(table.Schema().FieldIndices("id")[0]).Data().Chunks() {
		ids = append(ids, chunk.(*array.Int64).Int64Values()...)
	}
	return ids
}

func labelsOf(plan *dataset.Plan) (labels []string) {
	for _, shard := range plan.Shards {
		labels = append(labels, shard.Label())
	}
	return labels
}

func keysOf(plan *dataset.Plan) (keys []string) {
	for _, shard := range plan.Shards {
		keys = append(keys, plan.Source.Key(shard))
	}
	return keys
}

// spy watches storage, and can fail a read.
type spy struct {
	mu       sync.Mutex
	calls    int
	opened   []string
	open     int
	bytes    int
	reads    int
	failRead func(n int) error
}

func (s *spy) watch(ctx context.Context) context.Context {
	return storage.WithWrapper(ctx, func(store storage.Store) storage.Store {
		s.do(func() { s.calls++ })
		return spyStore{store, s}
	})
}

func (s *spy) do(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// names returns the files that were opened, each once.
func (s *spy) names() []string { return slices.Compact(slices.Sorted(slices.Values(s.opened))) }

type spyStore struct {
	storage.Store
	*spy
}

func (s spyStore) Open(ctx context.Context, key string, size int64) (storage.Reader, error) {
	reader, err := s.Store.Open(ctx, key, size)
	if err != nil {
		return nil, err
	}
	s.do(func() { s.opened, s.open = append(s.opened, filepath.Base(key)), s.open+1 })
	return spyReader{reader, s.spy}, nil
}

type spyReader struct {
	storage.Reader
	*spy
}

func (r spyReader) ReadAt(p []byte, offset int64) (n int, err error) {
	r.do(func() {
		if r.reads, r.bytes = r.reads+1, r.bytes+len(p); r.failRead != nil {
			err = r.failRead(r.reads)
		}
	})
	if err != nil {
		return 0, err
	}
	return r.Reader.ReadAt(p, offset)
}

func (r spyReader) Close() error {
	r.do(func() { r.open-- })
	return r.Reader.Close()
}
