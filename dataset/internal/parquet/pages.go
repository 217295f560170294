package parquet

import (
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/dataset/internal/parquet/encoding"
	"github.com/lanceflow/lanceflow/dataset/internal/parquet/thrift"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

const (
	headerGuess    = 4 << 10
	maxHeaderBytes = 64 << 20 // Old writers put whole values in a page's statistics.
	// trustedPageBytes is how much a page may claim without the footer's support.
	trustedPageBytes = 4 << 20
)

var errChunkEnds = errors.New("the pages end before the footer's count of values")

// chunkRange locates a chunk's pages.
func (f *File) chunkRange(c *thrift.Chunk) (start, end int64, err error) {
	switch {
	case c.Encrypted:
		return 0, 0, failure.Unsupported.Errorf("encrypted columns are not supported")
	case c.External:
		return 0, 0, failure.Unsupported.Errorf("its pages are in another file, as with a _metadata summary")
	}
	start = c.DataOffset
	if c.DictionaryOffset > 0 && c.DictionaryOffset < start {
		start = c.DictionaryOffset
	}
	if start < int64(len(magic)) || c.Bytes > f.dataEnd-start {
		return 0, 0, fmt.Errorf("the footer puts %d bytes at offset %d, but the data ends at %d", c.Bytes, start, f.dataEnd)
	}
	end = start + c.Bytes
	if f.writer.before("parquet-mr", 1, 2, 9) { // It did not count the dictionary's header.
		end = min(end+100, f.dataEnd)
	}
	return start, end, nil
}

// pageReader splits a chunk into pages. After each header comes one call of body or skip.
type pageReader struct {
	source  chunkSource
	chunk   *thrift.Chunk
	writer  writer
	mem     memory.Allocator
	ahead   []byte // read from source and not used yet
	storage []byte // of ahead
}

func (p *pageReader) header() (thrift.PageHeader, error) {
	for {
		unread := p.source.unread()
		h, n, err := thrift.ParsePageHeader(p.ahead)
		switch {
		case err == nil && h.Bytes > len(p.ahead)-n+unread:
			return h, fmt.Errorf("a page of %d bytes passes the end of its column", h.Bytes)
		case err == nil:
			p.ahead = p.ahead[n:]
			return h, nil
		case unread == 0 && len(p.ahead) == 0:
			return h, errChunkEnds
		case !errors.Is(err, thrift.ErrShort) || unread == 0 || len(p.ahead) > maxHeaderBytes:
			return h, fmt.Errorf("damaged page header: %w", err)
		}
		have := len(p.ahead)
		more := min(max(headerGuess, have), unread)
		p.storage = slices.Grow(append(p.storage[:0], p.ahead...), more)[:have+more]
		p.ahead = p.storage
		if err := p.source.read(p.ahead[have:]); err != nil {
			return h, err
		}
	}
}

func (p *pageReader) skip(h *thrift.PageHeader) {
	n := min(h.Bytes, len(p.ahead))
	p.ahead = p.ahead[n:]
	p.source.skip(h.Bytes - n)
}

// newPage returns a buffer, and size bytes in it that follow padding and are followed by slack.
func newPage(mem memory.Allocator, padding, size int) (*memory.Buffer, []byte) {
	buffer := arrowx.NewDirtyBuffer(mem, padding+size+encoding.Slack)
	return buffer, buffer.Bytes()[padding : padding+size : buffer.Len()]
}

// body returns a page's uncompressed bytes, and the buffer that owns them.
// The byte at position aligned starts a cache line.
func (p *pageReader) body(h *thrift.PageHeader, aligned int) (*memory.Buffer, []byte, error) {
	codec, size := encoding.Codec(p.chunk.Codec), h.UncompressedBytes
	plain := h.RepBytes + h.DefBytes // what precedes the compressed part
	switch {
	case plain > min(h.Bytes, size):
		return nil, nil, errors.New("a page is smaller than its levels")
	case codec == encoding.Uncompressed || h.Uncompressed && !p.writer.before("parquet-cpp", 2): // It compressed regardless.
		if codec != encoding.Uncompressed && size != h.Bytes {
			return nil, nil, fmt.Errorf("an uncompressed page of %d bytes claims to have %d", h.Bytes, size)
		}
		plain, size = h.Bytes, h.Bytes
	case !codec.Plausible(h.Bytes, size) || int64(size) > max(trustedPageBytes, p.chunk.UncompressedBytes):
		return nil, nil, fmt.Errorf("a page of %d bytes claims to expand to %d", h.Bytes, size)
	}
	var checksum uint32
	read := func(dst []byte) error {
		n := copy(dst, p.ahead)
		p.ahead = p.ahead[n:]
		err := p.source.read(dst[n:])
		if h.HasCRC {
			checksum = crc32.Update(checksum, crc32.IEEETable, dst)
		}
		return err
	}
	buffer, data := newPage(p.mem, -aligned&(bufferAlignment-1), size)
	err := read(data[:plain])
	if err == nil {
		err = p.decompress(codec, data[plain:], h.Bytes-plain, read)
	}
	if err == nil && h.HasCRC && checksum != h.CRC {
		err = errors.New("a page does not match its checksum")
	}
	if err != nil {
		buffer.Release()
		return nil, nil, err
	}
	return buffer, data, nil
}

func (p *pageReader) decompress(codec encoding.Codec, dst []byte, compressed int, read func([]byte) error) error {
	if codec.Streams(compressed, len(dst)) {
		window := arrowx.NewDirtyBuffer(p.mem, min(compressed, encoding.SnappyWindow))
		defer window.Release()
		return encoding.StreamSnappy(dst, window.Bytes(), compressed, read)
	}
	src := arrowx.NewDirtyBuffer(p.mem, compressed)
	defer src.Release()
	if err := read(src.Bytes()); err != nil {
		return err
	}
	return codec.Decompress(dst, src.Bytes())
}

// splitPage returns the three sections of a data page.
func splitPage(h *thrift.PageHeader, data []byte, leaf *node) (rep, def, values []byte, err error) {
	if h.Kind == thrift.DataPageV2 {
		return data[:h.RepBytes], data[h.RepBytes:][:h.DefBytes], data[h.RepBytes+h.DefBytes:], nil
	}
	cut := func(highest uint8, layout thrift.Encoding) (section []byte) {
		switch {
		case highest == 0 || err != nil:
		case layout != thrift.RLE:
			err = encoding.Unsupported(layout)
		default:
			section, data, err = encoding.CutPrefixed(data)
		}
		return section
	}
	rep = cut(leaf.rep, h.RepEncoding)
	def = cut(leaf.def, h.DefEncoding)
	return rep, def, data, err
}
