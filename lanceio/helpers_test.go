package lanceio_test

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
)

type (
	args   = map[string]any
	params = lanceio.WriteParams
)

var fileVersions = []string{"2.0", "2.1", "2.2"}

func newURI(t testing.TB) string { return filepath.Join(t.TempDir(), "data.lance") }

// columns parses "name: type, ...", in which a name that ends in ! is not nullable.
func columns(text string) *arrow.Schema {
	parsed, err := arrowx.ParseType("struct<" + strings.ReplaceAll(text, "!:", "_required:") + ">")
	if err != nil {
		panic(err)
	}
	fields := parsed.(*arrow.StructType).Fields()
	for i, f := range fields {
		name, required := strings.CutSuffix(f.Name, "_required")
		fields[i].Name, fields[i].Nullable = name, !required
	}
	return arrow.NewSchema(fields, nil)
}

func fromJSON(schema *arrow.Schema, rows string) arrow.RecordBatch {
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(rows))
	if err != nil {
		panic(err)
	}
	return batch
}

// generate makes one row for each id.
func generate(schema string, ids []int64, row func(id int64) args) arrow.RecordBatch {
	rows := make([]args, len(ids))
	for i, id := range ids {
		rows[i] = row(id)
	}
	text, _ := json.Marshal(rows)
	return fromJSON(columns(schema), string(text))
}

func span(from, to int64) []int64 {
	ids := make([]int64, to-from)
	for i := range ids {
		ids[i] = from + int64(i)
	}
	return ids
}

// people returns the rows of the standard test table with these ids.
func people(from, to int64) arrow.RecordBatch {
	return generate("id: int64, score: int64, name: string, tags: list<int32>", span(from, to), func(id int64) args {
		return args{"id": id, "score": id * 10, "name": fmt.Sprint("name ", id), "tags": span(0, id%3)}
	})
}

func one(batch arrow.RecordBatch) []arrow.RecordBatch { return []arrow.RecordBatch{batch} }

func tableOf(batches ...arrow.RecordBatch) arrow.Table {
	return arrowtest.Table(batches[0].Schema(), batches...)
}

func tryWrite(ctx context.Context, uri string, mode lanceio.Mode, p params, batches ...arrow.RecordBatch) (*lanceio.Dataset, error) {
	reader, err := array.NewRecordReader(batches[0].Schema(), batches)
	if err != nil {
		return nil, err
	}
	defer reader.Release()
	return lanceio.Write(ctx, uri, reader, mode, p)
}

func write(t testing.TB, uri string, mode lanceio.Mode, p params, batches ...arrow.RecordBatch) *lanceio.Dataset {
	t.Helper()
	d, err := tryWrite(t.Context(), uri, mode, p, batches...)
	require.NoError(t, err)
	return d
}

func open(t testing.TB, uri string, options ...lanceio.Option) *lanceio.Dataset {
	t.Helper()
	d, err := lanceio.Open(t.Context(), uri, options...)
	require.NoError(t, err)
	return d
}

func scan(t testing.TB, d *lanceio.Dataset, options lanceio.ScanOptions) arrow.Table {
	t.Helper()
	reader, err := d.Scan(t.Context(), options)
	require.NoError(t, err)
	defer reader.Release()
	return arrowtest.ReadAll(t, reader)
}

func scanAll(t testing.TB, uri string, options ...lanceio.Option) arrow.Table {
	t.Helper()
	return scan(t, open(t, uri, options...), lanceio.ScanOptions{})
}

// scanError returns the first error of opening and reading a dataset.
func scanError(ctx context.Context, uri string, options lanceio.ScanOptions) error {
	d, err := lanceio.Open(ctx, uri)
	if err != nil {
		return err
	}
	reader, err := d.Scan(ctx, options)
	if err != nil {
		return err
	}
	defer reader.Release()
	for reader.Next() {
	}
	return reader.Err()
}

// numbers returns a 64-bit integer column, with -1 for null.
func numbers(table arrow.Table, name string) []int64 {
	values := []int64{}
	for _, chunk := range table.Column(table.Schema().FieldIndices(name)[0]).Data().Chunks() {
		for i := range chunk.Len() {
			value := int64(-1)
			if chunk.IsValid(i) {
				value = arrow.GetValues[int64](chunk.Data(), 1)[i]
			}
			values = append(values, value)
		}
	}
	return values
}

// requireRows checks that both we and official Lance read these rows from the latest version.
func requireRows(t testing.TB, uri string, want ...arrow.RecordBatch) {
	t.Helper()
	arrowtest.RequireSame(t, tableOf(want...), scanAll(t, uri))
	arrowtest.RequireSame(t, tableOf(want...), oracle.LanceDB(t).Dump(t, uri, 0))
}

func requireKind(t testing.TB, err error, kind failure.Kind, texts ...string) {
	t.Helper()
	require.Error(t, err)
	got, _ := failure.KindOf(err)
	require.Equal(t, kind, got, "%v", err)
	for _, text := range texts {
		require.ErrorContains(t, err, text)
	}
}

func requireConflict(t testing.TB, err error, version uint64, operation string, retryable bool) {
	t.Helper()
	var conflict *lanceio.ConflictError
	require.ErrorAs(t, err, &conflict)
	requireKind(t, err, failure.Conflict, fmt.Sprint("version ", version))
	require.Equal(t, []any{version, operation, retryable}, []any{conflict.Version, conflict.Operation, conflict.Retryable}, "%v", err)
}

func throughJSON[T any](t testing.TB, value T) (copied T) {
	t.Helper()
	data, err := json.Marshal(value)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &copied))
	return copied
}

// pending is a distributed write whose files are stored, but not committed.
type pending struct {
	*lanceio.WritePlan
	uuid  string
	files []lanceio.WrittenFile
}

func plan(t testing.TB, uri string, mode lanceio.Mode, schema *arrow.Schema, p params) *pending {
	t.Helper()
	planned, err := lanceio.PlanWrite(t.Context(), uri, mode, schema, p)
	require.NoError(t, err)
	planned = throughJSON(t, planned)
	planned.Attach(p)
	return &pending{WritePlan: planned, uuid: uuid.NewString()}
}

func prepare(t testing.TB, uri string, mode lanceio.Mode, p params, batch arrow.RecordBatch) *pending {
	t.Helper()
	w := plan(t, uri, mode, batch.Schema(), p)
	writer, err := w.NewWriter(t.Context(), w.uuid, lanceio.WriterOptions{})
	require.NoError(t, err)
	w.finish(t, writer, batch)
	return w
}

func (w *pending) addFile(t testing.TB, fragment uint64, batch arrow.RecordBatch) {
	t.Helper()
	writer, err := w.NewColumnWriter(t.Context(), uuid.NewString(), fragment, lanceio.WriterOptions{})
	require.NoError(t, err)
	w.finish(t, writer, batch)
}

func (w *pending) finish(t testing.TB, writer *lanceio.Writer, batch arrow.RecordBatch) {
	t.Helper()
	require.NoError(t, writer.Write(batch))
	files, err := writer.Close()
	require.NoError(t, err)
	w.files = append(w.files, throughJSON(t, files)...)
}

func (w *pending) commit(ctx context.Context) (lanceio.CommitResult, error) {
	return w.Commit(ctx, w.uuid, w.files, nil)
}

func (w *pending) mustCommit(t testing.TB) lanceio.CommitResult {
	t.Helper()
	result, err := w.commit(t.Context())
	require.NoError(t, err)
	return result
}

func (w *pending) names() (names []string) {
	for _, file := range w.files {
		names = append(names, file.Name)
	}
	return names
}

// filesIn lists the names in a folder, which need not exist.
func filesIn(elements ...string) []string {
	entries, _ := os.ReadDir(filepath.Join(elements...))
	names := []string{}
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func versionNumbers(t testing.TB, uri string) (numbers []uint64) {
	t.Helper()
	versions, err := open(t, uri).Versions(t.Context())
	require.NoError(t, err)
	for _, v := range versions {
		numbers = append(numbers, v.Version)
	}
	return numbers
}

// forge commits the next version of a dataset with V2 names as another writer might, without a transaction.
func forge(t testing.TB, uri string, change func(*manifest.Manifest)) {
	t.Helper()
	version := open(t, uri).Version()
	data, err := os.ReadFile(filepath.Join(uri, manifest.V2.Key(version)))
	require.NoError(t, err)
	latest, err := manifest.Decode(data)
	require.NoError(t, err)
	next := latest.Next()
	_, err = next.Encode()
	require.NoError(t, err)
	change(next)
	require.NoError(t, os.WriteFile(filepath.Join(uri, manifest.V2.Key(version+1)), bareManifest(t, next), 0o600))
}

// hookedStore lets a test step in at the creation of manifests and the opening of objects.
type hookedStore struct {
	storage.Store
	putIfAbsent func(put func() error) error
	open        func(key string) error
}

func (s hookedStore) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	put := func() error { return s.Store.PutIfAbsent(ctx, key, data) }
	if s.putIfAbsent == nil {
		return put()
	}
	return s.putIfAbsent(put)
}

func (s hookedStore) Open(ctx context.Context, key string, size int64) (storage.Reader, error) {
	if s.open != nil {
		if err := s.open(key); err != nil {
			return nil, err
		}
	}
	return s.Store.Open(ctx, key, size)
}

func (s hookedStore) in(ctx context.Context) context.Context {
	return storage.WithWrapper(ctx, func(inner storage.Store) storage.Store {
		hooked := s
		hooked.Store = inner
		return hooked
	})
}

// bareManifest encodes a manifest exactly as it is, flags included.
func bareManifest(t testing.TB, m *manifest.Manifest) []byte {
	t.Helper()
	message, err := proto.Marshal(m.Manifest)
	require.NoError(t, err)
	file := append(binary.LittleEndian.AppendUint32(nil, uint32(len(message))), message...)
	return append(file, "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00LANC"...)
}
