package dataset

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/dataset/internal/hive"
)

// listing is how a shard holds files that are rows. As pieces in JSON, small files cost more to plan than to read.
type listing struct {
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
	// Packed is in Zstandard: a count, and then for each file its URI, path and stamp, its size, its time less that of the
	// file before, and its partition's pairs of key and value, or -1 if they are the same again. Numbers are varints. A text is
	// the length that it shares with the same field of the file before, the length of the rest, and that rest. A null is -1 alone.
	Packed []byte `json:"packed"`
	// Digest is of the bytes before compression, which another release may do differently.
	Digest []byte `json:"digest"`
}

const maxListingBytes = 1 << 30

var (
	errDamagedListing = errors.New("its list of files is damaged")

	// Their options are valid.
	listingCompressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<17))
		return encoder
	})
	listingDecompressor = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxListingBytes))
		return decoder
	})
)

func newListing(pieces []piece) *listing {
	data := encodeListing(pieces)
	digest := sha256.Sum256(data)
	l := &listing{Files: int64(len(pieces)), Packed: listingCompressor().EncodeAll(data, make([]byte, 0, len(data)/2)), Digest: digest[:]}
	for i := range pieces {
		l.Bytes += pieces[i].Size
	}
	return l
}

func (l *listing) pieces() ([]piece, error) {
	data, err := listingDecompressor().DecodeAll(l.Packed, nil)
	if err != nil {
		return nil, errDamagedListing
	}
	return decodeListing(data)
}

func appendText(data []byte, text, before string) []byte {
	shared := 0
	for shared < min(len(text), len(before)) && text[shared] == before[shared] {
		shared++
	}
	return append(binary.AppendVarint(binary.AppendVarint(data, int64(shared)), int64(len(text)-shared)), text[shared:]...)
}

func encodeListing(pieces []piece) []byte {
	data, last := binary.AppendVarint(make([]byte, 0, 64*len(pieces)), int64(len(pieces))), &piece{}
	for i := range pieces {
		p := &pieces[i]
		data = appendText(appendText(appendText(data, p.URI, last.URI), p.Path, last.Path), p.Stamp, last.Stamp)
		data = binary.AppendVarint(binary.AppendVarint(data, p.Size), p.Modified-last.Modified)
		data, last = appendPartition(data, p.Partition, last.Partition), p
	}
	return data
}

func appendPartition(data []byte, values, before hive.Values) []byte {
	if maps.EqualFunc(values, before, func(a, b *string) bool { return a == b || a != nil && b != nil && *a == *b }) {
		return binary.AppendVarint(data, -1)
	}
	data = binary.AppendVarint(data, int64(len(values)))
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if data = appendText(data, key, ""); values[key] == nil {
			data = binary.AppendVarint(data, -1)
		} else {
			data = appendText(data, *values[key], "")
		}
	}
	return data
}

// listingReader gives zeros once it has failed.
type listingReader struct {
	data      []byte
	hasFailed bool
}

func (r *listingReader) number() int64 {
	n, length := binary.Varint(r.data)
	r.data, r.hasFailed = r.data[max(length, 0):], r.hasFailed || length <= 0
	return n
}

// within returns n if it lies from 0 to most.
func (r *listingReader) within(n int64, most int) int {
	if r.hasFailed = r.hasFailed || n < 0 || n > int64(most); r.hasFailed {
		return 0
	}
	return int(n)
}

func (r *listingReader) count() int {
	n := r.number()
	return r.within(n, len(r.data))
}

func (r *listingReader) text(shared int64, before string) string {
	start, length := before[:r.within(shared, len(before))], r.count()
	rest := r.data[:length]
	r.data = r.data[length:]
	return start + string(rest)
}

func (r *listingReader) partition(before hive.Values) hive.Values {
	pairs := r.number()
	if pairs == -1 {
		return before
	}
	values := hive.Values{}
	for range r.within(pairs, len(r.data)) {
		key := r.text(r.number(), "")
		if shared := r.number(); shared == -1 {
			values[key] = nil
		} else {
			values[key] = new(r.text(shared, ""))
		}
	}
	return values
}

func decodeListing(data []byte) ([]piece, error) {
	r, last := &listingReader{data: data}, &piece{}
	const leastFileBytes = 9
	pieces, whole := make([]piece, r.within(r.number(), len(data)/leastFileBytes)), []format.Span{{End: 1}}
	for i := range pieces {
		p := &pieces[i]
		p.URI, p.Path, p.Stamp = r.text(r.number(), last.URI), r.text(r.number(), last.Path), r.text(r.number(), last.Stamp)
		p.Size, p.Modified, p.Partition = r.number(), last.Modified+r.number(), r.partition(last.Partition)
		p.Spans, p.Rows, p.Bytes, last = whole, 1, p.Size, p
		if r.hasFailed || p.Size < 0 || p.Path == "" {
			return nil, errDamagedListing
		}
	}
	if r.hasFailed || len(r.data) > 0 {
		return nil, errDamagedListing
	}
	return pieces, nil
}
