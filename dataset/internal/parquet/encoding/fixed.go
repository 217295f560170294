package encoding

import (
	"errors"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset/internal/parquet/thrift"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// Fixed reads values of one width, as PLAIN lays them out. A boolean takes a byte.
type Fixed interface {
	// Read fills dst, whose length is a multiple of the width.
	Read(dst []byte) error
}

// NewFixed reads the values of a page that uses no dictionary.
func NewFixed(encoding thrift.Encoding, physical thrift.Type, width int, data []byte) (Fixed, error) {
	switch {
	case len(data) == 0: // a page of nulls
		return &Plain{}, nil
	case encoding == thrift.Plain && physical == thrift.Boolean:
		return &Levels{hybrid{width: 1, left: 8 * len(data), packed: data}, 1}, nil
	case encoding == thrift.Plain:
		return &Plain{data}, nil
	case encoding == thrift.RLE && physical == thrift.Boolean:
		runs, _, err := CutPrefixed(data)
		booleans := NewLevels(runs, 1)
		return &booleans, err
	case encoding == thrift.DeltaBinaryPacked && physical == thrift.Int32:
		d, err := newDelta(data)
		return &deltaIntegers[uint32]{d}, err
	case encoding == thrift.DeltaBinaryPacked && physical == thrift.Int64:
		d, err := newDelta(data)
		return &deltaIntegers[uint64]{d}, err
	case encoding == thrift.DeltaByteArray && physical == thrift.FixedLenByteArray:
		values, err := NewPrefixed(data)
		return &fixedPrefixed{values, width}, err
	case encoding == thrift.ByteStreamSplit && physical != thrift.Boolean:
		if len(data)%width != 0 {
			return nil, errShort
		}
		return &streamSplit{data: data, width: width}, nil
	}
	return nil, Unsupported(encoding)
}

// Unsupported is the error for an encoding that cannot be read.
func Unsupported(encoding thrift.Encoding) error {
	return failure.Unsupported.Errorf("Parquet encoding %d is not supported for this column", encoding)
}

// Plain reads values that need no decoding.
type Plain struct{ Rest []byte }

func (p *Plain) Read(dst []byte) error {
	if len(dst) > len(p.Rest) {
		return errShort
	}
	p.Rest = p.Rest[copy(dst, p.Rest):]
	return nil
}

// streamSplit reads a page that holds the first byte of every value, then every second byte, and so on.
type streamSplit struct {
	data        []byte
	width, done int
}

func (s *streamSplit) Read(dst []byte) error {
	total, n := len(s.data)/s.width, len(dst)/s.width
	if s.done+n > total {
		return errShort
	}
	stream := func(i int) []byte { return s.data[i*total+s.done:][:n] }
	i := 0
	for ; i+4 <= s.width; i += 4 {
		a, b, c, d := stream(i), stream(i+1), stream(i+2), stream(i+3)
		for j := range n {
			*(*[4]byte)(dst[j*s.width+i:]) = [4]byte{a[j], b[j], c[j], d[j]}
		}
	}
	for ; i < s.width; i++ {
		for j, b := range stream(i) {
			dst[j*s.width+i] = b
		}
	}
	s.done += n
	return nil
}

type fixedPrefixed struct {
	values *Prefixed
	width  int
}

func (f *fixedPrefixed) Read(dst []byte) error {
	spans := make([]Span, len(dst)/f.width)
	if err := f.values.Read(spans); err != nil {
		return err
	}
	for _, span := range spans {
		if int(span.Len) != f.width {
			return errors.New("a value of fixed length has another length")
		}
	}
	f.values.Expand(dst, spans)
	return nil
}

type fixedDictionary struct {
	indices    indexReader
	dictionary []byte
	width      int
}

// NewFixedDictionary reads the values of a page of indices.
func NewFixedDictionary(dictionary []byte, width int, data []byte) (Fixed, error) {
	d := &fixedDictionary{dictionary: dictionary, width: width}
	return d, d.indices.reset(data)
}

func (d *fixedDictionary) Read(dst []byte) error {
	switch d.width {
	case 4:
		return gather(&d.indices, arrow.GetData[uint32](dst), arrow.GetData[uint32](d.dictionary))
	case 8:
		return gather(&d.indices, arrow.GetData[uint64](dst), arrow.GetData[uint64](d.dictionary))
	}
	size := len(d.dictionary) / d.width
	for len(dst) > 0 {
		indices, err := d.indices.next(len(dst) / d.width)
		if err != nil {
			return err
		}
		for _, index := range indices {
			if int(index) >= size {
				return errIndex(index, size)
			}
			dst = dst[copy(dst[:d.width], d.dictionary[int(index)*d.width:]):]
		}
	}
	return nil
}
