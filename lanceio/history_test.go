package lanceio_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
)

var seeds = flag.Int("seeds", 12, "how many random cases each property test runs")

// history applies random operations, ours and official ones, to one dataset.
type history struct {
	t       *testing.T
	rng     *rand.Rand
	uri     string
	version string
	nextID  int64
	names   int
}

func TestRandomHistories(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			h := &history{t: t, rng: rand.New(rand.NewPCG(uint64(seed), 3)), uri: newURI(t), version: fileVersions[seed%3]}
			stable, v2Names := seed/3%2 == 1, h.rng.IntN(2) == 0
			first := h.rows(arrow.NewSchema(append(columns("id: int64, score: int64").Fields(), h.newColumn(), h.newColumn()), nil))
			if h.rng.IntN(2) == 0 {
				write(t, h.uri, lanceio.Create, params{DataStorageVersion: h.version, EnableStableRowIDs: stable, EnableV2ManifestPaths: &v2Names}, first)
			} else {
				oracle.LanceDB(t).Do(t, "create", h.uri, one(first), args{"file_version": h.version, "stable_row_ids": stable, "v2_manifest_names": v2Names})
			}
			for range 14 {
				h.step()
			}
			for _, version := range versionNumbers(t, h.uri) {
				want, err := oracle.LanceDB(t).Read("dump", h.uri, args{"version": version, "row_ids": true})
				require.NoError(t, err)
				d := open(t, h.uri, lanceio.AtVersion(version))
				require.Equal(t, want.NumRows(), d.NumRows())
				require.Empty(t, arrowtest.Diff(want, scan(t, d, lanceio.ScanOptions{RowID: true, BatchRows: 1 + h.rng.IntN(400)})), "version %d", version)
			}
		})
	}
}

// newColumn returns a nullable column of a type that official Lance can update and compact.
func (h *history) newColumn() arrow.Field {
	types := []string{"string", "int32", "list<string>", "fixed_size_list<int16, 3>", "timestamp[us]", "list<list<int8>>", "bool", "large_binary"}
	if h.version != "2.0" {
		types = append(types, "struct<a: int32, b: struct<c: string, d: list<int64>>>", "list<struct<a: int32, b: string>>")
	}
	h.names++
	return columns(fmt.Sprintf("c%d: %s", h.names, types[h.rng.IntN(len(types))])).Field(0)
}

// rows returns random rows that continue the ids.
func (h *history) rows(schema *arrow.Schema) arrow.RecordBatch {
	n := 1 + h.rng.Int64N(300)
	h.nextID += n
	random := arrowtest.ShapedBatch(h.rng, schema, int(n), arrowtest.Shape{Nulls: 0.2, Bits: 6})
	return array.NewRecordBatch(schema, append([]arrow.Array{people(h.nextID-n, h.nextID).Column(0)}, random.Columns()[1:]...), n)
}

func (h *history) step() {
	t, d := h.t, open(h.t, h.uri)
	official := func(op string, data []arrow.RecordBatch, arguments args) {
		t.Log(op, arguments)
		oracle.LanceDB(t).Do(t, op, h.uri, data, arguments)
	}
	some := fmt.Sprintf("id %% %d = 1", 2+h.rng.IntN(40))
	extras := arrowx.FieldNames(d.Schema())[2:]
	switch choice := h.rng.IntN(13); {
	case choice == 0:
		official("append", one(h.rows(d.Schema())), nil)
	case choice <= 2:
		t.Log("our append")
		before := scanAll(t, h.uri)
		rows := h.rows(d.Schema())
		write(t, h.uri, lanceio.Append, params{MaxRowsPerFile: 120}, rows)
		requireRows(t, h.uri, append(arrowtest.Batches(before), rows)...)
	case choice == 3:
		official("delete", nil, args{"where": some})
	case choice == 4:
		start := 1 + h.rng.Int64N(h.nextID)
		official("delete", nil, args{"where": fmt.Sprintf("id >= %d AND id < %d", start, start+200)})
	case choice == 5:
		official("update", nil, args{"where": some, "values": args{"score": "id + 1"}})
	case choice == 6:
		official("compact", nil, nil)
	case choice == 7:
		h.names++
		official("add_column", nil, args{"name": fmt.Sprint("c", h.names), "sql": "nullif(id * 3, 9)"})
	case choice == 8 && len(extras) > 0:
		official("drop_column", nil, args{"name": extras[h.rng.IntN(len(extras))]})
	case choice == 9 && len(extras) > 0:
		h.names++
		official("rename_column", nil, args{"name": extras[h.rng.IntN(len(extras))], "to": fmt.Sprint("c", h.names)})
	case choice == 10:
		official("restore", nil, args{"version": 1 + h.rng.Uint64N(d.Version())})
	default:
		added := []arrow.Field{h.newColumn()}
		if len(extras) > 0 && h.rng.IntN(2) == 0 {
			added = append(added[h.rng.IntN(2):], d.Schema().Field(2+h.rng.IntN(len(extras))))
		}
		t.Log("our add-columns", added)
		rows := arrowtest.ShapedBatch(h.rng, arrow.NewSchema(added, nil), int(d.NumRows()), arrowtest.Shape{Nulls: 0.2})
		ids := numbers(scanAll(t, h.uri), "id")
		write(t, h.uri, lanceio.AddColumns, params{ReplaceColumns: true}, rows.NewSlice(0, rows.NumRows()/3), rows.NewSlice(rows.NumRows()/3, rows.NumRows()))
		got := oracle.LanceDB(t).Dump(t, h.uri, 0)
		arrowtest.RequireSame(t, tableOf(rows), project(got, arrowx.FieldNames(rows.Schema())...))
		require.True(t, slices.Equal(ids, numbers(got, "id")))
	}
}

func TestRandomSchemasBothWays(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			rng, version, uri := rand.New(rand.NewPCG(uint64(seed), 4)), fileVersions[seed%3], newURI(t)
			schema := arrowtest.RandomSchema(rng, version)
			batch := func() arrow.RecordBatch {
				return arrowtest.ShapedBatch(rng, schema, 1+rng.IntN(200), arrowtest.Shape{Nulls: 0.2, Finite: true})
			}
			batches := []arrow.RecordBatch{batch(), batch(), batch()}
			if seed%2 == 0 {
				write(t, uri, lanceio.Create, params{DataStorageVersion: version}, batches[0])
			} else {
				oracle.LanceDB(t).Do(t, "create", uri, batches[:1], args{"file_version": version})
			}
			write(t, uri, lanceio.Append, params{MaxRowsPerFile: 70}, batches[1])
			oracle.LanceDB(t).Do(t, "append", uri, batches[2:], nil)
			requireRows(t, uri, batches...)
		})
	}
}
