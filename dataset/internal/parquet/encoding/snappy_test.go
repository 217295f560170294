package encoding

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/stretchr/testify/require"
)

// mixture makes literals and repeats of all lengths and distances, overlapping ones included.
func mixture(rng *rand.Rand, size int) []byte {
	data := []byte{1}
	longestLiteral, farthest := 1<<rng.IntN(18), 1<<rng.IntN(19)
	for len(data) < size {
		for range rng.IntN(1 + rng.IntN(longestLiteral)) {
			data = append(data, byte(rng.Uint32()))
		}
		offset := 1 + rng.IntN(min(farthest, len(data)))
		for range rng.IntN(1 << rng.IntN(9)) {
			data = append(data, data[len(data)-offset])
		}
	}
	return data[:size]
}

// unsnap also checks that nothing is written outside the output.
func unsnap(t *testing.T, compressed []byte, size int, useKernel bool) ([]byte, error) {
	const guard = 256
	source, padded := bytes.NewReader(compressed), make([]byte, guard+size+guard)
	s := snappyStream{window: make([]byte, SnappyWindow), unread: len(compressed), readSize: firstRead, read: func(p []byte) error {
		_, err := io.ReadFull(source, p)
		require.NoError(t, err)
		return nil
	}}
	err := s.decode(padded[guard:guard+size], useKernel)
	require.Equal(t, make([]byte, guard), padded[:guard])
	require.Equal(t, make([]byte, guard), padded[guard+size:])
	return padded[guard : guard+size], err
}

func TestSnappy(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 400 {
		data := mixture(rng, 1+rng.IntN(1<<rng.IntN(20)))
		compressed := s2.EncodeSnappyBetter(nil, data)
		for _, useKernel := range []bool{false, hasSnappyKernel} {
			got, err := unsnap(t, compressed, len(data), useKernel)
			require.NoError(t, err)
			require.True(t, bytes.Equal(data, got))
			_, err = unsnap(t, compressed[:len(compressed)-1], len(data), useKernel)
			require.Error(t, err)
		}
	}
}

func TestSnappyKernelAgreesOnDamage(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for range 5000 {
		data := mixture(rng, 1+rng.IntN(3000))
		compressed := s2.EncodeSnappy(nil, data)
		compressed[rng.IntN(len(compressed))] = byte(rng.Uint32())
		want, wantErr := unsnap(t, compressed, len(data), false)
		got, err := unsnap(t, compressed, len(data), hasSnappyKernel)
		require.Equal(t, wantErr, err)
		if err == nil {
			require.Equal(t, want, got)
		}
	}
}
