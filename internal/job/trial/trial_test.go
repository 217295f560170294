package trial

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/transform"
)

// site has the ids 0 to 5 in two files below "in", and 0 to 9 in t.lance, with the column old.
type site struct {
	t              *testing.T
	dir, temporary string
	// called has the ids that reached the transform "double", which fails on 7.
	called     []int64
	transforms transform.Registry
}

func newSite(t *testing.T) *site {
	s := &site{t: t, dir: t.TempDir(), temporary: t.TempDir()}
	t.Setenv("TMPDIR", s.temporary)
	s.write("in/a.csv", "id,text\n0,a\n1,b\n2,c\n")
	s.write("in/b.csv", "id,text\n3,d\n4,e\n5,f\n")

	schema := arrow.NewSchema([]arrow.Field{{Name: "id", Type: arrow.PrimitiveTypes.Int64}, {Name: "old", Type: arrow.BinaryTypes.String}}, nil)
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema)
	for id := range int64(10) {
		builder.Field(0).(*array.Int64Builder).Append(id)
		builder.Field(1).(*array.StringBuilder).Append(fmt.Sprint("o", id))
	}
	rows, err := array.NewRecordReader(schema, []arrow.RecordBatch{builder.NewRecordBatch()})
	require.NoError(t, err)
	_, err = lanceio.Write(t.Context(), s.dir+"/t.lance", rows, lanceio.Create, lanceio.WriteParams{MaxRowsPerFile: 4})
	require.NoError(t, err)

	type in struct {
		ID int64 `arrow:"id"`
	}
	type out struct {
		Doubled int64 `arrow:"doubled"`
	}
	s.transforms = transform.Registry{"double": transform.Rows(func(_ context.Context, row in) (out, error) {
		if s.called = append(s.called, row.ID); row.ID == 7 {
			return out{}, transform.Permanent(errors.New("unlucky"))
		}
		return out{2 * row.ID}, nil
	})}
	return s
}

func (s *site) write(name, content string) {
	require.NoError(s.t, os.MkdirAll(filepath.Dir(filepath.Join(s.dir, name)), 0o777))
	require.NoError(s.t, os.WriteFile(filepath.Join(s.dir, name), []byte(content), 0o666))
}

func (s *site) contents() map[string]string {
	found := map[string]string{}
	require.NoError(s.t, filepath.WalkDir(s.dir, func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path)
		found[path] = string(data)
		return err
	}))
	return found
}

// try runs stages, in JSON with single quotes, where ~ stands for the site. It requires that they leave no trace.
func (s *site) try(rows int64, stages ...string) (results []Result, _ error) {
	text := strings.NewReplacer("'", `"`, "`", "'", "~", s.dir).Replace("{'name': 'job', 'stages': [{" + strings.Join(stages, "}, {") + "}]}")
	p, err := definition.Parse([]byte(text))
	require.NoError(s.t, err)
	before := s.contents()
	err = Run(s.t.Context(), p, Options{Rows: rows, Transforms: s.transforms}, func(result Result) error {
		results = append(results, result)
		return nil
	})
	require.Equal(s.t, before, s.contents())
	left, _ := os.ReadDir(s.temporary)
	require.Empty(s.t, left)
	return results, err
}

// spell gives the names of the columns, and then each row.
func (s *site) spell(rows arrow.RecordBatch) string {
	if rows == nil {
		return "no source"
	}
	var text bytes.Buffer
	for row := -1; row < int(rows.NumRows()); row++ {
		for i, column := range rows.Columns() {
			if row < 0 {
				text.WriteString(rows.ColumnName(i) + " ")
			} else {
				text.WriteString(column.ValueStr(row) + " ")
			}
		}
		text.WriteString("| ")
	}
	return strings.NewReplacer(s.dir, "~", array.NullValueStr, "-").Replace(strings.TrimSuffix(text.String(), " | "))
}

const double = "{'map': {'transform': 'double', 'inputs': ['id'], 'outputs': [{'name': 'doubled', 'type': 'int64'}]}}"

func stage(read, steps, write string) string {
	return fmt.Sprintf("'read': {'uri': %s}, 'steps': [%s], 'write': {'uri': %s}", read, steps, write)
}

func look(read string) string { return stage(read, "", "'~/seen.lance'") }

func TestEachModeFeedsTheNextStage(t *testing.T) {
	const table, files = "'~/t.lance'", "'~/in'"
	for name, c := range map[string]struct {
		stages []string
		// want has what the last stages give.
		want []string
	}{
		"create": {
			[]string{stage(files+", 'filter': 'id > 1'", double, "'~/new.lance', 'columns': ['doubled']"), look("'~/new.lance'")},
			[]string{"doubled | 4 | 6 | 8", "doubled | 4 | 6 | 8"},
		},
		"overwrite, with a lower max_rows": {
			[]string{stage(files+", 'max_rows': 2", "", table+", 'mode': 'overwrite'"), look(table)},
			[]string{"id text | 0 a | 1 b"},
		},
		"append": {
			[]string{stage(files+", 'columns': ['id']", "", table+", 'mode': 'append'"), look(table)},
			[]string{"id | 0 | 1 | 2", "id old | 0 - | 1 - | 2 -"},
		},
		"refresh": {
			[]string{stage(table, double, table+", 'columns': ['doubled'], 'mode': {'add_columns': {'refresh': true}}"), look(table)},
			[]string{"id doubled | 0 0 | 1 2 | 2 4", "id old doubled | 0 o0 0 | 1 o1 2 | 2 o2 4"},
		},
		"append of nothing": {
			[]string{stage(files+", 'columns': ['id']", "{'filter': 'id < 0'}", table+", 'mode': 'append'"), look(table)},
			[]string{"id", "id old | 0 o0 | 1 o1 | 2 o2"},
		},
		"two stages that add rows": {
			[]string{stage("'~/in/a.csv'", "", "'~/new.lance'"), stage("'~/in/b.csv'", "", "'~/new.lance', 'mode': 'append'"), look("'~/new.lance'")},
			[]string{"id text | 0 a | 3 d | 1 b"},
		},
		"sync": {
			[]string{stage(files+", 'filter': 'id > 1'", "{'select': ['text']}", "'~/new.lance', 'mode': 'sync'"), look("'~/new.lance'")},
			[]string{"text _source_file | c ~/in/a.csv | d ~/in/b.csv | e ~/in/b.csv"},
		},
		"sync of an empty inbox": {
			[]string{stage("'~/in/*.jsonl'", "", table+", 'mode': {'sync': {'keep_removed': true}}"), look(table)},
			[]string{"no source", "id old | 0 o0 | 1 o1 | 2 o2"},
		},
		"merge keeps the other columns, and the last row of a key": {
			[]string{
				stage(files, "{'with_columns': ['CAST(9 + id % 2 AS int32) AS id']}", table+", 'mode': {'merge': {'key': ['id']}}"), look(table),
			},
			[]string{"id text | 9 a | 10 b | 9 c", "id old text | 10 - b | 9 o9 c"},
		},
		"merge into an earlier stage's rows": {
			[]string{
				stage(files, "", "'~/new.lance'"), stage(table+", 'filter': 'id IN (1, 8)'", "", "'~/new.lance', 'mode': {'merge': {'key': ['id']}}"),
				look("'~/new.lance', 'filter': 'id <> 2'"),
			},
			[]string{"id text old | 0 a - | 1 b o1 | 8 - o8"},
		},
		"merge with delete_missing": {
			[]string{
				stage(files, "", "'~/new.lance'"),
				stage(table+", 'filter': 'id = 1'", "", "'~/new.lance', 'mode': {'merge': {'key': ['id'], 'delete_missing': true}}"), look("'~/new.lance'"),
			},
			[]string{"id text old | 1 b o1"},
		},
		"delete": {
			[]string{stage(table+", 'filter': 'id % 2 = 1'", double+", {'filter': 'doubled < 8'}", table+", 'mode': 'delete'"), look(table)},
			[]string{"id old doubled | 1 o1 2 | 3 o3 6", "id old | 5 o5 | 0 o0 | 2 o2"},
		},
		"add_columns": {
			[]string{stage(table, double, table+", 'columns': ['doubled'], 'mode': 'add_columns'"), look(table)},
			[]string{"id doubled | 0 0 | 1 2 | 2 4", "id old doubled | 0 o0 0 | 1 o1 2 | 2 o2 4"},
		},
		"add_columns fills what it omits or does not read": {
			[]string{
				stage(table+", 'filter': 'id IN (4, 5)'", double+", {'filter': 'id = 5'}", table+", 'columns': ['doubled'], 'mode': {'add_columns': {'fill': -1}}"),
				look(table),
			},
			[]string{"id doubled | 5 10", "id old doubled | 4 o4 -1 | 5 o5 10 | 0 o0 -1"},
		},
		"replace keeps what it does not read": {
			[]string{
				stage(table+", 'filter': 'id = 9'", "{'with_columns': ['upper(old) AS old']}", table+", 'columns': ['old'], 'mode': {'add_columns': {'replace': true}}"),
				look(table),
			},
			[]string{"old | O9", "id old | 9 O9 | 0 o0 | 1 o1"},
		},
		"a chain on a new table": {
			[]string{
				stage(files, "", "'~/new.lance'"),
				stage("'~/new.lance'", double, "'~/new.lance', 'columns': ['doubled'], 'mode': {'add_columns': {'only_missing': true}}"),
				stage("'~/new.lance', 'filter': 'doubled = 2'", "", "'~/new.lance', 'mode': 'delete'"), look("'~/new.lance', 'version': 3"),
			},
			[]string{"id text doubled | 1 b 2", "id text doubled | 0 a 0 | 2 c 4"},
		},
		"a version that exists": {
			[]string{stage(files, "", table+", 'mode': 'overwrite'"), look(table + ", 'version': 1")},
			[]string{"id old | 0 o0 | 1 o1 | 2 o2"},
		},
		"sets of files, as partitions": {
			[]string{
				stage("'~/in/a.csv', 'max_rows': 1", "", "'~/set/day=1', 'format': 'lance_files'"),
				stage("'~/in/b.csv'", "", "'~/set/day=2', 'format': 'lance_files'"), look("['~/set/day=1', '~/set/day=2']"),
			},
			[]string{"id text day | 0 a 1 | 3 d 2 | 4 e 2"},
		},
		"a set of Parquet files, by a glob above it": {
			[]string{stage("'~/in/b.csv'", "", "'~/set/day=2', 'format': 'parquet'"), look("'~/set/**/*.parquet'")},
			[]string{"id text day | 3 d 2 | 4 e 2 | 5 f 2"},
		},
		"assets": {
			[]string{
				stage(files, "{'with_columns': ['CAST(text AS binary) AS text']}", "'~/new.lance', 'assets': {'columns': ['text'], 'layout': 'blobs'}"),
				stage("'~/new.lance'", "{'with_columns': ['CAST(read_blob(text) AS string) AS back']}, {'select': ['back']}", "'~/seen.lance'"),
			},
			[]string{"back | a | b | c"},
		},
		"blobs": {
			[]string{
				stage(files, "{'with_columns': ['CAST(text AS binary) AS text']}", "'~/new.lance', 'blobs': ['text']"),
				stage("'~/new.lance'", "{'with_columns': ['CAST(read_blob(text) AS string) AS back', 'text.size AS size']}, {'select': ['back', 'size']}", "'~/seen.lance'"),
			},
			[]string{"back size | a 1 | b 1 | c 1"},
		},
		"no rows are left": {
			[]string{stage(files, "{'filter': 'id > 4'}", table+", 'mode': 'overwrite'"), look(table)},
			[]string{"id text", "no source"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			results, err := s.try(3, c.stages...)
			require.NoError(t, err)
			require.Len(t, results, len(c.stages))
			var got []string
			for _, result := range results[len(results)-len(c.want):] {
				got = append(got, s.spell(result.Rows))
			}
			require.Equal(t, c.want, got)
		})
	}
}

func TestEachRowReachesTheTransformOnce(t *testing.T) {
	for rows := range int64(6) {
		s := newSite(t)
		results, err := s.try(rows+1, stage("'~/in'", "{'filter': 'id > 0'}, "+double, "'~/new.lance'"))
		require.NoError(t, err)
		require.Equal(t, rows+1, results[0].RowsRead)
		require.Equal(t, []int64{1, 2, 3, 4, 5}[:rows], append([]int64{}, s.called...))
		require.Equal(t, rows, results[0].Rows.NumRows())
		require.Equal(t, rows > 0, results[0].WarmUp > 0)
	}
}

func TestTextIsReadInTheTablesTypes(t *testing.T) {
	s := newSite(t)
	s.write("day.csv", "id,old\n1,1.50\n")
	for _, mode := range []string{"'sync'", "{'merge': {'key': ['id']}}"} {
		results, err := s.try(3, stage("'~/day.csv'", "", "'~/t.lance', 'mode': "+mode))
		require.NoError(t, err)
		require.Equal(t, "1.50", results[0].Rows.Column(1).ValueStr(0))
	}
}

func TestWarnsOfSkippedAndOmittedRows(t *testing.T) {
	s := newSite(t)
	skipping := strings.Replace(double, "'inputs'", "'on_error': 'skip', 'inputs'", 1)
	results, err := s.try(3,
		stage("'~/t.lance', 'filter': 'id > 6'", skipping, "'~/new.lance'"),
		stage("'~/t.lance'", "{'filter': 'id > 0'}, "+double, "'~/t.lance', 'columns': ['doubled'], 'mode': 'add_columns'"))
	require.NoError(t, err)
	require.Equal(t, "id old doubled | 8 o8 16 | 9 o9 18", s.spell(results[0].Rows))
	require.Contains(t, results[0].Warnings[0], "unlucky")
	require.Contains(t, results[1].Warnings[0], "omit 1 of these rows")
}

func TestKeepsFailedRowsUnderAnErrorColumn(t *testing.T) {
	s := newSite(t)
	keeping := strings.Replace(double, "'inputs'", "'error_column': 'why', 'inputs'", 1)
	results, err := s.try(2, stage("'~/t.lance', 'filter': 'id > 6'", keeping, "'~/t.lance', 'columns': ['doubled'], 'mode': {'add_columns': {}}"))
	require.NoError(t, err)
	require.Regexp(t, `^id doubled why \| 7 - .*unlucky \| 8 16 -$`, s.spell(results[0].Rows))
}

func TestFailuresNameTheirStage(t *testing.T) {
	merge := "'~/new.lance', 'mode': {'merge': {'key': ['id']}}"
	for want, second := range map[string]string{
		"unlucky":                          stage("'~/t.lance', 'filter': 'id > 5'", double, "'~/seen.lance'"),
		`unknown column "txet"`:            stage("'~/new.lance'", "{'select': ['txet']}", "'~/seen.lance'"),
		`"id" is not in the source`:        stage("'~/in', 'columns': ['text']", "", merge),
		`the key column "id" is null`:      stage("'~/in'", "{'with_columns': ['nullif(id, 1) AS id']}", merge),
		"only a source of files":           stage("'~/new.lance'", "", "'~/seen.lance', 'mode': 'sync'"),
		"delete needs a Lance dataset, an": stage("'~/in'", "", "'~/in', 'mode': 'delete'"),
	} {
		s := newSite(t)
		results, err := s.try(3, stage("'~/in'", "", "'~/new.lance'"), second)
		require.ErrorContains(t, err, `stage "stage-2"`)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), s.temporary)
		require.Len(t, results, 1)
	}
}

func TestMissingProgramsAreFoundBeforeAnyStageRuns(t *testing.T) {
	s := newSite(t)
	s.write("there.py", "")
	last := stage("'~/in'", strings.Replace(double, "'double'", "'other'", 1), "'~/seen.lance'")
	for want, command := range map[string][]string{
		`unknown transform "other"`: nil,
		"no-such-program":           {"no-such-program"},
		"gone.py":                   {"sh", "-u", "gone.py", "there.py"},
	} {
		if delete(s.transforms, "other"); command != nil {
			s.transforms["other"] = transform.Command(command, s.dir)
		}
		results, err := s.try(3, stage("'~/in'", double, "'~/new.lance'"), last)
		require.ErrorContains(t, err, want)
		require.Empty(t, results)
		require.Empty(t, s.called)
	}
	for _, command := range []string{
		"python3 there.py out.py", "python3 " + s.dir + "/there.py", "python3 -m models.r", "docker run image python gone.py", "uv run https://example.com/a.py",
	} {
		require.NoError(t, checkScript("other", transform.Command(strings.Fields(command), s.dir)), command)
	}
	require.Error(t, checkScript("other", transform.Command(strings.Fields("uv run python gone.py"), s.dir)))
}
