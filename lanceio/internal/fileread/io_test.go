package fileread_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// meter counts reads, and fails the one with a given number.
type meter struct {
	data            []byte
	requests, bytes atomic.Int64
	failAt          int64
	delay           time.Duration
}

var errNetwork = errors.New("connection reset")

func (m *meter) ReadAt(p []byte, offset int64) (int, error) {
	time.Sleep(m.delay)
	m.bytes.Add(int64(len(p)))
	if m.requests.Add(1) == m.failAt {
		return 0, errors.Join(errNetwork, io.ErrUnexpectedEOF)
	}
	return bytes.NewReader(m.data).ReadAt(p, offset)
}

// openMetered opens a file, and counts only the reads that follow.
func openMetered(t testing.TB, data []byte) (*fileread.File, *meter) {
	m := &meter{data: data}
	file, err := fileread.Open(m, int64(len(data)), fileName)
	require.NoError(t, err)
	m.requests.Store(0)
	m.bytes.Store(0)
	return file, m
}

// largeBatch has four columns of 2 to 4 MB: numbers, lists, vectors and long binaries.
func largeBatch() arrow.RecordBatch {
	const rows = 8000
	rng := rand.New(rand.NewPCG(1, 2))
	random := func(t arrow.DataType, length int) arrow.Array {
		return arrowtest.RandomArray(rng, t, rows, arrowtest.Shape{Nulls: 0.05, MinLength: length, MaxLength: length, Inner: &arrowtest.Shape{}})
	}
	return batchOf(
		random(&arrow.FixedSizeBinaryType{ByteWidth: 250}, 0), random(arrow.ListOf(arrow.PrimitiveTypes.Int64), 40),
		random(arrow.FixedSizeListOf(100, arrow.PrimitiveTypes.Int32), 0), random(arrow.BinaryTypes.Binary, 90),
	)
}

func TestFetchesOnlyWhatIsNeeded(t *testing.T) {
	batch := largeBatch()
	eachVersion(t, func(t *testing.T, version schema.Version) {
		data := write(t, version, 0, batch)
		whole := int64(0)
		for column := range int(batch.NumCols()) {
			fetch := func(ranges ...fileread.Range) (requests, bytes int64) {
				file, m := openMetered(t, data)
				requireRead(t, file, fileread.Request{Fields: file.Schema().Fields[column : column+1], Columns: file.ColumnOf(), Ranges: ranges}, tableOf(batch))
				return m.requests.Load(), m.bytes.Load()
			}
			requests, size := fetch()
			require.LessOrEqual(t, requests, int64(6))
			require.Greater(t, size, int64(1<<20))
			whole += size

			requests, size = fetch(fileread.Range{Start: 1000, End: 1001}, fileread.Range{Start: 7000, End: 7002})
			require.LessOrEqual(t, requests, int64(8))
			require.Less(t, size, int64(80<<10))

			var near []fileread.Range
			for row := int64(3000); row < 3600; row += 3 {
				near = append(near, fileread.Range{Start: row, End: row + 1})
			}
			requests, size = fetch(near...)
			require.LessOrEqual(t, requests, int64(6), "nearby ranges are merged")
			require.Less(t, size, int64(400<<10))
		}
		require.LessOrEqual(t, whole, int64(len(data)), "no column reads another's bytes")
	})
}

func TestSmallColumnsShareRequests(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	columns := make([]arrow.Array, 300)
	for i := range columns {
		columns[i] = arrowtest.RandomArray(rng, arrow.PrimitiveTypes.Int64, 500, arrowtest.Shape{Nulls: 0.1})
	}
	file, m := openMetered(t, write(t, schema.Stable, 0, batchOf(columns...)))
	requireRead(t, file, everything(file), tableOf(batchOf(columns...)))
	require.LessOrEqual(t, m.requests.Load(), int64(2))
}

func TestReadAheadKeepsToItsBudget(t *testing.T) {
	batch := largeBatch()
	eachVersion(t, func(t *testing.T, version schema.Version) {
		data := write(t, version, 1<<20, batch)
		synctest.Test(t, func(t *testing.T) {
			file, m := openMetered(t, data)
			request := everything(file)
			request.ReadAheadBytes, request.BatchRows = 1<<20, 10
			reader, err := file.Read(t.Context(), request)
			require.NoError(t, err)
			defer reader.Release()
			require.True(t, reader.Next())
			synctest.Wait()
			require.Greater(t, m.bytes.Load(), request.ReadAheadBytes/2)
			require.Less(t, m.bytes.Load(), 2*request.ReadAheadBytes)
		})
	})
}

func TestPagesOfOneColumnShareRoundTrips(t *testing.T) {
	const pages = 16
	rng := rand.New(rand.NewPCG(1, 2))
	batches := make([]arrow.RecordBatch, pages)
	for i := range batches {
		batches[i] = batchOf(arrowtest.RandomArray(rng, &arrow.FixedSizeBinaryType{ByteWidth: 100}, 1000, arrowtest.Shape{}))
	}
	eachVersion(t, func(t *testing.T, version schema.Version) {
		data := write(t, version, 100_000, batches...)
		// The bubble's clock moves only while every goroutine waits, so it counts round trips.
		synctest.Test(t, func(t *testing.T) {
			file, m := openMetered(t, data)
			m.delay = time.Second
			start := time.Now()
			require.NoError(t, drain(t, file, everything(file)))
			require.GreaterOrEqual(t, m.requests.Load(), int64(pages))
			require.LessOrEqual(t, time.Since(start), (pages/2+2)*m.delay)
		})
	})
}

// peakAllocator records the most memory that was in use. Only the decoding goroutine allocates from it.
type peakAllocator struct {
	*memory.CheckedAllocator
	peak int
}

func (a *peakAllocator) Allocate(size int) []byte {
	a.peak = max(a.peak, a.CurrentAlloc()+size)
	return a.CheckedAllocator.Allocate(size)
}

// TestBatchesStayWithinTheirBytes covers rows that are far larger than those before them, or than their stored form.
func TestBatchesStayWithinTheirBytes(t *testing.T) {
	testenv.Slow(t)
	long := strings.Repeat("0123456789", 2000)
	columns := map[string]arrow.Array{
		"constant":   texts(1000, func(int) string { return long }),
		"dictionary": texts(1000, func(i int) string { return long[i%3:] }),
		"skewed":     texts(20_000, func(i int) string { return long[:i/19_000*(19_000+i%997)] }),
	}
	eachVersion(t, func(t *testing.T, version schema.Version) {
		for name, column := range columns {
			file := open(t, write(t, version, 64<<20, batchOf(column, column)))
			request := everything(file)
			request.BatchRows, request.BatchBytes = 1<<30, 1<<19
			requireRead(t, file, request, tableOf(batchOf(column, column)))

			mem := &peakAllocator{CheckedAllocator: memory.NewCheckedAllocator(memory.DefaultAllocator)}
			request.Allocator = mem
			require.NoError(t, drain(t, file, request))
			require.Less(t, int64(mem.peak), 10*request.BatchBytes, name)

			batches := arrowtest.Batches(readAll(t, file, request))
			require.Less(t, int64(len(batches)), 5+2*arrowx.Bytes(batchOf(column, column))/request.BatchBytes, name)
		}
	})
}

func TestEveryFailedReadIsReportedAndCanBeRetried(t *testing.T) {
	batch := largeBatch().NewSlice(0, 600)
	eachVersion(t, func(t *testing.T, version schema.Version) {
		data := write(t, version, 100_000, batch)
		for failAt := int64(1); ; failAt++ {
			m := &meter{data: data, failAt: failAt}
			mem := memory.NewCheckedAllocator(memory.DefaultAllocator)
			file, err := fileread.Open(m, int64(len(data)), fileName)
			if err == nil {
				request := everything(file)
				request.ReadAheadBytes, request.Allocator = 200_000, mem
				err = drain(t, file, request)
			}
			mem.AssertSize(t, 0)
			if m.requests.Load() < failAt {
				require.NoError(t, err)
				require.Greater(t, failAt, int64(10))
				return
			}
			require.ErrorIs(t, err, errNetwork)
			requireKind(t, err, "", "connection reset")
		}
	})
}

func TestCancellingStopsARead(t *testing.T) {
	file := open(t, write(t, schema.Stable, 0, largeBatch()))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	request := everything(file)
	request.BatchRows = 100
	reader, err := file.Read(ctx, request)
	require.NoError(t, err)
	defer reader.Release()
	require.True(t, reader.Next())
	cancel()
	require.False(t, reader.Next())
	require.ErrorIs(t, reader.Err(), context.Canceled)
	_, marked := failure.KindOf(reader.Err())
	require.False(t, marked)
}
