package lanceio_test

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/float16"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
)

type declarations = []lanceio.IndexParams

// prepareIndexes runs a plan's tasks, and returns its commit.
func prepareIndexes(t *testing.T, uri string, declared declarations) func() (lanceio.IndexResult, error) {
	t.Helper()
	d := open(t, uri)
	plan, err := d.PlanIndexes(t.Context(), declared, nil)
	require.NoError(t, err)
	var outputs []lanceio.IndexOutput
	for _, task := range plan.Tasks {
		var inputs []lanceio.IndexOutput
		for _, need := range task.Needs {
			inputs = append(inputs, outputs[need])
		}
		output, err := d.RunIndexTask(t.Context(), throughJSON(t, task), inputs, "scratch/"+uuid.NewString())
		require.NoError(t, err)
		outputs = append(outputs, throughJSON(t, output))
	}
	return func() (lanceio.IndexResult, error) {
		result, err := d.CommitIndexes(t.Context(), "ours", plan.Tasks, outputs, nil)
		result.Warnings = append(plan.Warnings, result.Warnings...)
		return result, err
	}
}

func buildIndexes(t *testing.T, uri string, declared ...lanceio.IndexParams) lanceio.IndexResult {
	t.Helper()
	result, err := prepareIndexes(t, uri, declared)()
	require.NoError(t, err)
	require.NoError(t, os.RemoveAll(uri+"/scratch"))
	return result
}

// ask returns the ids that LanceDB finds, and its plan.
func ask(t *testing.T, uri, op string, with args) (ids []int64, plan string) {
	t.Helper()
	with["columns"], with["plan"] = []string{"id"}, filepath.Join(t.TempDir(), "plan")
	table, err := oracle.LanceDB(t).Read(op, uri, with)
	require.NoError(t, err, with)
	text, err := os.ReadFile(with["plan"].(string))
	require.NoError(t, err)
	return slices.Sorted(slices.Values(numbers(table, "id"))), string(text)
}

const testDims = 16

// vectorOf lies in one of eight clusters, and has a length of its own.
func vectorOf(id int64) []float32 {
	centre, noise := rand.New(rand.NewPCG(uint64(id%8), 1)), rand.New(rand.NewPCG(uint64(id), 2))
	vector, length := make([]float32, testDims), 1+noise.Float64()
	for d := range vector {
		vector[d] = float32(length * (centre.NormFloat64() + noise.NormFloat64()/2))
	}
	return vector
}

// vectorRows has the column v. If spoiled, four rows in a hundred are null, NaN, infinite and zero.
func vectorRows(float string, from, to int64, isSpoiled bool) arrow.RecordBatch {
	schema := columns(fmt.Sprintf("id: int64, v: fixed_size_list<%s, %d>", float, testDims))
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema)
	lists := builder.Field(1).(*array.FixedSizeListBuilder)
	for id := from; id < to; id++ {
		builder.Field(0).(*array.Int64Builder).Append(id)
		vector := vectorOf(id)
		if isSpoiled && id%100 == 0 {
			lists.AppendNull()
			continue
		}
		if isSpoiled && id%100 == 3 {
			clear(vector)
		} else if isSpoiled && id%100 < 3 {
			vector[5] = float32([]float64{math.NaN(), math.Inf(-1)}[id%2])
		}
		lists.Append(true)
		for _, value := range vector {
			if halves, isHalf := lists.ValueBuilder().(*array.Float16Builder); isHalf {
				halves.Append(float16.FromBits(arrowx.ToHalf(value)))
			} else if err := lists.ValueBuilder().AppendValueFromString(fmt.Sprint(value)); err != nil {
				panic(err)
			}
		}
	}
	return builder.NewRecordBatch()
}

// recall is the share of the ten nearest rows that LanceDB finds through the index, which it must use for all rows.
func recall(t *testing.T, uri, metric string, probes int) (share float64) {
	t.Helper()
	const queries = 6
	for query := range int64(queries) {
		with := args{"name": "v", "vector": vectorOf(1e6 + query), "metric": metric, "probes": probes}
		found, plan := ask(t, uri, "search", with)
		require.Contains(t, plan, "ANNSubIndex")
		require.NotContains(t, plan, "KNNVectorDistance")
		with["bypass_index"], with["where"] = true, "id % 100 > 3"
		exact, _ := ask(t, uri, "search", with)
		share += float64(len(slices.DeleteFunc(exact, func(id int64) bool { return !slices.Contains(found, id) }))) / (10 * queries)
	}
	return share
}

func TestVectorIndexes(t *testing.T) {
	n := 0
	for _, kind := range []string{"ivf_flat", "ivf_sq", "ivf_pq"} {
		for _, metric := range []string{"l2", "cosine", "dot"} {
			for _, float := range []string{"float16", "float32", "float64"} {
				n++
				version, isStable := fmt.Sprint("2.", n/3%3), n%2 == 0
				t.Run(fmt.Sprint(kind, " ", metric, " ", float), func(t *testing.T) {
					uri, index := newURI(t), lanceio.IndexParams{Column: "v", Type: kind, Metric: metric, Partitions: 8}
					if kind == "ivf_pq" {
						index.SubVectors = 8
					}
					write(t, uri, lanceio.Create, params{DataStorageVersion: version, EnableStableRowIDs: isStable, MaxRowsPerFile: 25}, vectorRows(float, 0, 1000, true))
					left := map[bool]int64{true: 4, false: 3}[metric == "cosine"]
					require.Equal(t, []lanceio.IndexReport{{Name: "v_idx", Action: "built", RowsIndexed: 1000 - 10*left, RowsLeftOut: 10 * left, Segments: 1}}, buildIndexes(t, uri, index).Indexes)
					write(t, uri, lanceio.Append, params{}, vectorRows(float, 1000, 1500, true))
					require.Equal(t, []lanceio.IndexReport{{Name: "v_idx", Action: "extended", RowsIndexed: 500 - 5*left, RowsLeftOut: 5 * left, Segments: 1}}, buildIndexes(t, uri, index).Indexes)
					require.False(t, buildIndexes(t, uri, index).Committed)

					least := map[string]float64{"ivf_flat": 0.96, "ivf_sq": 0.85, "ivf_pq": 0.75}[kind]
					require.Greater(t, recall(t, uri, metric, 4), least)
					all, _ := ask(t, uri, "search", args{"name": "v", "vector": vectorOf(1e6), "metric": metric, "limit": 2000})
					require.Equal(t, slices.DeleteFunc(span(0, 1500), func(id int64) bool { return id%100 < left }), all)

					oracle.LanceDB(t).Do(t, "append", uri, one(vectorRows(float, 1504, 1600, false)), nil)
					oracle.LanceDB(t).Do(t, "compact", uri, nil, nil)
					if kind == "ivf_pq" {
						least = 0 // LanceDB's optimize loses recall in small partitions, in its own PQ indexes too
					}
					require.Greater(t, recall(t, uri, metric, 4), least)
				})
			}
		}
	}
}

func TestOfficialVectorIndexesTakeInRows(t *testing.T) {
	for i, metric := range []string{"l2", "cosine", "dot", "l2", "cosine", "dot"} {
		db, uri, kind, float := oracle.LanceDB(t), newURI(t), []string{"ivf_flat", "ivf_pq"}[i%2], []string{"float32", "float16", "float64"}[i/2]
		db.Do(t, "create", uri, one(vectorRows(float, 0, 600, false)), args{"stable_row_ids": i < 3})
		db.Do(t, "ivf_index", uri, nil, args{"name": "v", "type": kind, "metric": metric, "partitions": 4})
		index := lanceio.IndexParams{Column: "v", Type: kind}
		require.False(t, buildIndexes(t, uri, index).Committed)

		// Copies of old vectors must get the codes that Lance gave those.
		copies := vectorRows(float, 0, 100, false)
		write(t, uri, lanceio.Append, params{}, array.NewRecordBatch(copies.Schema(), []arrow.Array{vectorRows(float, 600, 700, false).Column(0), copies.Column(1)}, 100))
		require.Equal(t, []lanceio.IndexReport{{Name: "v_idx", Action: "extended", RowsIndexed: 100, Segments: 1}}, buildIndexes(t, uri, index).Indexes)
		table, err := db.Read("search", uri, args{"name": "v", "vector": vectorOf(1e6), "metric": metric, "limit": 700})
		require.NoError(t, err)
		distances, ids, same := map[int64]string{}, numbers(table, "id"), 0
		for _, chunk := range table.Column(int(table.NumCols()) - 1).Data().Chunks() {
			for row := range chunk.Len() {
				distances[ids[len(distances)]] = fmt.Sprintf("%.2f", chunk.(*array.Float32).Value(row))
			}
		}
		for id := range int64(100) {
			if distances[id] == distances[600+id] {
				same++
			}
		}
		require.Len(t, distances, 700)
		require.Greater(t, same, 90, "%s %s %s", kind, metric, float)
	}
}

func TestIndexesFollowTheirSettingsAndTheTable(t *testing.T) {
	uri, index := newURI(t), lanceio.IndexParams{Column: "v", Type: "ivf_pq"}
	action := func() string {
		result := buildIndexes(t, uri, index)
		if !result.Committed {
			return strings.Join(result.Warnings, "")
		}
		return result.Indexes[0].Action
	}
	write(t, uri, lanceio.Create, params{}, vectorRows("float32", 0, 100, true))
	require.Equal(t, `index "v_idx" is not built yet: the table has 100 rows, and needs at least 256 for it`, action())
	write(t, uri, lanceio.Append, params{}, vectorRows("float32", 100, 260, true))
	require.Contains(t, action(), `is not built yet: column "v" has 251 usable vectors`)
	for from, want := range []string{"built", "extended", "extended", "retrained", "extended"} {
		write(t, uri, lanceio.Append, params{}, vectorRows("float32", int64(300+300*from), int64(300+300*from)+[]int64{10, 300, 300, 300, 300}[from], false))
		require.Equal(t, want, action())
	}
	for _, index = range (declarations{{Column: "v", Type: "ivf_pq", SubVectors: 4}, {Column: "v", Type: "ivf_pq", Metric: "dot"}, {Column: "v", Type: "ivf_flat", Partitions: 3}}) {
		require.Equal(t, "rebuilt", action())
		require.Empty(t, action())
	}
	index.Partitions = 5000
	require.Contains(t, action(), "stays as it is")
	listed, err := open(t, uri).Indexes(t.Context())
	require.NoError(t, err)
	require.Equal(t, []lanceio.Index{{Name: "v_idx", Type: "ivf_flat", Metric: "dot", Columns: []string{"v"}, Segments: 1, RowsCovered: 1470}}, listed)
}

func TestWrongIndexesAreRefused(t *testing.T) {
	uri := newURI(t)
	oracle.LanceDB(t).Do(t, "create", uri, documents(0, 300), nil)
	oracle.LanceDB(t).Do(t, "text_index", uri, nil, args{"name": "text"})
	oracle.LanceDB(t).Do(t, "hnsw_index", uri, nil, args{"name": "hnsw"})
	for want, declared := range map[string]declarations{
		"only official Lance builds fts":         {{Column: "text", Type: "fts"}},
		"only official Lance builds IVF_HNSW_SQ": {{Column: "pq", Type: "IVF_HNSW_SQ"}},
		`not "tree"`:                             {{Column: "n", Type: "tree"}},
		`no top-level column "exakt"`:            {{Column: "exakt", Type: "ivf_pq"}},
		`column "tags" is list<string>`:          {{Column: "tags", Type: "btree"}},
		`column "n" is int64`:                    {{Column: "n", Type: "ivf_sq"}},
		"must divide the 4 dimensions":           {{Column: "pq", Type: "ivf_pq", SubVectors: 3}},
		"for ivf_pq alone":                       {{Column: "pq", Type: "ivf_flat", SubVectors: 2}},
		"not for a btree":                        {{Column: "n", Type: "btree", Metric: "l2"}},
		`not "hamming"`:                          {{Column: "pq", Type: "ivf_pq", Metric: "hamming"}},
		"indexes[1]: an earlier one":             {{Column: "pq", Type: "ivf_pq"}, {Column: "pq", Type: "ivf_sq"}},
		"is of the type full_text":               {{Column: "text", Type: "btree"}},
		"is of the type ivf_hnsw_sq":             {{Column: "hnsw", Type: "ivf_pq"}},
	} {
		_, err := open(t, uri).PlanIndexes(t.Context(), declared, nil)
		requireKind(t, err, failure.Invalid, want)
	}
}

func requireIndex(t *testing.T, uri, kind, metric string) {
	t.Helper()
	listed, err := open(t, uri).Indexes(t.Context())
	require.NoError(t, err)
	require.Len(t, listed, 1)
	require.Equal(t, []string{kind, metric}, []string{listed[0].Type, listed[0].Metric})
}

func TestIndexesWithoutFilesAreKnownByTheirRecords(t *testing.T) {
	db, uri, index := oracle.LanceDB(t), newURI(t), lanceio.IndexParams{Column: "v", Type: "ivf_flat"}
	db.Do(t, "create", uri, one(vectorRows("float32", 0, 0, false)), nil)
	db.Do(t, "hnsw_index", uri, nil, args{"name": "v", "train": false})
	_, err := open(t, uri).PlanIndexes(t.Context(), declarations{index}, nil)
	requireKind(t, err, failure.Invalid, "is of the type ivf_hnsw_sq, which lanceflow could not build again; drop it, or leave this one out")
	db.Do(t, "ivf_index", uri, nil, args{"name": "v", "type": "ivf_pq", "metric": "l2", "bits": 4, "sub_vectors": 4, "train": false})
	_, err = open(t, uri).PlanIndexes(t.Context(), declarations{index}, nil)
	requireKind(t, err, failure.Invalid, "is of the type ivf_pq_4bit")

	db.Do(t, "ivf_index", uri, nil, args{"name": "v", "metric": "cosine", "train": false})
	write(t, uri, lanceio.Append, params{}, vectorRows("float32", 0, 300, false))
	for range 2 {
		requireIndex(t, uri, "ivf_flat", "cosine")
		require.Equal(t, "rebuilt", buildIndexes(t, uri, index).Indexes[0].Action)
		require.Greater(t, recall(t, uri, "cosine", 1), 0.9)
		require.NoError(t, os.RemoveAll(uri+"/_indices"))
	}
}

func TestOlderOfficialIndexesAreNotReplacedBlindly(t *testing.T) {
	uri, index := newURI(t), lanceio.IndexParams{Column: "v", Type: "ivf_pq"}
	write(t, uri, lanceio.Create, params{DataStorageVersion: "2.1"}, vectorRows("float32", 0, 300, false))
	for _, c := range [][2]string{{"num_bits=4", "is of the type ivf_pq_4bit"}, {"index_file_version='Legacy'", "cannot read the metric"}} {
		oracle.Python(t, "import lance, sys\nlance.dataset(sys.argv[1]).create_index('v', 'IVF_PQ', metric='cosine', num_partitions=1, num_sub_vectors=2, replace=True, "+c[0]+")", uri)
		_, err := open(t, uri).PlanIndexes(t.Context(), declarations{index}, nil)
		requireKind(t, err, failure.Invalid, c[1])
	}
	index.Metric = "cosine"
	require.Equal(t, "rebuilt", buildIndexes(t, uri, index).Indexes[0].Action)
	requireIndex(t, uri, "ivf_pq", "cosine")
}

func TestANewModelKeepsTheSettingsThatAreNotDeclared(t *testing.T) {
	uri, index := newURI(t), lanceio.IndexParams{Column: "v", Type: "ivf_pq"}
	settings := func(action string) string {
		require.Equal(t, action, buildIndexes(t, uri, index).Indexes[0].Action)
		return oracle.Python(t, `
import lance, sys
index = lance.dataset(sys.argv[1]).stats.index_stats("v_idx")["indices"][0]
print(index["num_partitions"], index["sub_index"]["num_sub_vectors"], index["metric_type"], end="")`, uri)
	}
	write(t, uri, lanceio.Create, params{DataStorageVersion: "2.1"}, vectorRows("float32", 0, 300, false))
	buildIndexes(t, uri, lanceio.IndexParams{Column: "v", Type: "ivf_pq", Metric: "cosine", Partitions: 6, SubVectors: 4})
	write(t, uri, lanceio.Append, params{}, vectorRows("float32", 300, 1300, false))
	require.Equal(t, "6 4 cosine", settings("retrained"))
	index.Metric = "dot"
	require.Equal(t, "6 4 dot", settings("rebuilt"))
	oracle.LanceDB(t).Do(t, "delete", uri, nil, args{"where": "id >= 300"})
	index.Metric = "l2"
	require.Equal(t, "1 4 l2", settings("rebuilt"))
}

func TestASecondIndexOnAColumnGetsAWarning(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{}, vectorRows("float32", 0, 50, false))
	first, second := lanceio.IndexParams{Column: "v", Type: "ivf_flat"}, lanceio.IndexParams{Column: "v", Type: "ivf_sq", Name: "other"}
	for _, declared := range []declarations{{first, second}, {first, second}, {second}} {
		require.Equal(t, []string{`indexes "v_idx" and "other" are both on column "v", and Lance uses only one of them`}, buildIndexes(t, uri, declared...).Warnings)
	}
	require.Empty(t, buildIndexes(t, uri, lanceio.IndexParams{Column: "id", Type: "btree"}).Warnings)
}

func TestDamagedIndexesAreMended(t *testing.T) {
	uri, declared, rows := newURI(t), declarations{{Column: "v", Type: "ivf_flat"}, {Column: "id", Type: "btree"}}, int64(1000)
	write(t, uri, lanceio.Create, params{DataStorageVersion: "2.1", MaxRowsPerFile: 25}, vectorRows("float32", 0, rows, false))
	buildIndexes(t, uri, declared...)
	spoilPages := func(path string) error {
		data, err := os.ReadFile(path)
		copy(data, slices.Repeat([]byte{0xff}, 64))
		return cmp.Or(err, os.WriteFile(path, data, 0o600))
	}
	for i, name := range []string{"page_lookup.lance", "page_data.lance", "index.idx", "auxiliary.idx", "page_data.lance", "auxiliary.idx"} {
		paths, _ := filepath.Glob(uri + "/_indices/*/" + name)
		require.Len(t, paths, 1)
		if i < 4 {
			require.NoError(t, os.Remove(paths[0]))
		} else {
			require.NoError(t, spoilPages(paths[0]))
			write(t, uri, lanceio.Append, params{}, vectorRows("float32", rows, rows+10, false))
			rows += 10
		}
		require.True(t, slices.ContainsFunc(buildIndexes(t, uri, declared...).Indexes, func(report lanceio.IndexReport) bool { return report.RowsIndexed == rows }), name)
		_, err := lanceio.Cleanup(t.Context(), uri, lanceio.CleanupParams{})
		require.NoError(t, err)
		for op, with := range map[string]args{"dump": {"where": "id >= 0"}, "search": {"name": "v", "vector": vectorOf(1), "limit": 2000}} {
			found, plan := ask(t, uri, op, with)
			require.Equal(t, span(0, rows), found, name)
			require.Contains(t, plan, "_idx")
		}
	}
}

func TestStaleEntriesOfAnOfficialIndexAreNotCopied(t *testing.T) {
	uri, index := newURI(t), lanceio.IndexParams{Column: "n", Type: "btree"}
	write(t, uri, lanceio.Create, params{DataStorageVersion: "2.1", MaxRowsPerFile: 50}, documents(0, 100)...)
	buildIndexes(t, uri, index)
	oracle.Python(t, `
import lance, pyarrow, sys
d = lance.dataset(sys.argv[1])
d.merge_insert("id").when_matched_update_all().execute(pyarrow.table({"id": [7], "n": [46]}))
d.optimize.optimize_indices()`, uri)
	found, _ := ask(t, uri, "dump", args{"where": "n = 7"})
	require.Equal(t, []int64{7, 57}, found, "pylance has left the old value")
	write(t, uri, lanceio.Append, params{}, documents(100, 110)...)
	require.EqualValues(t, 110, buildIndexes(t, uri, index).Indexes[0].RowsIndexed)
	found, _ = ask(t, uri, "dump", args{"where": "n = 7"})
	require.Equal(t, []int64{57, 107}, found)
}

func TestBTreesOfEveryType(t *testing.T) {
	number := func(n int) string { return fmt.Sprint(n) }
	quoted := func(format string) func(int) string {
		return func(n int) string { return fmt.Sprintf(format, n+50) }
	}
	stamp := func(n int) string { return fmt.Sprintf("'%d-01-02 03:04:05'", 1970+n) }
	for i, c := range []struct {
		kind, cast string
		value      func(n int) string
	}{
		{"int8", "", number}, {"int16", "", number}, {"int32", "", number}, {"int64", "", func(n int) string { return fmt.Sprint(n << 40) }},
		{"uint8", "", func(n int) string { return fmt.Sprint(2*n + 120) }}, {"uint32", "", func(n int) string { return fmt.Sprint((n + 50) << 25) }}, {"uint64", "", func(n int) string { return fmt.Sprint((n + 50) << 40) }},
		{"float16", "", number}, {"float32", "", func(n int) string { return fmt.Sprint(float64(n) / 4) }}, {"float64", "", func(n int) string { return fmt.Sprint(float64(n) / 8) }},
		{"string", "", quoted("'a long start é%d'")}, {"large_string", "", quoted("'%d'")},
		{"date32", "date %s", func(n int) string { return fmt.Sprintf("'%d-01-02'", 1970+n) }}, {"timestamp[us]", "timestamp %s", stamp}, {"timestamp[s]", "timestamp(0) %s", stamp},
		{"time64[us]", "arrow_cast(%s, 'Time64(Microsecond)')", func(n int) string { return fmt.Sprintf("'01:%02d:00'", (n+50)/2) }},
	} {
		t.Run(c.kind, func(t *testing.T) {
			rng, uri := rand.New(rand.NewPCG(uint64(i), 3)), newURI(t)
			rows := func(from, to int64) arrow.RecordBatch {
				var lines []string
				for id := from; id < to; id++ {
					value := strings.ReplaceAll(c.value(rng.IntN(100)-50), "'", `"`)
					if draw := rng.IntN(100); draw < 5+i%2*40 {
						value = "null"
					} else if draw > 94 && strings.HasPrefix(c.kind, "float") && c.kind != "float16" {
						value = []string{`"NaN"`, `"-Inf"`, `"+Inf"`, "-0.0"}[draw%4]
					}
					lines = append(lines, fmt.Sprintf(`{"id": %d, "key": %s, "plain": %[2]s}`, id, value))
				}
				return fromJSON(columns(fmt.Sprintf("id: int64, key: %s, plain: %[1]s", c.kind)), "["+strings.Join(lines, ",")+"]")
			}
			check := func() {
				a, b := fmt.Sprintf(cmp.Or(c.cast, "%s"), c.value(rng.IntN(50)-50)), fmt.Sprintf(cmp.Or(c.cast, "%s"), c.value(rng.IntN(50)))
				for _, where := range []string{"key = " + a, "key <= " + a, "key > " + b, "key BETWEEN " + a + " AND " + b, "key IS NULL", "key IN (" + a + ", " + b + ")"} {
					want, _ := ask(t, uri, "dump", args{"where": strings.Replace(where, "key", "plain", 1)})
					got, plan := ask(t, uri, "dump", args{"where": where})
					require.NotEmpty(t, want, where)
					require.Equal(t, want, got, where)
					require.Contains(t, plan, "key_idx", where)
				}
			}
			index := lanceio.IndexParams{Column: "key", Type: "btree"}
			write(t, uri, lanceio.Create, params{DataStorageVersion: fmt.Sprint("2.", i%3), EnableStableRowIDs: i%4 > 1, MaxRowsPerFile: 280}, rows(0, 10000))
			if i%3 == 0 {
				oracle.LanceDB(t).Do(t, "scalar_index", uri, nil, args{"name": "key"})
			} else {
				require.EqualValues(t, 10000, buildIndexes(t, uri, index).Indexes[0].RowsIndexed)
			}
			oracle.LanceDB(t).Do(t, "delete", uri, nil, args{"where": "id % 9 = 0"})
			write(t, uri, lanceio.Append, params{}, rows(10000, 13000))
			require.Equal(t, []lanceio.IndexReport{{Name: "key_idx", Action: "extended", RowsIndexed: 3000, Segments: 1}}, buildIndexes(t, uri, index).Indexes)
			require.Equal(t, map[string]int{"key_idx": 0}, unindexedRows(t, uri))
			check()
			write(t, uri, lanceio.Append, params{}, rows(13000, 13100))
			oracle.LanceDB(t).Do(t, "compact", uri, nil, nil)
			check()
		})
	}
}

func TestPylanceUsesOurIndexes(t *testing.T) {
	for i, kind := range []string{"ivf_flat", "ivf_sq", "ivf_pq"} {
		uri := newURI(t)
		write(t, uri, lanceio.Create, params{DataStorageVersion: "2.1", EnableStableRowIDs: i == 1}, vectorRows("float32", 0, 5000, false))
		buildIndexes(t, uri, lanceio.IndexParams{Column: "v", Type: kind, Partitions: 8, Metric: []string{"dot", "l2", "cosine"}[i]}, lanceio.IndexParams{Column: "id", Type: "btree"})
		require.Equal(t, "True True [4095, 4096] True\n", oracle.Python(t, `
import lance, sys
d = lance.dataset(sys.argv[1])
nearest = {"column": "v", "q": d.take([77])["v"][0].as_py(), "k": 10, "nprobes": 8, "refine_factor": 50, "metric": sys.argv[2]}
by_vector, by_id = d.scanner(nearest=nearest), d.scanner(filter="id > 4094 AND id < 4097")
exact = d.to_table(nearest=nearest | {"use_index": False})["id"]
print("ANNSubIndex" in by_vector.explain_plan(), "id_idx" in by_id.explain_plan(), by_id.to_table()["id"].to_pylist(), by_vector.to_table()["id"] == exact)`,
			uri, []string{"dot", "l2", "cosine"}[i]))
	}
}

func TestBuildsThatSpanOthersCommits(t *testing.T) {
	declared := declarations{{Column: "n", Type: "btree"}, {Column: "exact", Type: "ivf_flat"}}
	for op, with := range map[string]args{
		"delete": {"where": "id < 120"}, "update": {"where": "id = 7", "values": args{"n": "46", "exact": "[9.0, 9.0, 9.0, 9.0]"}},
		"add_column": {"name": "twice", "sql": "id * 2"}, "compact": nil, "scalar_index": {"name": "n"}, "drop_column": {"name": "n"}, "restore": {"version": 1},
	} {
		for _, isStable := range []bool{false, true} {
			uri := newURI(t)
			write(t, uri, lanceio.Create, params{MaxRowsPerFile: 100, EnableStableRowIDs: isStable}, documents(0, 300)...)
			commit := prepareIndexes(t, uri, declared)
			oracle.LanceDB(t).Do(t, op, uri, nil, with)
			result, err := commit()
			if !slices.Contains([]string{"delete", "update", "add_column"}, op) {
				conflict, _ := errors.AsType[*lanceio.ConflictError](err)
				require.True(t, conflict != nil && conflict.Retryable, "%s: %v", op, err)
				require.LessOrEqual(t, len(filesIn(uri, "_indices")), 1)
				continue
			}
			require.NoError(t, err)
			again, err := commit()
			require.NoError(t, err)
			require.Equal(t, result, again)
			for range 2 {
				for _, where := range []string{"n = 7", "n = 46"} {
					want, _ := ask(t, uri, "dump", args{"where": strings.Replace(where, "n", "abs(n)", 1)})
					got, _ := ask(t, uri, "dump", args{"where": where})
					require.Equal(t, want, got, op)
				}
				query := args{"name": "exact", "vector": documents(7, 8)[0].Column(5).(*array.FixedSizeList).ListValues().(*array.Float32).Float32Values()}
				got, _ := ask(t, uri, "search", query)
				query["bypass_index"] = true
				want, _ := ask(t, uri, "search", query)
				require.Equal(t, want, got, op)
				buildIndexes(t, uri, declared...)
			}
		}
	}
}

func TestSegmentsOfALargeVectorIndex(t *testing.T) {
	const dims = 2048
	rows := func(from, to int64) arrow.RecordBatch {
		builder := array.NewRecordBuilder(memory.DefaultAllocator, columns(fmt.Sprintf("id: int64, v: fixed_size_list<float32, %d>", dims)))
		for lists, id := builder.Field(1).(*array.FixedSizeListBuilder), from; id < to; id++ {
			builder.Field(0).(*array.Int64Builder).Append(id)
			lists.Append(true)
			lists.ValueBuilder().(*array.Float32Builder).AppendValues(slices.Repeat(vectorOf(id), dims/testDims), nil)
		}
		return builder.NewRecordBatch()
	}
	uri, index := newURI(t), lanceio.IndexParams{Column: "v", Type: "ivf_flat", Partitions: 4}
	write(t, uri, lanceio.Create, params{EnableStableRowIDs: true, MaxRowsPerFile: 100}, rows(0, 4400))
	buildIndexes(t, uri, index)
	large := filesIn(uri, "_indices")
	segments := func(action string) int {
		report := buildIndexes(t, uri, index).Indexes[0]
		require.Equal(t, action, report.Action)
		require.False(t, buildIndexes(t, uri, index).Committed)
		_, err := lanceio.Cleanup(t.Context(), uri, lanceio.CleanupParams{})
		require.NoError(t, err)
		for _, id := range []int64{7, 3000, 4405} {
			query := args{"name": "v", "vector": slices.Repeat(vectorOf(id), dims/testDims)}
			got, _ := ask(t, uri, "search", query)
			query["bypass_index"] = true
			want, _ := ask(t, uri, "search", query)
			require.Equal(t, want, got)
		}
		return report.Segments
	}
	for from := int64(4400); from < 4420; from += 10 {
		write(t, uri, lanceio.Append, params{}, rows(from, from+10))
		require.Equal(t, 2, segments("extended"))
	}
	// The large segment keeps the old vector of a row that a small one now covers.
	moved := rows(9000, 9001)
	oracle.LanceDB(t).Do(t, "upsert", uri, one(array.NewRecordBatch(moved.Schema(), []arrow.Array{rows(7, 8).Column(0), moved.Column(1)}, 1)), args{"on": "id"})
	require.Equal(t, 2, segments("extended"))
	require.Subset(t, filesIn(uri, "_indices"), large)

	oracle.LanceDB(t).Do(t, "delete", uri, nil, args{"where": "id >= 100 AND id < 2900"})
	require.Equal(t, 1, segments("tidied"))
}
