package engine

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/transform"
)

const onlyMissing, replace = "'only_missing': true", "'replace': true"

// sql returns a runner that computes columns, given as "EXPR AS name".
func (l *liveTable) sql(read, write string, columns ...string) *runner {
	var names []string
	for _, column := range columns {
		names = append(names, column[strings.LastIndex(column, " ")+1:])
	}
	return l.runnerOf(fmt.Sprintf("'read': {'uri': '~/data.lance', %s}, 'steps': [{'with_columns': ['%s']}], 'write': {'uri': '~/data.lance', 'columns': ['%s'], %s}",
		read, strings.Join(columns, "', '"), strings.Join(names, "', '"), write))
}

func mode(options string) string { return "'mode': {'add_columns': {" + options + "}}" }

func TestOnlyMissingFinishesATrialAndFollowsAppends(t *testing.T) {
	t.Parallel()
	for i, read := range []string{"'batch_size': 7", "'target_shard_rows': 15", "'num_shards': 1"} {
		l := createLiveTable(t, map[string]any{"file_version": fmt.Sprint("2.", i), "stable_row_ids": i == 2}, 50, 50, 50)
		l.do("delete", "where", "id BETWEEN 65 AND 69")
		trial := backfill{read: read + ", 'max_rows': 60", mode: onlyMissing}
		l.runner(trial).finish(1, nil)
		require.Equal(t, "0-59", l.takeComputed())
		l.do("scalar_index", "name", "twice")

		files := len(l.files("data.lance/data"))
		require.EqualValues(t, 60, l.runner(trial).finish(1, nil).RowsWritten)
		require.Equal(t, "60-64 70-124", l.takeComputed())
		require.Len(t, l.files("data.lance/data"), files+2, "the complete fragment is left alone")
		l.requireTwiceBelow(125)

		l.append(10)
		job := backfill{read: read, mode: onlyMissing}
		version := l.runner(job).finish(1, nil).Version
		require.Equal(t, "125-159", l.takeComputed())
		l.requireTwiceBelow(l.end)
		for where, rows := range map[string]int64{"twice IS NULL": 0, "twice >= 100": 105} {
			found, err := l.db.Read("dump", l.uri, map[string]any{"where": where})
			require.NoError(t, err)
			require.Equal(t, rows, found.NumRows(), where)
		}

		idle := l.runner(job).finish(1, func() { l.append(4) })
		require.Equal(t, []any{version, false, int64(4), ""}, []any{idle.Version, idle.Committed, idle.RowsPending, l.takeComputed()})
		l.requireNoWork()
	}
}

func TestOnlyMissingNeedsAllColumnsNull(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 10)
	l.sql("'max_rows': 3", mode(""), "1 AS a").run()
	l.sql("'filter': 'id >= 8'", mode(""), "1 AS b").run()
	l.sql("'filter': 'id != 5'", mode(onlyMissing+", 'fill': {'a': 7, 'c': 9}"), "2 AS a", "2 AS b", "2 AS c").run()
	columns := l.spelled()
	spell := func(name string) string { return strings.ReplaceAll(strings.Join(columns[name], ""), "(null)", "-") }
	require.Equal(t, []string{"11122-22--", "---22-2211", "9992292299"}, []string{spell("a"), spell("b"), spell("c")})
}

func TestCompactionOfCompleteFragmentsIsNeitherAConflictNorPending(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 30, 30)
	l.runner(backfill{}).run()
	l.append(100)
	result := l.runner(backfill{mode: onlyMissing}).finish(1, func() {
		l.compactSmall()
		l.append(7)
	})
	require.EqualValues(t, 7, result.RowsPending)
	l.requireTwiceBelow(160)
}

func TestReplaceRecomputesTheSelectedRows(t *testing.T) {
	t.Parallel()
	for _, read := range []string{"'batch_size': 7", "'target_shard_rows': 15", "'num_shards': 1"} {
		l := newLiveTable(t, 50, 50, 50)
		l.sql(read, mode(""), "-id AS twice").run()
		l.do("delete", "where", "id = 62")
		l.do("scalar_index", "name", "twice")
		l.hook = func(_ context.Context, id int64) error {
			if id == 64 || id >= 100 {
				return transform.ErrDrop
			}
			return nil
		}
		result := l.runner(backfill{read: read + ", 'filter': 'id >= 60 AND id % 2 = 0', 'max_rows': 21", mode: replace}).finish(1, nil)
		require.Equal(t, []int64{21, 18}, []int64{result.RowsRead, result.RowsWritten})
		l.requireValues("twice", func(id, n int) any {
			switch {
			case id < 60 || id > 102 || id%2 == 1:
				return -id
			case id == 64 || id >= 100:
				return nil
			}
			return 2 * n
		})
		for where, rows := range map[string]int64{"twice = -60": 0, "twice = 120": 1, "twice = -61": 1, "twice = -3": 1} {
			found, err := l.db.Read("dump", l.uri, map[string]any{"where": where})
			require.NoError(t, err)
			require.Equal(t, rows, found.NumRows(), where)
		}
	}
}

func TestReplaceInAColumnThatCannotBeNull(t *testing.T) {
	t.Parallel()
	l := newLiveTable(t, 50)
	l.do("delete", "where", "id < 10")
	dropping := func(fill string) *runner {
		return l.runnerOf("'read': {'uri': '~/data.lance', 'filter': 'id >= 40'}, 'steps': [{'filter': 'id < 45'}, {'with_columns': ['-n AS n']}], " +
			"'write': {'uri': '~/data.lance', 'columns': ['n'], " + mode(replace+fill) + "}")
	}
	_, err := dropping("").try()
	require.ErrorContains(t, err, `column "n" cannot be null; give it a fill`)
	dropping(", 'fill': 0").run()
	require.Equal(t, strings.Fields("38 39 -40 -41 -42 -43 -44 0 0 0 0 0"), l.spelled()["n"][28:])
}

func TestAssetsOfSplitFragmentsAndMissingRows(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"2.0", "2.2"} {
		l := createLiveTable(t, map[string]any{"file_version": version}, 30, 30)
		l.do("delete", "where", "id < 3")
		l.do("add_column", "name", "bytes", "sql", "CAST(CAST(nullif(id, 50) AS STRING) AS BINARY)")
		write := mode(onlyMissing) + ", 'assets': {'columns': ['image'], 'layout': 'blobs'}"
		require.EqualValues(t, 15, l.sql("'target_shard_rows': 10, 'max_rows': 15", write, "bytes AS image").run()[0].RowsWritten)
		result := l.sql("'target_shard_rows': 10", write, "bytes AS image").finish(2, func() { l.update("id = 20") })
		require.EqualValues(t, 42+1, result.RowsWritten, "the updated row counts twice")

		l.sql("'batch_size': 10", mode(""), "image.path AS path", "image.offset AS start", "image.size AS size").run()
		columns := l.spelled()
		for row, id := range columns["id"] {
			if id == "50" {
				require.Equal(t, "(null)", columns["path"][row])
				continue
			}
			block, err := os.ReadFile(columns["path"][row])
			require.NoError(t, err)
			start, _ := strconv.Atoi(columns["start"][row])
			size, _ := strconv.Atoi(columns["size"][row])
			require.Equal(t, id, string(block[start:start+size]))
		}
		l.requireNoWork()
	}
}

func TestSpecialColumnsUnderReplace(t *testing.T) {
	t.Parallel()
	s := site{t, t.TempDir()}
	l := &liveTable{site: s, uri: s.path("data.lance"), db: oracle.LanceDB(t)}
	oracle.Python(t, `import sys, lance, pyarrow as pa
pair = pa.struct([("x", pa.int32()), ("y", pa.int32())])
schema = pa.schema([("id", pa.int64()), pa.field("blob", pa.large_binary(), metadata={"lance-encoding:blob": "true"}), ("bytes", pa.large_binary()),
    pa.field("packed", pair, metadata={"packed": "true"}), ("pair", pair), pa.field("doc", pa.json_(), nullable=False), ("text", pa.string())])
rows = {"id": [0, 1, 2], "blob": [b"a"] * 3, "bytes": [b"b"] * 3, "packed": [(1, 2)] * 3, "pair": [(3, 4)] * 3, "doc": ["[1]"] * 3, "text": ["[2]"] * 3}
lance.write_dataset(pa.table(rows, schema), sys.argv[1], data_storage_version="2.1").delete("id = 0")`, l.uri)
	l.sql("'filter': 'id = 2'", mode(replace), "bytes AS blob").run()
	require.Equal(t, "[b'a', b'b']\n", oracle.Python(t,
		"import sys, lance; print([b.read() for b in lance.dataset(sys.argv[1]).take_blobs('blob', indices=[0, 1])])", l.uri))

	l.sql("'filter': 'id = 2'", mode(replace), "pair AS packed", "text AS doc").run()
	require.Equal(t, "[{'packed': {'x': 1, 'y': 2}, 'doc': '[1]'}, {'packed': {'x': 3, 'y': 4}, 'doc': '[2]'}]\n",
		oracle.Python(t, "import sys, lance; print(lance.dataset(sys.argv[1]).to_table(['packed', 'doc']).to_pylist())", l.uri))
}
