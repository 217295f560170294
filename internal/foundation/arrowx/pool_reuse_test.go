package arrowx

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPoolLendsABlockOfUpToTwiceTheSize(t *testing.T) {
	pool := NewPool()
	large := pool.Allocate(4 << 20)
	copy(large, bytes.Repeat([]byte{1}, len(large)))
	pool.Free(large)
	require.NotSame(t, &large[0], &pool.Allocate(1 << 20)[0])

	half := pool.Allocate(2 << 20)
	require.Same(t, &large[0], &half[0])
	require.Len(t, half, 2<<20)
	whole := pool.Reallocate(4<<20, half)
	require.Equal(t, 4<<20, bytes.Count(whole, []byte{0}))
	pool.Free(whole)
	require.Same(t, &large[0], &pool.Allocate(4 << 20)[0])
}
