package lanceio_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/lanceio"
)

// FuzzManifest puts a damaged manifest over sound data files. Nothing that uses it may panic or hang.
func FuzzManifest(f *testing.F) {
	uri := newURI(f)
	p := params{EnableStableRowIDs: true, EnableV2ManifestPaths: new(false), MaxRowsPerFile: 4}
	write(f, uri, lanceio.Create, p, people(0, 6))
	write(f, uri, lanceio.AddColumns, params{}, derived(span(0, 6), 6))
	path := filepath.Join(uri, "_versions", "2.manifest")
	sound, err := os.ReadFile(path)
	require.NoError(f, err)
	f.Add(0, []byte{})
	for offset := 0; offset < len(sound); offset += 3 {
		f.Add(offset, []byte{sound[offset] + 1})
	}

	// Patching in place keeps the framing intact, and the seeds valid although file names are random.
	f.Fuzz(func(t *testing.T, offset int, patch []byte) {
		damaged := append([]byte(nil), sound...)
		copy(damaged[uint(offset)%uint(len(damaged)):], patch)
		require.NoError(t, os.WriteFile(path, damaged, 0o600))
		d, err := lanceio.Open(t.Context(), uri)
		if err != nil {
			require.ErrorContains(t, err, uri)
			return
		}
		for _, fragment := range d.Fragments() {
			d.Fingerprint(fragment.ID, nil)
		}
		_, err = d.Versions(t.Context())
		_, _ = lanceio.PlanWrite(t.Context(), uri, lanceio.Append, d.Schema(), params{})
		if err == nil {
			err = scanError(t.Context(), uri, lanceio.ScanOptions{RowID: true, Limit: 100})
		}
		if len(patch) == 0 {
			require.NoError(t, err)
		}
	})
}
