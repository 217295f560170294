package fsst

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// storedTable draws count symbols of up to longest bytes, and returns them with their stored form.
func storedTable(rng *rand.Rand, count, longest int) (symbols [][]byte, table []byte) {
	table = binary.LittleEndian.AppendUint32([]byte{byte(count), 0, 0, 1}, tableMagic)
	var lengths []byte
	for range count {
		word := binary.LittleEndian.AppendUint64(nil, rng.Uint64())
		symbols = append(symbols, word[:1+rng.IntN(longest)])
		table, lengths = append(table, word...), append(lengths, byte(len(symbols[len(symbols)-1])))
	}
	return symbols, append(table, lengths...)
}

// randomCodes returns codes and their text, with where strings end in each. Escaped bytes are below literals.
func randomCodes(rng *rand.Rand, symbols [][]byte, n, literals int) (codes, text []byte, codeEnds, textEnds []int64) {
	for range n {
		if rng.IntN(10) == 0 {
			literal := byte(literals - 1 - rng.IntN(min(literals, 200)))
			codes, text = append(codes, escapeCode, literal), append(text, literal)
		} else {
			code := rng.IntN(len(symbols))
			codes, text = append(codes, byte(code)), append(text, symbols[code]...)
		}
		for rng.IntN(40) == 0 {
			codeEnds, textEnds = append(codeEnds, int64(len(codes))), append(textEnds, 7+int64(len(text)))
		}
	}
	return codes, text, codeEnds, textEnds
}

func TestDecodeExpandsEveryCode(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for round := range 300 {
		symbols, table := storedTable(rng, []int{1, 40, 255}[round%3], maxSymbol)
		d, err := NewDecoder(table)
		require.NoError(t, err)
		n := rng.IntN([]int{40, 300, 3 * decodeSpan, 20 * decodeSpan}[round%4])
		codes, text, ends, want := randomCodes(rng, symbols, n, 255+rng.IntN(2))
		dst := make([]byte, d.Room(codes))
		size, err := d.Decode(dst, codes, ends, 7)
		require.NoError(t, err)
		require.Equal(t, string(text), string(dst[:size]))
		require.True(t, slices.Equal(want, ends))
	}
}

func TestExpandAgreesWithItsPortableTwin(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	_, table := storedTable(rng, 255, maxSymbol)
	d, err := NewDecoder(table)
	require.NoError(t, err)
	for round := range 2000 {
		codes := make([]byte, rng.IntN(100))
		for i := range codes {
			if codes[i] = byte(rng.Uint32()); rng.IntN(2+round%30) == 0 {
				codes[i] = escapeCode
			}
		}
		escaped := 256 * rng.IntN(2)
		want, got := make([]byte, len(codes)*maxSymbol), make([]byte, len(codes)*maxSymbol)
		end := d.expandPortable(want, codes, cursor{escaped: escaped})
		expected := *d
		clear(d.entries[:])
		clear(d.starts[:])
		require.Equal(t, end, d.expandPortable(got, codes, d.expandFast(got, codes, escaped)))
		for code := range uint(len(codes)) {
			require.Equal(t, expected.startOf(code), d.startOf(code))
		}
		require.Equal(t, want[:end.written], got[:end.written])
	}
}

func TestDecoderRefusesDamage(t *testing.T) {
	_, table := storedTable(rand.New(rand.NewPCG(5, 6)), 3, maxSymbol)
	for _, damaged := range [][]byte{nil, table[:len(table)-1], append(slices.Clone(table[:len(table)-1]), 9), make([]byte, 100)} {
		_, err := NewDecoder(damaged)
		require.ErrorIs(t, err, ErrTable)
	}
	d, err := NewDecoder(table)
	require.NoError(t, err)
	for _, codes := range [][]byte{{0, 3}, {0, escapeCode}} {
		_, err := d.Decode(make([]byte, d.Room(codes)), codes, nil, 0)
		require.ErrorIs(t, err, ErrCodes)
	}
}

func TestDecodeFindsAnUnknownCodeAnywhere(t *testing.T) {
	rng := rand.New(rand.NewPCG(9, 10))
	for range 500 {
		symbols, table := storedTable(rng, 1+rng.IntN(254), maxSymbol)
		d, err := NewDecoder(table)
		require.NoError(t, err)
		before, _, _, _ := randomCodes(rng, symbols, rng.IntN([]int{40, 2 * decodeSpan}[rng.IntN(2)]), 255)
		after, _, _, _ := randomCodes(rng, symbols, rng.IntN(40), 255)
		for code, want := range map[int]error{len(symbols) - 1: nil, len(symbols): ErrCodes, escapeCode - 1: ErrCodes} {
			codes := slices.Concat(before, []byte{byte(code)}, after)
			_, err = d.Decode(make([]byte, d.Room(codes)), codes, nil, 0)
			require.Equal(t, want, err)
		}
	}
}

func BenchmarkDecode(b *testing.B) {
	rng := rand.New(rand.NewPCG(7, 8))
	symbols, table := storedTable(rng, 255, 3)
	d, err := NewDecoder(table)
	require.NoError(b, err)
	codes, _, _, _ := randomCodes(rng, symbols, 2*decodeSpan, 255)
	dst := make([]byte, d.Room(codes))
	b.SetBytes(int64(len(codes)))
	for b.Loop() {
		_, _ = d.Decode(dst, codes, nil, 0)
	}
}
