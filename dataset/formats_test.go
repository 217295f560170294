package dataset

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/sourceformat"
)

func TestEveryFormatIsComplete(t *testing.T) {
	manual, err := os.ReadFile("../docs/reading.md")
	require.NoError(t, err)
	require.Len(t, decoders, len(sourceformat.Names()))
	for _, name := range sourceformat.Names() {
		f := Format(name)
		require.NotNil(t, decoders[f].unify, "%s has no decoder", name)
		require.Equal(t, f != Lance && f != Files, decoders[f].open != nil, name)
		require.True(t, bytes.Contains(manual, []byte("`"+name+"`")), "the manual lacks %s", name)
		for _, extension := range f.traits().Extensions {
			require.Equal(t, name, sourceformat.OfExtension(extension).Name, "two formats have %s", extension)
			require.True(t, bytes.Contains(manual, []byte("`"+extension+"`")), "the manual lacks %s", extension)
		}
	}
}
