package cli

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestARemoteServerIsPolledGently(t *testing.T) {
	queries := func(isTerminal bool, length time.Duration) (count int) {
		for watched := time.Duration(0); watched < length; count++ {
			watched += pollInterval(true, isTerminal, watched)
		}
		return count
	}
	require.LessOrEqual(t, queries(true, 30*time.Second), 12)
	require.LessOrEqual(t, queries(false, time.Hour), 130)
}
