package encoding

import (
	"encoding/binary"
	"math"
	"unsafe"

	"github.com/lanceflow/lanceflow/dataset/internal/parquet/thrift"
)

// Span locates a byte array in a page.
type Span struct{ Start, Len uint32 }

// Spans finds byte arrays without copying them, so that a batch can be sized before it is built.
type Spans interface {
	// Read fills dst with spans of the bytes that the decoder was given.
	Read(dst []Span) error
}

// NewSpans reads the values of a page that uses no dictionary. The result may be a *Prefixed.
func NewSpans(encoding thrift.Encoding, data []byte) (Spans, error) {
	switch encoding {
	case thrift.Plain:
		return &plainSpans{data: data}, nil
	case thrift.DeltaLengthByteArray:
		return newDeltaSpans(data)
	case thrift.DeltaByteArray:
		return NewPrefixed(data)
	}
	return nil, Unsupported(encoding)
}

type plainSpans struct {
	data []byte
	at   int
}

func (p *plainSpans) Read(dst []Span) error {
	data, at := p.data, p.at
	for i := range dst {
		if at+4 > len(data) {
			return errShort
		}
		length := binary.LittleEndian.Uint32(data[at : at+4])
		dst[i] = Span{uint32(at + 4), length}
		at += 4 + int(length)
	}
	if p.at = at; at > len(data) {
		return errShort
	}
	return nil
}

// deltaSpans reads a page that holds all the lengths, then all the bytes.
type deltaSpans struct {
	lengths delta
	at, end int
}

func newDeltaSpans(data []byte) (*deltaSpans, error) {
	lengths, err := newDelta(data)
	if err != nil {
		return nil, err
	}
	rest, err := lengths.rest()
	return &deltaSpans{lengths, len(data) - len(rest), len(data)}, err
}

func (d *deltaSpans) Read(dst []Span) error {
	var batch [256]uint32
	for len(dst) > 0 {
		lengths := batch[:min(len(batch), len(dst))]
		if err := readDeltas(&d.lengths, lengths); err != nil {
			return err
		}
		for i, length := range lengths {
			dst[i] = Span{uint32(d.at), length}
			d.at += int(length)
		}
		if d.at > d.end {
			return errShort
		}
		dst = dst[len(lengths):]
	}
	return nil
}

// Prefixed reads DELTA_BYTE_ARRAY, where each value borrows a prefix from the one before.
// Its values are not in the page, so the spans mean nothing but a length until they pass through Expand.
type Prefixed struct {
	prefixes delta
	suffixes *deltaSpans
	lastLen  uint32 // of the last value read
	unused   []byte // suffixes of the values not yet expanded
	last     []byte // the last value expanded
}

// NewPrefixed starts on the values of a page.
func NewPrefixed(data []byte) (*Prefixed, error) {
	prefixes, err := newDelta(data)
	if err != nil {
		return nil, err
	}
	if data, err = prefixes.rest(); err != nil {
		return nil, err
	}
	suffixes, err := newDeltaSpans(data)
	if err != nil {
		return nil, err
	}
	return &Prefixed{prefixes: prefixes, suffixes: suffixes, unused: data[suffixes.at:]}, nil
}

// Read gives each value's length, and in Start the length of its prefix.
func (p *Prefixed) Read(dst []Span) error {
	if err := p.suffixes.Read(dst); err != nil {
		return err
	}
	var batch [256]uint32
	for len(dst) > 0 {
		prefixes := batch[:min(len(batch), len(dst))]
		if err := readDeltas(&p.prefixes, prefixes); err != nil {
			return err
		}
		for i, prefix := range prefixes {
			if prefix > p.lastLen || prefix+dst[i].Len > math.MaxInt32 {
				return errDelta
			}
			p.lastLen = prefix + dst[i].Len
			dst[i] = Span{prefix, p.lastLen}
		}
		dst = dst[len(prefixes):]
	}
	return nil
}

// Expand writes the values to dst and points the spans at them. Every span must pass through it, in order.
func (p *Prefixed) Expand(dst []byte, spans []Span) {
	last, at := p.last, 0
	for i, span := range spans {
		value := dst[at : at+int(span.Len)]
		copy(value, last[:span.Start])
		p.unused = p.unused[copy(value[span.Start:], p.unused):]
		spans[i].Start = uint32(at)
		last, at = value, at+len(value)
	}
	p.last = append(p.last[:0], last...)
}

type dictionarySpans struct {
	indices    indexReader
	dictionary []Span
}

// NewDictionarySpans reads a page of indices, giving the dictionary's own spans.
func NewDictionarySpans(dictionary []Span, data []byte) (Spans, error) {
	d := &dictionarySpans{dictionary: dictionary}
	return d, d.indices.reset(data)
}

func (d *dictionarySpans) Read(dst []Span) error { return gather(&d.indices, dst, d.dictionary) }

// In returns the span's bytes.
func (s Span) In(data []byte) []byte { return data[s.Start:][:s.Len] }

// Concatenate copies the spans of src to dst from offsets[0] on, and notes in the other offsets where each ends.
func Concatenate[T int32 | int64](dst []byte, offsets []T, src []byte, spans []Span) {
	const short = 48
	at, ends := int(offsets[0]), offsets[1:][:len(spans)]
	src = src[:cap(src)]
	for i, span := range spans {
		start, length := int(span.Start), int(span.Len)
		if length <= short && at+short <= len(dst) && start+short <= len(src) {
			// A copy of fixed size needs no call and no branch on the length. The next value overwrites the excess.
			to, from := (*[short / 16][16]byte)(unsafe.Pointer(&dst[at])), (*[short / 16][16]byte)(unsafe.Pointer(&src[start]))
			to[0], to[1], to[2] = from[0], from[1], from[2]
		} else {
			copy(dst[at:], src[start:start+length])
		}
		at += length
		ends[i] = T(at)
	}
}
