package dataset_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
)

// tarOf packs pairs of a name and its content.
func tarOf(t testing.TB, pairs ...string) string {
	t.Helper()
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for pair := range slices.Chunk(pairs, 2) {
		require.NoError(t, w.WriteHeader(&tar.Header{Name: pair[0], Size: int64(len(pair[1])), Format: tar.FormatGNU}))
		_, err := w.Write([]byte(pair[1]))
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return packed.String()
}

func packedAs(t testing.TB, suffix, content string) string {
	switch suffix {
	case ".tar":
		return content
	case ".tar.zst":
		return zstded(t, content)
	}
	return gzipped(t, content)
}

func TestWebDataset(t *testing.T) {
	dir := writeFiles(t,
		"split=a/0.tar", tarOf(t, "__meta__/x.json", "{}", "LICENSE", "-", "v1.0/a.jpg", "\xff", "v1.0/._a.jpg", "-", "v1.0/a.CLS", "7", "b.jpg", "", "b.seg.png", "s"),
		"split=a/1.tar", tarOf(t),
		"split=b/2.tar", tarOf(t, "c.en.txt", "é")+tarOf(t, "d.json", "{}"))
	j := job{uri: dir, scan: dataset.ScanOptions{UnifySchemas: true}}
	require.Equal(t, "__key__: string, jpg: large_binary, cls: string, seg.png: large_binary, en.txt: string, json: string, split: string", spell(j.stream(t).Schema()))
	j.spells(t, "v1.0/a|\xff|7|(null)|(null)|(null)|a", "b||(null)|s|(null)|(null)|a", "c|(null)|(null)|(null)|é|(null)|b", "d|(null)|(null)|(null)|(null)|{}|b")
	require.EqualValues(t, 4, j.plan(t).Shards[0].Rows())

	j.scan.Columns, j.scan.Filter = []string{"__key__", "_source_file"}, where(t, "cls = '7' OR json IS NOT NULL")
	j.spells(t, "v1.0/a|"+dir+"/split=a/0.tar", "d|"+dir+"/split=b/2.tar")
	j.scan.Columns, j.scan.MaxRows = []string{"split"}, 1
	j.spells(t, "a")

	// A tar beside another format is no part of the source.
	job{uri: writeFiles(t, "backup.tar", tarOf(t, "a.txt", "a"), "rows.json", `{"id": 1}`)}.spells(t, "1")
}

func TestWebDatasetMistakes(t *testing.T) {
	whole := tarOf(t, "a.jpg", strings.Repeat("x", 600), "b.jpg", "y")
	zipped := packedAs(t, ".tgz", whole)
	for content, phrase := range map[string]string{
		tarOf(t, "a.jpg", "1", "a.JPG", "2"):               `sample "a" has the field "jpg" twice`,
		tarOf(t, "a.jpg", "1", "b.jpg", "2", "a.txt", "3"): `the members of sample "a" are not adjacent`,
		tarOf(t, "a.txt", "caf\xe9"):                       `member "a.txt": the text is not UTF-8`,
		tarOf(t, "caf\xe9.txt", "1"):                       "is not UTF-8 text",
		"<html>Not found</html>":                           "not a tar file",
		strings.Repeat("text ", 300):                       "not a tar file",
		whole + strings.Repeat("junk", 200):                "invalid tar header",
		whole[:700]:                                        "ends too early",
		whole[:1200]:                                       "ends too early",
		whole[:1536]:                                       "ends too early",
		whole[:1600]:                                       "ends too early",
		zipped[:len(zipped)-8] + "12345678":                "checksum",
		"":                                                 "empty",
	} {
		job{uri: writeFiles(t, "x.tar", content)}.fails(t, failure.BadInput, "x.tar", phrase)
	}
	job{uri: writeFiles(t, "x.tar", tarOf(t, "a.txt", "1", "b.txt", "2", "a.txt", "3"))}.spells(t, "a|1", "b|2", "a|3")

	j := job{uri: writeFiles(t, "x.tar", tarOf(t, "a.txt", "caf\xe9", "a.xml", "<a/>"))}
	j.open.Schema = schemaOf(t, "__key__: string, txt: binary, xml: large_string, absent: int32")
	j.spells(t, "a|caf\xe9|<a/>|(null)")
	j.open.Schema = schemaOf(t, "__key__: string, txt: binary")
	j.fails(t, failure.BadInput, `"xml" is not in the declared schema`)
	j.open.Schema = schemaOf(t, "__key__: string, txt: binary, xml: int32")
	j.fails(t, failure.BadInput, "xml", "int32")
}

func TestRandomWebDatasets(t *testing.T) {
	fields := []string{"jpg", "txt", "a.b"}
	for seed := range uint64(20) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var files, want []string
		for file := range 1 + rng.IntN(3) {
			var members []string
			for sample := range 1 + rng.IntN(30) {
				key, cells := fmt.Sprintf("%s%d-%d", strings.Repeat("deep/", rng.IntN(40)), file, sample), []string{"(null)", "(null)", "(null)"}
				for n, i := range rng.Perm(len(fields)) {
					if n == 0 || rng.IntN(2) == 0 || sample == 0 {
						cells[i] = strings.Repeat(fmt.Sprint(i), rng.IntN(1<<rng.IntN(18)))
						members = append(members, key+"."+fields[i], cells[i])
					}
				}
				want = append(want, key+"|"+cells[2]+"|"+cells[1])
			}
			suffix := []string{".tar", ".tgz", ".tar.gz", ".tar.zst"}[rng.IntN(4)]
			files = append(files, fmt.Sprint(file, suffix), packedAs(t, suffix, tarOf(t, members...)))
		}
		j := job{uri: writeFiles(t, files...), scan: dataset.ScanOptions{Columns: []string{"__key__", "a.b", "txt"}, BatchSize: rng.IntN(8)}}
		j.shard.NumShards = rng.IntN(3)
		j.spells(t, want...)
		j.scan.MaxRows = 1 + rng.Int64N(int64(len(want)))
		j.spells(t, want[:j.scan.MaxRows]...)
	}
}

func TestWebDatasetFromTheTarCommand(t *testing.T) {
	if _, err := exec.LookPath("tar"); err != nil {
		t.Skip("tar is not on PATH")
	}
	source, dir := writeFiles(t, "d/ü.txt", "one", "d/ü.jpg", "two"), t.TempDir()
	output, err := exec.Command("tar", "-czf", dir+"/x.tar.gz", "-C", source, "d").CombinedOutput()
	require.NoError(t, err, "%s", output)
	job{uri: dir, scan: dataset.ScanOptions{Columns: []string{"__key__", "txt", "jpg"}}}.spells(t, "d/ü|one|two")
}

func TestAFieldBeyondTheSurveyIsNotLost(t *testing.T) {
	server := s3test.Start(t)
	server.Setenv(t)
	root := server.Bucket(t)
	store, err := storage.Open(t.Context(), root)
	require.NoError(t, err)
	var members []string
	for i := range 40 {
		members = append(members, fmt.Sprintf("%02d.jpg", i), strings.Repeat("x", 100_000))
	}
	for i := range 128 { // so many tars that each gets the least survey
		content := tarOf(t)
		if i == 7 {
			content = tarOf(t, append(members, "39.txt", "late")...)
		}
		require.NoError(t, storage.Put(t.Context(), store, fmt.Sprintf("s-%03d.tar", i), []byte(content)))
	}
	j := job{uri: root + "/s-{006..008}.tar", scan: dataset.ScanOptions{Columns: []string{"__key__", "txt"}, Filter: where(t, "txt IS NOT NULL")}}
	j.spells(t, "39|late")
	j = job{uri: root}
	_, err = j.trySharded(t.Context(), t)
	requireFailure(t, err, failure.BadInput, "s-007.tar", `field "txt" is not in the schema`, "declare a schema")
	j.uri, j.open.Schema = root+"/s-007.tar", schemaOf(t, "__key__: string, jpg: binary, txt: string")
	require.EqualValues(t, 40, j.read(t, j.plan(t)).NumRows())
}

func TestRangesInURIs(t *testing.T) {
	dir := writeFiles(t, "s-08.txt", "", "s-09.txt", "", "s-10.txt", "", "s-11.txt", "", "1/a.txt", "", "2/a.txt", "", "n{1..2}/a.txt", "")
	filesAt(dir+"/s-{09..10}.txt", "path").spells(t, "s-09.txt", "s-10.txt")
	filesAt(dir+"/{1..2}/*.{txt,md}", "path").spells(t, "1/a.txt", "2/a.txt")
	filesAt(dir+"/n{1..2}", "path").spells(t, "a.txt")
	filesAt(dir+"/s-{10..12}.txt").fails(t, failure.BadInput, "s-12.txt", "does not exist")
	j := filesAt(dir+"/s-{11..12}.txt", "path")
	j.open.AllowEmpty = true
	j.spells(t, "s-11.txt")
}
