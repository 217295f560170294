package text

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func TestMarkdownLeavesOrdinaryNamesReadable(t *testing.T) {
	const plain = "ingest: shard 3, year=2026/part_1-a.parquet"
	require.Equal(t, plain, Markdown(plain))
	require.Equal(t, `\_a\_ \<b\> \| s3\://x/2026&#47;01 \-\- c`, Markdown("_a_ <b> |\ns3://x/2026/01 -- c"))
}

func TestSummaryFitsAndKeepsBothEnds(t *testing.T) {
	for _, filler := range []string{"a", "<", "1/", "語", "\xff"} {
		summary := Summary("start" + strings.Repeat(filler, 1000) + "end")
		encoded, err := json.Marshal(summary)
		require.NoError(t, err)
		require.LessOrEqual(t, len(encoded), maxSummaryBytes)
		require.True(t, utf8.ValidString(summary))
		require.Regexp(t, `^start.*….*end$`, summary)
	}
}
