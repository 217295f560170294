package page

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"math/rand/v2"

	"github.com/zeebo/xxh3"

	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

const (
	minDictionaryValues = 100
	// A reader loads a whole dictionary to fetch one row, so it has to stay small.
	maxDictionaryBytes   = 4 << 20
	maxDictionaryEntries = 100_000
	// Numbers gain less from a dictionary than strings do, and read more slowly with one.
	maxNumberEntries = 4096
	dictionarySample = 2048
)

var indexFormat = &Format{Width: 4}

// tryDictionary returns indices into a dictionary of up to limit entries, or nils if the values repeat too little.
func (e *Encoder) tryDictionary(c *Column, v *Values, limit int) (indices, dictionary *Values) {
	if c.dictionaryPause > 0 {
		c.dictionaryPause--
		return nil, nil
	}
	hints, size := &c.Hints, len(v.all())
	if !v.isScalar() || hints.plain() || hints.compression == "fsst" || v.Len < minDictionaryValues || size > MaxChunkedValue*v.Len {
		return nil, nil
	}
	limit = min(limit, v.Len/cmp.Or(hints.dictDivisor, 2))
	if !v.Variable() {
		if !numbersNeedDictionary(v) {
			return nil, nil
		}
		limit = min(limit, maxNumberEntries)
	}
	if limit == 0 || !e.repeatsEnough(v, limit) {
		c.dictionaryPause = 3
		return nil, nil
	}
	if size > longValueBytes*v.Len && e.hashesExceed(v, limit) {
		return nil, nil
	}
	maxBytes := min(maxDictionaryBytes, int(cmp.Or(hints.dictSizeRatio, 0.5)*float64(size)))
	numbers, t := scratch[uint32](e, v.Len), &e.interner
	t.reset()
	for i := range numbers {
		if numbers[i] = t.addQuickly(v.at(i)); int(numbers[i]) >= limit || len(t.data) > maxBytes {
			return nil, nil
		}
	}
	return &Values{Format: indexFormat, Len: v.Len, Data: Bytes(numbers)}, t.Values(v.Format)
}

// numbersNeedDictionary leaves out the numbers that bit-packing or run lengths serve as well.
func numbersNeedDictionary(v *Values) bool {
	if v.Width != 8 {
		return v.Width == 16
	}
	head := View[uint64](v.Data)[:min(v.Len, dictionarySample)]
	width, changes := survey(head)
	return width > 16 && changes > len(head)/16
}

// longValueBytes is the mean length from which copying values costs much more than hashing them twice.
const longValueBytes = 256

// hashesExceed proves that there are more than limit distinct values, without copying any.
func (e *Encoder) hashesExceed(v *Values, limit int) bool {
	t := &e.interner
	t.reset()
	var hash [8]byte
	for i := 0; i < v.Len && t.Len() <= limit; i++ {
		binary.LittleEndian.PutUint64(hash[:], xxh3.Hash(v.at(i)))
		t.Add(hash[:])
	}
	return t.Len() > limit
}

// repeatsEnough tells from a sample whether there may be as few as limit distinct values.
func (e *Encoder) repeatsEnough(v *Values, limit int) bool {
	stride := v.Len / dictionarySample
	if stride < 2 {
		return true
	}
	t, rng := &e.interner, rand.NewPCG(1, 1)
	t.reset()
	var counts [dictionarySample]uint16
	equalNeighbours := 0
	for k := range dictionarySample {
		i := k*stride + int(rng.Uint64()%uint64(stride))
		counts[t.Add(v.at(i))]++
		if i > 0 && bytes.Equal(v.at(i), v.at(i-1)) {
			equalNeighbours++
		}
	}
	// The values met once and twice say how many were not met (Chao's estimator).
	var met [4]int
	for _, count := range &counts {
		met[min(count, 3)]++
	}
	distinct := t.Len() + met[1]*(met[1]-1)/(2*(met[2]+1))
	return distinct <= limit+limit/2 || equalNeighbours > dictionarySample/3
}

// writeDictionary stores the entries in one buffer. Those of varying size follow the bits in an offset,
// the position of the bytes, and the offsets.
func (e *Encoder) writeDictionary(hints *Hints, v *Values) (extent, encoding) {
	block := scratch[byte](e, len(v.all())+(v.Len+4)*v.OffsetWidth)[:0]
	if v.Variable() {
		block = AppendUint(block, 8*v.OffsetWidth, v.OffsetWidth)
		block = AppendUint(block, (v.Len+3)*v.OffsetWidth, v.OffsetWidth)
		block = v.appendOffsets(block, 0, v.Len, 0)
	}
	block = v.appendPlain(block, 0, v.Len)
	m := method{cmp.Or(hints.dictCompression, "lz4"), hints.dictLevel}
	if e.version >= schema.V2_2 && m.name != "none" && len(block) < math.MaxInt32/2 {
		if smaller := e.general.appendCompressed(nil, block, m); len(smaller) < len(block) {
			return e.out.buffer(smaller), compressed(m, plainEncoding(v))
		}
	}
	return e.out.buffer(block), plainEncoding(v)
}
