package tests

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/assets"
	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
	"github.com/lanceflow/lanceflow/pipeline"
)

// TestJobsOfReleasesGoOn runs today's binary on what each release left. release_record_test.go describes the jobs.
func TestJobsOfReleasesGoOn(t *testing.T) {
	server := s3test.Start(t)
	server.Setenv(t)
	for _, job := range []struct {
		name, id, state string
		goesOn          func(*testing.T, *snapshot)
		needsState      bool
	}{
		{name: "checkpoints", id: "job", state: "interrupted", goesOn: resumesFromCheckpoints},
		{name: "two-stages", id: "job", state: "failed", goesOn: resumesSecondStage},
		{name: "backfill", id: "job", state: "failed", goesOn: resumesBackfill},
		{name: "unconfirmed", id: "job", state: "failed", goesOn: appendsNothingMore},
		{name: "completed", id: "2026-01-01", state: "completed", goesOn: outlivesItsRecords},
		{name: "unreported", id: "job", state: "interrupted", goesOn: appendsNothingMore, needsState: true},
		{name: "unfinished-set", id: "job", state: "cancelled", goesOn: resumesSet},
		{name: "completed-set", id: "job", state: "completed", goesOn: extendsSet},
	} {
		t.Run(job.name, func(t *testing.T) {
			t.Parallel()
			eachRelease(t, server, job.name, func(t *testing.T, s *snapshot) {
				require.Equal(t, job.state, decode[struct{ State string }](s.start("status", job.id, "--json")).State)
				job.goesOn(t, s)
				require.Empty(t, s.keys("/work/"))
			})
			if !job.needsState {
				t.Run("without state", func(t *testing.T) {
					eachRelease(t, server, job.name, func(t *testing.T, s *snapshot) {
						s.remove(".lanceflow")
						job.goesOn(t, s)
					})
				})
			}
		})
	}
}

func (s *snapshot) finishJob() []pipeline.StageResult {
	return decode[pipeline.Result](s.startJob()).Stages
}

func requireStage(t *testing.T, result pipeline.StageResult, version, rowsWritten, shards, reused int) {
	t.Helper()
	const form = "version %d, %d rows, %d shards, %d reused"
	require.Equal(t, fmt.Sprintf(form, version, rowsWritten, shards, reused), fmt.Sprintf(form, result.Version, result.RowsWritten, result.Shards, result.ShardsReused))
}

// requireComputed checks that the probe computed just the ids [first, end).
func (s *snapshot) requireComputed(first, end int) {
	s.t.Helper()
	require.Equal(s.t, idRange(first, end), slices.Sorted(maps.Keys(s.seen())))
}

func idRange(first, end int) (ids []int) {
	for id := first; id < end; id++ {
		ids = append(ids, id)
	}
	return ids
}

// requireDoubled checks that official Lance reads these ids in order, with their texts and the probe's column.
func requireDoubled(t *testing.T, uri string, ids []int) {
	t.Helper()
	table := official(t, uri)
	require.Equal(t, fmt.Sprint(ids), fmt.Sprint(column(t, table, "id")))
	requireColumn(t, table, "text", rowText)
	requireColumn(t, table, "doubled", doubled)
}

func resumesFromCheckpoints(t *testing.T, s *snapshot) {
	requireStage(t, s.finishJob()[0], 1, 30, 3, 1)
	s.requireComputed(16, 30)
	requireDoubled(t, s.uri("out.lance"), idRange(0, 30))
}

func resumesSecondStage(t *testing.T, s *snapshot) {
	results := s.finishJob()
	require.EqualValues(t, 2, results[0].Version)
	require.EqualValues(t, 2, latestVersion(t, s.uri("out.lance")))
	requireStage(t, results[1], 1, 35, 4, 3)
	s.requireComputed(20, 30)
	requireDoubled(t, s.uri("scored.lance"), idRange(-5, 30))
	for row, text := range column(t, official(t, s.uri("scored.lance")), "media") {
		var ref assets.Ref
		require.NoError(t, json.Unmarshal([]byte(text), &ref))
		content, err := assets.ReadBlob(t.Context(), ref)
		require.NoError(t, err)
		require.Equal(t, rowText(row-5), string(content))
	}
}

func resumesBackfill(t *testing.T, s *snapshot) {
	requireStage(t, s.finishJob()[0], 4, 39, 4, 3)
	s.requireComputed(36, 40)
	requireDoubled(t, s.uri("data.lance"), append(idRange(0, 22), idRange(23, 40)...))
}

func appendsNothingMore(t *testing.T, s *snapshot) {
	result := s.finishJob()[0]
	require.Equal(t, []any{uint64(2), int64(30)}, []any{result.Version, result.RowsWritten})
	require.Empty(t, s.seen())
	require.EqualValues(t, 2, latestVersion(t, s.uri("out.lance")))
	arrowtest.RequireSame(t, rowsTable(-5, 30), official(t, s.uri("out.lance")))
}

func outlivesItsRecords(t *testing.T, s *snapshot) {
	appendsNothingMore(t, s)
	require.Contains(t, s.lanceflow("gc", s.uri("out.lance"), "--older-than", "0s"), "records of old jobs")
	require.Empty(t, s.keys("/stages/"))
	appendsNothingMore(t, s)
}

func resumesSet(t *testing.T, s *snapshot) {
	requireStage(t, s.finishJob()[0], 1, 30, 3, 2)
	s.requireComputed(20, 30)
	s.requireSet("id", idRange(0, 30))
	s.requireSet("doubled", slices.DeleteFunc(idRange(0, 60), func(n int) bool { return n%2 == 1 }))
}

func extendsSet(t *testing.T, s *snapshot) {
	s.run(oneStage("read: {uri: " + s.uri("set") + "}, write: {uri: copy.lance}"))
	arrowtest.RequireSame(t, rowsTable(0, 30), official(t, s.path("copy.lance")))

	arrowtest.WriteParquet(t, s.path("more.parquet"), rowsTable(30, 35), 0)
	result := s.run(oneStage("read: {uri: more.parquet}, write: {uri: " + s.uri("set") + ", format: lance_files, mode: append}"))[0]
	requireStage(t, result, 2, 5, 1, 0)
	s.requireSet("id", idRange(0, 35))
}

// requireSet has pylance read a column from the files that the set's manifest lists.
func (s *snapshot) requireSet(name string, want []int) {
	s.t.Helper()
	for _, key := range s.keys("set/") {
		if path.Dir(key) == "set" {
			s.write(key, string(s.get(key)))
		}
	}
	values := oracle.Python(s.t, `
import json, pathlib, sys
from lance.file import LanceFileReader
folder = pathlib.Path(sys.argv[1])
files = json.loads((folder / "_manifest.json").read_text())["files"]
print(*(v for file in files for v in LanceFileReader(str(folder / file["name"])).read_all().to_table()[sys.argv[2]].to_pylist()))
`, s.path("set"), name)
	require.Equal(s.t, fmt.Sprint(want), fmt.Sprint(strings.Fields(values)))
}
