package activities

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestBeatsScaleWithTheTimeout(t *testing.T) {
	const day = 24 * time.Hour
	for _, c := range [][3]time.Duration{
		{time.Second, day, 250 * time.Millisecond},
		{10 * time.Second, day, 2 * time.Second},
		{10 * time.Minute, day, 75 * time.Second},
		{time.Hour, day, 2 * time.Minute},
		{time.Hour, 4 * time.Second, 2 * time.Second},
	} {
		require.Equal(t, c[2], beatInterval(c[0], c[1]), c)
	}
}
