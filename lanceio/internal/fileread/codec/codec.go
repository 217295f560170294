// Package codec decodes the compressive encodings of file versions 2.1 and 2.2.
//
// An encoding is framed in one of three ways: as the buffers of a mini-block chunk, as a single
// block (levels and dictionaries), or value by value in a full-zip page.
package codec

import (
	"github.com/lanceflow/lanceflow/internal/foundation/bitmap"
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/builder"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
)

// Decoder appends the n values in buffers, which it may rearrange, to dst. It is not safe for concurrent use.
type Decoder func(dst *builder.Vector, buffers [][]byte, n int) error

// ForChunks returns the decoder of a page's chunks into vectors shaped as like is,
// and the number of buffers that it must be given. No buffer may decode to more than ceiling bytes.
func ForChunks(encoding *filepb.CompressiveEncoding, like *builder.Vector, ceiling int64) (Decoder, int, error) {
	c := &compiler{ceiling: ceiling, buffers: 1}
	decode, err := c.compile(encoding, like)
	return decode, c.buffers, err
}

// ForBlock is like [ForChunks], for values that come in one buffer.
func ForBlock(encoding *filepb.CompressiveEncoding, like *builder.Vector, ceiling int64) (Decoder, error) {
	c := &compiler{ceiling: ceiling, buffers: 1, block: true}
	decode, err := c.compile(encoding, like)
	if err == nil && c.buffers != 1 {
		return nil, fault.Unsupported("a dictionary of fixed-size lists with null items")
	}
	return decode, err
}

type compiler struct {
	ceiling int64
	block   bool
	buffers int
}

func (c *compiler) compile(encoding *filepb.CompressiveEncoding, like *builder.Vector) (Decoder, error) {
	decode, err := c.choose(encoding, like)
	if err != nil {
		return nil, err
	}
	most := c.ceiling / like.ValueSize()
	return func(dst *builder.Vector, buffers [][]byte, n int) error {
		if n < 0 || int64(n) > most {
			return fault.Damaged("a buffer claims to hold %d values", n)
		}
		return decode(dst, buffers, n)
	}, nil
}

func (c *compiler) choose(encoding *filepb.CompressiveEncoding, like *builder.Vector) (Decoder, error) {
	switch e := encoding.GetCompression().(type) {
	case *filepb.CompressiveEncoding_Flat:
		return flat(encoding, like)
	case *filepb.CompressiveEncoding_InlineBitpacking:
		return inlineBitpacking(e.InlineBitpacking, like)
	case *filepb.CompressiveEncoding_OutOfLineBitpacking:
		return outOfLineBitpacking(e.OutOfLineBitpacking, like)
	case *filepb.CompressiveEncoding_ByteStreamSplit:
		return byteStreamSplit(e.ByteStreamSplit, like)
	case *filepb.CompressiveEncoding_Rle:
		return c.runLengths(e.Rle, like)
	case *filepb.CompressiveEncoding_Variable, *filepb.CompressiveEncoding_Fsst:
		return c.strings(encoding, like)
	case *filepb.CompressiveEncoding_FixedSizeList:
		return c.fixedSizeList(e.FixedSizeList, like)
	case *filepb.CompressiveEncoding_PackedStruct:
		return packedStruct(e.PackedStruct, like)
	case *filepb.CompressiveEncoding_General:
		return c.general(e.General, like)
	}
	return nil, unsupported(encoding, like)
}

// general inflates the first buffer, and leaves the others as they are.
func (c *compiler) general(e *filepb.General, like *builder.Vector) (Decoder, error) {
	inflater, err := NewInflater(e.GetCompression().GetScheme(), c.ceiling)
	if err != nil {
		return nil, err
	}
	if e.GetValues().GetGeneral() != nil {
		return nil, fault.Unsupported("compression applied twice")
	}
	inner, err := c.choose(e.GetValues(), like)
	return func(dst *builder.Vector, buffers [][]byte, n int) (err error) {
		if buffers[0], err = inflater.Inflate(buffers[0]); err != nil {
			return err
		}
		return inner(dst, buffers, n)
	}, err
}

func (c *compiler) fixedSizeList(e *filepb.FixedSizeList, like *builder.Vector) (Decoder, error) {
	if like.Kind != builder.FixedList || e.GetItemsPerValue() != uint64(like.Width) {
		return nil, fault.Damaged("a page of lists of %d items is in a column of %s", e.GetItemsPerValue(), like.Type)
	}
	items, err := c.choose(e.GetValues(), like.Children[0])
	if e.GetHasValidity() {
		c.buffers++
	}
	return func(dst *builder.Vector, buffers [][]byte, n int) error {
		dst.Len += n
		dst, n = dst.Children[0], n*dst.Width
		if !e.GetHasValidity() {
			return items(dst, buffers, n)
		}
		if len(buffers[0]) < (n+7)/8 {
			return errShort
		}
		if err := items(dst, buffers[1:], n); err != nil {
			return err
		}
		bitmap.Unpack(dst.Validity(n), buffers[0], 0)
		return nil
	}, err
}

func packedStruct(e *filepb.PackedStruct, like *builder.Vector) (Decoder, error) {
	width := like.PackedWidth()
	bits, err := flatBits(e.GetValues())
	if err != nil {
		return nil, err
	}
	fits := width > 0 && bits == uint64(8*width) && len(e.GetBitsPerValue()) == len(like.Stored)
	for i := 0; fits && i < len(like.Stored); i++ {
		fits = e.GetBitsPerValue()[i] == uint64(8*like.Stored[i].PlainWidth())
	}
	if !fits {
		return nil, fault.Unsupported("a struct packed as fields of %v bits, in a column of %s,", e.GetBitsPerValue(), like.Type)
	}
	return func(dst *builder.Vector, buffers [][]byte, n int) error {
		if len(buffers[0]) < n*width {
			return errShort
		}
		dst.AppendPacked(buffers[0], n)
		return nil
	}, nil
}

// IndexBytes returns the width of the dictionary indices that an encoding holds.
func IndexBytes(encoding *filepb.CompressiveEncoding) (int, error) {
	bits := encoding.GetFlat().GetBitsPerValue()
	switch e := encoding.GetCompression().(type) {
	case *filepb.CompressiveEncoding_InlineBitpacking:
		bits = e.InlineBitpacking.GetUncompressedBitsPerValue()
	case *filepb.CompressiveEncoding_OutOfLineBitpacking:
		bits = e.OutOfLineBitpacking.GetUncompressedBitsPerValue()
	case *filepb.CompressiveEncoding_ByteStreamSplit:
		return IndexBytes(e.ByteStreamSplit.GetValues())
	case *filepb.CompressiveEncoding_Rle:
		return IndexBytes(e.Rle.GetValues())
	case *filepb.CompressiveEncoding_General:
		return IndexBytes(e.General.GetValues())
	}
	if !isWord(bits) {
		return 0, fault.Unsupported("the encoding %s for dictionary indices", fault.Variant(encoding))
	}
	return int(bits / 8), nil
}

func isWord(bits uint64) bool { return bits == 8 || bits == 16 || bits == 32 || bits == 64 }

// flatBits returns the width of an encoding that has to be flat.
func flatBits(encoding *filepb.CompressiveEncoding) (uint64, error) {
	switch e := encoding.GetFlat(); {
	case e == nil:
		return 0, fault.Unsupported("the encoding %s inside another", fault.Variant(encoding))
	case e.GetData() != nil:
		return 0, errBufferCompression
	default:
		return e.GetBitsPerValue(), nil
	}
}

func checkBits(bits uint64, like *builder.Vector) error {
	if width := like.PlainWidth(); width == 0 || bits != uint64(8*width) {
		return fault.Damaged("a page of %d-bit values is in a column of %s", bits, like.Type)
	}
	return nil
}

func unsupported(encoding *filepb.CompressiveEncoding, like *builder.Vector) error {
	return fault.Unsupported("the encoding %s for %s", fault.Variant(encoding), like.Type)
}

var (
	errShort             = fault.Damaged("a buffer is too short for its values")
	errBufferCompression = fault.Unsupported("compression set on a single buffer")
)
