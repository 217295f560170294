package jsonb

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/arrowtest"
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

func FuzzAppendText(f *testing.F) {
	for _, text := range []string{`{"a":[1,-129,2.5,"é"],"b":null}`, `-9223372036854775808`, `[{},[],true]`} {
		document, err := AppendBinary(nil, []byte(text))
		require.NoError(f, err)
		decoded, err := AppendText(nil, document)
		require.NoError(f, err)
		require.Equal(f, text, string(decoded))
		f.Add(document)
	}
	f.Fuzz(func(t *testing.T, document []byte) {
		if text, err := AppendText(nil, document); err == nil {
			require.True(t, json.Valid(text), "%s", text)
		}
	})
}

func TestConvertNestedSlices(t *testing.T) {
	stored, err := schema.FromProto([]*filepb.Field{
		{Id: 0, ParentId: -1, Name: "events", LogicalType: "list.struct", Nullable: true},
		{Id: 1, ParentId: 0, Name: "item", LogicalType: "struct", Nullable: true},
		{Id: 2, ParentId: 1, Name: "n", LogicalType: "int8", Nullable: true},
		{Id: 3, ParentId: 1, Name: "doc", LogicalType: "json", Nullable: true},
	}, nil)
	require.NoError(t, err)
	column, textType := stored.Fields[0], stored.WithJSONText().Fields[0].Type
	whole, _, err := array.FromJSON(memory.DefaultAllocator, textType,
		strings.NewReader(`[[{"doc": "not JSON"}], [{"n": 1, "doc": "[1]"}, null, {"n": 2}], null, [{"doc": "{}"}]]`))
	require.NoError(t, err)
	_, err = Convert(nil, column, whole, column.Type)
	require.ErrorContains(t, err, `"events"`)

	mem, text := memory.NewCheckedAllocator(memory.DefaultAllocator), array.NewSlice(whole, 1, 4)
	binary, err := Convert(mem, column, text, column.Type)
	require.NoError(t, err)
	back, err := Convert(mem, column, binary, textType)
	require.NoError(t, err)
	require.Empty(t, arrowtest.DiffArrays(text, back))
	binary.Release()
	back.Release()
	mem.AssertSize(t, 0)
}
