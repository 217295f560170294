package lanceio_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
)

func compact(t *testing.T, uri string) lanceio.CompactResult {
	t.Helper()
	result, err := lanceio.Compact(t.Context(), uri, lanceio.CompactParams{})
	require.NoError(t, err)
	return result
}

func documents(from, to int64) []arrow.RecordBatch {
	const vector = "fixed_size_list<float32, 4>"
	return one(generate("id: int64, n: int64, kind: string, text: string, tags: list<string>, exact: "+vector+", pq: "+vector+", hnsw: "+vector, span(from, to), func(id int64) args {
		rng := rand.New(rand.NewPCG(uint64(id), 0))
		v := []float32{rng.Float32(), rng.Float32(), rng.Float32(), rng.Float32()}
		return args{"id": id, "n": id % 50, "kind": fmt.Sprint("k", id%3), "text": fmt.Sprint("word", id%7, " term", id%11), "tags": []string{fmt.Sprint(id % 5)}, "exact": v, "pq": v, "hnsw": v}
	}))
}

// answers asks LanceDB a question of each index.
func answers(t *testing.T, uri string) map[string][]int64 {
	t.Helper()
	found := map[string][]int64{}
	ask := func(name, op string, with args) {
		with["columns"] = []string{"id"}
		table, err := oracle.LanceDB(t).Read(op, uri, with)
		require.NoError(t, err, name)
		found[name] = slices.Sorted(slices.Values(numbers(table, "id")))
		require.NotEmpty(t, found[name], name)
	}
	for _, where := range []string{"n = 7", "n > 45", "kind = 'k1'", "array_has_any(tags, ['2'])"} {
		ask(where, "dump", args{"where": where})
	}
	ask("words", "dump", args{"words": "word3", "limit": 10000})
	for _, column := range []string{"exact", "pq", "hnsw"} {
		ask(column, "search", args{"name": column, "vector": []float32{0.3, 0.6, 0.1, 0.9}, "limit": 8})
	}
	return found
}

func unindexedRows(t *testing.T, uri string) (rows map[string]int) {
	out := filepath.Join(t.TempDir(), "rows.json")
	oracle.LanceDB(t).Do(t, "unindexed_rows", uri, nil, args{"out": out})
	data, err := os.ReadFile(out)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &rows))
	return rows
}

func TestIndexesFollowACompaction(t *testing.T) {
	for i, version := range []string{"2.0", "2.1", "2.2", "2.2"} {
		t.Run(fmt.Sprint(version, " ", i), func(t *testing.T) {
			db, uri, isStable := oracle.LanceDB(t), newURI(t), i%2 == 1
			db.Do(t, "create", uri, documents(0, 150), args{"file_version": version, "stable_row_ids": isStable})
			for from := int64(150); from < 600; from += 150 {
				db.Do(t, "append", uri, documents(from, from+150), nil)
			}
			db.Do(t, "delete", uri, nil, args{"where": "id % 17 = 0"})
			for op, column := range map[string]string{
				"scalar_index": "n", "bitmap_index": "kind", "text_index": "text", "label_index": "tags", "vector_index": "exact", "pq_index": "pq", "hnsw_index": "hnsw",
			} {
				db.Do(t, op, uri, nil, args{"name": column})
			}
			db.Do(t, "delete", uri, nil, args{"where": "id % 13 = 0"})
			db.Do(t, "update", uri, nil, args{"where": "id = 7 OR id = 200", "values": args{"n": "46"}})
			db.Do(t, "append", uri, documents(600, 602), nil)
			lineage := func() string {
				const show = "import lance, sys\nprint(sorted(map(str, lance.dataset(sys.argv[1]).to_table(columns=['id', '_rowid', '_row_created_at_version', '_row_last_updated_at_version']).to_pylist())))"
				if !isStable || version == "2.2" {
					return ""
				}
				return oracle.Python(t, show, uri)
			}
			before, rows, history := answers(t, uri), unindexedRows(t, uri), lineage()

			result := compact(t, uri)
			require.Len(t, result.Warnings, 1)
			require.Contains(t, result.Warnings[0], `index "tags_idx" does not cover`)
			require.Less(t, len(open(t, uri).Fragments()), 5)
			after := unindexedRows(t, uri)
			require.Greater(t, after["tags_idx"], 500)
			after["tags_idx"] = rows["tags_idx"]
			require.Equal(t, rows, after)
			require.Equal(t, history, lineage())
			requireSameAnswers(t, before, answers(t, uri), isStable)
			require.False(t, compact(t, uri).Committed)

			_, err := lanceio.Cleanup(t.Context(), uri, lanceio.CleanupParams{})
			require.NoError(t, err)
			require.Len(t, filesIn(uri, "_indices"), 7)
			requireSameAnswers(t, before, answers(t, uri), isStable)
			db.Do(t, "compact", uri, nil, nil)
			again := answers(t, uri)
			again["pq"], again["hnsw"] = before["pq"], before["hnsw"] // they are approximate, and have taken in more rows
			requireSameAnswers(t, before, again, isStable)
		})
	}
}

// With stable ids, purged rows shorten a vector search's results, as they do after an official compaction.
func requireSameAnswers(t *testing.T, want, got map[string][]int64, isStable bool) {
	t.Helper()
	for name, ids := range want {
		if isStable && slices.Contains([]string{"exact", "pq", "hnsw"}, name) {
			require.Subset(t, ids, got[name], name)
		} else {
			require.Equal(t, ids, got[name], name)
		}
	}
}

func TestCompactionKeepsRandomColumns(t *testing.T) {
	for seed := range uint64(15) {
		rng, version, uri := rand.New(rand.NewPCG(seed, 5)), fmt.Sprint("2.", seed%3), newURI(t)
		schema := arrowtest.RandomSchema(rng, version)
		write(t, uri, lanceio.Create, params{DataStorageVersion: version, MaxRowsPerFile: 20, EnableStableRowIDs: seed%2 == 0}, arrowtest.RandomBatch(rng, schema, 100))
		dump := func(name string) arrow.Table {
			table, err := oracle.LanceDB(t).Read("dump", uri, args{"columns": []string{name}})
			require.NoError(t, err)
			return table
		}
		var before []arrow.Table
		for _, field := range schema.Fields() {
			before = append(before, dump(field.Name))
		}
		require.Equal(t, 5, compact(t, uri).FragmentsRemoved)
		for i, field := range schema.Fields() {
			arrowtest.RequireSame(t, before[i], dump(field.Name))
		}
	}
}

func TestCompactionDoesOnlyWhatIsDue(t *testing.T) {
	for seed := range uint64(6) {
		rng, uri, target := rand.New(rand.NewPCG(seed, 6)), newURI(t), lanceio.CompactParams{TargetRows: []int64{0, 300}[seed%2]}
		var rows, written int64
		for delivery := range 60 {
			size, mode := int64(20), lanceio.Append
			if seed > 1 {
				size = 1 + rng.Int64N(200)
			}
			if delivery == 0 {
				mode = lanceio.Create
			}
			d := write(t, uri, mode, params{}, people(rows, rows+size))
			if rows, written = rows+size, written+size; seed > 3 && rng.IntN(8) > 0 {
				continue
			}
			_, err := lanceio.Compact(t.Context(), uri, target)
			require.NoError(t, err)
			var small int
			for _, fragment := range open(t, uri).Fragments() {
				if fragment.ID > d.Fragments()[len(d.Fragments())-1].ID {
					written += fragment.PhysicalRows
				}
				if target.TargetRows == 0 || fragment.PhysicalRows < target.TargetRows/2 {
					small++
				}
			}
			require.Less(t, small, 12)
			due, err := open(t, uri).DueGroups(t.Context(), target)
			require.NoError(t, err)
			require.Empty(t, due, "seed %d", seed)
		}
		require.Less(t, written, 5*rows)
		require.Equal(t, span(0, rows), slices.Sorted(slices.Values(numbers(oracle.LanceDB(t).Dump(t, uri, 0), "id"))))
	}
}

func TestCompactionLeavesWhatOthersHaveChanged(t *testing.T) {
	for op, with := range map[string]args{
		"delete": {"where": "id = 1"}, "update": {"where": "id = 1", "values": args{"id": "100"}},
		"add_column": {"name": "twice", "sql": "id * 2"}, "compact": nil, "scalar_index": {"name": "id"},
	} {
		t.Run(op, func(t *testing.T) {
			db, uri, target := oracle.LanceDB(t), newURI(t), lanceio.CompactParams{TargetRows: 30}
			d := write(t, uri, lanceio.Create, params{MaxRowsPerFile: 10}, people(0, 60))
			c, err := d.PlanCompaction(t.Context(), target)
			require.NoError(t, err)
			due, _ := d.DueGroups(t.Context(), target)
			var groups []lanceio.RewrittenGroup
			for i, fragments := range due {
				group, err := throughJSON(t, c).Rewrite(t.Context(), fmt.Sprint("ours", i), fragments, lanceio.WriterOptions{})
				require.NoError(t, err)
				groups = append(groups, throughJSON(t, group))
			}
			db.Do(t, op, uri, nil, with)
			ids := func() []int64 {
				table, err := db.Read("dump", uri, args{"where": "id >= 0"})
				require.NoError(t, err)
				return slices.Sorted(slices.Values(numbers(table, "id")))
			}
			want := ids()
			db.Do(t, "hold", uri, nil, nil)
			result, err := c.Commit(t.Context(), "ours", groups, nil)
			require.NoError(t, err)
			left := map[string]int{"delete": 1, "update": 1, "add_column": 2, "compact": 2}[op]
			require.Equal(t, left, result.GroupsLeft)
			require.Len(t, slices.DeleteFunc(filesIn(uri, "data"), func(name string) bool { return !strings.Contains(name, "ours") }), 2-left)
			require.Equal(t, want, ids())
			if op == "scalar_index" {
				require.Equal(t, map[string]int{"id_idx": 0}, unindexedRows(t, uri))
			}
			// A stale delete starts again, and is not undone.
			db.Do(t, "delete", uri, nil, args{"held": true, "where": "id = 45"})
			require.Equal(t, slices.DeleteFunc(want, func(id int64) bool { return id == 45 }), ids())
		})
	}
}

func TestCompactionOfNarrowDictionaries(t *testing.T) {
	uri := newURI(t)
	for i, mode := range []lanceio.Mode{lanceio.Create, lanceio.Append, lanceio.Append, lanceio.Append} {
		write(t, uri, mode, params{}, generate("id: int64, label: dictionary<int8, string>", span(int64(50*i), int64(50*i+50)), func(id int64) args {
			return args{"id": id, "label": fmt.Sprint("label ", id)}
		}))
	}
	require.Equal(t, 2, compact(t, uri).FragmentsAdded)
	require.Equal(t, lanceio.CompactResult{Version: 5}, compact(t, uri))
	require.Len(t, filesIn(uri, "data"), 6)

	// The full fragments stay as they are, and those whose entries fit are joined.
	for range 2 {
		write(t, uri, lanceio.Append, params{}, generate("id: int64, label: dictionary<int8, string>", span(1000, 1100), func(id int64) args {
			return args{"id": id, "label": fmt.Sprint("other ", id)}
		}))
	}
	again := compact(t, uri)
	require.Equal(t, []int{2, 1}, []int{again.FragmentsRemoved, again.FragmentsAdded})
	table, err := oracle.LanceDB(t).Read("dump", uri, args{"where": "label = 'label 199'", "columns": []string{"id"}})
	require.NoError(t, err)
	require.Equal(t, []int64{199}, numbers(table, "id"))
}

// dying fails every write once so many have been made.
type dying struct {
	storage.Store
	writes *atomic.Int64
}

var errKilled = errors.New("killed")

func (s dying) PutIfAbsent(ctx context.Context, key string, data []byte) error {
	if s.writes.Add(-1) < 0 {
		return errKilled
	}
	return s.Store.PutIfAbsent(ctx, key, data)
}

func (s dying) Delete(ctx context.Context, key string) error {
	if s.writes.Add(-1) < 0 {
		return errKilled
	}
	return s.Store.Delete(ctx, key)
}

func TestInterruptedMaintenanceIsFinishedByTheNext(t *testing.T) {
	db := oracle.LanceDB(t)
	for writes := int64(0); ; writes++ {
		uri := newURI(t)
		write(t, uri, lanceio.Create, params{MaxRowsPerFile: 10}, people(0, 30))
		db.Do(t, "scalar_index", uri, nil, args{"name": "id"})
		_, err := lanceio.Delete(t.Context(), uri, expr.Lt(expr.Field("id"), expr.Scalar(3)), params{})
		require.NoError(t, err)
		var left atomic.Int64
		left.Store(writes)
		maintain := func(ctx context.Context) error {
			_, err := lanceio.Compact(ctx, uri, lanceio.CompactParams{})
			if err == nil {
				_, err = lanceio.Cleanup(ctx, uri, lanceio.CleanupParams{})
			}
			return err
		}
		err = maintain(storage.WithWrapper(t.Context(), func(store storage.Store) storage.Store { return dying{store, &left} }))
		isCompacted := len(open(t, uri).Fragments()) == 1
		_, cleanErr := lanceio.Cleanup(t.Context(), uri, lanceio.CleanupParams{})
		require.NoError(t, errors.Join(cleanErr, maintain(t.Context())))
		require.Equal(t, map[string]int{"id_idx": 0}, unindexedRows(t, uri), "after %d writes", writes)
		table, readErr := db.Read("dump", uri, args{"where": "id < 12"})
		require.NoError(t, readErr)
		require.Equal(t, span(3, 12), numbers(table, "id"))
		for folder, files := range map[string]int{"_versions": 1, "_deletions": 0, "_cleanup": 0, "_indices": 1, "data": 1} {
			if isCompacted {
				require.Len(t, filesIn(uri, folder), files, "%s, after %d writes", folder, writes)
			}
		}
		if err == nil {
			require.Greater(t, writes, int64(10))
			return
		}
	}
}

func TestCompactionKeepsBlobs(t *testing.T) {
	official, officialValues := officialBlobs(t)
	classic := newURI(t)
	write(t, classic, lanceio.Create, params{DataStorageVersion: "2.1"}, blobRows(ourBlob, 0, everyKind(3)...))
	for uri, values := range map[string][][]byte{official: officialValues, classic: everyKind(3)} {
		write(t, uri, lanceio.Append, params{}, blobRows(ourBlob, 10, everyKind(2)...))
		require.Equal(t, 1, compact(t, uri).FragmentsAdded)
		_, err := lanceio.Cleanup(t.Context(), uri, lanceio.CleanupParams{})
		require.NoError(t, err)
		requireBlobs(t, uri, "blob", append(values, everyKind(2)...))
		for _, path := range sidecarsIn(uri) {
			require.Equal(t, open(t, uri).Fragments()[0].Files[0].URI, filepath.Dir(path)+".lance")
		}
	}
}
