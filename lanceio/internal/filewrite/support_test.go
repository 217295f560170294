package filewrite

import (
	"bytes"
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

var versions = []schema.Version{schema.V2_0, schema.V2_1, schema.V2_2}

func forVersions(t *testing.T, some []schema.Version, test func(*testing.T, schema.Version)) {
	for _, version := range some {
		t.Run(version.String(), func(t *testing.T) { test(t, version) })
	}
}

func newRNG(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 7)) }

func parseType(t testing.TB, text string) arrow.DataType {
	kind, err := arrowx.ParseType(text)
	require.NoError(t, err)
	return kind
}

// field makes a nullable field. Its metadata comes as pairs, whose keys lack "lance-encoding:".
func field(name string, kind arrow.DataType, hints ...string) arrow.Field {
	metadata := map[string]string{}
	for pair := range slices.Chunk(hints, 2) {
		metadata["lance-encoding:"+pair[0]] = pair[1]
	}
	return arrow.Field{Name: name, Type: kind, Nullable: true, Metadata: arrow.MetadataFrom(metadata)}
}

// batchOf makes a batch of one column, named c.
func batchOf(values arrow.Array, hints ...string) arrow.RecordBatch {
	s := arrow.NewSchema([]arrow.Field{field("c", values.DataType(), hints...)}, nil)
	return array.NewRecordBatch(s, []arrow.Array{values}, int64(values.Len()))
}

func fromJSON(t testing.TB, kind arrow.DataType, text string) arrow.Array {
	values, _, err := array.FromJSON(memory.DefaultAllocator, kind, strings.NewReader(text))
	require.NoError(t, err)
	return values
}

func lanceSchema(t testing.TB, s *arrow.Schema) *schema.Schema {
	converted, err := schema.FromArrow(s, 0)
	require.NoError(t, err)
	return converted
}

// written is a file of ours, as the only one in a dataset.
type written struct {
	uri     string
	file    []byte
	version schema.Version
	rows    arrow.Table
}

// dirtyAllocator is a pool whose blocks come back full of rubbish.
func dirtyAllocator() memory.Allocator {
	pool := arrowx.NewPool()
	for size := 1 << 10; size < 1<<18; size += size / 8 {
		block := pool.Allocate(size)
		for i := range block[:cap(block)] {
			block[:cap(block)][i] = 0xA5
		}
		defer pool.Free(block)
	}
	return pool
}

var dirty = dirtyAllocator()

func encode(t testing.TB, options Options, batches ...arrow.RecordBatch) ([]byte, Summary, error) {
	if options.Allocator == nil {
		options.Allocator = dirty
	}
	var file bytes.Buffer
	w, err := New(&file, lanceSchema(t, batches[0].Schema()), options)
	if err != nil {
		return nil, Summary{}, err
	}
	defer w.Abort()
	for _, batch := range batches {
		if err := w.Write(batch); err != nil {
			return nil, Summary{}, err
		}
	}
	summary, err := w.Close()
	return file.Bytes(), summary, err
}

func write(t testing.TB, options Options, batches ...arrow.RecordBatch) written {
	t.Helper()
	file, summary, err := encode(t, options, batches...)
	require.NoError(t, err)
	require.EqualValues(t, len(file), summary.Size)
	uri := filepath.Join(t.TempDir(), "data.lance")
	for path, data := range map[string][]byte{
		"data/0.lance":         file,
		"_versions/1.manifest": manifest(t, lanceSchema(t, batches[0].Schema()), options.Version, summary),
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(uri, path)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(uri, path), data, 0o644))
	}
	return written{uri, file, options.Version, arrowtest.Table(batches[0].Schema(), batches...)}
}

// manifest is the least that makes a dataset of one file, so that these tests do not depend on the table layer.
func manifest(t testing.TB, s *schema.Schema, version schema.Version, summary Summary) []byte {
	message := func(to []byte, number protowire.Number, value []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(to, number, protowire.BytesType), value)
	}
	integer := func(to []byte, number protowire.Number, value int64) []byte {
		return protowire.AppendVarint(protowire.AppendTag(to, number, protowire.VarintType), uint64(value))
	}
	var body []byte
	fields, _ := s.Proto()
	for _, f := range fields {
		encoded, err := proto.Marshal(f)
		require.NoError(t, err)
		body = message(body, 1, encoded)
	}
	file := message(nil, 1, []byte("0.lance"))
	for i, id := range summary.FieldIDs {
		file = integer(integer(file, 2, int64(id)), 3, int64(summary.ColumnIndices[i]))
	}
	file = integer(integer(integer(file, 4, 2), 5, int64(version)), 6, summary.Size)
	body = message(body, 2, integer(message(nil, 2, file), 4, summary.Rows))
	body = integer(body, 3, 1)
	body = message(body, 13, message(message(nil, 1, []byte("test")), 2, []byte("1.0.0")))
	body = message(body, 15, message(message(nil, 1, []byte("lance")), 2, []byte(version.String())))
	framed := append(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), body...)
	return append(framed, "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00LANC"...)
}

// pick returns the rows at ascending offsets.
func pick(table arrow.Table, offsets []int) arrow.Table {
	var picked []arrow.RecordBatch
	first := 0
	for _, batch := range arrowtest.Batches(table) {
		for ; len(offsets) > 0 && offsets[0] < first+int(batch.NumRows()); offsets = offsets[1:] {
			picked = append(picked, batch.NewSlice(int64(offsets[0]-first), int64(offsets[0]-first+1)))
		}
		first += int(batch.NumRows())
	}
	return arrowtest.Table(table.Schema(), picked...)
}

// requireReadBy has an oracle scan the file, take scattered rows, and read a range.
func (w written) requireReadBy(t *testing.T, o *oracle.Oracle) {
	t.Helper()
	check := func(op string, args map[string]any, want arrow.Table) {
		t.Helper()
		got, err := o.Read(op, w.uri, args)
		require.NoError(t, err, "%s", w.rows.Schema())
		require.Empty(t, arrowtest.Diff(want, got), "%s %s %v of %s", o.Name(), op, args, w.rows.Schema())
	}
	check("dump", nil, w.rows)
	require.Empty(t, arrowtest.Diff(w.rows, w.readBack(t)), "our own reader, for %s", w.rows.Schema())

	rows := int(w.rows.NumRows())
	rng := newRNG(uint64(rows))
	scattered := map[int]bool{0: true, rows - 1: true}
	for range 20 {
		scattered[rng.IntN(rows)] = true
	}
	offsets := slices.Sorted(maps.Keys(scattered))
	check("take", map[string]any{"rows": offsets}, pick(w.rows, offsets))

	offsets = nil
	for i := rng.IntN(rows); i < rows && len(offsets) < 300; i++ {
		offsets = append(offsets, i)
	}
	check("dump", map[string]any{"offset": offsets[0], "limit": len(offsets)}, pick(w.rows, offsets))
}

func (w written) readBack(t *testing.T) arrow.Table {
	file, err := fileread.Open(bytes.NewReader(w.file), int64(len(w.file)), "0.lance")
	require.NoError(t, err)
	reader, err := file.Read(t.Context(), fileread.Request{Fields: file.Schema().Fields, Columns: file.ColumnOf()})
	require.NoError(t, err)
	defer reader.Release()
	return arrowtest.ReadAll(t, reader)
}

// requireReadByBoth adds pylance for the versions that it knows.
func (w written) requireReadByBoth(t *testing.T) {
	t.Helper()
	w.requireReadBy(t, oracle.LanceDB(t))
	if w.version < schema.V2_2 {
		w.requireReadBy(t, oracle.Pylance(t))
	}
}

func (w written) pages(t testing.TB, column int) []*filepb.ColumnMetadata_Page {
	entry := w.file[int(binary.LittleEndian.Uint64(w.file[len(w.file)-32:]))+16*column:]
	var metadata filepb.ColumnMetadata
	require.NoError(t, proto.Unmarshal(w.file[binary.LittleEndian.Uint64(entry):][:binary.LittleEndian.Uint64(entry[8:])], &metadata))
	return metadata.Pages
}

// encodings names the messages that describe the first column's first page, depth first.
func (w written) encodings(t testing.TB) string {
	var wrapped anypb.Any
	require.NoError(t, proto.Unmarshal(w.pages(t, 0)[0].Encoding.GetDirect().Encoding, &wrapped))
	var description proto.Message = &filepb.PageLayout{}
	if w.version == schema.V2_0 {
		description = &filepb.ArrayEncoding{}
	}
	require.NoError(t, proto.Unmarshal(wrapped.Value, description))
	return strings.Join(messageNames(description), " ")
}

func messageNames(m proto.Message) []string {
	var names []string
	message := m.ProtoReflect()
	fields := message.Descriptor().Fields()
	for i := range fields.Len() {
		if f := fields.Get(i); f.Message() != nil && !f.IsList() && message.Has(f) {
			names = append(append(names, string(f.Name())), messageNames(message.Get(f).Message().Interface())...)
		}
	}
	if compression, ok := m.(*filepb.BufferCompression); ok {
		names = append(names, strings.ToLower(strings.TrimPrefix(compression.Scheme.String(), "COMPRESSION_ALGORITHM_")))
	}
	return names
}
