package fileread_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
)

func TestMain(m *testing.M) {
	fault.Unguarded = true
	os.Exit(m.Run())
}

const fileName = "some.lance"

func open(t testing.TB, data []byte) *fileread.File {
	t.Helper()
	file, err := fileread.Open(bytes.NewReader(data), int64(len(data)), fileName)
	require.NoError(t, err)
	return file
}

// onlyFile returns the bytes of a dataset's data file, or nil if it does not have exactly one.
func onlyFile(t testing.TB, dataset string) []byte {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dataset, "data", "*.lance"))
	require.NoError(t, err)
	if len(paths) != 1 {
		return nil
	}
	data, err := os.ReadFile(paths[0])
	require.NoError(t, err)
	return data
}

func everything(file *fileread.File) fileread.Request {
	return fileread.Request{Fields: file.Schema().Fields, Columns: file.ColumnOf()}
}

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

// randomRequest draws a projection, ranges and limits.
func randomRequest(rng *rand.Rand, file *fileread.File) fileread.Request {
	request := everything(file)
	request.Fields = slices.Clone(request.Fields)
	rng.Shuffle(len(request.Fields), func(i, j int) { request.Fields[i], request.Fields[j] = request.Fields[j], request.Fields[i] })
	request.Fields = request.Fields[:1+rng.IntN(len(request.Fields))]
	rows := file.Rows()
	if rng.IntN(4) > 0 {
		request.Ranges = []fileread.Range{}
		gap, length := 1+rows/pick[int64](rng, 2, 8, 40), pick(rng, 2, 1+rows/20, 1+rows/2)
		for at := rng.Int64N(gap); at < rows; at += rng.Int64N(gap + 1) {
			end := min(at+rng.Int64N(length+1), rows)
			request.Ranges, at = append(request.Ranges, fileread.Range{Start: at, End: end}), end
		}
	}
	request.BatchRows = pick(rng, 0, 1+int(rows/50), 1+int(rows/3), 1024)
	request.BatchBytes = pick[int64](rng, 0, 0, 1+rows, 30*rows)
	request.ReadAheadBytes = pick[int64](rng, 0, 1, 200_000)
	return request
}

// dirtyAllocator overwrites what is freed, so that a use after release shows in the values.
type dirtyAllocator struct{ memory.Allocator }

func (a dirtyAllocator) Free(b []byte) {
	for i := range b {
		b[i] = 0xA5
	}
	a.Allocator.Free(b)
}

// requireRead checks that a request returns its part of want, in valid batches within its limits, and leaks nothing.
func requireRead(t testing.TB, file *fileread.File, request fileread.Request, want arrow.Table) {
	t.Helper()
	mem := memory.NewCheckedAllocator(dirtyAllocator{memory.DefaultAllocator})
	request.Allocator = mem
	reader, err := file.Read(t.Context(), request)
	require.NoError(t, err)
	var batches []arrow.RecordBatch
	for reader.Next() {
		batch := reader.RecordBatch()
		require.Positive(t, batch.NumRows())
		require.NoError(t, array.ValidateRecordFull(batch))
		if request.BatchRows > 0 {
			require.LessOrEqual(t, batch.NumRows(), int64(request.BatchRows))
		}
		if request.BatchBytes > 0 && batch.NumRows() > 1 && !hasDictionary(batch.Schema().Fields()) {
			require.LessOrEqual(t, arrowx.Bytes(batch), request.BatchBytes)
		}
		batch.Retain()
		batches = append(batches, batch)
	}
	require.NoError(t, reader.Err())
	reader.Release()
	got := arrowtest.Table(reader.Schema(), batches...)
	diff := arrowtest.Diff(selected(want, request), got)
	require.Empty(t, diff, "ranges %v, %d rows, %d bytes", request.Ranges, request.BatchRows, request.BatchBytes)
	got.Release()
	for _, batch := range batches {
		batch.Release()
	}
	mem.AssertSize(t, 0)
}

func hasDictionary(fields []arrow.Field) bool {
	return slices.ContainsFunc(fields, func(f arrow.Field) bool {
		nested, ok := f.Type.(arrow.NestedType)
		return f.Type.ID() == arrow.DICTIONARY || ok && hasDictionary(nested.Fields())
	})
}

// selected applies a request's top-level projection and its ranges to a table.
func selected(table arrow.Table, request fileread.Request) arrow.Table {
	ranges := request.Ranges
	if ranges == nil {
		ranges = []fileread.Range{{End: table.NumRows()}}
	}
	var fields []arrow.Field
	var columns [][]arrow.Array
	for _, field := range request.Fields {
		column := table.Column(table.Schema().FieldIndices(field.Name)[0])
		var chunks []arrow.Array
		for _, rows := range ranges {
			chunks = append(chunks, array.NewChunkedSlice(column.Data(), rows.Start, rows.End).Chunks()...)
		}
		fields, columns = append(fields, column.Field()), append(columns, chunks)
	}
	return array.NewTableFromSlice(arrow.NewSchema(fields, nil), columns)
}

// requireReads reads a file whole, and then in several random ways.
func requireReads(t testing.TB, rng *rand.Rand, data []byte, want arrow.Table, times int) {
	t.Helper()
	file := open(t, data)
	require.Equal(t, want.NumRows(), file.Rows())
	requireRead(t, file, everything(file), want)
	for range times {
		requireRead(t, file, randomRequest(rng, file), want)
	}
}

func readAll(t testing.TB, file *fileread.File, request fileread.Request) arrow.Table {
	t.Helper()
	reader, err := file.Read(t.Context(), request)
	require.NoError(t, err)
	defer reader.Release()
	return arrowtest.ReadAll(t, reader)
}
