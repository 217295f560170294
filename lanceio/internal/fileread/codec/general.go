package codec

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/bound"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
)

// Inflater undoes zstd or LZ4.
type Inflater struct {
	scheme  filepb.CompressionScheme
	ceiling int64
	buffer  []byte
}

// NewInflater returns an Inflater that believes a size above ceiling only if nothing in the data speaks against it.
func NewInflater(scheme filepb.CompressionScheme, ceiling int64) (*Inflater, error) {
	if scheme != filepb.CompressionScheme_COMPRESSION_ALGORITHM_LZ4 && scheme != filepb.CompressionScheme_COMPRESSION_ALGORITHM_ZSTD {
		return nil, fault.Unsupported("compression scheme %d", scheme)
	}
	return &Inflater{scheme: scheme, ceiling: ceiling}, nil
}

// Inflate returns bytes that last until its next call.
func (z *Inflater) Inflate(src []byte) ([]byte, error) {
	switch {
	case len(src) == 0:
		return nil, nil
	case z.scheme == filepb.CompressionScheme_COMPRESSION_ALGORITHM_LZ4:
		return z.lz4(src)
	}
	return z.zstd(src)
}

// lz4 reads a 32-bit size and one block.
func (z *Inflater) lz4(src []byte) ([]byte, error) {
	const bestRatio = 255
	if len(src) < 4 {
		return nil, fault.Damaged("LZ4 data lacks its size")
	}
	size := int(binary.LittleEndian.Uint32(src))
	if size > bestRatio*len(src) || int64(size) > z.ceiling {
		return nil, fault.Damaged("%d bytes of LZ4 data claim to hold %d", len(src), size)
	}
	z.buffer = slices.Grow(z.buffer[:0], size)[:size]
	if size == 0 {
		return nil, nil
	}
	if n, err := lz4.UncompressBlock(src[4:], z.buffer); err != nil || n != size {
		return nil, fault.Damaged("invalid LZ4 data")
	}
	return z.buffer, nil
}

var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true))
})

// zstd reads a 64-bit size and a frame. Early writers left out the size.
func (z *Inflater) zstd(src []byte) ([]byte, error) {
	const (
		frameMagic = 0xFD2FB528
		slack      = 64 // lets the decoder copy in whole words
	)
	decoder, err := zstdDecoder()
	if err != nil {
		return nil, err
	}
	size, sized := uint64(z.ceiling), len(src) >= 8 && binary.LittleEndian.Uint32(src) != frameMagic
	// The size is believed only as far as the data bears it out.
	room := uint64(16*len(src) + 1<<17)
	if sized {
		size, src = binary.LittleEndian.Uint64(src), src[8:]
	}
	if size > uint64(z.ceiling) {
		// Most frames state the size again, and damage does not change both alike.
		var frame zstd.Header
		if size > uint64(bound.Zstd(int64(len(src)))) || frame.Decode(src) != nil || frame.HasFCS && frame.FrameContentSize != size {
			return nil, fault.Damaged("%d bytes of zstd data claim to hold %d", len(src), size)
		}
		if frame.HasFCS {
			room = size
		}
	}
	for ; ; room *= 4 {
		z.buffer = slices.Grow(z.buffer[:0], int(min(room, size))+slack)
		out, err := decoder.DecodeAll(src, z.buffer)
		switch {
		case errors.Is(err, zstd.ErrDecoderSizeExceeded) && room < size:
		case err != nil:
			return nil, fault.Damaged("invalid zstd data: %v", err)
		case sized && uint64(len(out)) != size:
			return nil, fault.Damaged("zstd data holds %d bytes instead of %d", len(out), size)
		default:
			return out, nil
		}
	}
}
