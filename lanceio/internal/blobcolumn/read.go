package blobcolumn

import (
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// Resolver turns the descriptors of one data file into references. It needs no I/O.
type Resolver struct {
	Manifest *manifest.Manifest
	URI      string
	Size     int64
	// Keep gives values that a writer of the same dataset stores as they were: see [ScannedAs].
	Keep bool
}

// ScannedAs returns a column with the type that [Resolver.Resolve] gives.
func ScannedAs(column *schema.Field, keep bool) *schema.Field {
	return column.WithBlobs(func(blob *schema.Field) *schema.Field { return blob.As(scannedType(blob, keep)) })
}

func scannedType(blob *schema.Field, keep bool) *arrow.StructType {
	if keep && blob.IsBlobV2() {
		return blobs.ValueType
	}
	return blobs.ReferenceType
}

// Resolve converts a column as the file's reader gives it. The caller releases the result.
func (r Resolver) Resolve(mem memory.Allocator, column *schema.Field, values arrow.Array) (arrow.Array, error) {
	return mapLeaves(mem, column, values, func(blob *schema.Field, values arrow.Array) (arrow.Array, error) {
		if !blob.IsBlobV2() {
			values.Retain()
			return values, nil
		}
		resolved, err := r.resolve(values.(*array.Struct))
		if err != nil {
			return nil, err
		}
		return blobs.NewArray(mem, scannedType(blob, r.Keep), resolved), nil
	})
}

func (r Resolver) resolve(descriptors *array.Struct) (_ []blobs.Value, err error) {
	kinds, ids, uris := descriptors.Field(0).(*array.Uint8), descriptors.Field(3).(*array.Uint32), descriptors.Field(4).(*array.String)
	positions, sizes := descriptors.Field(1).(*array.Uint64), descriptors.Field(2).(*array.Uint64)
	values, sidecars := make([]blobs.Value, descriptors.Len()), map[uint32]string{}
	for i := range values {
		if descriptors.IsNull(i) {
			continue
		}
		v, id := blobs.Value{Kind: blobs.FileRange, Path: r.URI, Offset: positions.Value(i), Size: sizes.Value(i)}, ids.Value(i)
		switch kind := kinds.Value(i); kind {
		case inline:
			if v.Size == 0 {
				v.Offset = 0
			} else if size := uint64(r.Size); v.Offset > size || v.Size > size-v.Offset {
				return nil, failure.BadInput.Errorf("the file is damaged: a blob of %d bytes at %d passes its end", v.Size, v.Offset)
			}
		case packed, dedicated:
			if sidecars[id] == "" {
				sidecars[id] = blobs.SidecarOf(r.URI, id)
			}
			if v.Path = sidecars[id]; kind == dedicated {
				v.Offset = 0
			}
		case external:
			if r.Keep {
				v.Kind, v.Path, v.Base = blobs.External, uris.Value(i), id
			} else if v, err = r.resolveExternal(v, id, uris.Value(i)); err != nil {
				return nil, err
			}
		default:
			return nil, failure.Unsupported.Errorf("a Blob V2 value of kind %d is not supported", kind)
		}
		values[i] = v
	}
	return values, nil
}

func (r Resolver) resolveExternal(v blobs.Value, baseID uint32, uri string) (blobs.Value, error) {
	if v.Size == 0 {
		if v.Kind = blobs.WholeFile; v.Offset != 0 {
			return v, failure.BadInput.Errorf("the external blob %.200q has an offset but no size", uri)
		}
	}
	if baseID == 0 {
		// A URI that names no store of ours is still worth showing.
		var err error
		if v.Path, err = location.Normalize(uri); err != nil {
			v.Path = uri
		}
		return v, nil
	}
	base := r.Manifest.Base(baseID)
	if base == nil {
		return v, failure.BadInput.Errorf("the external blob %.200q lies in the unknown base %d", uri, baseID)
	}
	v.Path = location.Join(base.Path, strings.Split(uri, "/")...)
	return v, nil
}
