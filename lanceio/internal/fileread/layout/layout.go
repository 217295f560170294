// Package layout decodes the pages of file versions 2.1 and 2.2.
//
// Only leaves have columns. Each stores the nesting above it as repetition and definition levels.
package layout

import (
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/blob"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/builder"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/codec"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fetch"
)

// Step is one vector on the way from a top-level field to a leaf.
type Step struct {
	Vector   *builder.Vector
	Nullable bool
	// Owned says that this leaf's levels build the vector. Of the leaves under a parent, one owns it.
	Owned bool
	// Stride is how many slots of the column make one slot of the vector. Fixed-size lists of structs raise it.
	Stride int64

	skip  int64 // slots of the column that are left in the vector's last slot
	slots []byte
}

// Leaf is a column and the vectors that it decodes into.
type Leaf struct {
	// Path runs from the top-level field to the leaf itself.
	Path []*Step
	// BlobPath is the path in references, if the leaf is a classic blob.
	BlobPath *string
}

func (l *Leaf) values() *builder.Vector { return l.Path[len(l.Path)-1].Vector }

// size returns the bytes in the vectors that this column fills.
func (l *Leaf) size() int64 {
	size := l.values().Size()
	for _, step := range l.Path[:len(l.Path)-1] {
		if step.Owned {
			size += step.Vector.OwnSize()
		}
	}
	return size
}

// Open implements [fetch.Opener].
func (l *Leaf) Open(page *fetch.Page) (fetch.Decoder, error) {
	var stored filepb.PageLayout
	if err := fetch.Describe(page.Encoding, filepb.PageLayoutURL, &stored); err != nil {
		return nil, err
	}
	return l.open(page, &stored)
}

func (l *Leaf) open(page *fetch.Page, stored *filepb.PageLayout) (fetch.Decoder, error) {
	switch blobs := stored.GetBlobLayout(); {
	case blobs != nil && l.BlobPath != nil:
		return l.openBlobs(page, blobs)
	case l.BlobPath != nil:
		return nil, fault.Unsupported("a blob column that is stored as %s, as in Blob V2,", fault.Variant(stored))
	case stored.GetMiniBlockLayout() != nil:
		return l.openMiniBlock(page, stored.GetMiniBlockLayout())
	case stored.GetFullZipLayout() != nil:
		return l.openFullZip(page, stored.GetFullZipLayout())
	case stored.GetConstantLayout() != nil:
		return l.openConstant(page, stored.GetConstantLayout())
	}
	return nil, fault.Unsupported("the page layout %s for %s", fault.Variant(stored), l.values().Type)
}

// openBlobs reads descriptors, in which an empty blob's position holds its definition level from bit 16.
func (l *Leaf) openBlobs(page *fetch.Page, stored *filepb.BlobLayout) (fetch.Decoder, error) {
	s, err := newStructure(l.Path, stored.GetLayers())
	if err != nil {
		return nil, err
	}
	if s.maxRep > 0 {
		return nil, fault.Unsupported("a blob inside a list")
	}
	decoder := blob.NewPage(l.values(), *l.BlobPath, page.Source)
	inner := &Leaf{Path: []*Step{{Vector: decoder.Descriptors, Owned: true, Stride: 1}}}
	decoder.Inner, err = inner.open(page, stored.GetInnerLayout())
	var def []uint16
	decoder.Mark = func(positions, sizes []uint64) error {
		def = def[:0]
		for i, size := range sizes {
			if def = append(def, 0); size == 0 {
				def[i] = min(uint16(positions[i]>>16), s.maxDef)
			}
		}
		if err := s.apply(levels{def: def, n: len(def)}, len(def)); err != nil {
			return err
		}
		// Official writers describe a page by one of its batches, which may have had no nulls.
		for i, valid := 0, l.values().Validity(len(sizes)); i < len(valid); i++ {
			if valid[i] = 1; sizes[i] == 0 && positions[i] != 0 {
				valid[i] = 0
			}
		}
		return nil
	}
	return decoder, err
}

// levelReader decodes one kind of levels.
type levelReader struct {
	encoding *filepb.CompressiveEncoding
	decode   codec.Decoder
	scratch  *builder.Vector
	buffers  [1][]byte
}

// newLevelReader returns nil for levels that a page does not have.
func newLevelReader(encoding *filepb.CompressiveEncoding, ceiling int64) (*levelReader, error) {
	if encoding == nil {
		return nil, nil
	}
	r := &levelReader{encoding: encoding, scratch: builder.Words(2)}
	var err error
	r.decode, err = codec.ForBlock(encoding, r.scratch, ceiling)
	return r, err
}

// read returns levels that last until its next call.
func (r *levelReader) read(data []byte, n int) ([]uint16, error) {
	if r == nil {
		return nil, nil
	}
	r.scratch.Reset()
	r.buffers[0] = data
	if err := r.decode(r.scratch, r.buffers[:], n); err != nil {
		return nil, err
	}
	return arrow.GetData[uint16](r.scratch.Data()), nil
}
