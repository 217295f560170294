package tests

import (
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
	"github.com/lanceflow/lanceflow/pipeline"
)

var releaseAs = flag.String("release", "", "the new folder under tests/testdata/releases for TestRecordRelease")

// TestRecordRelease adds the snapshots that later releases must take up. LANCEFLOW_BINARY names the release.
func TestRecordRelease(t *testing.T) {
	if *releaseAs == "" {
		t.Skip("runs only with -release")
	}
	require.NoError(t, os.MkdirAll(releasesDir(), 0o777))
	require.NoError(t, os.Mkdir(filepath.Join(releasesDir(), *releaseAs), 0o777))
	server := s3test.Start(t)
	server.Setenv(t)
	for name, record := range map[string]func(*snapshot){
		"checkpoints": recordCheckpoints, "two-stages": recordTwoStages, "backfill": recordBackfill, "unconfirmed": recordUnconfirmed,
		"completed": recordCompleted, "unreported": recordUnreported, "unfinished-set": recordUnfinishedSet, "completed-set": recordCompletedSet,
		"every-key": recordEveryKey,
	} {
		t.Run(name, func(t *testing.T) {
			s := newSnapshot(t, server, *releaseAs, name)
			s.writeParquet("in", 3, 10)
			s.upload("in")
			record(s)
		})
	}
}

const (
	readByFile = `read: {uri: "${B}/in", target_shard_bytes: 1}, `
	inOrder    = ", max_in_flight: 1, max_attempts: 1"
	appendRows = `write: {uri: "${B}/out.lance", mode: append}`
	setOfFiles = `write: {uri: "${B}/set", format: lance_files, params: {data_storage_version: 2.1}}`
)

// existingRows gives a job a target to append to, which shows a commit that is made twice.
func (s *snapshot) existingRows() {
	oracle.LanceDB(s.t).Do(s.t, "create", s.uri("out.lance"), rows(-5, 0), nil)
}

// holdAfterCheckpoint starts the job and stops it at an id that is the seventh row of its shard, with six rows saved.
func (s *snapshot) holdAfterCheckpoint(id int) *process {
	s.hold(id)
	run := s.startJob()
	s.awaitHeld(run)
	s.await("the checkpoint", func() bool {
		return slices.ContainsFunc(s.keys("/checkpoints/"), func(key string) bool { return strings.HasSuffix(key, "-6.json") })
	})
	return run
}

// The job was killed with one shard finished, and most of the second saved.
func recordCheckpoints(s *snapshot) {
	s.write("job.yaml", oneStage(readByFile+probeStep("batch_size: 2")+`, write: {uri: "${B}/out.lance"}, checkpoint_interval: 500ms`+inOrder))
	s.holdAfterCheckpoint(16).kill()
	s.save()
}

// The first stage has committed, and the second failed on the last of its four shards.
func recordTwoStages(s *snapshot) {
	s.existingRows()
	s.write("job.yaml", oneStage("name: ingest, "+readByFile+appendRows)+`  - {name: score, read: {uri: "${B}/out.lance", target_shard_bytes: 1, target_shard_rows: 10}, `+
		strings.TrimSuffix(probeStep(""), "]")+", "+textAsBytes+`], write: {uri: "${B}/scored.lance", assets: {columns: [media], layout: blobs}}`+inOrder+"}\n")
	s.write("fail", "25")
	s.startJob().exits(1)
	s.save()
}

// Each of two fragments, the second with a deleted row, is split in two. The last shard failed after a checkpoint.
func recordBackfill(s *snapshot) {
	db := oracle.LanceDB(s.t)
	db.Do(s.t, "create", s.uri("data.lance"), rows(0, 20), nil)
	db.Do(s.t, "append", s.uri("data.lance"), rows(20, 40), nil)
	db.Do(s.t, "delete", s.uri("data.lance"), nil, map[string]any{"where": "id = 22"})
	s.write("job.yaml", oneStage(`read: {uri: "${B}/data.lance", target_shard_rows: 10}, `+probeStep("batch_size: 2")+
		`, write: {uri: "${B}/data.lance", columns: [doubled], mode: add_columns}, checkpoint_interval: 500ms`+inOrder))
	run := s.holdAfterCheckpoint(36)
	s.write("fail", "36")
	s.release()
	run.exits(1)
	s.save()
}

// The commit has landed, and the ledger has only its claim.
func recordUnconfirmed(s *snapshot) {
	s.existingRows()
	s.write("job.yaml", oneStage(readByFile+appendRows))
	s.env = s.server.Proxy(s.t, s3test.Times(-1, s3test.Deny, func(r s3test.Request) bool {
		return r.Conditional && strings.HasSuffix(r.Key, "/outcome/000002.json")
	})).Env()
	s.startJob().exits(1)
	require.EqualValues(s.t, 2, latestVersion(s.t, s.uri("out.lance")))
	s.save()
}

func recordCompleted(s *snapshot) {
	s.existingRows()
	s.write("job.yaml", "id: 2026-01-01\n"+oneStage(readByFile+appendRows))
	s.startJob().exits(0)
	s.save()
}

// The job has no id and has completed. The state is that of a run which was killed before it printed the result.
func recordUnreported(s *snapshot) {
	s.existingRows()
	s.write("job.yaml", oneStage(readByFile+strings.TrimSuffix(probeStep(""), "]")+", {drop: [doubled]}], "+appendRows))
	s.hold(0)
	run := s.startJob()
	s.awaitHeld(run)
	state := strings.TrimPrefix(s.glob(".lanceflow/*/run.json")[0], s.dir)
	running := s.read(state)
	s.release()
	run.exits(0)
	s.write(state, running)
	s.save()
}

// The job was cancelled with two of its three files written.
func recordUnfinishedSet(s *snapshot) {
	s.write("job.yaml", oneStage(readByFile+probeStep("")+", "+setOfFiles+inOrder))
	s.hold(20)
	run := s.startJob()
	s.awaitHeld(run)
	s.lanceflow("cancel", "job")
	run.exits(1)
	s.save()
}

func recordCompletedSet(s *snapshot) {
	s.write("job.yaml", oneStage(readByFile+setOfFiles))
	s.startJob().exits(0)
	s.save()
}

// The job has only just drawn its nonce. Beside the snapshot go the identities that the release then gives it.
func recordEveryKey(s *snapshot) {
	text, err := os.ReadFile(filepath.Join(testenv.Root(), "tests", "testdata", "every-key.yaml"))
	require.NoError(s.t, err)
	file, err := pipeline.Load(s.write("job.yaml", string(text)), map[string]string{"B": s.uri()})
	require.NoError(s.t, err)
	used := map[string]bool{}
	noteKeys(reflect.ValueOf(file.Pipeline), used)
	for key, isUsed := range used {
		require.True(s.t, isUsed, "every-key.yaml lacks %s", key)
	}

	arrowtest.WriteParquet(s.t, s.path("hive", "year=2025", "a.parquet"), rowsTable(0, 10), 5)
	arrowtest.WriteParquet(s.t, s.path("hive", "year=2026", "_b.parquet"), rowsTable(10, 20), 5)
	s.write("formats/a.jsonl", `{"id": 1, "tags": ["a"], "at": {"x": 1.5}}`+"\n"+`{"id": 2, "tags": []}`+"\n")
	s.write("formats/a.csv", "id,day,ok\n1,2026-01-01,true\n2,2026-01-02,false\n")
	oracle.Python(s.t, `
import sys, pyarrow as pa, pyarrow.feather
pa.feather.write_feather(pa.table({"id": range(6)}), sys.argv[1], chunksize=2)`, s.path("formats", "a.arrow"))
	s.upload("hive")
	s.upload("formats")
	s.run(oneStage(readByFile+setOfFiles), "--set", "B="+s.uri())
	s.remove(".lanceflow")

	// A key covers the names of a fragment's files, so no stage may read what another one writes.
	db := oracle.LanceDB(s.t)
	for _, name := range []string{"source", "append", "overwrite", "strict", "fill", "fill-each", "only-missing", "replace", "refresh", "sync", "merge", "change-log", "delete"} {
		uri := s.uri(name + ".lance")
		db.Do(s.t, "create", uri, rows(0, 10), map[string]any{"stable_row_ids": name == "replace"})
		db.Do(s.t, "append", uri, rows(10, 20), nil)
		db.Do(s.t, "tag", uri, nil, map[string]any{"name": "whole"})
		db.Do(s.t, "delete", uri, nil, map[string]any{"where": "id = 3"})
	}
	db.Do(s.t, "add_column", s.uri("only-missing.lance"), nil, map[string]any{"name": "half", "sql": "nullif(id % 2, 0)"})

	// Stopping the job at its first stage's pointer leaves the nonce, and no plan to go by.
	s.env = s.server.Proxy(s.t, s3test.Times(-1, s3test.Deny, func(r s3test.Request) bool {
		return r.Conditional && strings.Contains(r.Key, "/stage-")
	})).Env()
	stderr := s.startJob().exits(1).stderr.String()
	require.Len(s.t, s.keys("_jobs/every-key"), 2, "the job and its request\n%s", stderr)
	s.save()
	require.NoError(s.t, os.WriteFile(s.file(".txt"), []byte(s.identities()), 0o666))
}

// noteKeys says of each field that a value's types have whether it is set anywhere.
func noteKeys(value reflect.Value, used map[string]bool) {
	switch value.Kind() {
	case reflect.Pointer:
		noteKeys(value.Elem(), used)
	case reflect.Slice:
		for _, element := range value.Seq2() {
			noteKeys(element, used)
		}
	case reflect.Struct:
		for field, content := range value.Fields() {
			key := value.Type().Name() + "." + field.Name
			used[key] = used[key] || !content.IsZero()
			noteKeys(content, used)
		}
	}
}
