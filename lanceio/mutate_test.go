package lanceio_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
)

var byID = lanceio.MergeParams{Key: []string{"id"}}

func tryDelete(ctx context.Context, t *testing.T, uri, where string, p params) (lanceio.ChangeResult, error) {
	filter, err := expr.Parse(where)
	require.NoError(t, err)
	return lanceio.Delete(ctx, uri, filter, p)
}

func tryMerge(ctx context.Context, t *testing.T, uri string, p lanceio.MergeParams, batches ...arrow.RecordBatch) (lanceio.MergeResult, error) {
	return lanceio.Merge(ctx, uri, arrowtest.Reader(t, batches[0].Schema(), batches...), p)
}

// mergeRows returns the numbers of rows that were inserted, updated, deleted and unchanged.
func mergeRows(ctx context.Context, t *testing.T, uri string, p lanceio.MergeParams, batches ...arrow.RecordBatch) []int64 {
	t.Helper()
	result, err := tryMerge(ctx, t, uri, p, batches...)
	require.NoError(t, err)
	require.Equal(t, open(t, uri).Version(), result.Version)
	require.Equal(t, result.RowsInserted+result.RowsUpdated+result.RowsDeleted > 0, result.Committed)
	return []int64{result.RowsInserted, result.RowsUpdated, result.RowsDeleted, result.RowsUnchanged}
}

// scoresOf makes rows from pairs of an id and its score.
func scoresOf(pairs ...int64) arrow.RecordBatch {
	return generate("id: int64, score: int64", span(0, int64(len(pairs)/2)), func(i int64) args { return args{"id": pairs[2*i], "score": pairs[2*i+1]} })
}

// twoFragments is a table of LanceDB's with the people 0 to 5.
func twoFragments(t *testing.T, options args) (*oracle.Oracle, string) {
	db, uri := oracle.LanceDB(t), newURI(t)
	db.Do(t, "create", uri, one(people(0, 3)), options)
	db.Do(t, "append", uri, one(people(3, 6)), nil)
	return db, uri
}

// inOrderOfID returns a table's rows as one batch.
func inOrderOfID(t *testing.T, table arrow.Table) arrow.RecordBatch {
	ids, order := numbers(table, "id"), []int32{}
	for row := range ids {
		order = append(order, int32(row))
	}
	slices.SortFunc(order, func(a, b int32) int { return cmp.Compare(ids[a], ids[b]) })
	whole, err := arrowx.ConcatBatches(memory.DefaultAllocator, arrowtest.Batches(table))
	require.NoError(t, err)
	sorted, err := arrowx.TakeBatch(memory.DefaultAllocator, whole, order)
	require.NoError(t, err)
	return sorted
}

func requireScores(t *testing.T, uri string, pairs ...int64) {
	t.Helper()
	got := tableOf(inOrderOfID(t, oracle.LanceDB(t).Dump(t, uri, 0)))
	for _, name := range []string{"id", "score"} {
		require.Equal(t, numbers(tableOf(scoresOf(pairs...)), name), numbers(got, name), name)
	}
}

// justBeforeCommit lets something happen once, when a write is about to publish its manifest.
func justBeforeCommit(t *testing.T, meanwhile func()) context.Context {
	var once sync.Once
	return hookedStore{putIfAbsent: func(put func() error) error {
		once.Do(meanwhile)
		return put()
	}}.in(t.Context())
}

func TestDeleteAndMergeDoWhatLanceDBDoes(t *testing.T) {
	for i, version := range slices.Concat(fileVersions, fileVersions) {
		options := args{"file_version": version, "stable_row_ids": i%2 == 0}
		t.Run(fmt.Sprint(options), func(t *testing.T) {
			db, ours := twoFragments(t, options)
			_, theirs := twoFragments(t, options)
			db.Do(t, "scalar_index", ours, nil, args{"name": "score"})
			rng := rand.New(rand.NewPCG(uint64(i), 0))
			for step := range int64(8) {
				if first := rng.Int64N(8); step%3 == 1 {
					where := fmt.Sprintf("id %% 4 = %d OR score = %d", first%4, step-1)
					before := open(t, ours).NumRows()
					result, err := tryDelete(t.Context(), t, ours, where, params{})
					require.NoError(t, err)
					require.Equal(t, before-open(t, ours).NumRows(), result.RowsDeleted)
					db.Do(t, "delete", theirs, nil, args{"where": where})
				} else {
					rows := generate("id: int64, score: int64, name: string, tags: list<int32>", span(first, first+4), func(id int64) args {
						return args{"id": id, "score": step + id%2*100, "name": "merged", "tags": span(0, step%3)}
					})
					mergeRows(t.Context(), t, ours, byID, rows)
					db.Do(t, "upsert", theirs, one(rows), args{"on": "id"})
				}
				if step == 5 {
					db.Do(t, "compact", ours, nil, nil)
				}
				for _, query := range []args{nil, {"where": "score >= 10"}} {
					want, err := db.Read("dump", theirs, query)
					require.NoError(t, err)
					got, err := db.Read("dump", ours, query)
					require.NoError(t, err)
					arrowtest.RequireSame(t, tableOf(inOrderOfID(t, want)), tableOf(inOrderOfID(t, got)))
				}
			}
			if version == "2.0" {
				arrowtest.RequireSame(t, db.Dump(t, ours, 0), oracle.Pylance(t).Dump(t, ours, 0))
			}
		})
	}
}

// A merge compares the stored values with the source's, and copies those that the source lacks, in every type.
func TestMergeOfRandomColumns(t *testing.T) {
	for seed := range uint64(60) {
		rng, version, uri := rand.New(rand.NewPCG(seed, 0)), fileVersions[seed%3], newURI(t)
		random := arrowtest.RandomBatch(rng, arrowtest.RandomSchema(rng, version), 20)
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			withScores := func(from int64) arrow.RecordBatch {
				return generate("id: int64, score: int64", span(0, 20), func(id int64) args { return args{"id": id, "score": max(id, from)} })
			}
			create := byID
			create.DataStorageVersion = version
			require.Equal(t, []int64{20, 0, 0, 0}, mergeRows(t.Context(), t, uri, create, arrowx.Beside(withScores(0), random)))
			require.Equal(t, []int64{0, 0, 0, 20}, mergeRows(t.Context(), t, uri, byID, arrowx.Beside(withScores(0), random)))
			require.Equal(t, []int64{0, 7, 0, 13}, mergeRows(t.Context(), t, uri, byID, withScores(7)))
			require.Equal(t, []int64{0, 0, 0, 20}, mergeRows(t.Context(), t, uri, byID, arrowx.Beside(withScores(7), random)))
			got := inOrderOfID(t, scanAll(t, uri))
			for i, want := range random.Columns() {
				require.Empty(t, arrowtest.DiffArrays(want, got.Column(i+2)))
			}
		})
	}
}

func TestMergeKeepsTheLastRowOfAKey(t *testing.T) {
	db, uri := twoFragments(t, nil)
	db.Do(t, "append", uri, one(people(1, 2)), nil)
	require.Equal(t, []int64{1, 1, 1, 1}, mergeRows(t.Context(), t, uri, byID, scoresOf(1, 11, 9, 90, 2, 21), scoresOf(9, 91, 2, 20)))
	requireScores(t, uri, 0, 0, 1, 11, 2, 20, 3, 30, 4, 40, 5, 50, 9, 91)

	mirror := lanceio.MergeParams{Key: byID.Key, DeleteMissing: true}
	require.Equal(t, []int64{0, 1, 5, 1}, mergeRows(t.Context(), t, uri, mirror, scoresOf(1, 11, 2, 22)))
	requireRows(t, uri, fromJSON(people(0, 0).Schema(), `[{"id": 1, "score": 11, "name": "name 1", "tags": [0]}, {"id": 2, "score": 22, "name": "name 2", "tags": [0, 1]}]`))
	require.Equal(t, []int64{0, 0, 2, 0}, mergeRows(t.Context(), t, uri, mirror, scoresOf()))
	require.Zero(t, db.Dump(t, uri, 0).NumRows())
}

func TestDeleteOfNothingAndOfEverything(t *testing.T) {
	db, uri := twoFragments(t, nil)
	for _, step := range []struct {
		where string
		want  lanceio.ChangeResult
	}{
		{"nullif(id, id) > 0", lanceio.ChangeResult{Version: 2}},
		{"id >= 3", lanceio.ChangeResult{Version: 3, Committed: true, RowsDeleted: 3}},
		{"TRUE", lanceio.ChangeResult{Version: 4, Committed: true, RowsDeleted: 3}},
		{"TRUE", lanceio.ChangeResult{Version: 4}},
	} {
		result, err := tryDelete(t.Context(), t, uri, step.where, params{})
		require.NoError(t, err)
		require.Equal(t, step.want, result, step.where)
	}
	db.Do(t, "append", uri, one(people(7, 8)), nil)
	requireRows(t, uri, people(7, 8))
	require.EqualValues(t, 2, open(t, uri).Fragments()[0].ID)
}

func TestDeleteAndMergeRefuseMistakes(t *testing.T) {
	ctx := t.Context()
	_, uri := twoFragments(t, nil)
	files := filesIn(uri, "data")
	_, err := lanceio.Delete(ctx, uri, expr.Expr{}, params{})
	requireKind(t, err, failure.Invalid, "needs a filter")
	_, err = tryDelete(ctx, t, uri, "scroe > 1", params{})
	requireKind(t, err, failure.Invalid, `did you mean "score"`)
	_, err = tryDelete(ctx, t, newURI(t), "TRUE", params{})
	require.ErrorIs(t, err, lanceio.ErrNotFound)

	for want, key := range map[string][]string{"needs a key": nil, `"name" is not in the source`: {"name"}, `"id" twice`: {"id", "id"}} {
		_, err = tryMerge(ctx, t, uri, lanceio.MergeParams{Key: key}, scoresOf(1, 1))
		requireKind(t, err, failure.Invalid, want)
	}
	_, err = tryMerge(ctx, t, uri, byID, scoresOf(1, 1), fromJSON(scoresOf().Schema(), `[{"id": 8}, {"score": 2}]`))
	requireKind(t, err, failure.BadInput, `"id" is null in row 3`)
	_, err = tryMerge(ctx, t, uri, byID, fromJSON(columns("id: int64, score: string"), `[{"id": 1, "score": "high"}]`))
	require.ErrorContains(t, err, `"score"`)
	require.Equal(t, []any{uint64(2), files}, []any{open(t, uri).Version(), filesIn(uri, "data")})
}

func TestDeleteAndMergeGetPastOthersCommits(t *testing.T) {
	for name, test := range map[string]struct {
		op              string
		rows            []arrow.RecordBatch
		args            args
		deleted, merged []int64
	}{
		"compaction":       {op: "compact", deleted: []int64{0, 0, 1, 10}, merged: []int64{0, 0, 1, 11, 2, 20, 3, 30, 4, 40, 5, 50, 6, 60}},
		"append of a key":  {op: "append", rows: one(people(6, 7)), deleted: []int64{0, 0, 1, 10, 6, 60}, merged: []int64{0, 0, 1, 11, 2, 20, 3, 30, 4, 40, 5, 50, 6, 60}},
		"delete of others": {op: "delete", args: args{"where": "id IN (0, 4)"}, deleted: []int64{1, 10}, merged: []int64{1, 11, 2, 20, 3, 30, 5, 50, 6, 60}},
		"delete of ours":   {op: "delete", args: args{"where": "id > 0"}, deleted: []int64{0, 0}, merged: []int64{0, 0, 1, 11, 2, 20, 6, 60}},
		"update": {
			op: "update", args: args{"where": "id IN (2, 3)", "values": args{"score": "id"}},
			deleted: []int64{0, 0, 1, 10, 2, 2, 3, 3}, merged: []int64{0, 0, 1, 11, 2, 20, 3, 3, 4, 40, 5, 50, 6, 60},
		},
		"overwrite": {op: "overwrite", rows: one(people(1, 4)), deleted: []int64{1, 10}, merged: []int64{1, 11, 2, 20, 3, 30, 6, 60}},
	} {
		t.Run(name, func(t *testing.T) {
			db, uri := twoFragments(t, nil)
			meanwhile := func() { db.Do(t, test.op, uri, test.rows, test.args) }
			_, err := tryDelete(justBeforeCommit(t, meanwhile), t, uri, "score >= 20", params{})
			require.NoError(t, err)
			requireScores(t, uri, test.deleted...)

			_, uri = twoFragments(t, nil)
			mergeRows(justBeforeCommit(t, meanwhile), t, uri, byID, scoresOf(1, 11, 2, 20, 6, 60))
			requireScores(t, uri, test.merged...)
		})
	}
}

func TestDeleteOnAnOlderVersionIsNotPlannedAgain(t *testing.T) {
	db, uri := twoFragments(t, nil)
	db.Do(t, "compact", uri, nil, nil)
	_, err := tryDelete(t.Context(), t, uri, "id = 1", params{ReadVersion: 2})
	requireKind(t, err, failure.Conflict, "moved")
	requireRows(t, uri, people(0, 6))
}

func TestMergesRaceToCreateADataset(t *testing.T) {
	uri := newURI(t)
	rival := func() { mergeRows(t.Context(), t, uri, byID, scoresOf(1, 10, 2, 20)) }
	require.Equal(t, []int64{1, 1, 0, 0}, mergeRows(justBeforeCommit(t, rival), t, uri, byID, scoresOf(2, 21, 3, 30)))
	requireScores(t, uri, 1, 10, 2, 21, 3, 30)
	require.Len(t, filesIn(uri, "data"), 3)
}

func TestMergeOfDictionariesThatDoNotFitIntoOne(t *testing.T) {
	labelled := func(prefix string, first int64) arrow.RecordBatch {
		return generate("id: int64, label: dictionary<int8, string>", span(first, first+100), func(id int64) args {
			return args{"id": id, "label": fmt.Sprint(prefix, id)}
		})
	}
	// The table's labels are few, so that one batch of its rows meets both dictionaries.
	uri := newURI(t)
	mergeRows(t.Context(), t, uri, byID, generate("id: int64, label: dictionary<int8, string>", span(0, 200), func(id int64) args { return args{"id": id, "label": "old"} }))
	require.Equal(t, []int64{0, 200, 0, 0}, mergeRows(t.Context(), t, uri, byID, labelled("new", 100), labelled("new", 0)))
	require.Equal(t, []int64{0, 0, 0, 200}, mergeRows(t.Context(), t, uri, byID, labelled("new", 0), labelled("new", 100)))
}
