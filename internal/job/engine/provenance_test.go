package engine

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/job/provenance"
	"github.com/lanceflow/lanceflow/lanceio"
)

func (r refresher) inMode(mode string) string {
	return strings.Replace(r.String(), "'refresh': true", mode, 1)
}

func (f *refreshing) madeBy(column string) string {
	table, err := lanceio.Open(f.t.Context(), f.uri)
	require.NoError(f.t, err)
	return provenance.Describe(provenance.Of(table)[column])
}

func TestColumnsSayWhatMadeThem(t *testing.T) {
	f := newRefreshing(t, nil, []int{1, 2})
	require.Empty(t, f.job(modelA.inMode("'only_missing': true")).run()[0].Warnings)
	f.add(3)
	f.do("compact")
	require.Equal(t, `model version "a"`, f.madeBy("out"))
	require.Contains(t, f.refresh(modelB.inMode("'only_missing': true"), "a1 a2 b3", "a1 a2 b3").Warnings[0],
		`column "out" holds values from model version "a", which only_missing keeps beside those from model version "b"`)
	require.Equal(t, `model version "a", model version "b"`, f.madeBy("out"))
	f.job(modelB.inMode("'replace': true")).run()
	require.Empty(t, f.job(modelB.inMode("'only_missing': true")).run()[0].Warnings)
	require.Len(t, f.job(refresher{version: "b", call: "'params': {'k': 1}"}.inMode("'only_missing': true")).run()[0].Warnings, 1)

	budget := refresher{version: "c", read: "'max_rows': 2", mode: "'existing': 'recompute'"}
	f.job(budget).run()
	require.Equal(t, `model version "b", model version "c"`, f.madeBy("out"))
	f.job(budget).run()
	require.Equal(t, `model version "c"`, f.madeBy("out"))

	f.put("in/a.jsonl", f.newRows(4)...)
	ingest := func(version, mode string) {
		f.job(stageOf("'uri': '~/in'", mode, "'steps': [{'map': {'transform': 'model', 'version': '"+version+"', 'inputs': ['n'], "+
			"'outputs': [{'name': 'out', 'type': 'string'}]}}, {'with_columns': ['upper(out) AS loud', 'n + 1 AS next']}, {'rename': {'out': 'quiet'}}]")).run()
	}
	for _, c := range [][3]string{{"d", "'overwrite'", "d"}, {"e", "'append'", "d e"}, {"f", "{'merge': {'key': ['id']}}", "d e f"}, {"g", "'overwrite'", "g"}} {
		ingest(c[0], c[1])
		for _, column := range []string{"loud", "quiet"} {
			require.Equal(t, c[2], strings.NewReplacer("model version ", "", `"`, "", ",", "").Replace(f.madeBy(column)))
		}
		require.Empty(t, f.madeBy("next")+f.madeBy("out"))
	}
	f.remove("t.lance")
	ingest("h", "'sync'")
	ingest("i", "'sync'")
	require.Equal(t, `model version "i"`, f.madeBy("quiet"))
	f.job(stageOf("'uri': '~/t.lance'", "'overwrite'")).run()
	require.Empty(t, f.madeBy("quiet"))
}

func TestOnlyMissingRunsShardsOnlyWhereRowsAreMissing(t *testing.T) {
	for _, version := range []string{"2.0", "2.1", "2.2"} {
		t.Run(version, func(t *testing.T) {
			f := newRefreshing(t, map[string]any{"file_version": version}, []int{1, 2}, []int{3, 4}, []int{5, 50})
			stage := refresher{version: "a", read: "'filter': 'n < 10'"}.inMode("'only_missing': true")
			f.do("delete", "where", "id = 2")
			f.refresh(stage, "a1 a2 a4 a5", "a1 a2 a4 a5 _")
			f.requireIdle(stage)
			f.add(6)
			f.add(60)
			result := f.refresh(stage, "a6", "a1 a2 a4 a5 _ a6 _")
			require.Equal(t, "1 shard, {1 4 0 0}", fmt.Sprint(result.Shards, " shard, ", result.Scan))
			f.set("id = 0", "out", "NULL")
			f.refresh(stage, "a1", "a1 a2 a4 a5 _ a6 _")
			f.requireIdle(stage)
		})
	}
}
