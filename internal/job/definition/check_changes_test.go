package definition

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMistakesInSyncMergeAndDelete(t *testing.T) {
	const skipping = "'steps': [{'map': {'transform': 'm', 'outputs': [{'name': 'a', 'type': 'int8'}], 'on_error': 'skip'}}], "
	merging := func(options string) string { return "'mode': {'merge': {'key': ['id']" + options + "}}" }
	limited := func(mode string) string {
		return "'read': {'uri': '/a', 'max_rows': 1}, 'write': {'uri': '/b', " + mode + "}"
	}
	chunking := func(column string) string { return "'steps': [{'chunk': {'column': '" + column + "', 'size': 9}}], " }
	inPlace := func(keys string) string { return "'read': {'uri': '/b'}, 'write': {'uri': '/b', " + keys + "}" }
	for _, test := range [][2]string{
		{writing("'mode': 'sync', 'format': 'lance_files'"), "write.format: sync needs a Lance dataset"},
		{limited("'mode': 'sync'"), "read.max_rows: sync records each file"},
		{writing("'mode': {'sync': {'keep_removed': true, 'allow_mass_delete': true}}"), "allow_mass_delete does not apply"},
		{"'steps': [{'drop': ['_source_file']}], " + writing("'mode': 'sync'"), "steps: sync finds a file's rows by _source_file"},
		{"'steps': [{'rename': {'a': '_source_file'}}], " + writing("'mode': 'sync'"), "no step may drop, rename or set it"},
		{chunking("_source_file") + writing("'mode': 'sync'"), "no step may drop, rename or set it"},
		{chunking("a") + inPlace("'mode': 'delete'"), "step 1 (chunk) makes several rows of one, and delete works"},
		{chunking("a") + inPlace("'columns': ['b'], 'mode': 'add_columns'"), "makes several rows of one, and add_columns works"},
		{chunking("a") + inPlace("'columns': ['b'], 'mode': {'add_columns': {'refresh': true}}"), "makes several rows of one"},
		{writing("'mode': 'merge'"), "write.mode: merge needs a key"},
		{writing("'mode': {'merge': {'key': []}}"), "write.mode: merge needs a key"},
		{writing("'mode': {'merge': {'key': ['a', 'a']}}"), `merge.key: names "a" twice`},
		{writing("'columns': ['a'], " + merging("")), `"id" is not in write.columns`},
		{writing("'assets': {'columns': ['id']}, " + merging("")), `"id" is an asset`},
		{writing(merging(", 'delete_missing': true, 'only_new_files': true")), "exclude each other"},
		{writing(merging(", 'allow_mass_delete': true")), "only with delete_missing"},
		{limited(merging(", 'only_new_files': true")), "read.max_rows: only_new_files records each file"},
		{skipping + writing(merging(", 'delete_missing': true")), "on_error: skip"},
		{"'read': {'uri': '/a'}, 'write': {'uri': '/b', 'mode': 'delete'}", "read.uri: delete must read the dataset that it writes, /b"},
		{writing("'mode': 'delete', 'columns': ['a']"), "delete writes no rows"},
	} {
		_, err := parse(test[0])
		require.ErrorContains(t, err, test[1], test[0])
	}
	sync := "'read': {'uri': '/a'}, 'write': {'uri': '/b', 'mode': 'sync'}"
	_, err := parse(sync, sync)
	require.ErrorContains(t, err, "stages[1].read.uri: an earlier stage syncs the same files")
}

func TestSyncHasOneDigestInEitherSpelling(t *testing.T) {
	digest := func(mode string) string {
		p, err := parse(writing("'mode': " + mode))
		require.NoError(t, err)
		return Digest(p.Stages[0])
	}
	require.Equal(t, digest("'sync'"), digest("{'sync': {}}"))
	require.NotEqual(t, digest("'sync'"), digest("{'sync': {'keep_removed': true}}"))
}
