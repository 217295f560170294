package dataset

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
)

func TestDefaultShardCounts(t *testing.T) {
	const megabyte = 1_000_000
	for _, c := range []struct{ files, groups, groupBytes, shards int64 }{
		{16, 4, 8 * megabyte, 16},
		{16, 4, 16 * megabyte, 16},
		{6, 4, 11 * megabyte, 6},
		{1, 64, 16 * megabyte, 13},
		{40, 1, megabyte, 1},
		{1000, 16, 64 * megabyte, 4000},
		{10_000, 1, 1000, 20},
	} {
		var units []unit
		for range c.files {
			file := &survey{input: input{URI: "a.parquet"}}
			for i := range c.groups {
				file.Parts = append(file.Parts, format.Part{Span: format.Span{Start: i, End: i + 1}, Rows: 1, Bytes: c.groupBytes})
				units = append(units, unit{Part: file.Parts[i], file: file})
			}
		}
		require.EqualValues(t, c.shards, len(new(planner).pack(units)), "%+v", c)
	}
}
