package bitpack

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAppendBlockIsUndoneByUnpackAtEveryWidth(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	for _, size := range []int{1, 2, 4, 8} {
		for width := range 8*size + 1 {
			count := BlockValues - width%2*rng.IntN(BlockValues)
			want := make([]byte, BlockValues*size)
			for i := range count {
				copy(want[i*size:][:size], binary.LittleEndian.AppendUint64(nil, rng.Uint64()&lowBits(width)))
			}
			packed := AppendBlock([]byte{7}, want[:count*size], size, width)
			require.Len(t, packed, 1+PackedBytes(width))
			got := make([]byte, len(want))
			Unpack(got, packed[1:], 8*size, width)
			require.Equal(t, want, got, "%d of %d bits", width, 8*size)
		}
	}
}
