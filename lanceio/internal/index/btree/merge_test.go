package btree

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio/internal/index/indexfile"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

func readAll(t *testing.T, files indexfile.Files, name, column string) (values []string) {
	file, err := files.Open(t.Context(), name)
	require.NoError(t, err)
	defer file.Close()
	rows, err := file.Scan(t.Context(), 1, column)
	require.NoError(t, err)
	defer rows.Release()
	for rows.Next() {
		for row := range int(rows.RecordBatch().NumRows()) {
			values = append(values, strings.Clone(rows.RecordBatch().Column(0).ValueStr(row)))
		}
	}
	require.NoError(t, rows.Err())
	return values
}

// There are more runs than are read at once, and a page has more text than is held.
func TestMergeOfManyRuns(t *testing.T) {
	store, err := storage.Open(t.Context(), t.TempDir())
	require.NoError(t, err)
	rng, sorter, keeps := rand.New(rand.NewPCG(1, 1)), NewSorter(arrow.BinaryTypes.String, 0), func(id uint64) bool { return id%10 != 0 }
	var runs []indexfile.Files
	var byID, want []string
	for run := range maxRuns + 3 {
		builder := array.NewStringBuilder(memory.DefaultAllocator)
		var ids []uint64
		for range rng.IntN(150) {
			// The text of a null sorts first too.
			value := []string{array.NullValueStr, "a", "a\x00", strings.Repeat("long ", 1500) + fmt.Sprint(rng.IntN(900)), fmt.Sprint(rng.Int())}[rng.IntN(5)]
			require.NoError(t, builder.AppendValueFromString(value))
			if ids, byID = append(ids, uint64(len(byID))), append(byID, value); keeps(ids[len(ids)-1]) {
				want = append(want, value)
			}
		}
		sorter.Add(builder.NewArray(), ids)
		runs = append(runs, indexfile.Files{Store: store, Prefix: fmt.Sprint(run, "-"), Version: schema.V2_1, Keeps: keeps})
		_, err := sorter.Flush(t.Context(), runs[run])
		require.NoError(t, err)
	}
	merged := indexfile.Files{Store: store, Prefix: "merged-", Version: schema.V2_1}
	_, err = Merge(t.Context(), runs, arrow.BinaryTypes.String, merged, 0)
	require.NoError(t, err)

	slices.Sort(want)
	require.True(t, slices.Equal(want, readAll(t, merged, dataFile, "values")))
	for i, id := range readAll(t, merged, dataFile, "ids") {
		n, _ := strconv.Atoi(id)
		require.True(t, byID[n] == want[i])
	}
	first, last, nulls := readAll(t, merged, lookupFile, "min"), readAll(t, merged, lookupFile, "max"), readAll(t, merged, lookupFile, "null_count")
	for i, page := range slices.Collect(slices.Chunk(want, pageRows)) {
		count, _ := slices.BinarySearch(page, "0")
		require.Equal(t, []string{page[0], page[len(page)-1], fmt.Sprint(count)}, []string{first[i], last[i], nulls[i]})
	}
}
