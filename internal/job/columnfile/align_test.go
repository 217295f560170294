package columnfile

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/spool"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

var seeds = flag.Uint64("seeds", 30, "how many random fragments to align")

// randomOrigins has runs of all lengths: single rows, and some that pass a window.
func randomOrigins(rng *rand.Rand, longest int) (origins []origin) {
	for range 1 + rng.IntN(12) {
		length, mixed := 1+rng.IntN([]int{3, 40, longest}[rng.IntN(3)]), rng.IntN(3) == 0
		from := origin(rng.IntN(int(originCount)))
		for range length {
			if origins = append(origins, from); mixed {
				from = origin(rng.IntN(int(originCount)))
			}
		}
	}
	return origins
}

func rowsFrom(origins []origin, wanted ...origin) (rows []int32) {
	for row, from := range origins {
		if slices.Contains(wanted, from) {
			rows = append(rows, int32(row))
		}
	}
	return rows
}

// addressed cuts some rows of a fragment's values into batches that end with their addresses.
func addressed(t *testing.T, rng *rand.Rand, values arrow.RecordBatch, first uint64, rows []int32) (batches []arrow.RecordBatch) {
	for some := range slices.Chunk(rows, 1+rng.IntN([]int{20, 5000}[rng.IntN(2)])) {
		batches = append(batches, addressedBatch(t, values, first, some))
	}
	return batches
}

func withAddresses(schema *arrow.Schema) *arrow.Schema {
	return arrow.NewSchema(append(schema.Fields(), arrow.Field{Name: transform.RowIDColumn, Type: arrow.PrimitiveTypes.Uint64}), nil)
}

func addressedBatch(t *testing.T, values arrow.RecordBatch, first uint64, rows []int32) arrow.RecordBatch {
	taken, err := arrowx.TakeBatch(nil, values, rows)
	require.NoError(t, err)
	builder := array.NewUint64Builder(memory.DefaultAllocator)
	for _, row := range rows {
		builder.Append(first + uint64(row))
	}
	return array.NewRecordBatch(withAddresses(values.Schema()), append(slices.Clip(taken.Columns()), builder.NewArray()), taken.NumRows())
}

func numbered(schema *arrow.Schema, format string, rows int) arrow.RecordBatch {
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema)
	for _, field := range builder.Fields() {
		for row := range rows {
			field.(*array.StringBuilder).Append(fmt.Sprintf(format, row))
		}
	}
	return builder.NewRecordBatch()
}

func textAligner(t *testing.T, rows int, emit func(arrow.RecordBatch) error) *aligner {
	fields := []arrow.Field{{Name: "new", Type: arrow.BinaryTypes.String, Nullable: true}, {Name: "old", Type: arrow.BinaryTypes.String}}
	a := &aligner{schema: arrow.NewSchema(fields, nil), emit: emit, read: &ReadRows{}, next: 7 << 32, end: 7<<32 + uint64(rows)}
	for _, field := range fields {
		fill, err := fillValue(field.Type, "fill")
		require.NoError(t, err)
		a.columns = append(a.columns, newColumn(field, fill, field.Name == "old", "2.2"))
	}
	return a
}

func TestAlignerAgreesWithAModel(t *testing.T) {
	testenv.Slow(t)
	for seed := range 3 * *seeds {
		rng := rand.New(rand.NewPCG(seed, 0))
		origins := randomOrigins(rng, 2*windowRows)
		var got [2][]string
		a := textAligner(t, len(origins), func(batch arrow.RecordBatch) error {
			require.LessOrEqual(t, batch.NumRows(), int64(5000))
			for i, column := range batch.Columns() {
				for row := range column.Len() {
					got[i] = append(got[i], strings.Clone(column.ValueStr(row)))
				}
			}
			return nil
		})
		first := a.next
		for _, row := range rowsFrom(origins, computed, filled) {
			a.read.Add(first + uint64(row))
		}
		old := addressed(t, rng, numbered(a.schema, "old %d", len(origins)), first, rowsFrom(origins, computed, filled, unchanged))
		a.old.scan = func() (array.RecordReader, error) { return array.NewRecordReader(withAddresses(a.schema), old) }
		for _, batch := range addressed(t, rng, numbered(a.schema, "new %d", len(origins)), first, rowsFrom(origins, computed)) {
			require.NoError(t, a.write(array.NewRecordBatch(a.schema, batch.Columns()[:2], batch.NumRows()), Addresses(batch)))
		}
		require.NoError(t, a.finish())

		var want [2][]string
		for row, from := range origins {
			value := map[origin]string{computed: fmt.Sprint("new ", row), unchanged: fmt.Sprint("old ", row), filled: "fill"}[from]
			if want[1] = append(want[1], value); from != computed {
				value = "fill"
			}
			want[0] = append(want[0], value)
		}
		require.Equal(t, want, got, "seed %d", seed)
	}
}

func TestAlignerRefusesRowsThatAreNotItsNext(t *testing.T) {
	const first = 7 << 32
	for _, rows := range [][]uint64{{first + 5, first + 5}, {first + 6, first + 5}, {first + 1, first + 5}, {first + 5, first + 10}, {5, 6}} {
		a := textAligner(t, 10, func(arrow.RecordBatch) error { return nil })
		require.NoError(t, a.write(numbered(a.schema, "%d", 1), []uint64{first + 1}))
		kind, _ := failure.KindOf(a.write(numbered(a.schema, "%d", 2), rows))
		require.Equal(t, failure.Transform, kind)
	}
}

func TestUnusedValuesDoNotFillADictionary(t *testing.T) {
	labels := &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int8, ValueType: arrow.BinaryTypes.String}
	text := arrow.NewSchema([]arrow.Field{{Name: "label", Type: arrow.BinaryTypes.String}}, nil)
	schema := arrow.NewSchema([]arrow.Field{{Name: "label", Type: labels, Nullable: true}}, nil)
	rows := rowsFrom(append([]origin{padded}, slices.Repeat([]origin{computed}, 120)...), computed)
	batch := func(format string) arrow.RecordBatch {
		encoded, err := arrowx.Conform(nil, numbered(text, format, 121), schema)
		require.NoError(t, err)
		return addressedBatch(t, encoded, 0, rows)
	}
	var got []arrow.RecordBatch
	a := aligner{columns: []column{newColumn(schema.Field(0), arrowx.Nulls(nil, labels, 1), true, "2.2")}, schema: schema, read: &ReadRows{}, end: 121}
	a.old.scan = func() (array.RecordReader, error) {
		return array.NewRecordReader(withAddresses(schema), []arrow.RecordBatch{batch("old %d")})
	}
	a.emit = func(batch arrow.RecordBatch) error {
		batch.Retain()
		got = append(got, batch)
		return nil
	}
	values := batch("new %d")
	require.NoError(t, a.write(array.NewRecordBatch(schema, values.Columns()[:1], 120), Addresses(values)))
	require.Equal(t, "new 120", got[0].Column(0).ValueStr(120))
}

// TestReplacingRandomColumns takes columns of every type directly and through a parked part, to official Lance.
func TestReplacingRandomColumns(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { replaceRandomColumns(t, rand.New(rand.NewPCG(seed, 1)), fmt.Sprint("2.", seed%3)) })
	}
}

func replaceRandomColumns(t *testing.T, rng *rand.Rand, version string) {
	ctx, uri, db := t.Context(), filepath.Join(t.TempDir(), "data.lance"), oracle.LanceDB(t)
	origins := append(randomOrigins(rng, 300), computed)
	schema := arrowtest.RandomSchema(rng, version)
	// One batch holds the old values and then the new ones, so that together they fit each dictionary.
	rows := int64(len(origins))
	both := arrowtest.RandomBatch(rng, schema, 2*len(origins))
	all := addressed(t, rng, both.NewSlice(0, rows), 0, rowsFrom(origins, computed, filled, unchanged, padded))
	_, err := lanceio.Write(ctx, uri, arrowtest.Reader(t, all[0].Schema(), all...), lanceio.Create, lanceio.WriteParams{DataStorageVersion: version})
	require.NoError(t, err)
	if deleted := rowsFrom(origins, padded); deleted != nil {
		db.Do(t, "delete", uri, nil, map[string]any{"where": "__source_row_id IN (" + strings.ReplaceAll(strings.Trim(fmt.Sprint(deleted), "[]"), " ", ",") + ")"})
	}
	base, err := lanceio.Open(ctx, uri)
	require.NoError(t, err)

	write := pipeline.Write{URI: uri, Format: pipeline.FormatLance, Columns: arrowx.FieldNames(schema)}
	write.Mode = pipeline.Mode{Kind: pipeline.ModeAddColumns, AddColumns: &pipeline.AddColumns{Replace: true}}
	plan, err := lanceio.PlanWrite(ctx, uri, lanceio.AddColumns, schema, lanceio.WriteParams{ReplaceColumns: true})
	require.NoError(t, err)
	layout, err := NewLayout(write, plan, write.Columns)
	require.NoError(t, err)
	read := &ReadRows{}
	w, err := layout.NewWriter(ctx, kind.Attempt{Name: "whole"}, base, base.Fragments()[0], read)
	require.NoError(t, err)
	add := func(batch arrow.RecordBatch) error {
		read.AddMany(Addresses(batch))
		return w.Write(batch)
	}
	scratch, err := storage.Open(ctx, t.TempDir())
	require.NoError(t, err)
	part, isParked := spool.NewWriter(ctx, scratch, "part", storage.WriteOptions{}), rng.IntN(2) == 0
	for _, batch := range addressed(t, rng, both.NewSlice(rows, 2*rows), 0, rowsFrom(origins, computed)) {
		if isParked {
			require.NoError(t, part.Write(batch))
		} else {
			require.NoError(t, add(batch))
		}
	}
	parked, err := part.Commit()
	require.NoError(t, err)
	require.NoError(t, spool.Read(ctx, scratch, parked, add))
	var output flow.Output
	require.NoError(t, w.Finish(&output))
	_, err = plan.Commit(ctx, uuid.NewString(), output.Files, nil)
	require.NoError(t, err)

	live := rowsFrom(origins, computed, filled, unchanged)
	for i, row := range live {
		if origins[row] == computed {
			live[i] += int32(rows)
		}
	}
	want, err := arrowx.TakeBatch(nil, both, live)
	require.NoError(t, err)
	for i, field := range schema.Fields() {
		got, err := db.Read("dump", uri, map[string]any{"columns": []string{field.Name}})
		require.NoError(t, err)
		one := array.NewRecordBatch(arrow.NewSchema([]arrow.Field{field}, nil), want.Columns()[i:i+1], want.NumRows())
		arrowtest.RequireSame(t, arrowtest.Table(one.Schema(), one), got)
	}
}

func TestUploadIsSizedForMoreThanTheFirstRows(t *testing.T) {
	const rows, gibibyte = 1 << 20, 1 << 30
	w := Writer{
		layout:   &Layout{existing: []string{"mask"}},
		fragment: lanceio.Fragment{PhysicalRows: rows, Files: []lanceio.DataFile{{Size: 900 * gibibyte, Columns: []string{"video"}}}},
	}
	require.InDelta(t, 400*gibibyte, w.expectedBytes(100<<10), gibibyte, "computed rows of 100 KiB")
	w.PartBytes = 70 * gibibyte
	require.EqualValues(t, 140*gibibyte, w.expectedBytes(1), "parts of a known size")
	w.fragment.Files = append(w.fragment.Files, lanceio.DataFile{Size: 30 * gibibyte, Columns: []string{"mask"}})
	require.EqualValues(t, 200*gibibyte, w.expectedBytes(1), "values that are kept")
}
