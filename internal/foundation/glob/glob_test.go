package glob

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRanges(t *testing.T) {
	for pattern, want := range map[string]string{
		"a-{008..010}.tar": "a-008.tar a-009.tar a-010.tar",
		"{9..10}":          "9 10",
		"{0..1}/{02..1}":   "0/01 0/02 1/01 1/02",
		"{1..}-{a..c}":     "{1..}-{a..c}",
	} {
		names, err := Expand(pattern)
		require.NoError(t, err)
		require.Equal(t, want, strings.Join(names, " "))
	}
	matches := Matcher("*/a-{008..010}.tar")
	require.Equal(t, []bool{true, false, false}, []bool{matches("x/a-009.tar"), matches("x/a-011.tar"), matches("x/a-9.tar")})
	for _, pattern := range []string{"{0..999999999999999999}", "{0..1000}{0..1000}"} {
		_, err := Expand(pattern)
		require.ErrorContains(t, err, "use * instead")
	}
}
