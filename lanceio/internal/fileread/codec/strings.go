package codec

import (
	"encoding/binary"

	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/builder"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
	"github.com/lanceflow/lanceflow/lanceio/internal/fsst"
)

// ErrOffsets reports offsets that go backwards or past the end of their data.
var ErrOffsets = fault.Damaged("offsets are out of order or out of bounds")

// Text appends the bytes of strings, which may be FSST codes.
type Text struct{ symbols *fsst.Decoder }

// NewFSSTText returns a Text that expands codes. The zero Text copies.
func NewFSSTText(symbolTable []byte) (Text, error) {
	symbols, err := fsst.NewDecoder(symbolTable)
	if err != nil {
		return Text{}, fault.Damaged("%v", err)
	}
	return Text{symbols}, nil
}

// Append adds data to dst. Ends came from ExtendOffsets, and holds where each string ends in data.
func (t Text) Append(dst *builder.Vector, data []byte, ends []int64) error {
	base := int64(len(dst.Data()))
	if t.symbols == nil {
		for i := range ends {
			ends[i] += base
		}
		dst.AppendBytes(data)
		return nil
	}
	size, err := t.symbols.Decode(dst.Reserve(t.symbols.Room(data)), data, ends, base)
	if err != nil {
		return fault.Damaged("%v", err)
	}
	dst.Commit(size)
	return nil
}

// text reads an encoding that is variable, with or without FSST around it.
func text(encoding *filepb.CompressiveEncoding, like *builder.Vector) (t Text, offsetBytes int, err error) {
	if e := encoding.GetFsst(); e != nil {
		if t, err = NewFSSTText(e.GetSymbolTable()); err != nil {
			return t, 0, err
		}
		encoding = e.GetValues()
	}
	e := encoding.GetVariable()
	switch {
	case e == nil:
		return t, 0, unsupported(encoding, like)
	case e.GetValues() != nil:
		return t, 0, errBufferCompression
	case like.Kind != builder.Binary:
		return t, 0, fault.Damaged("a page of strings is in a column of %s", like.Type)
	}
	bits, err := flatBits(e.GetOffsets())
	if err == nil && bits != 32 && bits != 64 {
		err = fault.Unsupported("an offset of %d bits", bits)
	}
	return t, int(bits / 8), err
}

// strings reads n+1 offsets and the bytes after them. In a chunk, offsets count from the buffer's start.
// A block has a header, and its offsets count from the bytes.
func (c *compiler) strings(encoding *filepb.CompressiveEncoding, like *builder.Vector) (Decoder, error) {
	t, offsetBytes, err := text(encoding, like)
	block := c.block
	return func(dst *builder.Vector, buffers [][]byte, n int) (err error) {
		offsets, data, width := buffers[0], buffers[0], offsetBytes
		if block {
			if offsets, data, width, err = splitBlock(buffers[0]); err != nil {
				return err
			}
		}
		if len(offsets)/width <= n {
			return errShort
		}
		first := Word(offsets, width)
		last, ends := first, dst.ExtendOffsets(n)
		for i := range ends {
			var end uint64
			if width == 4 {
				end = uint64(binary.LittleEndian.Uint32(offsets[4*i+4:]))
			} else {
				end = binary.LittleEndian.Uint64(offsets[8*i+8:])
			}
			if end < last {
				return ErrOffsets
			}
			ends[i], last = int64(end-first), end
		}
		if last > uint64(len(data)) {
			return ErrOffsets
		}
		return t.Append(dst, data[first:last], ends)
	}, err
}

// splitBlock reads a header of two words: the bits in a word, and where the bytes start.
// Early writers stored the bits in one byte, and then the number of values in a word.
func splitBlock(block []byte) (offsets, data []byte, width int, err error) {
	if len(block) < 4 || block[0] != 32 && block[0] != 64 {
		return nil, nil, 0, ErrOffsets
	}
	width = int(block[0] / 8)
	header := 2 * width
	if Word(block, 4)>>8 != 0 {
		header++
	}
	if len(block) < header {
		return nil, nil, 0, errShort
	}
	start := Word(block[header-width:], width)
	if start < uint64(header) || start > uint64(len(block)) {
		return nil, nil, 0, ErrOffsets
	}
	return block[header:start], block[start:], width, nil
}
