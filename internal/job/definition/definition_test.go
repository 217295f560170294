package definition

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/pipeline"
)

// parse reads a pipeline of these stages, in JSON with single quotes.
func parse(stages ...string) (pipeline.Pipeline, error) {
	return Parse([]byte(strings.ReplaceAll("{'name': 'job', 'stages': [{"+strings.Join(stages, "}, {")+"}]}", "'", `"`)))
}

func writing(keys string) string {
	return "'read': {'uri': '/a'}, 'write': {'uri': '/a', " + keys + "}"
}

func TestMistakesNameTheirKey(t *testing.T) {
	for stage, want := range map[string]string{
		"'write': {'uri': '/b'}":                                                                                      "stages[0].read.uri: is required",
		"'read': {'uri': 'in'}, 'write': {'uri': '/b'}":                                                               "relative path",
		"'read': {'uri': '/a'}, 'write': {'uri': 's3://b/k?secret=hunter2'}":                                          "stages[0].write.uri",
		"'read': {'uri': 'ftp://me:hunter2@host/a'}, 'write': {'uri': '/b'}":                                          "stages[0].read.uri",
		"'read': {'uri': '/a', 'filter': 'a >'}, 'write': {'uri': '/b'}":                                              "stages[0].read.filter",
		"'read': {'uri': '/a', 'format': 'orc'}, 'write': {'uri': '/b'}":                                              `"orc" is not one of`,
		"'read': {'uri': '/a', 'version': 0}, 'write': {'uri': '/b'}":                                                 "versions start at 1",
		"'read': {'uri': '/a', 'schema': [{'name': 'a', 'type': 'int'}]}":                                             "stages[0].read.schema[0].type",
		"'steps': [{}], " + writing("'mode': 'append'"):                                                               "stages[0].steps",
		"'task_queue': '/_sys/x', " + writing("'mode': 'append'"):                                                     "stages[0].task_queue: Temporal reserves",
		"'task_queue': 'temporal-sys-per-ns-tq', " + writing("'mode': 'append'"):                                      "stages[0].task_queue: Temporal reserves",
		writing("'mode': 'upsert'"):                                                                                   "stages[0].write.mode",
		writing("'mode': 'add_columns'"):                                                                              "write.columns: is required",
		writing("'columns': ['a', 'a']"):                                                                              `names "a" twice`,
		writing("'columns': ['a'], 'mode': {'add_columns': {'fill': {'b': 1}}}"):                                      `"b" is not in write.columns`,
		writing("'columns': ['a'], 'mode': {'add_columns': {'replace': true, 'only_missing': true}}"):                 "exclude each other",
		writing("'columns': ['a'], 'mode': 'add_columns', 'assets': {'columns': ['a'], 'missing': 'drop_row'}"):       "cannot drop a row",
		writing("'columns': ['a'], 'mode': 'add_columns', 'params': {'max_rows_per_file': 5}"):                        "do not apply",
		writing("'format': 'lance_files', 'params': {'enable_stable_row_ids': true}"):                                 "only data_storage_version applies",
		writing("'format': 'parquet', 'params': {'data_storage_version': '2.1'}"):                                     "only max_rows_per_group applies",
		writing("'format': 'parquet', 'assets': {'columns': ['a'], 'subdir': 'media'}"):                               "would take the assets for data",
		writing("'format': 'parquet', 'assets': {'columns': ['a'], 'subdir': '_jobs/a'}"):                             "is reserved",
		writing("'io': {'max_buffered_bytes': '1023MiB'}"):                                                            "under four times",
		writing("'io': {'target_batch_bytes': '159MiB'}"):                                                             "under upload_concurrency",
		writing("'blobs': ['a'], 'assets': {'columns': ['a']}"):                                                       "an asset too",
		writing("'blobs': ['a'], 'columns': ['b']"):                                                                   "not in write.columns",
		writing("'blobs': ['a'], 'format': 'lance_files'"):                                                            "needs a Lance dataset",
		writing("'blobs': ['a'], 'mode': {'merge': {'key': ['a']}}"):                                                  "part of the merge's key",
		writing("'assets': {'columns': ['a'], 'subdir': '../up'}"):                                                    "not a plain folder",
		writing("'assets': {'columns': ['a'], 'subdir': 'database'}"):                                                 "could delete the assets",
		writing("'params': {'initial_bases': [{'path': '/b'}]}"):                                                      "initial_bases[0].id",
		writing("'assets': {'columns': ['a'], 'subdir': 's3://me:hunter2@b/k'}"):                                      "not a URI",
		writing("'params': {'initial_bases': [{'id': 1, 'path': '/b'}, {'id': 1, 'path': '/c'}]}"):                    "initial_bases[1]: shares",
		writing("'params': {'target_bases': [1], 'target_base_names_or_paths': ['a']}"):                               "not both",
		writing("'io': {'multipart_part_bytes': '1MiB'}, 'params': {'initial_bases': [{'id': 1, 'path': 's3://b'}]}"): "below the store's minimum",
		writing("'params': {'data_storage_version': '2.3'}"):                                                          "data_storage_version",
		"'read': {'uri': '/a'}, 'write': {'uri': 's3://b/k', 'io': {'multipart_part_bytes': '4MiB'}}":                 "below the store's minimum",
		writing("'columns': ['" + strings.Repeat("a", maxPipelineBytes) + "']"):                                       "over the limit",
	} {
		_, err := parse(stage)
		require.ErrorContains(t, err, want, "%.200s", stage)
		require.NotContains(t, err.Error(), "hunter2")
	}
	named := "'name': 'a', " + writing("'mode': 'append'")
	_, err := parse(named, named)
	require.ErrorContains(t, err, `stages[1].name: another stage is named "a"`)
	_, err = Parse([]byte(`{"name": "a", "transforms": {}}`))
	require.ErrorContains(t, err, "never sent to Temporal")
	_, err = Parse(nil)
	require.ErrorContains(t, err, "needs a name")
}

func TestErrorColumnsAreWritten(t *testing.T) {
	const call = "{'map': {'transform': 'm', 'outputs': [{'name': 'a', 'type': 'int8'}], 'error_column': 'why'}}"
	for later, want := range map[string][]string{
		"":                                 {"a", "why"},
		", {'rename': {'why': 'because'}}": {"a", "because"},
		", {'select': ['a']}":              {"a"},
		", {'filter': 'why IS NULL'}, {'drop': ['why']}": {"a"},
	} {
		once, err := parse("'steps': [" + call + later + "], " + writing("'columns': ['a'], 'mode': {'add_columns': {'fill': 'x'}}"))
		require.NoError(t, err)
		require.Equal(t, want, once.Stages[0].Write.Columns)
		if len(want) > 1 {
			require.Equal(t, map[string]any{"a": "x"}, once.Stages[0].Write.Mode.AddColumns.Fill)
		}
		twice, err := Prepare(once)
		require.NoError(t, err)
		require.Equal(t, once, twice)
	}
	for stage, want := range map[string]string{
		"'steps': [" + call + "], " + writing("'mode': 'delete'"):                                                           "they would be deleted",
		"'steps': [" + call + "], " + writing("'mode': 'add_columns'"):                                                      "write.columns: is required",
		"'steps': [" + call + ", " + call + "], " + writing("'mode': 'append'"):                                             "holds an earlier step's causes",
		"'steps': [" + strings.Replace(call, "'why'", "'a'", 1) + "], " + writing("'mode': 'append'"):                       "is an input or an output",
		"'steps': [" + strings.Replace(call, "'why'", "'why', 'on_error': 'skip'", 1) + "], " + writing("'mode': 'append'"): "on_error: skip does not apply",
		"'steps': [" + strings.Replace(call, "'why'", "'_source_file'", 1) + "], " + writing("'mode': 'sync'"):              "no step may drop, rename or set it",
	} {
		_, err := parse(stage)
		require.ErrorContains(t, err, want)
	}
}

func TestPreparingTwiceChangesNothing(t *testing.T) {
	once, err := parse(writing("'assets': {'columns': ['a']}"), writing("'assets': {'columns': ['a'], 'layout': 'blobs'}"))
	require.NoError(t, err)
	twice, err := Prepare(once)
	require.NoError(t, err)
	require.Equal(t, once, twice)
}

func TestDigestIgnoresSpellingAndTuning(t *testing.T) {
	digest := func(read, call, write string) string {
		p, err := parse("'read': {" + read + "}, 'write': {" + write + "}, 'steps': [{'map': {'transform': 'm', 'outputs': [{'name': 'a', 'type': 'int8'}]" + call + "}}]")
		require.NoError(t, err)
		return Digest(p.Stages[0])
	}
	plain := digest("'uri': '/a'", "", "'uri': '/b'")
	// Ledgers hold these digests. If this one changes, unfinished jobs can no longer continue.
	require.Equal(t, "5a142e0156903075fb2d478353d6233e", plain)
	require.Equal(t, plain, digest("'uri': ['file:///a/'], 'ignore_hidden': true, 'partitioning': 'hive'", "", "'uri': '/b/', 'mode': 'create', 'format': 'lance'"))
	require.Equal(t, plain, digest("'uri': '/a', 'batch_size': 1, 'num_shards': 2", ", 'concurrency': 2, 'timeout': '1s', 'retry': {'attempts': 9, 'backoff': '2s'}", "'uri': '/b', 'io': {'upload_concurrency': 1}"))
	require.NotEqual(t, plain, digest("'uri': '/a', 'max_rows': 1", "", "'uri': '/b'"))
	require.NotEqual(t, plain, digest("'uri': '/a'", ", 'version': 2", "'uri': '/b'"))
	require.NotEqual(t, plain, digest("'uri': '/a'", ", 'params': {'a': 1}", "'uri': '/b'"))
	require.NotEqual(t, plain, digest("'uri': '/a'", "", "'uri': '/b', 'mode': 'append'"))
}
