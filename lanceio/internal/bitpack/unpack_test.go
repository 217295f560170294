package bitpack

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// TestUnpackFollowsTheLayout compares with moving each bit on its own.
func TestUnpackFollowsTheLayout(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, wordBits := range []int{8, 16, 32, 64} {
		lanes := BlockValues / wordBits
		for width := range wordBits + 1 {
			packed := make([]byte, PackedBytes(width))
			for i := range packed {
				packed[i] = byte(rng.Uint32())
			}
			want, got := make([]byte, BlockValues*wordBits/8), make([]byte, BlockValues*wordBits/8)
			for lane := range lanes {
				for inLane := range wordBits * width {
					row := inLane / width
					value := []int{0, 64, 32, 96, 16, 80, 48, 112}[row/8] + row%8*128 + lane
					from, to := (inLane/wordBits*lanes+lane)*wordBits+inLane%wordBits, value*wordBits+inLane%width
					want[to/8] |= packed[from/8] >> (from % 8) & 1 << (to % 8)
				}
			}
			for i := range got {
				got[i] = 0xff
			}
			Unpack(got, packed, wordBits, width)
			require.Equal(t, want, got, "%d-bit words in %d bits", wordBits, width)
		}
	}
}
