// Package bitpack stores integers in fewer bits, in the FastLanes layout.
//
// A block of 1024 words of T bits is seen as T rows of 1024/T lanes, so that a row always fills
// 128 bytes. Each lane packs its T values, low bits first, into as many words as the width has bits.
package bitpack

import "encoding/binary"

// BlockValues is the number of values that are packed together.
const BlockValues = 1024

const rowBytes = BlockValues / 8

// PackedBytes returns the size of a block whose values take width bits each.
func PackedBytes(width int) int { return width * rowBytes }

// rowStart returns the index of the first value of a row.
func rowStart(row int) int { return [8]int{0, 4, 2, 6, 1, 5, 3, 7}[row/8]*16 + row%8*128 }

// Unpack expands one block into dst, as 1024 little-endian words of wordBits (8, 16, 32 or 64) bits.
// The width must not exceed wordBits, and src must hold PackedBytes(width).
func Unpack(dst, src []byte, wordBits, width int) {
	wordBytes := wordBits / 8
	if width == 0 {
		clear(dst[:BlockValues*wordBytes])
		return
	}
	// Multiplying by lanes repeats a mask in every word of 64 bits, which are then shifted together.
	lanes := ^uint64(0) / lowBits(wordBits)
	for row := range wordBits {
		out := (*[rowBytes]byte)(dst[rowStart(row)*wordBytes:])
		word, shift := row*width/wordBits, row*width%wordBits
		in := (*[rowBytes]byte)(src[word*rowBytes:])
		here := min(width, wordBits-shift)
		low := lowBits(here) * lanes
		if here == width {
			shiftRow(out, in, uint(shift), low)
		} else {
			high := (lowBits(width) &^ lowBits(here)) * lanes
			joinRows(out, in, (*[rowBytes]byte)(src[(word+1)*rowBytes:]), uint(shift), uint(here), low, high)
		}
	}
}

func lowBits(n int) uint64 { return 1<<uint(n) - 1 }

func shiftRow(out, in *[rowBytes]byte, shift uint, mask uint64) {
	le := binary.LittleEndian
	shift &= 63
	for i := 0; i <= rowBytes-32; i += 32 {
		o, a := (*[32]byte)(out[i:]), (*[32]byte)(in[i:])
		le.PutUint64(o[0:], le.Uint64(a[0:])>>shift&mask)
		le.PutUint64(o[8:], le.Uint64(a[8:])>>shift&mask)
		le.PutUint64(o[16:], le.Uint64(a[16:])>>shift&mask)
		le.PutUint64(o[24:], le.Uint64(a[24:])>>shift&mask)
	}
}

func joinRows(out, first, second *[rowBytes]byte, down, up uint, low, high uint64) {
	le := binary.LittleEndian
	down, up = down&63, up&63
	for i := 0; i <= rowBytes-16; i += 16 {
		o, a, b := (*[16]byte)(out[i:]), (*[16]byte)(first[i:]), (*[16]byte)(second[i:])
		le.PutUint64(o[0:], le.Uint64(a[0:])>>down&low|le.Uint64(b[0:])<<up&high)
		le.PutUint64(o[8:], le.Uint64(a[8:])>>down&low|le.Uint64(b[8:])<<up&high)
	}
}
