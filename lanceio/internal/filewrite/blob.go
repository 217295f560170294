package filewrite

import (
	"encoding/binary"

	"github.com/lanceflow/lanceflow/lanceio/internal/filewrite/page"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

const blobPairBytes = 16

var blobFormat = &page.Format{Width: blobPairBytes, Fields: []*page.Format{{Width: 8}, {Width: 8}}}

// blobSource reads a classic blob column. It writes each value to the file at once, outside any page,
// and buffers its (position, size). An empty value is (0, 0).
type blobSource struct {
	variableSource
	out     *page.Output
	version schema.Version
}

func (s *blobSource) size(lo, hi int) int { return (hi - lo) * blobPairBytes }

func (s *blobSource) appendTo(b *valueBuffer, lo, hi int) error {
	for i := lo; i < hi; i++ {
		value, position := s.at(i), int64(0)
		if len(value) > 0 {
			position = s.out.Align()
			s.out.Append(value)
		}
		appendBlobPair(b, uint64(position), uint64(len(value)))
	}
	return nil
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
