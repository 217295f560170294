package schema

import (
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
)

func TestIDsRunDepthFirst(t *testing.T) {
	point := arrow.StructOf(arrow.Field{Name: "x", Type: arrow.PrimitiveTypes.Int8})
	source := arrow.NewSchema([]arrow.Field{
		{Name: "vector", Type: arrow.FixedSizeListOf(3, arrow.PrimitiveTypes.Float32)},
		{Name: "path", Type: arrow.LargeListOf(point)},
		{Name: "corners", Type: arrow.FixedSizeListOf(2, point)},
		{Name: "times", Type: arrow.MapOf(arrow.BinaryTypes.String, &arrow.TimestampType{Unit: arrow.Millisecond, TimeZone: "+05:30"})},
	}, nil)
	s, err := FromArrow(source, 5)
	require.NoError(t, err)
	messages, metadata := s.Proto()
	var lines []string
	for _, m := range messages {
		lines = append(lines, fmt.Sprintf("%d<%d %s %s", m.Id, m.ParentId, m.Name, m.LogicalType))
	}
	require.Equal(t, []string{
		"5<-1 vector fixed_size_list:float:3",
		"6<-1 path large_list.struct", "7<6 item struct", "8<7 x int8",
		"9<-1 corners fixed_size_list:struct:2", "10<9 item struct", "11<10 x int8",
		"12<-1 times map", "13<12 entries struct", "14<13 key string", "15<13 value timestamp:ms:+05:30",
	}, lines)
	parsed, err := FromProto(messages, metadata)
	require.NoError(t, err)
	require.True(t, source.Equal(parsed.Arrow()))
	require.Equal(t, []int32{5, 25}, []int32{s.Shifted(6, 10).Fields[0].ID, s.Shifted(6, 10).MaxID()})
}

func TestLogicalTypes(t *testing.T) {
	for _, name := range []string{
		"fixed_size_list:lance.bfloat16:8", "fixed_size_list:fixed_size_list:decimal:128:9:-2:2:3", "dict:large_string:uint8:false",
		"dict:timestamp:us:+01:00:int8:false", "timestamp:ns:-", "decimal:256:76:20", "fixed_size_binary:16",
	} {
		require.Equal(t, name, logicalType(parseType(name, nil)))
	}
	for _, name := range []string{
		"", "list", "map", "fixed_size_list:float:-1", "fixed_size_list:struct:2", "decimal:128:39:0", "dict:string:float:false",
		"timestamp:h:-", strings.Repeat("fixed_size_list:", 100) + "int8" + strings.Repeat(":1", 100),
	} {
		require.Nil(t, parseType(name, nil), name)
	}
}

func TestDamagedSchemas(t *testing.T) {
	for text, messages := range map[string][]*filepb.Field{
		"repeated id":    {{Id: 1, ParentId: -1}, {Id: 1, ParentId: -1}},
		"unknown parent": {{Id: 1, ParentId: 1}},
	} {
		_, err := FromProto(messages, nil)
		require.ErrorContains(t, err, text)
	}
}
