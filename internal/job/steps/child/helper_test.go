package child

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/python"
)

func TestTheHelperIsAlwaysOnThePath(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CACHE_HOME", "")
	t.Setenv("TMPDIR", t.TempDir())
	t.Setenv("PYTHONPATH", "mine")
	find := func() string {
		t.Helper()
		path, err := pythonPath()
		require.NoError(t, err)
		folders := filepath.SplitList(path)
		require.Len(t, folders, 2)
		require.Equal(t, "mine", folders[0])
		helper := filepath.Join(folders[1], "lanceflow_transform.py")
		source, err := os.ReadFile(helper)
		require.NoError(t, err)
		require.Equal(t, python.Helper, string(source))
		return helper
	}
	cached := find()
	require.Contains(t, cached, home)
	require.NoError(t, os.Truncate(cached, 10))
	require.Equal(t, cached, find())

	require.NoError(t, os.RemoveAll(home))
	require.NoError(t, os.WriteFile(home, nil, 0o666))
	require.NotContains(t, find(), home, "the cache cannot be written")
}
