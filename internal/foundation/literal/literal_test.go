package literal

import (
	"fmt"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

func TestParse(t *testing.T) {
	const refused = ""
	for spelling, cases := range map[string]map[string]string{
		"int8":    {"-128": "-128", "+7": "7", "7.0": "7", "128": refused, "7.5": refused, "1e2": refused, "0x1": refused, "1_0": refused, "": refused, ".0": refused},
		"uint64":  {"18446744073709551615": "18446744073709551615", "18446744073709551616": refused, "-1": refused},
		"bool":    {"TRUE": "true", "0": "false", "yes": refused},
		"float16": {"0.5": "0.5", "2048": "2048", "2049": refused, "70000.5": refused},
		"float32": {"0.1": "0.1", "16777216": "1.6777216e+07", "16777217": refused, "1e39": refused},
		"float64": {
			".5": "0.5", "5.": "5", "-1E3": "-1000", "-Infinity": "-Inf", "-nan": "NaN", "12345678901234567000": "1.2345678901234567e+19",
			"9007199254740993": refused, "0x1p2": refused, "1e": refused, ".": refused, "e5": refused, "1,5": refused,
		},
		"decimal128(5, 2)": {
			"1.5": "1.5", "-999.99": "-999.99", "1.500": "1.5", "15e-1": "1.5", "0e9999": "0",
			"1.505": refused, "1000": refused, "1e99999999": refused, "NaN": refused,
		},
		"date32":     {"1969-12-31": "1969-12-31", "2025-01-31 00:00:00": "2025-01-31", "2025-01-31 00:00:01": refused, "2025-02-29": refused, "2025-1-31": refused},
		"time32[s]":  {"23:59:59": "23:59:59", "08:30": "08:30:00", "08:30:00.5": refused, "24:00:00": refused},
		"time64[ns]": {"00:00:00.123456789": "00:00:00.123456789", "00:00:00.1234567891": refused},
		"timestamp[ms]": {
			"1969-12-31T23:59:59.5": "-500", "1970-01-02": "86400000", "1970-01-01 00:01Z": "60000",
			"1970-01-01 00:00:00.0001": refused, "1970-01-01 00:00:00+01:00": refused, "86400": refused,
		},
		"timestamp[ns]":              {"9999-12-31": refused, "0001-01-01": refused},
		"timestamp[s, UTC]":          {"1970-01-01 01:00:00+01": "0", "1970-01-01T00:00:00-0130": "5400", "1970-01-01 00:00:07": "7"},
		"timestamp[s, Europe/Paris]": {"1970-01-01 01:00:00+01:00": "0", "1970-01-01 01:00:00": refused},
	} {
		dataType, err := arrowx.ParseType(spelling)
		require.NoError(t, err)
		for text, want := range cases {
			value, err := Array(dataType, &text)
			if want == refused {
				require.ErrorContains(t, err, "does not fit the type", "%q as %s", text, spelling)
				continue
			}
			require.NoError(t, err, "%q as %s", text, spelling)
			got := value.ValueStr(0)
			if timestamps, ok := value.(*array.Timestamp); ok {
				got = fmt.Sprint(int64(timestamps.Value(0)))
			}
			require.Equal(t, want, got, "%q as %s", text, spelling)
		}
	}
}
