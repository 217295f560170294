package engine

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/provenance"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/transform"
)

// numberChunks makes a row with an id of each number in a file.
const numberChunks = "{'with_columns': ['CAST(content AS string) AS text']}, {'chunk': {'column': 'text', 'size': 2}}, {'with_columns': ['CAST(text AS bigint) AS id']}"

func documentStage(uri, steps string) string {
	return stageOf("'uri': '"+uri+"', 'format': 'files'", "'sync'", "'steps': ["+steps+"]")
}

func TestSyncOfChunkedFiles(t *testing.T) {
	t.Parallel()
	c := newChanging(t)
	c.put("in/x/a.md", "10 11")
	c.put("in/x/blank.md")
	c.put("in/y/b.md", "20")
	stage := func(uri string) string {
		return documentStage(uri, numberChunks+", {'select': ['path', 'chunk_index', 'id']}")
	}
	c.run(stage("~/in/**/*.md"), "files +3 ~0 -0 =0, rows +3 ~0 -0 =0")
	require.False(t, c.job(stage("~/in/**/*.md")).neverOpening("/in/").run()[0].Committed)

	c.put("in/x/a.md", "12")
	c.put("in/x/blank.md", "30 \xe9")
	c.put("in/x/c.md", "40")
	requireKind(t, failure.BadInput, c.job(stage("~/in/**/*.md")).fails(c.path("in/x/blank.md")+`: column "text": cannot cast`))
	c.put("in/x/blank.md", "30")
	c.run(stage("~/in/**/*.md"), "files +1 ~2 -0 =1, rows +3 ~0 -2 =1")

	// Another folder gives the same files other paths.
	c.run(stage("~/in/x"), "files +0 ~3 -1 =0, rows +3 ~0 -4 =0")
	c.requireRows("chunk_index=0 file=in/x/a.md id=12 path=a.md", "chunk_index=0 file=in/x/blank.md id=30 path=blank.md", "chunk_index=0 file=in/x/c.md id=40 path=c.md")
}

func TestFilesThatAStageMustNotRead(t *testing.T) {
	t.Parallel()
	c := newChanging(t)
	c.put("a.md", "10")
	listing := documentStage("~/*", "{'select': ['path', 'size']}")
	c.job(listing).neverOpening("a.md").run()
	c.requireRows("file=a.md path=a.md size=3")
	c.run(listing, "files +0 ~0 -0 =1, rows +0 ~0 -0 =1")
	requireKind(t, failure.Invalid, c.job("'read': {'uri': '~/*', 'format': 'files'}, 'write': {'uri': '~/table'}").fails("the next run would read its files"))
	require.Contains(t, c.job(documentStage("~/*", numberChunks)).run()[0].Warnings[0], "each chunk stores its whole file")
}

func TestChunksResumeFromACheckpoint(t *testing.T) {
	t.Parallel()
	c := newChanging(t)
	var want []int64
	for file := range int64(5) {
		c.put(fmt.Sprintf("in/%d.md", file), fmt.Sprintf("%d0 %[1]d1 %[1]d2", file+1))
		want = append(want, idRange(10*file+10, 10*file+13)...)
	}
	stage := documentStage("~/in", numberChunks+", {'map': {'transform': 'twice', 'inputs': ['id'], 'outputs': [{'name': 'twice', 'type': 'int64'}], 'batch_size': 2}}, "+
		"{'with_columns': ['CAST(twice AS string) AS again']}, {'select': ['id', 'again']}, {'chunk': {'column': 'again', 'size': 9}}")
	var asked []int64
	// The second failure is named from the middle of a batch that the checkpoint covers in part.
	for _, bad := range []int64{31, 41, 0} {
		c.hook, asked = func(_ context.Context, id int64) error {
			if asked = append(asked, id); id == bad {
				return transform.Permanent(errors.New("no"))
			}
			return nil
		}, nil
		if bad != 0 {
			require.ErrorContains(t, c.job(stage).fails("step 4 (map)"), fmt.Sprintf("in/%d.md", bad/10-1))
		}
	}
	c.run(stage, "files +5 ~0 -0 =0, rows +15 ~0 -0 =0")
	require.Equal(t, want[9:], asked, "only the file that was cut short is computed again")
	require.Equal(t, want, c.column("t.lance", "id"))

	table, err := lanceio.Open(t.Context(), c.uri)
	require.NoError(t, err)
	require.Equal(t, "twice", provenance.Describe(provenance.Of(table)["chunk_start"]))
}
