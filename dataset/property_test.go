package dataset_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
)

var propertySeeds = flag.Int("seeds", 1, "how many sets of files the pruning property is tried on")

// trapFiles has pyarrow write partitioned files whose statistics invite mistakes, and all their rows to want.arrow.
func trapFiles(t *testing.T, seed int) (dir string, want arrow.Table) {
	script, err := os.ReadFile("testdata/traps.py")
	require.NoError(t, err)
	root := t.TempDir()
	oracle.Python(t, string(script), root, strconv.Itoa(seed))
	return filepath.Join(root, "data"), arrowtest.ReadIPC(t, filepath.Join(root, "want.arrow"))
}

// rewritten copies the files through arrow-go's writer, whose statistics have other habits.
func rewritten(t *testing.T, dir string) string {
	source, err := dataset.Open(t.Context(), []string{dir}, dataset.Options{})
	require.NoError(t, err)
	copied := t.TempDir()
	for _, fragment := range source.Fragments() {
		scanner, err := job{uri: fragment.URI, open: dataset.Options{Partitioning: dataset.Partitioning{None: true}}}.scanner(t.Context())
		require.NoError(t, err)
		batches, err := drain(scanner.Reader(t.Context()))
		require.NoError(t, err)
		// Separate batches matter: given one of only empty strings, that writer leaves them out of the minimum.
		arrowtest.WriteParquet(t, filepath.Join(copied, strings.TrimPrefix(fragment.URI, dir)), arrowtest.Table(batches[0].Schema(), batches...), 3)
	}
	return copied
}

// literals holds values at, between and beyond those of each column in traps.py.
var literals = map[string][]string{
	"id":    {"0", "17", "60", "61.5", "1000"},
	"n":     {"-2147483648", "-1", "0", "3", "2.5", "2147483647", "5000000000"},
	"u":     {"0", "1", "2147483648", "4294967295", "9223372036854775808", "18446744073709551615"},
	"f":     {"3", "0", "-0.0", "0.5", "0.1", "-1e30", "CAST('NaN' AS DOUBLE)", "CAST('inf' AS DOUBLE)"},
	"s":     {"''", "'a'", "'z'", "'é'", "'語'", "'" + strings.Repeat("m", 70) + "'", "'" + strings.Repeat("m", 5000) + "b'", "'n'"},
	"tag":   {"'a'", "'b'", "'é'"},
	"d":     {"-1.5", "0", "0.01", "1.5", "150", "1.505"},
	"ts":    {"TIMESTAMP '1969-12-31 23:59:59'", "TIMESTAMP '2025-01-01 00:00:00'", "TIMESTAMP '2025-01-01 00:00:00.0005'", "DATE '2025-01-02'"},
	"day":   {"DATE '1969-12-31'", "DATE '2025-01-01'"},
	"ok":    {"TRUE", "FALSE"},
	"o.x":   {"0", "3", "7"},
	"late":  {"0", "3"},
	"year":  {"2024", "2025", "1999", "2025.5"},
	"place": {"'a b'", "'a+b'", "'é/x'", "'007'"},
}

var trapColumns = []string{"id", "n", "u", "f", "f", "s", "s", "tag", "d", "ts", "day", "ok", "o.x", "late", "year", "year", "place"}

func pickOne[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func randomFilter(rng *rand.Rand, depth int) string {
	if depth > 0 {
		switch rng.IntN(5) {
		case 0:
			return "NOT (" + randomFilter(rng, depth-1) + ")"
		case 1, 2:
			return "(" + randomFilter(rng, depth-1) + " AND " + randomFilter(rng, depth-1) + ")"
		case 3:
			return "(" + randomFilter(rng, depth-1) + " OR " + randomFilter(rng, depth-1) + ")"
		}
	}
	column := pickOne(rng, trapColumns...)
	value := func() string { return pickOne(rng, literals[column]...) }
	operator, not := pickOne(rng, "=", "!=", "<", "<=", ">", ">="), pickOne(rng, "", "NOT ")
	switch rng.IntN(10) {
	case 0:
		return pickOne(rng, column, column, "o") + " IS " + not + "NULL"
	case 1:
		return fmt.Sprintf("%s %sIN (%s, %s)", column, not, value(), pickOne(rng, value(), value(), "NULL"))
	case 2:
		return fmt.Sprintf("%s %sBETWEEN %s AND %s", column, not, value(), value())
	case 3:
		return pickOne(rng, "n "+operator+" id", "year - 2022 "+operator+" n", "s "+operator+" place", "f "+operator+" f",
			"s "+not+"LIKE 'mm%'", "length(place) = 3", "coalesce(year, n) = 3", "coalesce(late, 3) = 3", "ok")
	case 4:
		return value() + " " + operator + " " + column
	}
	return column + " " + operator + " " + value()
}

// passing evaluates a filter on every row, and returns the leading ones that pass.
func passing(t *testing.T, all arrow.Table, options dataset.ScanOptions) arrow.Table {
	program, err := expr.BindFilter(options.Filter, all.Schema())
	require.NoError(t, err)
	var fields []arrow.Field
	for _, name := range options.Columns {
		fields = append(fields, all.Schema().Field(all.Schema().FieldIndices(name)[0]))
	}
	schema := arrow.NewSchema(fields, nil)
	var rows []arrow.RecordBatch
	for _, batch := range arrowtest.Batches(all) {
		mask, err := program.Eval(context.Background(), nil, batch)
		require.NoError(t, err)
		var selected []arrow.Array
		for _, name := range options.Columns {
			selected = append(selected, batch.Column(all.Schema().FieldIndices(name)[0]))
		}
		for i := range mask.Len() {
			if mask.IsValid(i) && mask.(*array.Boolean).Value(i) && (options.MaxRows == 0 || int64(len(rows)) < options.MaxRows) {
				rows = append(rows, array.NewRecordBatch(schema, selected, batch.NumRows()).NewSlice(int64(i), int64(i)+1))
			}
		}
	}
	return arrowtest.Table(schema, rows...)
}

func TestPruningAndSizesNeverChangeTheRows(t *testing.T) {
	for seed := range *propertySeeds {
		dir, all := trapFiles(t, seed)
		job{uri: dir}.gives(t, all)
		dirs := []string{dir, rewritten(t, dir)}

		rng := rand.New(rand.NewPCG(uint64(seed), 4))
		var saved dataset.Stats
		var previous []dataset.Shard
		for round := range 300 {
			filter := randomFilter(rng, rng.IntN(4))
			j := job{uri: dirs[round%2], scan: dataset.ScanOptions{
				Filter: where(t, filter), BatchSize: pickOne(rng, 0, 1, 2, 7), MaxRows: pickOne[int64](rng, 0, 0, 0, 1, 9, 40), UnifySchemas: true,
				// These have one type in all files, so pruning leaves the schema alone.
				Columns: pickOne(rng, []string{"id"}, []string{"place", "id", "o"}, []string{"year", "s", "id", "tag"}),
			}}
			j.shard = pickOne(rng, dataset.ShardOptions{}, dataset.ShardOptions{NumShards: 1 + rng.IntN(20)},
				dataset.ShardOptions{TargetRows: 1 + rng.Int64N(30)}, dataset.ShardOptions{TargetBytes: 1 + rng.Int64N(20_000)})
			j.shard.Keep = previous
			if round%4 < 2 || strings.Contains(filter, "late") {
				j.open.Schema = all.Schema()
			}
			if !t.Run(fmt.Sprint(seed, "-", round), func(t *testing.T) {
				t.Logf("%.500s", filter)
				want := passing(t, all, j.scan)
				streamed, stats, err := j.tryStream(t.Context(), t)
				require.NoError(t, err)
				arrowtest.RequireSame(t, want, streamed)

				plan := j.plan(t)
				arrowtest.RequireSame(t, want, j.read(t, plan))
				require.Equal(t, stats, plan.Stats)
				saved.FragmentsPruned += stats.FragmentsPruned
				saved.RowGroupsSkipped += stats.RowGroupsSkipped
				if round%2 == 0 {
					previous = slices.DeleteFunc(plan.Shards, func(dataset.Shard) bool { return rng.IntN(2) == 0 })
				}
			}) {
				return
			}
		}
		require.Greater(t, saved.FragmentsPruned, int64(50))
		require.Greater(t, saved.RowGroupsSkipped, int64(500))
	}
}
