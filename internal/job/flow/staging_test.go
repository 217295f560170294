package flow

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

func TestStagedObjectIsUploadedOnCommit(t *testing.T) {
	store, err := storage.Open(t.Context(), t.TempDir())
	require.NoError(t, err)
	require.NoError(t, storage.Put(t.Context(), stagingStore{store}, "staged", []byte("rows")))
	staged, err := storage.ReadAll(t.Context(), store, "staged")
	require.NoError(t, err)
	require.Equal(t, "rows", string(staged))
}
