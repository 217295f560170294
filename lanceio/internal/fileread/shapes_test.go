package fileread_test

import (
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/stretchr/testify/assert"

	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
)

// TestUnusualOfficialColumns covers types and sizes that random schemas do not draw.
func TestUnusualOfficialColumns(t *testing.T) {
	type shape = arrowtest.Shape
	i32, text, boolean := arrow.PrimitiveTypes.Int32, arrow.BinaryTypes.String, arrow.FixedWidthTypes.Boolean
	record := func(types ...arrow.DataType) arrow.DataType {
		fields := make([]arrow.Field, len(types))
		for i, dataType := range types {
			fields[i] = arrow.Field{Name: string(rune('a' + i)), Type: dataType, Nullable: true}
		}
		return arrow.StructOf(fields...)
	}
	dictionary := func(values arrow.DataType) arrow.DataType {
		return &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int16, ValueType: values}
	}
	some, plain := shape{Nulls: 0.2}, &shape{}
	cases := []struct {
		name     string
		dataType arrow.DataType
		rows     int
		shape    shape
		metadata map[string]string
	}{
		{"list of dictionary", arrow.ListOf(dictionary(text)), 3000, some, nil},
		{"struct of dictionary", record(dictionary(text), i32), 3000, shape{Inner: &some}, nil},
		{"dictionary of one entry", dictionary(text), 300, shape{Distinct: 1}, nil},
		{"dictionary of nulls", dictionary(text), 300, shape{Nulls: 1}, nil},
		{"dictionary of booleans", dictionary(boolean), 300, some, nil},
		{"dictionary of doubles", dictionary(arrow.PrimitiveTypes.Float64), 300, some, nil},
		{"dictionary of long text", dictionary(text), 300, shape{Nulls: 0.2, MinLength: 100, MaxLength: 900}, nil},
		{"empty struct", record(), 50, shape{}, nil},
		{"struct of empty struct", record(record(), i32), 50, shape{}, nil},
		{"lists of null", arrow.ListOf(arrow.ListOf(arrow.Null)), 3000, some, nil},
		{"empty lists of null", arrow.ListOf(arrow.Null), 30, shape{MaxLength: -1}, nil},
		{"fixed list of structs", arrow.FixedSizeListOf(3, record(i32, text)), 3000, some, nil},
		{"fixed list of structs of lists", arrow.FixedSizeListOf(2, record(arrow.ListOf(i32), text)), 900, some, nil},
		{"struct of fixed list of structs", record(arrow.FixedSizeListOf(2, record(i32)), i32), 900, some, nil},
		{"long fixed list of booleans", arrow.FixedSizeListOf(4096, boolean), 40, shape{Nulls: 0.2, Inner: plain}, nil},
		{"long fixed list of booleans with nulls", arrow.FixedSizeListOf(4096, boolean), 40, some, nil},
		{"matrix", arrow.FixedSizeListOf(9, arrow.FixedSizeListOf(20, i32)), 60, shape{Nulls: 0.2, Inner: plain}, nil},
		{"matrix with nulls", arrow.FixedSizeListOf(9, arrow.FixedSizeListOf(20, i32)), 60, some, nil},
		{"matrix of nulls", arrow.FixedSizeListOf(9, arrow.FixedSizeListOf(20, i32)), 60, shape{Inner: &shape{Nulls: 0.3, Inner: &shape{Nulls: 1}}}, nil},
		{"fixed list of binaries", arrow.FixedSizeListOf(3, &arrow.FixedSizeBinaryType{ByteWidth: 2}), 900, some, nil},
		{"zipped booleans", boolean, 500, some, map[string]string{"lance-encoding:structural-encoding": "fullzip"}},
		{"wide packed struct", record(&arrow.FixedSizeBinaryType{ByteWidth: 300}, i32), 200, shape{}, map[string]string{"packed": "true"}},
		{"sparse lists", arrow.ListOf(text), 80_000, shape{Nulls: 0.9999, Inner: plain}, nil},
		{"long lists", arrow.ListOf(i32), 6, shape{Nulls: 0.2, MaxLength: 90_000}, nil},
		{"long runs", arrow.PrimitiveTypes.Int64, 200_000, shape{Run: 70_000}, nil},
		{"long text", text, 12, shape{Nulls: 0.1, MaxLength: 50_000}, nil},
		{"much text", text, 30_000, shape{Nulls: 0.1, MaxLength: 12}, nil},
		{"several pages", arrow.ListOf(&arrow.FixedSizeBinaryType{ByteWidth: 200}), 24_000, shape{Nulls: 0.1, MinLength: 4, MaxLength: 6}, nil},
	}
	// These writers refuse a case, or write what they cannot read. Every other pair must be compared.
	beforeListsOfStructs := []string{"lancedb 2.0", "lancedb 2.1", "pylance 2.1"}
	since21 := []string{"lancedb 2.1", "lancedb 2.2", "pylance 2.1"}
	unable := map[string][]string{
		"empty lists of null":             {"pylance 2.1"},
		"fixed list of structs":           beforeListsOfStructs,
		"fixed list of structs of lists":  beforeListsOfStructs,
		"struct of fixed list of structs": beforeListsOfStructs,
		"matrix":                          since21,
		"zipped booleans":                 {"pylance 2.1"},
		"wide packed struct":              since21,
	}
	for i, c := range cases {
		rng := rand.New(rand.NewPCG(uint64(i), 11))
		schema := arrow.NewSchema([]arrow.Field{{Name: "c0", Type: c.dataType, Nullable: true, Metadata: arrow.MetadataFrom(c.metadata)}}, nil)
		whole := array.NewRecordBatch(schema, []arrow.Array{arrowtest.RandomArray(rng, c.dataType, c.rows, c.shape)}, int64(c.rows))
		batches := []arrow.RecordBatch{whole}
		if half := int64(c.rows / 2); half > 10_000 {
			batches = []arrow.RecordBatch{whole.NewSlice(0, half), whole.NewSlice(half, whole.NumRows())}
		}
		for _, official := range []*oracle.Oracle{oracle.LanceDB(t), oracle.Pylance(t)} {
			for _, version := range versions {
				if official.Name() == "pylance" && version.String() != "2.1" {
					continue
				}
				writer := official.Name() + " " + version.String()
				t.Run(c.name+" "+writer, func(t *testing.T) {
					defer func() {
						if t.Skipped() {
							assert.Contains(t, unable[c.name], writer, "this case must not skip")
						}
					}()
					dataset := filepath.Join(t.TempDir(), "data.lance")
					if _, err := official.Call("create", dataset, batches, map[string]any{"file_version": version.String()}); err != nil {
						skipAtLimit(t, "not written", err)
					}
					requireOfficialFile(t, rng, dataset, tableOf(whole))
				})
			}
		}
	}
}

// TestWrappedLevelCounts has pylance put more levels in a chunk than its header can count.
func TestWrappedLevelCounts(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, rows := range []int{1 << 16, 100_000} {
		shape := arrowtest.Shape{Nulls: 0.9995, MinLength: 1, MaxLength: 1, Inner: &arrowtest.Shape{}}
		batch := batchOf(arrowtest.RandomArray(rng, arrow.ListOf(arrow.PrimitiveTypes.Int32), rows, shape))
		dataset := filepath.Join(t.TempDir(), "data.lance")
		oracle.Pylance(t).Do(t, "create", dataset, []arrow.RecordBatch{batch}, map[string]any{"file_version": "2.1"})
		requireReads(t, rng, onlyFile(t, dataset), tableOf(batch), 2)
	}
}
