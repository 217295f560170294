package parquet

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
)

var (
	firstSeed = flag.Int("first-seed", 0, "of the random files")
	seeds     = flag.Int("seeds", 150, "how many random files to try")
)

func TestPublicFiles(t *testing.T) {
	source := testenv.Shared(t, "parquet-testing")
	expected := generate(t, "public", source)
	refused := map[string]string{
		"incorrect_map_schema": "the keys of a map must be required", // pyarrow refuses it too
		"int96_from_spark":     "9999-12-31 is out of the range",     // pyarrow wraps it around to 1816
	}
	for name, data := range load(t, source) {
		t.Run(name, func(t *testing.T) {
			if reason, ok := refused[name]; ok {
				requireRefused(t, openAndScan(t.Context(), data, Request{}, nil), failure.BadInput, reason)
				return
			}
			requireReadsAs(t, data, filepath.Join(expected, name+".arrow"))
		})
	}
}

func TestEveryType(t *testing.T) { requireSuite(t, generate(t, "types")) }

func TestVectors(t *testing.T) {
	dir := generate(t, "vectors")
	requireSuite(t, dir)
	for _, name := range []string{"v1", "v2", "flat"} {
		borrowed := 0
		require.NoError(t, scan(t.Context(), open(t, readFile(t, filepath.Join(dir, name+".parquet"))), Request{}, func(batch arrow.RecordBatch) {
			data := batch.Column(0).Data()
			if len(data.Children()) > 0 {
				data = data.Children()[0]
			}
			if data.Buffers()[1].Parent() != nil {
				borrowed++
			}
		}))
		require.Positive(t, borrowed, name)
	}
}

func TestRandomFiles(t *testing.T) {
	requireSuite(t, generate(t, "random", strconv.Itoa(*firstSeed), strconv.Itoa(*seeds)))
}

func requireSuite(t *testing.T, dir string) {
	for name, data := range load(t, dir) {
		t.Run(name, func(t *testing.T) { requireReadsAs(t, data, filepath.Join(dir, name+".arrow")) })
	}
}

// requireReadsAs reads a file in several ways, none of which may change its rows.
func requireReadsAs(t *testing.T, data []byte, expectedPath string) {
	require.FileExists(t, expectedPath)
	want, f := arrowtest.ReadIPC(t, expectedPath), open(t, data)
	require.Equal(t, describeFields(want.Schema().Fields()), describeFields(f.Schema().Fields()))
	require.Equal(t, describeMetadata(want.Schema().Metadata()), describeMetadata(f.Schema().Metadata()))
	require.Equal(t, want.NumRows(), f.NumRows())

	rng := rand.New(rand.NewPCG(uint64(len(data)), 1))
	checked := newPeakAllocator(t)
	small := 1 + int(f.NumRows())/(2+rng.IntN(20))
	requireRows(t, want, f, Request{Allocator: arrowx.Pool})
	requireRows(t, want, f, Request{Allocator: checked, Local: true, BatchRows: small})
	requireRows(t, want, f, Request{Allocator: checked, ReadAheadBytes: 1, BatchBytes: int64(1 + len(data)/(1+rng.IntN(10)))})

	for _, meanRun := range []int{2, 1 + int(f.NumRows())/5} {
		keep, on := make([]bool, f.NumRows()), rng.IntN(2) == 0
		for i := range keep {
			keep[i], on = on, on != (rng.IntN(meanRun) == 0)
		}
		columns := slices.DeleteFunc(arrowx.FieldNames(f.Schema()), func(string) bool { return rng.IntN(4) > 0 })
		requireRows(t, filtered(t, want, keep), f, Request{
			Allocator: checked, Local: rng.IntN(2) == 0, BatchRows: small * (1 + rng.IntN(5)),
			BatchBytes: int64(rng.IntN(2) * len(data) / 4), Filter: &Filter{Columns: columns, Eval: byPosition(keep)},
		})
	}
}

func requireRows(t *testing.T, want arrow.Table, f *File, req Request) {
	t.Helper()
	var batches []arrow.RecordBatch
	require.NoError(t, scan(t.Context(), f, req, func(batch arrow.RecordBatch) {
		require.Positive(t, batch.NumRows())
		if req.BatchRows > 0 {
			require.LessOrEqual(t, batch.NumRows(), int64(req.BatchRows))
		}
		require.NoError(t, array.ValidateRecordFull(batch))
		batch.Retain()
		batches = append(batches, batch)
	}))
	got := arrowtest.Table(f.Schema(), batches...)
	defer got.Release()
	for _, batch := range batches {
		batch.Release()
	}
	require.Empty(t, arrowtest.Diff(want, got), "%+v", req)
}

// byPosition is a filter that goes by the number of each row.
func byPosition(keep []bool) func(arrow.RecordBatch) (*array.Boolean, error) {
	return func(batch arrow.RecordBatch) (*array.Boolean, error) {
		mask := array.NewBooleanBuilder(memory.DefaultAllocator)
		defer mask.Release()
		for i, kept := range keep[:batch.NumRows()] {
			if mask.Append(kept || i%2 == 0); !kept && i%2 == 0 {
				mask.SetNull(i)
			}
		}
		keep = keep[batch.NumRows():]
		return mask.NewBooleanArray(), nil
	}
}

func filtered(t *testing.T, table arrow.Table, keep []bool) arrow.Table {
	var batches []arrow.RecordBatch
	eval := byPosition(keep)
	for _, batch := range arrowtest.Batches(table) {
		mask, _ := eval(batch)
		kept, err := arrowx.FilterBatch(nil, batch, mask)
		require.NoError(t, err)
		batches = append(batches, kept)
	}
	return arrowtest.Table(table.Schema(), batches...)
}

// describeFields spells what arrowtest.Diff leaves out: nullability, metadata and the names of list items.
func describeFields(fields []arrow.Field) string {
	var text strings.Builder
	for _, field := range fields {
		if extension, ok := field.Type.(arrow.ExtensionType); ok {
			field.Type, field.Metadata = extension.StorageType(), arrow.MetadataFrom(map[string]string{
				"ARROW:extension:name": extension.ExtensionName(), "ARROW:extension:metadata": extension.Serialize(),
			})
		}
		fmt.Fprintf(&text, "%s %t %s ", field.Name, field.Nullable, describeMetadata(field.Metadata))
		switch t := field.Type.(type) {
		case *arrow.MapType:
			value := t.ItemField()
			value.Name = ""
			fmt.Fprintf(&text, "map<%s>; ", describeFields([]arrow.Field{value}))
		case arrow.NestedType:
			fmt.Fprintf(&text, "%s<%s>; ", t.Name(), describeFields(t.Fields()))
		default:
			fmt.Fprintf(&text, "%s; ", t)
		}
	}
	return text.String()
}

func describeMetadata(metadata arrow.Metadata) string {
	pairs := metadata.ToMap()
	delete(pairs, "PARQUET:field_id")
	return fmt.Sprint(pairs)
}
