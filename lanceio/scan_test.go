package lanceio_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

func TestScanOptionsAgreeWithAModel(t *testing.T) {
	const perFragment, fragments = 3000, 4
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{MaxRowsPerFile: perFragment}, people(0, perFragment*fragments))
	isDeleted := func(id int64) bool {
		return id < 700 || id%7 == 3 && id < 5000 || id >= 6000 && id < 8999 || id == 11999
	}
	lancedb := oracle.LanceDB(t)
	lancedb.Do(t, "delete", uri, nil, args{"where": "id < 700 OR id % 7 = 3 AND id < 5000 OR id >= 6000 AND id < 8999 OR id = 11999"})
	lancedb.Do(t, "add_column", uri, nil, args{"name": "twice", "sql": "id * 2"})
	lancedb.Do(t, "add_null_columns", uri, one(fromJSON(columns("empty: int64"), "[]")), nil)
	d := open(t, uri)

	rng := rand.New(rand.NewPCG(1, 2))
	for range 150 {
		mem := memory.NewCheckedAllocator(memory.DefaultAllocator)
		options := lanceio.ScanOptions{
			Columns: []string{"twice", "empty", "name", "id"}[rng.IntN(2)*4:], RowAddress: true, RowID: rng.IntN(2) == 0,
			BatchRows: rng.IntN(2) * (20 + rng.IntN(999)), BatchBytes: rng.Int64N(2) * 4000, ReadAheadBytes: rng.Int64N(2), Allocator: mem,
			Offset: rng.Int64N(2) * rng.Int64N(5000), Limit: rng.Int64N(2) * rng.Int64N(5000),
		}
		var ids []int64
		switch rng.IntN(3) {
		case 0:
			ids = span(0, perFragment*fragments)
		case 1:
			options.Fragments = []uint64{}
			for _, f := range rng.Perm(fragments)[rng.IntN(fragments+1):] {
				options.Fragments = append(options.Fragments, uint64(f))
				ids = append(ids, span(int64(f)*perFragment, int64(f+1)*perFragment)...)
			}
		default:
			for range 1 + rng.IntN(5) {
				f, start := rng.Int64N(fragments), rng.Int64N(perFragment)
				end := start + rng.Int64N(perFragment-start+1)
				options.Ranges = append(options.Ranges, lanceio.RowRange{Fragment: uint64(f), Start: start, End: end})
				ids = append(ids, span(f*perFragment+start, f*perFragment+end)...)
			}
		}
		ids = slices.DeleteFunc(ids, isDeleted)
		ids = ids[min(int(options.Offset), len(ids)):]
		if options.Limit > 0 {
			ids = ids[:min(int(options.Limit), len(ids))]
		}

		got := scan(t, d, options)
		each := func(f func(id int64) int64) []int64 {
			values := []int64{}
			for _, id := range ids {
				values = append(values, f(id))
			}
			return values
		}
		addresses := each(func(id int64) int64 { return id/perFragment<<32 | id%perFragment })
		require.Equal(t, addresses, numbers(got, lanceio.RowAddressColumn), "%+v", options)
		if options.RowID {
			require.Equal(t, addresses, numbers(got, lanceio.RowIDColumn))
		}
		if len(options.Columns) > 0 {
			require.Equal(t, each(func(id int64) int64 { return id }), numbers(got, "id"))
			require.Equal(t, each(func(id int64) int64 { return id * 2 }), numbers(got, "twice"))
			require.Equal(t, each(func(int64) int64 { return -1 }), numbers(got, "empty"))
		}
		for _, chunk := range got.Column(0).Data().Chunks() {
			require.True(t, chunk.Len() > 0 && (options.BatchRows == 0 || chunk.Len() <= options.BatchRows))
		}
		got.Release()
		mem.AssertSize(t, 0)
	}
}

func TestScanReadsOnlyWhatItNeeds(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{MaxRowsPerFile: 10}, people(0, 50))
	write(t, uri, lanceio.AddColumns, params{}, doubled(span(0, 50)))
	var mu sync.Mutex
	var opened []string
	d, err := lanceio.Open(hookedStore{open: func(key string) error {
		mu.Lock()
		defer mu.Unlock()
		if strings.HasPrefix(key, "data/") {
			opened = append(opened, filepath.Join(uri, key))
		}
		return nil
	}}.in(t.Context()), uri)
	require.NoError(t, err)

	reader, err := d.Scan(t.Context(), lanceio.ScanOptions{Columns: []string{}})
	require.NoError(t, err)
	defer reader.Release()
	var rows int64
	for reader.Next() {
		rows += reader.RecordBatch().NumRows()
	}
	require.EqualValues(t, 50, rows)
	require.Empty(t, opened)

	require.Equal(t, []int64{44, 46}, numbers(scan(t, d, lanceio.ScanOptions{Columns: []string{"twice"}, Offset: 22, Limit: 2}), "twice"))
	require.Equal(t, []string{d.Fragments()[2].Files[1].URI}, opened)
	require.Equal(t, []string{"twice"}, d.Fragments()[2].Files[1].Columns)
}

func TestScanOpensLaterFragmentsAhead(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{MaxRowsPerFile: 10}, people(0, 40))
	// No open returns until all four have begun.
	var all sync.WaitGroup
	all.Add(4)
	d, err := lanceio.Open(hookedStore{open: func(key string) error {
		if strings.HasPrefix(key, "data/") {
			all.Done()
			all.Wait()
		}
		return nil
	}}.in(t.Context()), uri)
	require.NoError(t, err)
	require.Equal(t, span(0, 40), numbers(scan(t, d, lanceio.ScanOptions{}), "id"))
}

func TestScanBoundsBatchesOfNullsByBytes(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{}, people(0, 500))
	plan(t, uri, lanceio.AddColumns, columns("vector: fixed_size_list<float32, 1024>"), params{}).mustCommit(t)
	for _, batch := range arrowtest.Batches(scan(t, open(t, uri), lanceio.ScanOptions{Columns: []string{"vector"}, BatchBytes: 100_000})) {
		require.LessOrEqual(t, arrowx.Bytes(batch), int64(110_000))
	}
}

func TestScanStopsEarlyWithoutLeaks(t *testing.T) {
	d := write(t, newURI(t), lanceio.Create, params{MaxRowsPerFile: 100}, people(0, 2000))
	mem := memory.NewCheckedAllocator(memory.DefaultAllocator)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for _, cancels := range []bool{false, true} {
		reader, err := d.Scan(ctx, lanceio.ScanOptions{BatchRows: 10, Allocator: mem})
		require.NoError(t, err)
		require.True(t, reader.Next())
		if cancels {
			cancel()
			require.False(t, reader.Next())
			require.ErrorIs(t, reader.Err(), context.Canceled)
			requireKind(t, reader.Err(), "")
		}
		reader.Release()
		mem.AssertSize(t, 0)
	}
}

func TestScanRefusesBadOptions(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{}, people(0, 5))
	for text, options := range map[string]lanceio.ScanOptions{
		`did you mean "name"`: {Columns: []string{"namex"}},
		"selected twice":      {Columns: []string{"id", "id"}},
		"no fragment 9":       {Fragments: []uint64{9}},
		"rows 2 to 6":         {Ranges: []lanceio.RowRange{{Start: 2, End: 6}}},
		"not both":            {Fragments: []uint64{0}, Ranges: []lanceio.RowRange{}},
		"negative":            {Offset: -1},
	} {
		requireKind(t, scanError(t.Context(), uri, options), failure.Invalid, text)
	}
}

func TestOpenSaysWhatIsMissing(t *testing.T) {
	uri := newURI(t)
	missing := func(text string, options ...lanceio.Option) {
		_, err := lanceio.Open(t.Context(), uri, options...)
		require.ErrorIs(t, err, lanceio.ErrNotFound)
		requireKind(t, err, failure.BadInput, uri, text)
	}
	missing("Lance dataset not found")
	missing("Lance dataset not found", lanceio.AtTag("v1"))
	write(t, uri, lanceio.Create, params{}, people(0, 5))
	oracle.LanceDB(t).Do(t, "tag", uri, nil, args{"name": "release"})
	missing("its latest is 1", lanceio.AtVersion(2))
	missing(`did you mean "release"`, lanceio.AtTag("relase"))
	missing("tag", lanceio.AtTag("../tags/release"))

	for _, stray := range []string{"latest_version_hint.json", "d77.manifest", "2.manifest#1", ".tmp-2.manifest-x", "+3.manifest"} {
		require.NoError(t, os.WriteFile(filepath.Join(uri, "_versions", stray), []byte(`{"version":9}`), 0o600))
	}
	require.EqualValues(t, 1, open(t, uri).Version())
}

func TestDamageNamesTheFile(t *testing.T) {
	for _, dir := range []string{"_versions", "_deletions", "data"} {
		for name, damage := range map[string]func(string, []byte) error{
			"truncated": func(path string, data []byte) error { return os.WriteFile(path, data[:len(data)/2], 0o600) },
			"empty":     func(path string, _ []byte) error { return os.WriteFile(path, nil, 0o600) },
			"removed":   func(path string, _ []byte) error { return os.Remove(path) },
		} {
			if dir == "_versions" && name == "removed" {
				continue
			}
			t.Run(dir+" "+name, func(t *testing.T) {
				uri := newURI(t)
				write(t, uri, lanceio.Create, params{}, people(0, 50))
				oracle.LanceDB(t).Do(t, "delete", uri, nil, args{"where": "id = 4"})
				path := filepath.Join(uri, dir, filesIn(uri, dir)[0])
				data, err := os.ReadFile(path)
				require.NoError(t, err)
				require.NoError(t, damage(path, data))
				requireKind(t, scanError(t.Context(), uri, lanceio.ScanOptions{}), failure.BadInput, path)
			})
		}
	}
}

func TestPassingFaultsStayUnmarked(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{}, people(0, 50))
	oracle.LanceDB(t).Do(t, "delete", uri, nil, args{"where": "id = 4"})
	fault := errors.New("connection reset")
	for _, dir := range []string{"_versions", "_deletions", "data"} {
		err := scanError(hookedStore{open: func(key string) error {
			if strings.HasPrefix(key, dir) {
				return fault
			}
			return nil
		}}.in(t.Context()), uri, lanceio.ScanOptions{})
		require.ErrorIs(t, err, fault)
		requireKind(t, err, "")
	}
}

func TestScanOfARemovedVersion(t *testing.T) {
	uri := newURI(t)
	old := write(t, uri, lanceio.Create, params{AutoCleanup: &lanceio.AutoCleanup{Interval: 1}}, people(0, 5))
	write(t, uri, lanceio.Overwrite, params{}, people(5, 9))
	reader, err := old.Scan(t.Context(), lanceio.ScanOptions{})
	require.NoError(t, err)
	defer reader.Release()
	require.False(t, reader.Next())
	require.ErrorIs(t, reader.Err(), lanceio.ErrNotFound)
	requireKind(t, reader.Err(), failure.InputChanged, "version 1")
}

func TestUnknownFeaturesAreRefused(t *testing.T) {
	forged := func(change func(*manifest.Manifest)) string {
		uri := newURI(t)
		write(t, uri, lanceio.Create, params{}, people(0, 5))
		forge(t, uri, change)
		return uri
	}
	uri := forged(func(m *manifest.Manifest) { m.ReaderFlags |= 1 << 12 })
	requireKind(t, scanError(t.Context(), uri, lanceio.ScanOptions{}), failure.Unsupported, "fragment tree", "4096")
	require.EqualValues(t, 5, open(t, uri, lanceio.AtVersion(1)).NumRows())

	uri = forged(func(m *manifest.Manifest) { m.WriterFlags |= 1 << 40 })
	require.NoError(t, scanError(t.Context(), uri, lanceio.ScanOptions{}))
	_, err := tryWrite(t.Context(), uri, lanceio.Append, params{}, people(5, 6))
	requireKind(t, err, failure.Unsupported, "unknown feature")

	uri = forged(func(m *manifest.Manifest) { m.Fields[2].LogicalType = "variant" })
	requireKind(t, scanError(t.Context(), uri, lanceio.ScanOptions{}), failure.Unsupported, `"name"`, "variant")
	require.NoError(t, scanError(t.Context(), uri, lanceio.ScanOptions{Columns: []string{"id"}}))

	uri = forged(func(m *manifest.Manifest) { m.Fragments[0].PhysicalRows++ })
	requireKind(t, scanError(t.Context(), uri, lanceio.ScanOptions{}), failure.BadInput, "has 5 rows")
}

func TestExternalRowIDs(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{EnableStableRowIDs: true, MaxRowsPerFile: 3}, people(0, 5))
	forge(t, uri, func(m *manifest.Manifest) {
		ids := m.Fragments[1].GetInlineRowIds()
		require.NoError(t, os.WriteFile(filepath.Join(uri, "ids.bin"), append([]byte("xx"), ids...), 0o600))
		m.Fragments[1].RowIds = &tablepb.Fragment_ExternalRowIds{ExternalRowIds: &tablepb.FileRange{Path: "ids.bin", Offset: 2, Size: uint64(len(ids))}}
	})
	require.Equal(t, span(0, 5), numbers(scan(t, open(t, uri), lanceio.ScanOptions{RowID: true}), lanceio.RowIDColumn))
}

func TestNestedFieldsInSeveralFiles(t *testing.T) {
	rows := func(schema string, ids []int64, keys string) arrow.RecordBatch {
		only := func(all args) args {
			maps.DeleteFunc(all, func(key string, _ any) bool { return !strings.Contains(keys, key) })
			return all
		}
		return generate(schema, ids, func(id int64) args {
			items := []args{}
			for j := range id % 4 {
				items = append(items, only(args{"x": id + j, "y": fmt.Sprint(j)}))
			}
			return args{"id": id, "s": only(args{"a": id, "b": fmt.Sprint(id)}), "l": items}
		})
	}
	const whole = "id: int64, s: struct<a: int64, b: string>, l: list<struct<x: int64, y: string>>"
	for _, version := range fileVersions {
		t.Run(version, func(t *testing.T) {
			// The second file takes over b and y, as if they had been added later.
			uri, p := newURI(t), params{DataStorageVersion: version}
			write(t, uri, lanceio.Create, p, rows(whole, span(0, 300), "ax"))
			later := prepare(t, uri, lanceio.Overwrite, p, rows(whole, span(0, 300), "by")).files[0]
			forge(t, uri, func(m *manifest.Manifest) {
				first := m.Fragments[0].Files[0]
				second := &tablepb.DataFile{Path: later.Name, MajorVersion: 2, MinorVersion: first.MinorVersion}
				for i, id := range first.Fields {
					if isLater, isParent := id == 3 || id == 7, id == 1 || id == 4 || id == 5; isLater || isParent {
						second.Fields, second.Columns = append(second.Fields, id), append(second.Columns, first.Columns[i])
						if isLater {
							first.Fields[i] = -2
						}
					}
				}
				m.Fragments[0].Files = append(m.Fragments[0].Files, second)
			})
			mem := memory.NewCheckedAllocator(memory.DefaultAllocator)
			for _, options := range []lanceio.ScanOptions{{Allocator: mem}, {BatchBytes: 700, Offset: 3, Allocator: mem}} {
				got := scan(t, open(t, uri), options)
				arrowtest.RequireSame(t, tableOf(rows(whole, span(options.Offset, 300), "abxy")), got)
				got.Release()
			}
			mem.AssertSize(t, 0)
		})
	}

	t.Run("added by official Lance", func(t *testing.T) {
		uri := newURI(t)
		write(t, uri, lanceio.Create, params{}, fromJSON(columns("id: int64, s: struct<a: int64>"), `[{"id": 1, "s": {"a": 5}}, {"id": 2, "s": {"a": null}}]`))
		oracle.LanceDB(t).Do(t, "add_column", uri, nil, args{"name": "s", "sql": "named_struct('b', id * 2)"})
		requireRows(t, uri, fromJSON(columns("id: int64, s: struct<a: int64, b: int64>"), `[{"id": 1, "s": {"a": 5, "b": 2}}, {"id": 2, "s": {"a": null, "b": 4}}]`))
	})
}

func TestJSONColumns(t *testing.T) {
	uri := newURI(t)
	documents := []string{
		`{"a":"x\n<é","b":[1,-1,0,300,-300,70000,5000000000,-5000000000,1.5,1e300,18446744073709551615,1.0,0.1,-0.0]}`,
		`null`, `"s"`, `true`, `[]`, `{}`, `[[false],{"":{},"k":null}]`,
	}
	oracle.Python(t, `
import sys, lance, pyarrow as pa
lance.write_dataset(pa.table({"doc": pa.array(sys.argv[2:] + [None], pa.json_())}), sys.argv[1])
`, append([]string{uri}, documents...)...)
	text := generate("doc: string", span(0, int64(len(documents))+1), func(i int64) args {
		if int(i) == len(documents) {
			return args{}
		}
		return args{"doc": documents[i]}
	})
	write(t, uri, lanceio.Append, params{}, text)
	arrowtest.RequireSame(t, tableOf(text, text), scanAll(t, uri))
	require.Equal(t, "True 2\n", oracle.Python(t, `
import sys, lance, lance.file
ds = lance.dataset(sys.argv[1])
theirs, ours = (lance.file.LanceFileReader(f"{ds.uri}/data/{f.metadata.files[0].path}").read_all().to_table() for f in ds.get_fragments())
print(theirs["doc"].to_pylist() == ours["doc"].to_pylist(), ds.count_rows("json_exists(doc, '$.b')"))
`, uri))

	for _, bad := range []string{`[{"doc": "{oops"}]`, `[{"doc": ""}]`} {
		_, err := tryWrite(t.Context(), uri, lanceio.Append, params{}, fromJSON(text.Schema(), bad))
		requireKind(t, err, failure.BadInput, `"doc"`, "not valid JSON")
	}
}

func TestShallowClonesAndBranches(t *testing.T) {
	uri, clone := newURI(t), newURI(t)
	write(t, uri, lanceio.Create, params{DataStorageVersion: "2.0"}, people(0, 10))
	oracle.Python(t, `
import sys, lance
ds = lance.dataset(sys.argv[1])
ds.delete("id >= 8")
ds.shallow_clone(sys.argv[2], ds.version)
ds.create_branch("trial").delete("id >= 6")
`, uri, clone)
	write(t, clone, lanceio.Append, params{}, people(20, 22))
	requireRows(t, clone, people(0, 8), people(20, 22))
	arrowtest.RequireSame(t, tableOf(people(0, 6)), scanAll(t, filepath.Join(uri, "tree", "trial")))

	require.NoError(t, os.MkdirAll(filepath.Join(uri, "_refs", "tags"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(uri, "_refs", "tags", "tried.json"), []byte(`{"branch":"trial","version":3,"manifestSize":1}`), 0o600))
	arrowtest.RequireSame(t, tableOf(people(0, 6)), scanAll(t, uri, lanceio.AtTag("tried")))
}

func doubled(ids []int64) arrow.RecordBatch {
	return generate("twice: int64", ids, func(id int64) args { return args{"twice": 2 * id} })
}
