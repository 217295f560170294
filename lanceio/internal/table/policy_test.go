package table

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAges(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"14days": 14 * day, "1h 30m": 90 * time.Minute, "2w1d": 15 * day, "1.5 hours": 90 * time.Minute, "0s": 0, "1M": 2_630_016 * time.Second,
	} {
		got, ok := parseAge(text)
		require.Equal(t, []any{want, true}, []any{got, ok}, text)
		again, _ := parseAge(formatAge(got))
		require.Equal(t, got, again)
	}
	for _, text := range []string{"", "14", "days", "-1h", "1 fortnight", "1h and more"} {
		_, ok := parseAge(text)
		require.False(t, ok, text)
	}
	huge, _ := parseAge("99999years")
	require.Greater(t, huge, 100*365*day)
}

func TestAnIntervalAloneRemovesNothing(t *testing.T) {
	for _, config := range []map[string]string{{intervalKey: "5"}, {olderThanKey: "1s"}} {
		policy, err := ParseCleanupPolicy(config)
		require.NoError(t, err)
		require.Nil(t, policy)
	}
	_, err := ParseCleanupPolicy(map[string]string{intervalKey: "5", retainKey: "0"})
	require.ErrorContains(t, err, retainKey)
}
