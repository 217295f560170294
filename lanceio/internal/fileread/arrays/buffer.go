package arrays

import (
	"github.com/lanceflow/lanceflow/lanceio/internal/filepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/codec"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fetch"
)

// buffer gives the bytes of wanted values that all have one width.
type buffer struct {
	page   *fetch.Page
	span   fetch.Span
	bits   int64
	stream bool
	loaded fetch.Loaded
	// A compressed buffer is loaded whole, and inflated when it is first needed.
	inflater *codec.Inflater
	inflated []byte
}

var errShort = fault.Damaged("a buffer is too short for its values")

// buffer opens a flat buffer, whose values must have this many bits.
func (o opener) buffer(flat *filepb.ArrayFlat, bits int) (_ *buffer, err error) {
	if flat == nil || flat.GetBitsPerValue() != uint64(bits) || bits == 0 {
		return nil, fault.Damaged("a page has values of %d bits where its column needs %d", flat.GetBitsPerValue(), bits)
	}
	if flat.GetBuffer().GetBufferType() != filepb.ArrayBuffer_PAGE {
		return nil, fault.Unsupported("a buffer that is shared between pages")
	}
	b := &buffer{page: o.page, bits: int64(bits), stream: o.stream}
	if b.span, err = o.page.Buffer(int(flat.GetBuffer().GetBufferIndex())); err != nil {
		return nil, err
	}
	size := b.span.Size
	switch scheme := flat.GetCompression().GetScheme(); scheme {
	case "", "none":
	case "zstd":
		b.inflater, err = codec.NewInflater(filepb.CompressionScheme_COMPRESSION_ALGORITHM_ZSTD, o.page.Source.Ceiling)
	case "lz4":
		b.inflater, err = codec.NewInflater(filepb.CompressionScheme_COMPRESSION_ALGORITHM_LZ4, o.page.Source.Ceiling)
	default:
		err = fault.Unsupported("the compression scheme %.40q", scheme)
	}
	if err != nil {
		return nil, err
	}
	if b.inflater != nil {
		size = o.page.Source.RowCeiling
	}
	spans := make([]fetch.Span, len(o.wanted))
	for i, rows := range o.wanted {
		if rows.End > 8*size/b.bits {
			return nil, errShort
		}
		spans[i] = b.span.Part(b.extent(rows))
	}
	switch {
	case b.inflater != nil:
		b.loaded, err = o.page.Load(b.span)
	case b.stream:
		for _, span := range spans {
			o.page.Plan(span)
		}
	default:
		b.loaded, err = o.page.Load(spans...)
	}
	return b, err
}

func (b *buffer) extent(rows fetch.Range) (start, end int64) {
	return rows.Start * b.bits / 8, (rows.End*b.bits + 7) / 8
}

// bytes returns the bytes that hold some wanted rows.
func (b *buffer) bytes(rows fetch.Range) (_ []byte, err error) {
	start, end := b.extent(rows)
	switch {
	case b.inflater != nil:
		if b.inflated == nil {
			if b.inflated, err = b.inflater.Inflate(b.loaded.Bytes(b.span)); err != nil {
				return nil, err
			}
		}
		if end > int64(len(b.inflated)) {
			return nil, errShort
		}
		return b.inflated[start:end], nil
	case b.stream:
		return b.page.Bytes(b.span.Part(start, end))
	}
	return b.loaded.Bytes(b.span.Part(start, end)), nil
}

// plainFlat returns the flat encoding of values that cannot be null, such as offsets and indices.
func plainFlat(encoding *filepb.ArrayEncoding) (*filepb.ArrayFlat, error) {
	if inner := encoding.GetNullable().GetNoNulls(); inner != nil {
		encoding = inner.GetValues()
	}
	if encoding.GetFlat() == nil {
		return nil, fault.Unsupported("the encoding %s inside another in file version 2.0", fault.Variant(encoding))
	}
	return encoding.GetFlat(), nil
}

func (o opener) plainBuffer(encoding *filepb.ArrayEncoding, bits int) (*buffer, error) {
	flat, err := plainFlat(encoding)
	if err != nil {
		return nil, err
	}
	return o.buffer(flat, bits)
}
