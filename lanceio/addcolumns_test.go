package lanceio_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
)

const derivedColumns = "twice: int64, parts: list<struct<n: int64, text: string>>"

// derived returns the columns that the tests add, with nulls for the ids from pending on.
func derived(ids []int64, pending int64) arrow.RecordBatch {
	return generate(derivedColumns, ids, func(id int64) args {
		if id >= pending {
			return args{}
		}
		return args{"twice": 2 * id, "parts": []args{{"n": id, "text": fmt.Sprint(id)}}}
	})
}

// backfill computes the first two of three fragments of ten people.
func backfill(t *testing.T, uri string, p params) *pending {
	w := plan(t, uri, lanceio.AddColumns, columns(derivedColumns), p)
	w.addFile(t, 1, derived(span(10, 20), 20))
	w.addFile(t, 0, derived(span(0, 10), 20))
	return w
}

func requireBackfilled(t *testing.T, uri string) {
	t.Helper()
	for _, got := range []arrow.Table{oracle.LanceDB(t).Dump(t, uri, 0), scanAll(t, uri)} {
		arrowtest.RequireSame(t, tableOf(derived(numbers(got, "id"), 20)), project(got, "twice", "parts"))
	}
}

func TestAddColumnsOverOtherCommits(t *testing.T) {
	patches := func(column string) official { return official{"patch", args{"on": "id", "column": column}} }
	for name, c := range map[string]struct {
		meanwhile []official
		pending   int64
		// culprit is the index in meanwhile of the operation that conflicts.
		culprit   int
		conflict  string
		retryable bool
	}{
		"nothing":            {},
		"appends":            {meanwhile: []official{appends, {"delete", args{"where": "id = 100"}}, appends}, pending: 5},
		"inserting upsert":   {meanwhile: []official{{"upsert", args{"on": "id"}}}, pending: 3},
		"deletes":            {meanwhile: []official{deletes, {"delete", args{"where": "id >= 10 AND id < 20"}}}},
		"index":              {meanwhile: []official{indexes}},
		"other columns":      {meanwhile: []official{addsColumn, {"drop_column", args{"name": "name"}}, {"rename_column", args{"name": "score", "to": "points"}}}},
		"cast of another":    {meanwhile: []official{{"cast_column", args{"name": "name", "to": "large_string"}}}},
		"update of new rows": {meanwhile: []official{appends, {"update", args{"where": "id = 100", "values": args{"score": "1"}}}}, pending: 3},
		"row update":         {meanwhile: []official{updates, appends}, conflict: "Update", retryable: true},
		"compaction":         {meanwhile: []official{compacts, appends}, conflict: "Rewrite", retryable: true},
		"patched input":      {meanwhile: []official{patches("score"), appends}, conflict: "Update", retryable: true},
		"cast input":         {meanwhile: []official{{"cast_column", args{"name": "score", "to": "int32"}}}, conflict: "Merge", retryable: true},
		"overwrite":          {meanwhile: []official{compacts, overwrites, appends}, culprit: 1, conflict: "Overwrite"},
		"restore":            {meanwhile: []official{appends, restores}, culprit: 1, conflict: "Restore"},
		"clashing name": {
			meanwhile: []official{compacts, {"add_column", args{"name": "twice", "sql": "id"}}, addsColumn}, culprit: 1, conflict: "Merge",
		},
	} {
		for i, version := range fileVersions {
			if c.conflict != "" && i > 0 {
				continue
			}
			t.Run(name+" "+version, func(t *testing.T) {
				uri := newURI(t)
				write(t, uri, lanceio.Create, params{MaxRowsPerFile: 10, DataStorageVersion: version, EnableStableRowIDs: i == 1}, people(0, 30))
				w := backfill(t, uri, params{InputColumns: []string{"score"}})
				var versions []uint64
				for _, other := range c.meanwhile {
					versions = append(versions, other.run(t, uri))
				}
				before := scanAll(t, uri)
				result, err := w.commit(t.Context())
				if c.conflict != "" {
					requireConflict(t, err, versions[c.culprit], c.conflict, c.retryable)
					require.Equal(t, slices.Max(versions), open(t, uri).Version())
					_, err = lanceio.PlanWrite(t.Context(), uri, lanceio.AddColumns, columns(derivedColumns), params{ReadVersion: 1})
					require.Equal(t, c.retryable, err == nil, "a final conflict shows at planning: %v", err)
					return
				}
				require.NoError(t, err)
				require.Equal(t, c.pending, result.RowsPending)
				require.Equal(t, result, w.mustCommit(t))
				requireBackfilled(t, uri)
				arrowtest.RequireSame(t, before, project(scanAll(t, uri), arrowx.FieldNames(before.Schema())...))
				compacts.run(t, uri)
				requireBackfilled(t, uri)
			})
		}
	}
}

func TestFilesOutliveTheirPlan(t *testing.T) {
	for _, version := range fileVersions {
		uri := newURI(t)
		read := write(t, uri, lanceio.Create, params{MaxRowsPerFile: 10, DataStorageVersion: version}, people(0, 30))
		first := backfill(t, uri, params{})
		addsColumn.run(t, uri)
		official{"update", args{"where": "id = 25", "values": args{"score": "1"}}}.run(t, uri)
		_, err := first.commit(t.Context())
		requireConflict(t, err, 3, "Update", true)

		second, now := plan(t, uri, lanceio.AddColumns, columns(derivedColumns), params{}), open(t, uri)
		require.Equal(t, first.Fingerprint(), second.Fingerprint())
		require.Equal(t, read.Fingerprint(2, []string{"id"}), now.Fingerprint(2, []string{"id"}))
		require.NotEqual(t, read.Fingerprint(2, nil), now.Fingerprint(2, nil))
		require.NotEqual(t, now.Fingerprint(1, []string{"id"}), now.Fingerprint(2, []string{"id"}))
		require.NotEqual(t, now.Fingerprint(2, []string{"id"}), now.Fingerprint(2, []string{"score"}))
		second.files = first.files[:1]
		second.addFile(t, 0, derived(span(0, 10), 20))
		official{"add_column", args{"name": "more", "sql": "id"}}.run(t, uri)
		second.mustCommit(t)
		requireBackfilled(t, uri)
	}
}

func TestAddColumnsAfterItsVersionIsRemoved(t *testing.T) {
	for _, commits := range []int{1, 2} {
		uri := newURI(t)
		write(t, uri, lanceio.Create, params{MaxRowsPerFile: 10, AutoCleanup: &lanceio.AutoCleanup{Interval: 1}}, people(0, 30))
		w := backfill(t, uri, params{})
		for range commits {
			write(t, uri, lanceio.Append, params{}, people(30, 31))
		}
		_, err := w.commit(t.Context())
		requireConflict(t, err, uint64(commits), "Unknown", true)
	}
}

func TestAddColumnsRefusals(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{MaxRowsPerFile: 10}, people(0, 20))
	refuse := func(schema string, p params, kind failure.Kind, text string) {
		_, err := lanceio.PlanWrite(t.Context(), uri, lanceio.AddColumns, columns(schema), p)
		requireKind(t, err, kind, text)
	}
	refuse("x: int8, score: int64", params{}, failure.Conflict, `"score" already exists`)
	refuse("score: string", params{ReplaceColumns: true}, failure.Invalid, `"score" is string`)
	refuse("x: int8", params{InputColumns: []string{"scor"}}, failure.Invalid, `did you mean "score"`)

	w := plan(t, uri, lanceio.AddColumns, columns("twice!: int64"), params{})
	require.True(t, w.Schema().Field(0).Nullable)
	_, err := w.NewColumnWriter(t.Context(), "a", 7, lanceio.WriterOptions{})
	requireKind(t, err, failure.Invalid, "no fragment 7")
	for _, rows := range []int64{0, 9, 11} {
		writer, err := w.NewColumnWriter(t.Context(), "a", 1, lanceio.WriterOptions{})
		require.NoError(t, err)
		_ = writer.Write(doubled(span(0, rows)))
		_, err = writer.Close()
		requireKind(t, err, failure.Invalid, "has 10 rows", fmt.Sprint("got ", rows))

		_, err = tryWrite(t.Context(), uri, lanceio.AddColumns, params{}, doubled(span(0, rows+10)))
		requireKind(t, err, failure.Invalid, "exactly 20")
	}
	require.Len(t, filesIn(uri, "data"), 2)

	official{"delete", args{"where": "true"}}.run(t, uri)
	refuse("x: int8", params{}, failure.Invalid, "no rows")
}

func TestAddColumnsPadsDeletedRows(t *testing.T) {
	for _, version := range fileVersions {
		uri := newURI(t)
		write(t, uri, lanceio.Create, params{MaxRowsPerFile: 12_000, DataStorageVersion: version}, doubled(span(0, 24_000)))
		official{"delete", args{"where": "twice < 20000 OR twice % 6 = 0 OR twice > 25000"}}.run(t, uri)
		live := numbers(scanAll(t, uri), "twice")
		wrap := func(ids []int64) arrow.RecordBatch {
			return generate("s: struct<n!: int64>", ids, func(id int64) args { return args{"s": args{"n": id}} })
		}
		write(t, uri, lanceio.AddColumns, params{}, wrap(live[:7]), wrap(nil), wrap(live[7:]))
		arrowtest.RequireSame(t, tableOf(wrap(live)), project(oracle.LanceDB(t).Dump(t, uri, 0), "s"))
	}
}

// where returns the ids that official Lance finds, through an index if it has one.
func where(t *testing.T, lance *oracle.Oracle, uri, filter string) []int64 {
	t.Helper()
	rows, err := lance.Read("dump", uri, args{"where": filter, "columns": []string{"id"}})
	require.NoError(t, err)
	return slices.Sorted(slices.Values(numbers(rows, "id")))
}

// rescore replaces the score of fragment 1, ids 10 to 19, with the negated id.
func rescore(t *testing.T, uri string, addsToo bool) *pending {
	schema := "score: int32"
	if addsToo {
		schema += ", twice: int64"
	}
	w := plan(t, uri, lanceio.AddColumns, columns(schema), params{ReplaceColumns: true, InputColumns: []string{"name"}})
	w.addFile(t, 1, generate(schema, span(10, 20), func(id int64) args { return args{"score": -id, "twice": 2 * id} }))
	return w
}

func requireRescored(t *testing.T, lance *oracle.Oracle, uri string) {
	t.Helper()
	require.Equal(t, []int64{8, 9, 20, 21}, where(t, lance, uri, "score >= 80 AND score <= 210"), lance.Name())
	require.Equal(t, span(10, 20), where(t, lance, uri, "score <= -10"), lance.Name())
}

func TestReplacingKeepsIndexesHonest(t *testing.T) {
	for i := range 12 {
		version, stable, indexFirst, addsToo := fileVersions[i%3], i/3%2 == 1, i/6 == 0, i%2 == 0
		t.Run(fmt.Sprint(version, stable, indexFirst, addsToo), func(t *testing.T) {
			uri := newURI(t)
			write(t, uri, lanceio.Create, params{MaxRowsPerFile: 10, DataStorageVersion: version, EnableStableRowIDs: stable}, people(0, 30))
			if indexFirst {
				indexes.run(t, uri)
			}
			w := rescore(t, uri, addsToo)
			if !indexFirst {
				indexes.run(t, uri)
			}
			deletes.run(t, uri)
			require.Empty(t, w.mustCommit(t).Warnings)
			requireRescored(t, oracle.LanceDB(t), uri)
			if version == "2.0" {
				requireRescored(t, oracle.Pylance(t), uri)
			}
			require.Equal(t, []string{"score_idx"}, oracle.LanceDB(t).Indexes(t, uri))
			arrowtest.RequireSame(t, oracle.LanceDB(t).Dump(t, uri, 0), scanAll(t, uri))
			compacts.run(t, uri)
			requireRescored(t, oracle.LanceDB(t), uri)
		})
	}
}

func TestReplacingColumns(t *testing.T) {
	uri, replace := newURI(t), params{ReplaceColumns: true, InputColumns: []string{"id"}}
	write(t, uri, lanceio.Create, params{MaxRowsPerFile: 10}, people(0, 30))
	stale := backfill(t, uri, replace)
	write(t, uri, lanceio.AddColumns, params{}, derived(span(100, 130), 200))
	_, err := stale.commit(t.Context())
	requireConflict(t, err, 2, "Merge", true)

	require.EqualValues(t, 2, plan(t, uri, lanceio.AddColumns, columns(derivedColumns), replace).mustCommit(t).Version)
	first, rival := backfill(t, uri, replace), backfill(t, uri, replace)
	last := plan(t, uri, lanceio.AddColumns, columns(derivedColumns), replace)
	last.addFile(t, 2, derived(span(20, 30), 20))
	first.mustCommit(t)
	_, err = rival.commit(t.Context())
	requireConflict(t, err, 3, "Update", true)
	updates.run(t, uri)
	last.mustCommit(t)
	requireBackfilled(t, uri)
	require.Len(t, open(t, uri).Fragments()[1].Files, 2)
}

func TestColumnsWithoutFilesReadNull(t *testing.T) {
	for _, version := range fileVersions {
		schema := "s: struct<n!: int64, v!: fixed_size_list<float32, 2>>, l: list<struct<n!: int8>>, d: dictionary<int8, string>"
		if version == "2.2" {
			schema += ", m: map<string, int8>"
		}
		uri := newURI(t)
		write(t, uri, lanceio.Create, params{DataStorageVersion: version}, doubled(span(0, 2)))
		plan(t, uri, lanceio.AddColumns, columns(schema), params{}).mustCommit(t)
		write(t, uri, lanceio.Append, params{}, doubled(span(2, 3)))
		requireRows(t, uri, fromJSON(columns("twice: int64, "+schema), `[{"twice": 0}, {"twice": 2}, {"twice": 4}]`))
	}
}

func TestBlobColumns(t *testing.T) {
	schema := arrow.NewSchema([]arrow.Field{{
		Name: "blob", Type: arrow.BinaryTypes.LargeBinary, Nullable: true, Metadata: arrow.MetadataFrom(map[string]string{"lance-encoding:blob": "true"}),
	}}, nil)
	blobs := fromJSON(schema, `[{"blob": "AAEC"}, {"blob": "/w=="}]`)
	for _, version := range fileVersions[:2] {
		uri := newURI(t)
		oracle.Pylance(t).Do(t, "create", uri, one(blobs), args{"file_version": version})
		write(t, uri, lanceio.Append, params{}, blobs)
		write(t, uri, lanceio.AddColumns, params{}, doubled(span(0, 4)))
		arrowtest.RequireSame(t, tableOf(blobs, blobs), project(withBlobBytes(t, scanAll(t, uri)), "blob"))
		require.Equal(t, "['000102', 'ff']\n", oracle.Python(t,
			"import sys, lance; print([b.read().hex() for b in lance.dataset(sys.argv[1]).take_blobs('blob', indices=[2, 3])])", uri))

		// References are ordinary structs in a copy.
		references := arrowtest.Batches(scanAll(t, uri))
		requireRows(t, write(t, newURI(t), lanceio.Create, params{}, references...).URI(), references...)
	}
}

func TestACommitWhoseFragmentsWereAllDeleted(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{MaxRowsPerFile: 10}, people(0, 30))
	w := backfill(t, uri, params{})
	official{"delete", args{"where": "id < 20"}}.run(t, uri)
	first := w.mustCommit(t)
	appends.run(t, uri)
	require.Equal(t, first, w.mustCommit(t))
	require.Equal(t, []uint64{1, 2, 3, 4}, versionNumbers(t, uri))
}
