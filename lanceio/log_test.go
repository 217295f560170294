package lanceio_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

func keyed(from, to int64) arrow.RecordBatch {
	return generate("id!: int64, score: int64", span(from, to), func(id int64) args { return args{"id": id, "score": id} })
}

func extras(rows int64) arrow.RecordBatch {
	return generate("extra: int64", span(0, rows), func(id int64) args { return args{"extra": id} })
}

// withEmptyLog returns a dataset with the ids 0 to 2, whose upserts LanceDB sends to a write-ahead log.
func withEmptyLog(t *testing.T) string {
	uri := newURI(t)
	oracle.LanceDB(t).Do(t, "create", uri, one(keyed(0, 3)), nil)
	oracle.LanceDB(t).Do(t, "start_log", uri, nil, args{"on": "id"})
	return uri
}

func requireLogRefused(t *testing.T, err error, uri string) {
	t.Helper()
	requireKind(t, err, failure.Unsupported, uri, "write-ahead log", "__lance_mem_wal")
}

func TestRowsInAWriteAheadLogAreRefused(t *testing.T) {
	for _, upsert := range []string{"upsert", "flushed_upsert"} {
		t.Run(upsert, func(t *testing.T) {
			uri := withEmptyLog(t)
			before := open(t, uri)
			added := plan(t, uri, lanceio.AddColumns, extras(3).Schema(), params{})
			added.addFile(t, 0, extras(3))
			planned := []*pending{
				added, prepare(t, uri, lanceio.Append, params{}, keyed(3, 4)), prepare(t, uri, lanceio.Overwrite, params{}, keyed(3, 4)),
			}
			oracle.LanceDB(t).Do(t, upsert, uri, one(keyed(2, 5)), args{"on": "id"})

			requireLogRefused(t, scanError(t.Context(), uri, lanceio.ScanOptions{}), uri)
			_, err := before.Scan(t.Context(), lanceio.ScanOptions{Columns: []string{}})
			requireLogRefused(t, err, uri)
			for mode, rows := range map[lanceio.Mode]arrow.RecordBatch{
				lanceio.Append: keyed(3, 4), lanceio.Overwrite: keyed(3, 4), lanceio.AddColumns: extras(3),
			} {
				_, err := lanceio.PlanWrite(t.Context(), uri, mode, rows.Schema(), params{})
				requireLogRefused(t, err, uri)
			}
			for _, w := range planned {
				_, err := w.commit(t.Context())
				requireLogRefused(t, err, uri)
			}
			require.Equal(t, before.Version(), open(t, uri).Version())

			// What does not depend on the logged rows still works.
			require.Equal(t, span(0, 3), numbers(scanAll(t, uri, lanceio.AtVersion(1)), "id"))
			_, err = before.UpdateConfig(t.Context(), map[string]string{"owner": "us"})
			require.NoError(t, err)
			requireLogRefused(t, scanError(t.Context(), uri, lanceio.ScanOptions{}), uri)

			// LanceDB leaves the files of a log that it has turned off, and reads without them.
			oracle.LanceDB(t).Do(t, "stop_log", uri, nil, nil)
			requireRows(t, uri, keyed(0, 3))
		})
	}
}

func TestEmptyWriteAheadLogIsNoObstacle(t *testing.T) {
	uri := withEmptyLog(t)
	requireRows(t, uri, keyed(0, 3))
	w := prepare(t, uri, lanceio.Append, params{}, keyed(3, 4))
	version := w.mustCommit(t).Version
	requireRows(t, uri, keyed(0, 4))
	write(t, uri, lanceio.AddColumns, params{}, extras(4))

	row := fromJSON(columns("id!: int64, score: int64, extra: int64"), `[{"id": 4, "score": 4, "extra": 4}]`)
	oracle.LanceDB(t).Do(t, "flushed_upsert", uri, one(row), args{"on": "id"})
	require.ElementsMatch(t, span(0, 5), numbers(oracle.LanceDB(t).Dump(t, uri, 0), "extra"))
	requireLogRefused(t, scanError(t.Context(), uri, lanceio.ScanOptions{}), uri)
	require.Equal(t, version, w.mustCommit(t).Version, "a commit that has landed is still found")
}

// The first form of the index names logs that may lie anywhere.
func TestWriteAheadLogElsewhereIsRefused(t *testing.T) {
	uri := newURI(t)
	write(t, uri, lanceio.Create, params{}, keyed(0, 3))
	index := &tablepb.Index{Name: "__lance_mem_wal"}
	index.ProtoReflect().SetUnknown([]byte("\x32\x08\x12\x06\x0a\x04\x1a\x02/w")) // details: one log, at /w
	section, err := proto.Marshal(&tablepb.IndexSection{Indexes: []*tablepb.Index{index}})
	require.NoError(t, err)
	data, err := os.ReadFile(filepath.Join(uri, manifest.V2.Key(1)))
	require.NoError(t, err)
	m, err := manifest.Decode(data)
	require.NoError(t, err)
	m.Indexes = section
	data, err = m.Encode()
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(uri, manifest.V2.Key(1)), data, 0o600))
	requireLogRefused(t, scanError(t.Context(), uri, lanceio.ScanOptions{}), uri)
}
