package bitmap

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/stretchr/testify/require"
)

func TestAgreesWithBitutil(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		n, threshold := 1+rng.IntN(300), uint8(1+rng.IntN(127))
		levels, flags, want := make([]byte, n), make([]byte, n), make([]byte, (n+7)/8)
		level, meanRun := byte(0), 1+rng.IntN(100)
		for i := range n {
			if rng.IntN(meanRun) == 0 {
				level = byte(rng.IntN(128))
			}
			if levels[i] = level; level >= threshold {
				flags[i] = 1
				bitutil.SetBit(want, i)
			}
		}
		packed := bytes.Repeat([]byte{0xff}, len(want))
		Pack(packed, levels, threshold)
		require.Equal(t, want, packed)
		require.Equal(t, append([]byte{7}, want...), Append([]byte{7}, flags))

		view := View{want, rng.IntN(n)}
		flags = flags[view.Offset:]
		lo := rng.IntN(len(flags))
		hi := lo + 1 + rng.IntN(len(flags)-lo)
		unpacked := make([]byte, hi-lo)
		Unpack(unpacked, want, view.Offset+lo)
		require.Equal(t, flags[lo:hi], unpacked)

		var unset []int
		runEnd := hi
		for i := lo; i < hi; i++ {
			if flags[i] == 0 {
				unset = append(unset, i)
			}
			if flags[i] != flags[lo] {
				runEnd = min(runEnd, i)
			}
		}
		require.Equal(t, unset, slices.Collect(view.Unset(lo, hi)))
		require.Equal(t, unset == nil, view.AllSet(lo, hi))
		end, isSet := view.Run(lo, hi)
		require.Equal(t, []any{runEnd, flags[lo] == 1}, []any{end, isSet})
	}
	require.True(t, View{}.AllSet(0, 9))
}
