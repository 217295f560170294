package storage_test

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Plans and receipt keys hold stamps. No snapshot can bring back a change time, so this guards the local form.
func TestLocalStampIsAsReleased(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "a")
	require.NoError(t, os.WriteFile(path, make([]byte, 26), 0o666))
	require.NoError(t, os.Chtimes(path, time.Time{}, time.Unix(1, 0)))
	var stat syscall.Stat_t
	require.NoError(t, syscall.Stat(path, &stat))

	info, err := open(t, t.Context(), dir).Stat(t.Context(), "a")
	require.NoError(t, err)
	require.Equal(t, fmt.Sprintf("1a-3b9aca00-%x", stat.Ctim.Nano()), info.Stamp)
}
