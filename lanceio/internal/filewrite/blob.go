package filewrite

import (
	"encoding/binary"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/bitmap"
	"github.com/lanceflow/lanceflow/lanceio/internal/filewrite/page"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

const blobPairBytes = 16

var blobFormat = &page.Format{Width: blobPairBytes, Fields: []*page.Format{{Width: 8}, {Width: 8}}}

// blobSource reads the descriptors of a classic blob column, whose bytes are already in the file, outside any page.
// It buffers their (position, size). An empty value is (0, 0).
type blobSource struct {
	positions, sizes []uint64
	version          schema.Version
}

func (s *blobSource) bind(data arrow.ArrayData) (bitmap.View, error) {
	if s.positions, s.sizes = nil, nil; data == nil || data.Len() == 0 {
		return bitmap.View{}, nil
	}
	s.positions = arrow.GetValues[uint64](data.Children()[1], 1)[data.Offset():]
	s.sizes = arrow.GetValues[uint64](data.Children()[2], 1)[data.Offset():]
	return bitmap.Validity(data), nil
}

func (s *blobSource) size(lo, hi int) int { return (hi - lo) * blobPairBytes }

func (s *blobSource) appendTo(b *valueBuffer, lo, hi int) error {
	for i := lo; i < hi; i++ {
		appendBlobPair(b, s.positions[i], s.sizes[i])
	}
	return nil
}

// inlineBlobs lets blobs be written into the file, between its pages.
type inlineBlobs struct{ *page.Output }

func (o inlineBlobs) Write(data []byte) (int, error) {
	o.Append(data)
	return len(data), o.Err()
}

// appendNulls marks nulls by a size of 0 and a position that is 1 in 2.0, and later holds the definition level.
func (s *blobSource) appendNulls(b *valueBuffer, n int, level byte) {
	position := uint64(level) << 16
	if s.version == schema.V2_0 {
		position = 1
	}
	for range n {
		appendBlobPair(b, position, 0)
	}
	b.count += n
}

func appendBlobPair(b *valueBuffer, position, size uint64) {
	pair := b.extend(blobPairBytes)
	binary.LittleEndian.PutUint64(pair, position)
	binary.LittleEndian.PutUint64(pair[8:], size)
}
