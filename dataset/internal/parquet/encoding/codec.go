package encoding

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// Codec is a compression format.
type Codec int

// The codecs, as Parquet numbers them.
const (
	Uncompressed Codec = iota
	Snappy
	Gzip
	LZO
	Brotli
	HadoopLZ4
	Zstd
	LZ4
)

var errSize = errors.New("its size is not the declared one")

// The decoder never writes past the room that it is given, whatever a frame claims.
var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true))
})

// Slack is the spare capacity after a page's bytes that lets decoders copy in whole words.
const Slack = 64

// Plausible reports whether compressed bytes can expand to the given size at all.
func (c Codec) Plausible(compressed, size int) bool {
	switch c {
	case Snappy:
		return size <= 22*compressed
	case HadoopLZ4, LZ4:
		return size <= 256*compressed
	case Gzip:
		return size <= 1033*compressed
	}
	return true
}

// Decompress fills dst exactly. It may also write to dst's spare capacity.
func (c Codec) Decompress(dst, src []byte) error {
	if len(dst) == 0 { // Writers disagree on how to compress nothing.
		return nil
	}
	var out []byte
	var err error
	switch c {
	case Snappy:
		if size, _ := s2.DecodedLen(src); size == len(dst) {
			out, err = s2.Decode(dst, src)
		}
	case Zstd:
		var decoder *zstd.Decoder
		if decoder, err = zstdDecoder(); err == nil {
			out, err = decoder.DecodeAll(src, dst[:0])
		}
	case Gzip, Brotli:
		var codec compress.Codec
		if codec, err = compress.GetCodec(compress.Compression(c)); err == nil {
			out, err = compress.Decode(codec, dst, src)
		}
	case HadoopLZ4, LZ4:
		// Early versions of Parquet C++ wrote bare blocks under Hadoop's codec number.
		if c == HadoopLZ4 && unframeHadoop(dst, src) {
			return nil
		}
		var n int
		if n, err = lz4.UncompressBlock(src, dst); err == nil {
			out = dst[:n]
		}
	case LZO:
		return failure.Unsupported.Errorf("LZO compression is not supported")
	default:
		return failure.Unsupported.Errorf("compression codec %d is not supported", c)
	}
	if err == nil && len(out) != len(dst) {
		err = errSize
	}
	if err != nil {
		// Not wrapped: a codec's "unexpected EOF" must not pass for a failed read.
		return fmt.Errorf("a page cannot be decompressed: %s", err.Error())
	}
	return nil
}

// unframeHadoop decodes frames that each give their size, then LZ4 blocks that give their compressed sizes.
func unframeHadoop(dst, src []byte) bool {
	cutSize := func() (size int) {
		if len(src) < 4 {
			return -1
		}
		size, src = int(binary.BigEndian.Uint32(src)), src[4:]
		return size
	}
	for len(src) > 0 {
		size := cutSize()
		if size < 0 || size > len(dst) {
			return false
		}
		for frame := dst[:size]; len(frame) > 0; {
			compressed := cutSize()
			if compressed < 0 || compressed > len(src) {
				return false
			}
			n, err := lz4.UncompressBlock(src[:compressed], frame)
			if err != nil {
				return false
			}
			frame, src = frame[n:], src[compressed:]
		}
		dst = dst[size:]
	}
	return len(dst) == 0
}
