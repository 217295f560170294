package storage

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLocalFilesAreTheSameCachedOrNot(t *testing.T) {
	data := make([]byte, 4*blockBytes+77)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	rng, store := rand.New(rand.NewPCG(1, 2)), localStore{t.TempDir()}
	for _, size := range []int{0, 1, headBytes - 1, headBytes, headBytes + 1, headBytes + blockBytes, len(data)} {
		for _, uncached := range []bool{false, true} {
			w, err := store.Create(t.Context(), "file", WriteOptions{Uncached: uncached})
			require.NoError(t, err)
			for rest := data[:size]; len(rest) > 0; {
				piece := rest[:min(len(rest), rng.IntN(1<<rng.IntN(23)))]
				n, err := w.Write(piece)
				require.NoError(t, err)
				require.Len(t, piece, n)
				rest = rest[n:]
			}
			require.NoError(t, w.Commit())
			stored, err := os.ReadFile(store.URI("file"))
			require.NoError(t, err)
			require.True(t, bytes.Equal(data[:size], stored), "%d bytes, uncached: %v", size, uncached)
		}
	}
}

func TestAFailedBackgroundWriteIsReported(t *testing.T) {
	for _, size := range []int{1, blockBytes, 4 * blockBytes} {
		file, err := os.Create(filepath.Join(t.TempDir(), "file"))
		require.NoError(t, err)
		w := newBlockWriter(file, false)
		_, err = w.Write(make([]byte, headBytes))
		require.NoError(t, err)
		require.NoError(t, file.Close())
		if _, err := w.Write(make([]byte, size)); size > blockBytes {
			require.Error(t, err)
		}
		require.Error(t, w.finish())
		w.release()
	}
}

func TestAMisalignedBlockIsWrittenThroughTheCache(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "file"))
	require.NoError(t, err)
	defer file.Close()
	data := bytes.Repeat([]byte("abc"), blockBytes)[1 : 1+blockBytes]
	queue := make(chan *block, 1)
	queue <- &block{data}
	close(queue)
	require.NoError(t, writeBlocks(file, queue, true))
	stored, err := os.ReadFile(file.Name())
	require.NoError(t, err)
	require.True(t, bytes.Equal(data, stored))
}
