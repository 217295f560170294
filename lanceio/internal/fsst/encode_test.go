package fsst

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// madeUpStrings joins words, of which the first are common. Some strings are empty, and some bytes are noise.
func madeUpStrings(rng *rand.Rand, count, maxWords, noiseEvery int) (data []byte, offsets []int) {
	words := make([][]byte, 5000)
	for i := range words {
		for range 2 + rng.IntN(7) {
			words[i] = append(words[i], byte('a'+rng.IntN(26)))
		}
		words[i] = append(words[i], ' ')
	}
	zipf := rand.NewZipf(rng, 1.05, 1, uint64(len(words)-1))
	offsets = []int{0}
	for range count {
		for range rng.IntN(maxWords + 1) {
			if data = append(data, words[zipf.Uint64()]...); rng.IntN(noiseEvery) == 0 {
				data = append(data, byte(rng.Uint32()), 0, 255)
			}
		}
		offsets = append(offsets, len(data))
	}
	return data, offsets
}

func TestKernelAndPortableEncoderAgreeAndLoseNothing(t *testing.T) {
	fast, portable := NewEncoder(), &Encoder{portable: true}
	for seed := range uint64(60) {
		rng := rand.New(rand.NewPCG(seed, 0))
		data, offsets := madeUpStrings(rng, 1+rng.IntN([]int{8, 200, 4000}[seed%3]), 1+rng.IntN(60), 1+rng.IntN(50))
		offsets = offsets[rng.IntN(len(offsets)-1):]
		// Symbols trained on a part meet bytes that they have never seen.
		symbols := fast.Train(data, offsets[:1+rng.IntN(len(offsets))])

		bounds, wantBounds := make([]int, len(offsets)), make([]int, len(offsets))
		codes := fast.Encode(symbols, nil, bounds, data, offsets)
		require.Equal(t, portable.Encode(symbols, nil, wantBounds, data, offsets), codes)
		require.Equal(t, wantBounds, bounds)

		for i := range offsets[1:] {
			decoded := []byte{}
			for rest := codes[bounds[i]:bounds[i+1]]; len(rest) > 0; rest = rest[1:] {
				if rest[0] == escapeCode {
					rest = rest[1:]
					decoded = append(decoded, rest[0])
					continue
				}
				s := symbols.list[rest[0]]
				for k := range s.length {
					decoded = append(decoded, byte(s.bytes>>(8*k)))
				}
			}
			require.Equal(t, string(data[offsets[i]:offsets[i+1]]), string(decoded))
		}
	}
}

func BenchmarkEncode(b *testing.B) {
	data, offsets := madeUpStrings(rand.New(rand.NewPCG(1, 0)), 20_000, 60, 1000)
	for name, e := range map[string]*Encoder{"kernel": {}, "portable": {portable: true}} {
		b.Run(name, func(b *testing.B) {
			symbols, bounds := e.Train(data, offsets), make([]int, len(offsets))
			var codes []byte
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				codes = e.Encode(symbols, codes[:0], bounds, data, offsets)
			}
			b.ReportMetric(float64(len(codes))/float64(len(data)), "ratio")
		})
	}
}

func BenchmarkTrain(b *testing.B) {
	data, offsets := madeUpStrings(rand.New(rand.NewPCG(1, 0)), 20_000, 60, 1000)
	e := NewEncoder()
	for b.Loop() {
		e.Train(data, offsets)
	}
}
