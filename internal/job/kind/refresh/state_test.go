package refresh

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/pipeline"
)

// If this entry changes, every user's next run pays for all their rows again.
func TestStoredStateStaysTheSame(t *testing.T) {
	inputs, err := arrowx.ParseType("struct<text: string, n: int32, flag: bool, when: timestamp[us, UTC], tags: list<string>, v: fixed_size_list<float32, 2>, none: binary>")
	require.NoError(t, err)
	schema := arrow.NewSchema([]arrow.Field{{Name: "in", Type: inputs}, {Name: "out", Type: arrow.PrimitiveTypes.Int64}}, nil)
	rows, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(
		`[{"in": {"text": "é", "n": -1, "flag": true, "when": "2026-01-31T00:00:00Z", "tags": ["a", null], "v": [0.5, 2]}, "out": 7}]`))
	require.NoError(t, err)
	stage := pipeline.Stage{Write: pipeline.Write{Columns: []string{"out"}}, Steps: []pipeline.Step{{Map: &pipeline.Map{
		Transform: "model", Version: "1", Inputs: []string{"in"}, Outputs: []pipeline.Field{{Name: "out", Type: "int64"}}, Params: map[string]any{"k": 1},
	}}}}
	p := &plan{State: "_refresh_out", Inputs: []string{"in"}, Steps: digestOf(stage, arrow.NewSchema(schema.Fields()[:1], nil), schema)}
	want := state{key: p.keysOf(rows)[0], outputs: hashRows(rows.Columns()[1:], 1)[0], tag: p.tag(), flags: present | failed}
	stored := p.withStates(rows, []state{want}, []uint64{0})
	require.Equal(t, "0453d211d528a428a6fa6c223206f540d8197fcc417a9adfb2592d05", hex.EncodeToString(stored.Column(2).(*array.FixedSizeBinary).Value(0)))
	require.Equal(t, []state{want}, p.statesOf(stored))
}
