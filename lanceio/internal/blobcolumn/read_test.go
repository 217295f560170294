package blobcolumn

import (
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

func TestDescriptorsThatOraclesDoNotWrite(t *testing.T) {
	m := manifest.New(schema.V2_2, false)
	m.Bases = []*tablepb.BasePath{{Id: 7, Path: "s3://media/raw"}}
	resolve := func(keep bool, kind uint8, position, size, id int, uri string) (blobs.Value, error) {
		text := fmt.Sprintf(`[{"kind": %d, "position": %d, "size": %d, "blob_id": %d, "blob_uri": %q}]`, kind, position, size, id, uri)
		descriptors, _, err := array.FromJSON(memory.DefaultAllocator, schema.BlobDescriptor, strings.NewReader(text))
		require.NoError(t, err)
		values, err := Resolver{Manifest: m, URI: "/t/data/f.lance", Size: 100, Keep: keep}.resolve(descriptors.(*array.Struct))
		if err != nil {
			return blobs.Value{}, err
		}
		return values[0], nil
	}
	requireValue := func(want blobs.Value) func(blobs.Value, error) {
		return func(got blobs.Value, err error) {
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
	}
	requireValue(blobs.Value{Kind: blobs.FileRange, Path: "s3://media/raw/a/b%231.mp4", Offset: 5, Size: 9})(resolve(false, external, 5, 9, 7, "a/b#1.mp4"))
	requireValue(blobs.Value{Kind: blobs.External, Path: "a/b.mp4", Base: 7, Offset: 5, Size: 9})(resolve(true, external, 5, 9, 7, "a/b.mp4"))
	requireValue(blobs.Value{Kind: blobs.WholeFile, Path: "https://example.com/a"})(resolve(false, external, 0, 0, 0, "https://example.com/a"))

	requireRefusal := func(kind failure.Kind, text string) func(blobs.Value, error) {
		return func(_ blobs.Value, err error) {
			require.ErrorContains(t, err, text)
			require.True(t, kind.Is(err))
		}
	}
	requireRefusal(failure.BadInput, "unknown base 8")(resolve(false, external, 0, 0, 8, "a"))
	requireRefusal(failure.BadInput, "no size")(resolve(false, external, 1, 0, 0, "/a"))
	requireRefusal(failure.BadInput, "passes its end")(resolve(false, inline, 90, 11, 0, ""))
	requireRefusal(failure.Unsupported, "kind 4")(resolve(true, 4, 0, 1, 0, "_blobs/a.blob"))
}
