package dataset_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gocloud.dev/blob/memblob"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

func TestDiscovery(t *testing.T) {
	const tree = "a.parquet b.parquet a/x.parquet a/deep/y.parquet _SUCCESS .a.parquet.crc _tmp/z.parquet a/.trash/t.parquet _jobs/j/r.parquet"
	const assets = "t.lance/assets/0123456789abcdef-fedcba9876543210/"
	cases := []struct {
		name, files, uris string
		options           dataset.Options
		want, ignored     string
		wantError         string
	}{
		{name: "folder", files: tree, uris: ".", want: "a.parquet a/deep/y.parquet a/x.parquet b.parquet"},
		{name: "star", files: tree, uris: "*.parquet", want: "a.parquet b.parquet"},
		{name: "star in a folder name", files: tree, uris: "*/*.parquet", want: "a/x.parquet"},
		{name: "double star", files: tree, uris: "**/*.parquet", want: "a.parquet a/deep/y.parquet a/x.parquet b.parquet"},
		{name: "double star in the middle", files: tree, uris: "a/**/y.*", want: "a/deep/y.parquet"},
		{name: "a matched folder is read whole", files: tree, uris: "a/d*", want: "a/deep/y.parquet"},
		{name: "classes and braces", files: tree, uris: "[b-c].{parquet,pq}", want: "b.parquet"},
		{name: "list in any order with repeats", files: tree, uris: "b.parquet a a/x.parquet ./b.parquet", want: "a/deep/y.parquet a/x.parquet b.parquet"},
		{name: "hidden name given", files: tree, uris: "_tmp", want: "_tmp/z.parquet"},
		{name: "hidden name in a glob", files: tree, uris: "**/.trash/*", want: "a/.trash/t.parquet"},
		{name: "hidden names included", files: tree, uris: ".", options: dataset.Options{IncludeHidden: true},
			want: "_tmp/z.parquet a.parquet a/.trash/t.parquet a/deep/y.parquet a/x.parquet b.parquet", ignored: ".a.parquet.crc _SUCCESS"},
		{name: "brackets in a file name", files: "run[1].csv run1.csv", uris: "run[1].csv", want: "run[1].csv"},
		{name: "brackets in a folder name", files: "run[1]/a.csv run1/b.csv", uris: "run[1]/*.csv", want: "run[1]/a.csv"},
		{name: "strays", files: "README.md LICENSE a.parquet info.json cover.jpg a.parquet~ out.lance/data/x.lance", uris: ".",
			want: "a.parquet", ignored: "LICENSE README.md a.parquet~ cover.jpg info.json out.lance/data/x.lance"},
		{name: "names that may be data", files: "a.parquet 000000_0 b.parquet.0001 c.PARQUET d.parquet.gzip", uris: ".",
			want: "000000_0 a.parquet b.parquet.0001 c.PARQUET d.parquet.gzip"},
		{name: "a target's assets", files: "a.parquet " + assets + "00000000 " + assets + "00000001.csv " + assets + "block-00000.bin", uris: ".", want: "a.parquet"},
		{name: "only assets", files: assets + "00000001.csv", uris: "t.lance/assets", want: assets + "00000001.csv"},
		{name: "json alone is data", files: "a.json b.json.gz", uris: ".", want: "a.json b.json.gz"},
		{name: "a format picks its files", files: "a.csv b.parquet", uris: ".", options: dataset.Options{Format: dataset.CSV}, want: "a.csv", ignored: "b.parquet"},
		{name: "a format reads unknown names", files: "a.txt b.dat README", uris: ".", options: dataset.Options{Format: dataset.CSV}, want: "a.txt b.dat", ignored: "README"},
		{name: "another tool's manifest", files: "_manifest.json a.parquet", uris: ".", want: "a.parquet"},

		{name: "no match", files: tree, uris: "**/*.csv", wantError: "**/*.csv"},
		{name: "one of a list is missing", files: tree, uris: "a.parquet gone.parquet", wantError: "gone.parquet: it does not exist"},
		{name: "only hidden files", files: "d/_a.parquet", uris: "d", wantError: "ignore_hidden"},
		{name: "mixed formats", files: "a.csv b.parquet", uris: ".", wantError: "more than one format"},
		{name: "no known name", files: "000000_0", uris: ".", wantError: "set format"},
		{name: "none in the format", files: "a.csv", uris: ".", options: dataset.Options{Format: dataset.Parquet}, wantError: "no parquet files"},
		{name: "unknown format", files: tree, uris: ".", options: dataset.Options{Format: "orc"}, wantError: `unknown format "orc"`},
		{name: "a version of files", files: tree, uris: ".", options: dataset.Options{Version: 2}, wantError: "only a Lance dataset has versions"},
		{name: "unfinished Lance files", files: "part-00000.lance", uris: ".", wantError: "no _manifest.json"},
		{name: "a dataset's data files", files: "t.lance/_versions/1.manifest t.lance/data/x.lance", uris: "**/*.lance", wantError: "name the dataset"},
		{name: "a dataset in a list", files: "t.lance/_versions/1.manifest a.parquet", uris: "a.parquet t.lance", wantError: "in a list"},
	}
	for _, c := range cases {
		for _, place := range []string{"disk", "bucket"} {
			t.Run(c.name+" "+place, func(t *testing.T) {
				root, options := t.TempDir(), c.options
				if place == "bucket" {
					root, options.Bucket = "root", memblob.OpenBucket(nil)
				}
				for name := range strings.FieldsSeq(c.files) {
					if options.Bucket != nil {
						require.NoError(t, options.Bucket.WriteAll(t.Context(), root+"/"+name, []byte("x"), nil))
					} else {
						writeFile(t, filepath.Join(root, name), "x")
					}
				}
				var uris, got []string
				for uri := range strings.FieldsSeq(c.uris) {
					uris = append(uris, root+"/"+uri)
				}
				source, err := dataset.Open(t.Context(), uris, options)
				if c.wantError != "" {
					require.ErrorContains(t, err, c.wantError)
					_, isPermanent := failure.KindOf(err)
					require.True(t, isPermanent)
					return
				}
				require.NoError(t, err)
				for _, fragment := range source.Fragments() {
					got = append(got, fragment.URI)
					require.EqualValues(t, 1, fragment.Size)
					require.False(t, fragment.ModTime.IsZero())
				}
				relative := func(uris []string) string { return strings.ReplaceAll(strings.Join(uris, " "), root+"/", "") }
				require.Equal(t, c.want, relative(got))
				require.Equal(t, c.ignored, relative(source.Ignored()))
			})
		}
	}
}

func TestRelativePathsAndFileURIs(t *testing.T) {
	dir := writeFiles(t, "my data/a.csv", "id\n1\n")
	t.Chdir(dir)
	source, err := dataset.Open(t.Context(), []string{"my data", "file://" + dir + "/my%20data/*.csv"}, dataset.Options{})
	require.NoError(t, err)
	require.Len(t, source.Fragments(), 1)
	require.Equal(t, filepath.Join(dir, "my data", "a.csv"), source.Fragments()[0].URI)
}

func TestReadsFromTheCallersBucket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.parquet")
	writeIDs(t, path, 0, 3, 2)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	bucket := memblob.OpenBucket(nil)
	require.NoError(t, bucket.WriteAll(t.Context(), "k=7/a.parquet", content, nil))
	job{uri: "", open: dataset.Options{Bucket: bucket}}.gives(t, tableOf(t, "id: int64, k: int32", `[{"id":0,"k":7},{"id":1,"k":7},{"id":2,"k":7}]`))
}

func TestReadsWhereOnlyTheSourceIsAllowed(t *testing.T) {
	dir := writeFiles(t, "in/a.csv", "id\n1\n", "out/b.csv", "id\n2\n")
	ctx := storage.Confine(t.Context(), []string{dir + "/in"})
	for _, uri := range []string{"/in", "/in/*.csv", "/in/a.csv"} {
		table, err := job{uri: dir + uri}.trySharded(ctx, t)
		require.NoError(t, err)
		require.Equal(t, []int64{1}, idsOf(table))
	}
	_, err := job{uri: dir + "/*/*.csv"}.trySharded(ctx, t)
	requireFailure(t, err, storage.Denied)
}

func TestEmptyFiles(t *testing.T) {
	for _, name := range []string{"a.parquet", "a.arrow"} {
		job{uri: writeFiles(t, name, "")}.fails(t, failure.BadInput, name, "empty")
	}
	want := tableOf(t, "id: int64", `[{"id":1}]`)
	for _, dir := range []string{
		writeFiles(t, "a.jsonl", "", "b.jsonl", `{"id":1}`),
		writeFiles(t, "a.csv", "", "b.csv", "id\n", "c.csv", "id\n1\n"),
	} {
		job{uri: dir}.gives(t, want)
		require.Equal(t, []int64{1}, idsOf(job{uri: dir}.stream(t)))
	}
}

func TestBrokenLinkIsNotPassedOver(t *testing.T) {
	dir := writeFiles(t, "a.csv", "id\n1\n")
	require.NoError(t, os.Symlink("nowhere", filepath.Join(dir, "b.csv")))
	job{uri: dir}.fails(t, failure.InputChanged, "b.csv", "broken link")
}
