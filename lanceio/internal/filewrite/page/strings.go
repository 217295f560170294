package page

import (
	"github.com/klauspost/compress"

	"github.com/lanceflow/lanceflow/lanceio/internal/fsst"
)

const (
	// minCompressedBytes is the least data that makes up for a symbol table.
	minCompressedBytes = 16 << 10
	// From longValue bytes on average, zstd finds enough within one value to beat a shared symbol table.
	longValue = 8 << 10
	// pagesPerTraining bounds how long a symbol table outlives the data that it was made for.
	pagesPerTraining = 16
)

// trainedSymbols is a column's symbol table, which serves further pages while it does about as well.
type trainedSymbols struct {
	table *fsst.Symbols
	ratio float64
	pages int
}

// compressEach compresses values of varying size one by one, if that pays. Chunked values leave
// general-purpose compression to their chunks.
func (e *Encoder) compressEach(c *Column, v *Values, chunked bool) (*Values, encoding) {
	plain, size := plainEncoding(v), len(v.all())
	m, general := c.Hints.general()
	if !v.Variable() || v.Fields != nil || c.Hints.plain() || general && chunked || size < minCompressedBytes {
		return v, plain
	}
	if c.Hints.compression == "" && looksRandom(v.all()) {
		return v, plain
	}
	var stored *Values
	var description encoding
	if general || c.Hints.compression != "fsst" && size >= longValue*v.Len {
		if m.name != "zstd" {
			// Official readers cannot pass a null through LZ4, so their writers use zstd here as well.
			m = method{name: "zstd"}
		}
		stored, description = e.zstdEach(v, m), compressed(m, plain)
	} else {
		stored = e.fsstEach(c, v)
		description = withSymbols(c.symbols.table.Marshal(), plain)
	}
	if len(stored.Data) > size-size/16 {
		return v, plain
	}
	return stored, description
}

// looksRandom tells from samples whether data is already compressed, as images and audio are.
// A few samples may be compressible even so, being the headers of such files.
func looksRandom(data []byte) bool {
	const samples, sampleBytes = 16, 2 << 10
	compressible := 0
	for i := range samples {
		sample := data[(2*i+1)*(len(data)-sampleBytes)/(2*samples):][:sampleBytes]
		if compress.Estimate(sample) > 0.1 || compress.ShannonEntropyBits(sample) < 7*sampleBytes {
			if compressible++; compressible > samples/8 {
				return false
			}
		}
	}
	return true
}

func (e *Encoder) zstdEach(v *Values, m method) *Values {
	stored := &Values{Format: v.Format, Len: v.Len, Data: scratch[byte](e, len(v.all()))[:0], Offsets: scratch[int](e, v.Len+1)}
	stored.Offsets[0] = 0
	for i := range v.Len {
		if value := v.at(i); len(value) > 0 {
			stored.Data = e.general.appendCompressed(stored.Data, value, m)
		}
		stored.Offsets[i+1] = len(stored.Data)
	}
	return stored
}

// fsstEach encodes with the column's symbols, which it trains anew when they are old or do badly.
func (e *Encoder) fsstEach(c *Column, v *Values) *Values {
	if e.fsst == nil {
		e.fsst = fsst.NewEncoder()
	}
	stored := &Values{Format: v.Format, Len: v.Len, Data: scratch[byte](e, len(v.all())), Offsets: scratch[int](e, v.Len+1)}
	encode := func() float64 {
		stored.Data = e.fsst.Encode(c.symbols.table, stored.Data[:0], stored.Offsets, v.Data, v.Offsets)
		return float64(len(stored.Data)) / float64(len(v.all()))
	}
	if c.symbols.pages++; c.symbols.table != nil && c.symbols.pages <= pagesPerTraining && encode() <= 1.03*c.symbols.ratio {
		return stored
	}
	c.symbols = trainedSymbols{table: e.fsst.Train(v.Data, v.Offsets)}
	c.symbols.ratio = encode()
	return stored
}
