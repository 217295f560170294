package tests

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestInspectFiles(t *testing.T) {
	w := newWorkspace(t)
	w.writeParquet("raw/year=2025", 2, 10)
	w.writeParquet("raw/year=2026", 1, 10)
	report := decode[map[string]any](w.start("inspect", "raw", "--json"))
	require.Equal(t, "parquet", report["format"])
	require.EqualValues(t, 30, report["rows"])
	require.Len(t, report["fragments"], 3)
	require.Equal(t, []any{map[string]any{"name": "year", "type": "int32", "values": []any{"2025", "2026"}}}, report["partitions"])
	require.NotContains(t, report, "versions")
	require.Contains(t, w.lanceflow("inspect", "raw"), "year  int32  2025, 2026")
}

func TestInspectShowsEachCommit(t *testing.T) {
	w := newWorkspace(t)
	w.writeParquet("raw", 1, 10)
	w.run(oneStage(`name: first, read: {uri: raw}, write: {uri: out.lance, params: {transaction_properties: {ticket: ML-7}}}`))
	w.run(oneStage(`name: second, read: {uri: raw}, write: {uri: out.lance, mode: append}`))

	type report struct {
		Version, Rows int
		Versions      []struct {
			Operation  string
			Properties map[string]string `json:"transaction_properties"`
		}
	}
	latest := decode[report](w.start("inspect", "out.lance", "--json"))
	require.Equal(t, [2]int{2, 20}, [2]int{latest.Version, latest.Rows})
	require.Equal(t, "ML-7", latest.Versions[0].Properties["ticket"])
	require.Equal(t, "Append", latest.Versions[1].Operation)
	require.Equal(t, 10, decode[report](w.start("inspect", "out.lance", "--json", "--version", "1")).Rows)
	require.Contains(t, w.lanceflow("inspect", "out.lance"), "ticket=ML-7")
}
