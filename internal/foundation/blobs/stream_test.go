package blobs

import (
	"bytes"
	"context"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

// files returns the content of the files "a" and "b", and a locator that counts requests.
func files(t *testing.T) (map[string][]byte, Locator, *atomic.Int64) {
	store, err := storage.Open(t.Context(), t.TempDir())
	require.NoError(t, err)
	content, requests := map[string][]byte{"a": make([]byte, 3*readBytes), "b": make([]byte, 1000)}, &atomic.Int64{}
	for name, data := range content {
		_, _ = rand.NewChaCha8([32]byte{name[0]}).Read(data)
		require.NoError(t, storage.Put(t.Context(), store, name, data))
	}
	return content, func(_ context.Context, path string) (storage.Store, string, error) {
		requests.Add(1)
		return store, path, nil
	}, requests
}

func TestStreamGivesEachValuesBytes(t *testing.T) {
	content, locate, _ := files(t)
	for seed := range uint64(30) {
		rng := rand.New(rand.NewPCG(seed, 0))
		values, want := make([]Value, rng.IntN(60)), [][]byte{}
		end := 0
		for i := range values {
			name := []string{"a", "a", "a", "b"}[rng.IntN(4)]
			data := content[name]
			// Ranges touch, leave gaps, overlap and go back.
			start := min([]int{end, end + rng.IntN(2*gapBytes), rng.IntN(len(data))}[rng.IntN(3)], len(data))
			end = min(start+rng.IntN([]int{2, 1000, 1000, len(data)}[rng.IntN(4)]), len(data))
			switch rng.IntN(8) {
			case 0:
				data = nil
			case 1:
				values[i], data = Value{Kind: InMemory, Data: data[start:end], Size: uint64(end - start)}, data[start:end]
			case 2:
				values[i] = Value{Kind: WholeFile, Path: name}
			default:
				values[i], data = Value{Kind: FileRange, Path: name, Offset: uint64(start), Size: uint64(end - start)}, data[start:end]
			}
			want = append(want, data)
		}
		require.NoError(t, Measure(t.Context(), locate, values))
		stream := NewStream(t.Context(), locate, values)
		for i := range values {
			var got bytes.Buffer
			require.NoError(t, stream.CopyNext(&got))
			require.True(t, bytes.Equal(want[i], got.Bytes()), "seed %d, value %d", seed, i)
			require.LessOrEqual(t, len(stream.reads), readsAhead)
		}
		stream.Close()
	}
}

func TestNeighboursShareARequest(t *testing.T) {
	_, locate, requests := files(t)
	values := make([]Value, 1000)
	for i := range values {
		values[i] = Value{Kind: FileRange, Path: "a", Offset: uint64(i) * 1024, Size: 1000}
	}
	stream := NewStream(t.Context(), locate, values)
	defer stream.Close()
	for range values {
		require.NoError(t, stream.CopyNext(&bytes.Buffer{}))
	}
	require.EqualValues(t, 1, requests.Load())
}
