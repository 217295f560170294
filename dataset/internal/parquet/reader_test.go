package parquet

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// meter counts reads, and fails the one whose number is failAt.
type meter struct {
	*bytes.Reader
	reads, bytes atomic.Int64
	failAt       int64
	err          error
}

func (m *meter) ReadAt(p []byte, offset int64) (int, error) {
	m.bytes.Add(int64(len(p)))
	if m.reads.Add(1) == m.failAt {
		return 0, m.err
	}
	return m.Reader.ReadAt(p, offset)
}

// metered opens a file, and counts from after its footer.
func metered(t *testing.T, data []byte) (*File, *meter) {
	m := &meter{Reader: bytes.NewReader(data)}
	f, err := Open(m, m.Size(), fileName)
	require.NoError(t, err)
	require.EqualValues(t, 1, m.reads.Swap(0))
	m.bytes.Store(0)
	return f, m
}

// peakAllocator notes the most memory that was in use at once.
type peakAllocator struct {
	memory.GoAllocator
	used, peak int
}

func newPeakAllocator(t *testing.T) *peakAllocator {
	a := &peakAllocator{}
	t.Cleanup(func() { require.Zero(t, a.used, "leaked") })
	return a
}

func (a *peakAllocator) Allocate(size int) []byte {
	a.used += size
	a.peak = max(a.peak, a.used)
	return a.GoAllocator.Allocate(size)
}

func (a *peakAllocator) Reallocate(size int, old []byte) []byte {
	block := a.Allocate(size)
	copy(block, old)
	a.Free(old)
	return block
}

func (a *peakAllocator) Free(block []byte) { a.used -= len(block) }

func batchSizes(t *testing.T, f *File, req Request) (rows []int64) {
	require.NoError(t, scan(t.Context(), f, req, func(batch arrow.RecordBatch) { rows = append(rows, batch.NumRows()) }))
	return rows
}

func firstBatch(t *testing.T, f *File, req Request) (first arrow.RecordBatch) {
	require.NoError(t, scan(t.Context(), f, req, func(batch arrow.RecordBatch) {
		if first == nil {
			first = batch
			first.Retain()
		}
	}))
	return first
}

func TestRequest(t *testing.T) {
	f, m := metered(t, special(t, "small_groups"))
	require.Len(t, f.RowGroups(), 200)
	require.Equal(t, []int64{100, 100}, batchSizes(t, f, Request{Columns: []string{}, RowGroups: []int{1, 5}}))
	require.Empty(t, batchSizes(t, f, Request{RowGroups: []int{}}))
	require.Zero(t, m.reads.Load(), "counting rows needs no pages")

	require.Equal(t, []int64{40, 40, 20}, batchSizes(t, f, Request{RowGroups: []int{3}, BatchRows: 40}))
	batch := firstBatch(t, f, Request{Columns: []string{"twice", "id"}, RowGroups: []int{7, 2}, BatchRows: 2})
	require.Equal(t, "[1400 1402]", batch.Column(0).String())
	require.Equal(t, "[700 701]", batch.Column(1).String())

	requireRefused(t, scan(t.Context(), f, Request{Columns: []string{"nope"}}, nil), failure.Invalid, `"nope"`)
	requireRefused(t, scan(t.Context(), f, Request{RowGroups: []int{200}}, nil), failure.Invalid, "row group 200")
	requireRefused(t, openAndScan(t.Context(), special(t, "twins"), Request{}, nil), failure.BadInput, `2 columns are named "a"`)
	require.Empty(t, batchSizes(t, open(t, special(t, "empty")), Request{}))
}

func TestRemoteReadsAreFewAndLarge(t *testing.T) {
	for name, most := range map[string]int64{"small_groups": 1, "pages": 1, "media": 6} {
		f, m := metered(t, special(t, name))
		batchSizes(t, f, Request{})
		require.LessOrEqual(t, m.reads.Load(), most, name)
		require.LessOrEqual(t, m.bytes.Load(), m.Size(), name)
	}
	f, m := metered(t, special(t, "media"))
	batchSizes(t, f, Request{Columns: []string{"id"}})
	require.Less(t, m.bytes.Load(), int64(10_000))
}

func TestMemoryIsFlatInARowGroup(t *testing.T) {
	f := open(t, special(t, "media"))
	require.Greater(t, f.RowGroups()[0].Bytes, int64(40e6))
	for local, most := range map[bool]int{true: 8 << 20, false: 8<<20 + 2*maxRequestBytes} {
		mem := newPeakAllocator(t)
		batchSizes(t, f, Request{BatchBytes: 1 << 20, Local: local, Allocator: mem})
		require.Less(t, mem.peak, most)
	}
	mem := newPeakAllocator(t)
	batchSizes(t, f, Request{BatchBytes: 1 << 20, ReadAheadBytes: 1 << 20, Allocator: mem})
	require.Less(t, mem.peak, 8<<20)
}

func TestBatchesKeepToTheirBytes(t *testing.T) {
	// The dictionary hides how large the rows are, and they change abruptly.
	f, rows := open(t, special(t, "skewed")), int64(0)
	require.NoError(t, scan(t.Context(), f, Request{BatchBytes: 1 << 20}, func(batch arrow.RecordBatch) {
		require.LessOrEqual(t, arrowx.Bytes(batch), int64(1<<20+64))
		rows += batch.NumRows()
	}))
	require.Equal(t, f.NumRows(), rows)
	require.Less(t, len(batchSizes(t, f, Request{BatchBytes: 1 << 20})), 40)
}

func TestHugePagesAndColumns(t *testing.T) {
	if testing.Short() {
		t.Skip("reads over 2 GiB")
	}
	files := load(t, generate(t, "huge"))
	require.Len(t, firstBatch(t, open(t, files["page"]), Request{}).Column(0).(*array.Binary).Value(0), 270<<20)

	total := 0
	require.NoError(t, scan(t.Context(), open(t, files["strings"]), Request{BatchRows: 1 << 20, Allocator: arrowx.Pool},
		func(batch arrow.RecordBatch) { total += len(batch.Column(0).(*array.String).ValueBytes()) }))
	require.Equal(t, 2100<<20, total)
}

func TestFilterSkipsPages(t *testing.T) {
	f, m := metered(t, special(t, "pages"))
	keep := make([]bool, f.NumRows())
	keep[12345] = true
	batch := firstBatch(t, f, Request{Columns: []string{"text"}, Local: true, Filter: &Filter{Eval: byPosition(keep)}})
	require.Equal(t, `["row 12345"]`, batch.Column(0).String())
	require.Less(t, m.bytes.Load(), f.footer.RowGroups[0].Chunks[1].Bytes/3)

	m.reads.Store(0)
	require.Empty(t, batchSizes(t, f, Request{Filter: &Filter{Eval: byPosition(make([]bool, f.NumRows()))}}))
	require.Zero(t, m.reads.Load())
}

func requirePassing(t *testing.T, err, cause error) {
	t.Helper()
	require.ErrorIs(t, err, cause)
	require.NotErrorIs(t, err, io.EOF)
	require.ErrorContains(t, err, fileName)
	_, marked := failure.KindOf(err)
	require.False(t, marked, err)
}

func TestEveryFailedReadCanBeRetried(t *testing.T) {
	reset := errors.New("connection reset")
	for _, name := range []string{"mixed", "pages"} {
		for _, local := range []bool{true, false} {
			for injected, seen := range map[error]error{reset: reset, io.EOF: io.ErrUnexpectedEOF} {
				for failAt := int64(1); ; failAt++ {
					m := &meter{Reader: bytes.NewReader(special(t, name)), failAt: failAt, err: injected}
					f, err := Open(m, m.Size(), fileName)
					if err == nil {
						err = scan(t.Context(), f, Request{Local: local, Allocator: newPeakAllocator(t)}, nil)
					}
					if m.reads.Load() < failAt {
						require.NoError(t, err)
						break
					}
					requirePassing(t, err, seen)
				}
			}
		}
	}
}

func TestStoppingEarly(t *testing.T) {
	f := open(t, special(t, "media"))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	requirePassing(t, scan(ctx, f, Request{Allocator: newPeakAllocator(t)}, func(arrow.RecordBatch) { cancel() }), context.Canceled)

	broken := errors.New("the filter broke")
	filter := &Filter{Columns: []string{"id"}, Eval: func(arrow.RecordBatch) (*array.Boolean, error) { return nil, broken }}
	requirePassing(t, scan(t.Context(), f, Request{Filter: filter, Allocator: newPeakAllocator(t)}, nil), broken)

	batches, err := f.Read(t.Context(), Request{Columns: []string{"blob"}, Allocator: newPeakAllocator(t)})
	require.NoError(t, err)
	require.True(t, batches.Next())
	batches.Release()
}

func TestInt96(t *testing.T) {
	in := func(unit arrow.TimeUnit) *arrow.Schema {
		return arrow.NewSchema([]arrow.Field{{Name: "t", Type: &arrow.TimestampType{Unit: unit}}}, nil)
	}
	f := open(t, special(t, "int96"))
	requireRefused(t, scan(t.Context(), f, Request{}, nil), failure.BadInput, `column "t": the INT96 timestamp 9999-12-31`)
	requireRefused(t, scan(t.Context(), f.WithDeclared(in(arrow.Millisecond)), Request{}, nil), failure.BadInput, "too precise")
	micros := firstBatch(t, f.WithDeclared(in(arrow.Microsecond)), Request{}).Column(0).(*array.Timestamp)
	require.EqualValues(t, time.Date(9999, 12, 31, 23, 59, 59, 999999000, time.UTC).UnixMicro(), micros.Value(0))
	require.EqualValues(t, time.Time{}.UnixMicro(), micros.Value(1))
	require.True(t, micros.IsNull(2))

	edges := firstBatch(t, open(t, special(t, "int96_edges")), Request{}).Column(0).(*array.Timestamp)
	require.Equal(t, []arrow.Timestamp{math.MinInt64 + 1, -1, 0, math.MaxInt64}, edges.Values())
}

func TestAnnotations(t *testing.T) {
	f := open(t, special(t, "annotated"))
	var described []string
	for _, field := range f.Schema().Fields() {
		extension, _ := field.Metadata.GetValue("ARROW:extension:name")
		described = append(described, arrowx.FormatType(field.Type)+" "+extension)
	}
	require.Equal(t, []string{
		"string ", "fixed_size_list<float32, 4> arrow.fixed_shape_tensor", "decimal128(4, 1) ", "fixed_size_binary[16] arrow.uuid",
	}, described[1:])
	sizes := firstBatch(t, f, Request{}).Column(0).(*array.Dictionary)
	require.True(t, sizes.DataType().(*arrow.DictionaryType).Ordered)
	require.Equal(t, `["small" "medium" "large"]`, sizes.Dictionary().String())

	schema := open(t, special(t, "metadata")).Schema()
	require.Equal(t, map[string]string{"owner": "me"}, schema.Metadata().ToMap())
	require.Equal(t, map[string]string{"lance-encoding:compression": "zstd"}, schema.Field(0).Metadata.ToMap())
}
