package page

import (
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// method is a general-purpose compression: "zstd" or "lz4".
type method struct {
	name  string
	level *int32
}

// zstdEncoders are shared by all files, because each holds large tables.
var zstdEncoders = func() map[zstd.EncoderLevel]func() *zstd.Encoder {
	encoders := map[zstd.EncoderLevel]func() *zstd.Encoder{}
	for level := zstd.SpeedFastest; level <= zstd.SpeedBestCompression; level++ {
		encoders[level] = sync.OnceValue(func() *zstd.Encoder {
			encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(level), zstd.WithEncoderCRC(false),
				zstd.WithWindowSize(2<<20), zstd.WithZeroFrames(true), zstd.WithAllLitEntropyCompression(true))
			if err != nil {
				panic(err) // The options are constant.
			}
			return encoder
		})
	}
	return encoders
}()

type generalCompressor struct {
	lz4   *lz4.Compressor
	input []byte
}

// appendCompressed appends the size of src, in 8 bytes for zstd and 4 for LZ4, and then a frame or block.
func (g *generalCompressor) appendCompressed(dst, src []byte, m method) []byte {
	if m.name == "zstd" {
		level := zstd.SpeedDefault
		if m.level != nil && *m.level != 0 {
			level = zstd.EncoderLevelFromZstd(int(*m.level))
		}
		return zstdEncoders[level]().EncodeAll(src, AppendUint(dst, len(src), 8))
	}
	if g.lz4 == nil {
		g.lz4 = new(lz4.Compressor)
	}
	dst, block := extend(AppendUint(dst, len(src), 4), lz4.CompressBlockBound(len(src)))
	size, err := g.lz4.CompressBlock(src, block)
	if err != nil {
		panic(err) // A block of the bound's size always suffices.
	}
	return dst[:len(dst)-len(block)+size]
}

// withGeneral compresses the first buffer of every chunk, unless a few chunks show that nothing is gained.
func (e *Encoder) withGeneral(m method, c codec) codec {
	g, inner := &e.general, c.buffers[0]
	appendChunk := func(dst []byte, lo, hi int) []byte {
		g.input = inner(g.input[:0], lo, hi)
		return g.appendCompressed(dst, g.input, m)
	}
	const probes = 4
	var probe []byte
	saved := 0
	for i := range probes {
		lo := i * c.values / probes
		probe = appendChunk(probe[:0], lo, min(lo+c.count(lo), c.values))
		saved += len(g.input) - len(probe)
	}
	if saved > 0 {
		c.description, c.buffers = compressed(m, c.description), slices.Clone(c.buffers)
		c.buffers[0] = appendChunk
	}
	return c
}
