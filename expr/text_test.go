package expr_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/literal"
)

// A file, a fill and a cast share a parser, and differ in what they will round or guess.
func TestTextInAFileAFillAndACast(t *testing.T) {
	const no = "refused"
	for _, c := range []struct {
		dataType         string
		text             any
		file, fill, cast string
	}{
		{"bool", "TRUE", "true", no, "true"},
		{"bool", "yes", no, no, "true"},
		{"int32", json.Number("7.0"), "7", "7", no},
		{"int32", json.Number("1e3"), no, "1000", no},
		{"uint64", json.Number("7.0"), "7", "7", no},
		{"float32", json.Number("16777217"), no, "1.6777216e+07", "1.6777216e+07"},
		{"float64", "-nan", "NaN", "NaN", "NaN"},
		{"float64", "infinity", "+Inf", "+Inf", "+Inf"},
		{"float64", "0x1p2", no, no, no},
		{"decimal128(5, 2)", "1.505", no, no, "1.51"},
		{"decimal128(5, 2)", "0x1p2", no, no, no},
		{"decimal128(5, 2)", "0e99999", no, no, no},
		{"date32", "2026-01-02 00:00:00", "2026-01-02", "2026-01-02", "2026-01-02"},
		{"date32", "2026-01-02 03:04", no, no, "2026-01-02"},
		{"date32", "365", no, "1971-01-01", no},
		{"time32[s]", "3:04", "03:04:00", "03:04:00", "03:04:00"},
		{"time32[s]", "03", no, "00:00:03", no},
		{"time32[s]", "03:04+01:00", no, no, "03:04:00"},
		{"time64[ns]", "03:04:05.1234567891", no, no, "03:04:05.123456789"},
		{"timestamp[s]", "2026-01-02T03", "2026-01-02T03:00:00", "2026-01-02T03:00:00", "2026-01-02T03:00:00"},
		{"timestamp[s]", "2026-01-02T03:04Z", "2026-01-02T03:04:00", "2026-01-02T03:04:00", "2026-01-02T03:04:00"},
		{"timestamp[s]", "2026-01-02T03:04+01", no, no, "2026-01-02T02:04:00"},
		{"timestamp[s]", "2026-01-02 03:04:05.5", no, no, "2026-01-02T03:04:05"},
		{"timestamp[s, UTC]", "2026-01-02 03:04", "2026-01-02T03:04:00Z", "2026-01-02T03:04:00Z", "2026-01-02T03:04:00Z"},
		{"timestamp[s, UTC]", "2026-01-02 03:04 UTC", "2026-01-02T03:04:00Z", "2026-01-02T03:04:00Z", "2026-01-02T03:04:00Z"},
		{"timestamp[s, UTC]", "2026-01-02 03:04 +0100", "2026-01-02T02:04:00Z", "2026-01-02T02:04:00Z", "2026-01-02T02:04:00Z"},
		{"timestamp[s, UTC]", "2026-01-02 03:04+01:00:30", "2026-01-02T02:03:30Z", "2026-01-02T02:03:30Z", "2026-01-02T02:03:30Z"},
		{"timestamp[ms]", "2026-01-02 03:04:05,5", "2026-01-02T03:04:05.5", "2026-01-02T03:04:05.5", "2026-01-02T03:04:05.5"},
		{"timestamp[ns]", "2262-04-11 23:47:16.8", "2262-04-11T23:47:16.8", "2262-04-11T23:47:16.8", "2262-04-11T23:47:16.8"},
		{"timestamp[ns]", "2262-04-11 23:47:16.9", no, no, no},
		{"duration[s]", "90", "90s", "90s", no},
		{"duration[s]", "1m30s", "90s", "90s", no},
		{"duration[s]", "1 minute", no, no, "60s"},
		{"duration[ms]", "-1s500ms", "-1500ms", "-1500ms", "-500ms"}, // in SQL, each part has its own sign
	} {
		dataType, err := arrowx.ParseType(c.dataType)
		require.NoError(t, err)
		show := func(value arrow.Array, err error) string {
			if err != nil {
				return no
			}
			return value.ValueStr(0)
		}
		text := fmt.Sprint(c.text)
		got := []string{
			show(literal.Array(dataType, &text)),
			show(literal.FromJSON(dataType, c.text)),
			show(evaluate(t, "CAST(s AS "+c.dataType+")", batchOf(t, fmt.Sprintf("s | string | [%q]", text)))),
		}
		assert.Equal(t, []string{c.file, c.fill, c.cast}, got, "%s as %s", text, c.dataType)
	}
}
