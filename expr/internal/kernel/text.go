package kernel

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/bits"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
	"golang.org/x/text/transform"

	"github.com/lanceflow/lanceflow/expr/internal/vector"
)

const highBits = 0x8080808080808080

// ByteLength counts bytes.
func ByteLength(c *Call, args []*vector.Vector) (*vector.Vector, error) {
	out, v, mask := c.result(), args[0], args[0].Mask()
	for i := range out.Ints {
		out.Ints[i] = v.Ends[i&mask] - v.Starts[i&mask]
	}
	return out, nil
}

// Length counts code points.
func Length(c *Call, args []*vector.Vector) (*vector.Vector, error) {
	v := args[0]
	out, err := ByteLength(c, args)
	if !v.Packed || c.Len == 0 {
		for i := range out.Ints {
			out.Ints[i] -= countContinuations(v.Bytes(i))
		}
		return out, err
	}
	// Most text is mostly ASCII: run over it without regard to rows, and correct only those that are not.
	data := v.Data[:v.Ends[c.Len-1]]
	for row, at := 0, v.Starts[0]; ; at = v.Ends[row] {
		if at += int64(asciiPrefix(data[at:])); at == int64(len(data)) {
			return out, err
		}
		for v.Ends[row] <= at {
			row++
		}
		out.Ints[row] -= countContinuations(data[at:v.Ends[row]])
	}
}

func word(text []byte) uint64 { return binary.LittleEndian.Uint64(text) }

// asciiPrefix returns the number of ASCII bytes that text starts with.
func asciiPrefix(text []byte) int {
	rest := text
	for ; len(rest) >= 64; rest = rest[64:] {
		block := (*[64]byte)(rest)
		if (word(block[0:])|word(block[8:])|word(block[16:])|word(block[24:])|
			word(block[32:])|word(block[40:])|word(block[48:])|word(block[56:]))&highBits != 0 {
			break
		}
	}
	for ; len(rest) >= 8; rest = rest[8:] {
		if high := word(rest) & highBits; high != 0 {
			return len(text) - len(rest) + bits.TrailingZeros64(high)/8
		}
	}
	for len(rest) > 0 && rest[0] < utf8.RuneSelf {
		rest = rest[1:]
	}
	return len(text) - len(rest)
}

// countContinuations counts the bytes of the form 10xxxxxx, which start no code point.
func countContinuations(text []byte) int64 {
	count := 0
	for ; len(text) >= 8; text = text[8:] {
		eight := word(text)
		count += bits.OnesCount64(eight &^ (eight << 1) & highBits)
	}
	for _, b := range text {
		count += int(b &^ (b << 1) >> 7)
	}
	return int64(count)
}

// Lower applies Unicode's full mapping to lower case.
func Lower(c *Call, args []*vector.Vector) (*vector.Vector, error) {
	return changeCase(c, args[0], 'A', cases.Lower(language.Und)), nil
}

// Upper applies Unicode's full mapping to upper case.
func Upper(c *Call, args []*vector.Vector) (*vector.Vector, error) {
	return changeCase(c, args[0], 'a', cases.Upper(language.Und)), nil
}

// changeCase flips the case of the 26 letters from first on, and leaves rows that are not ASCII to the caser.
func changeCase(c *Call, v *vector.Vector, first byte, caser cases.Caser) *vector.Vector {
	var table [256]byte
	for b := range table {
		if table[b] = byte(b); byte(b)-first < 26 {
			table[b] ^= 'a' ^ 'A'
		}
	}
	const roomToGrow = 256
	return c.Build(c.Type, c.Len, v.Size()+roomToGrow, func(dst []byte, i int) []byte {
		text := v.Bytes(i)
		if !c.Rows.Has(i) {
			return dst
		} else if asciiPrefix(text) < len(text) {
			dst, _, _ = transform.Append(caser, dst, text) // a caser passes bad bytes through
			return dst
		}
		dst = append(dst, text...)
		for k, changed := 0, dst[len(dst)-len(text):]; k < len(changed); k++ {
			changed[k] = table[changed[k]]
		}
		return dst
	})
}

// slice returns a part of each of v's values, without copying.
func (c *Call) slice(v *vector.Vector, part func(text []byte, row int) (start, end int)) *vector.Vector {
	out, mask := c.result(), v.Mask()
	out.Data = v.Data
	for i := range c.Len {
		if c.Rows.Has(i) {
			start, end := part(v.Bytes(i), i)
			out.Starts[i], out.Ends[i] = v.Starts[i&mask]+int64(start), v.Starts[i&mask]+int64(end)
		}
	}
	return out
}

// Trim returns the kernel that removes spaces, or the characters of its second argument, from the ends of text.
func Trim(left, right bool) Func {
	return func(c *Call, args []*vector.Vector) (*vector.Vector, error) {
		characters := " "
		return c.slice(args[0], func(text []byte, i int) (start, end int) {
			if len(args) > 1 && characters != string(args[1].Bytes(i)) {
				characters = string(args[1].Bytes(i))
			}
			if right {
				text = bytes.TrimRight(text, characters)
			}
			if left {
				start = len(text) - len(bytes.TrimLeft(text, characters))
			}
			return start, len(text)
		}), nil
	}
}

// skip returns the number of bytes in the first count code points of text.
func skip(text []byte, count int64) int {
	if count <= 0 {
		return 0
	}
	at := asciiPrefix(text[:min(count, int64(len(text)))])
	for count -= int64(at); at < len(text); at++ {
		if utf8.RuneStart(text[at]) {
			if count--; count < 0 {
				break
			}
		}
	}
	return at
}

// Substring takes code points from a position that counts from 1. Positions before the text use up the count.
func Substring(c *Call, args []*vector.Vector) (*vector.Vector, error) {
	var err error
	out := c.slice(args[0], func(text []byte, i int) (start, end int) {
		position := args[1].Int(i)
		start = skip(text, max(position, 1)-1)
		if len(args) < 3 {
			return start, len(text)
		}
		count := args[2].Int(i)
		if count < 0 {
			err = fmt.Errorf("the length %d is negative", count)
			return 0, 0
		} else if position < 1 {
			count = max(count+position, 1) - 1
		}
		return start, start + skip(text[start:], count)
	})
	return out, err
}

// Concat joins its arguments, leaving out those that are null.
func Concat(c *Call, args []*vector.Vector) (*vector.Vector, error) {
	size := 0
	for _, arg := range args {
		size += arg.Size()
	}
	return c.Build(c.Type, c.Len, size, func(dst []byte, i int) []byte {
		for _, arg := range args {
			if arg.Valid.Has(i) {
				dst = append(dst, arg.Bytes(i)...)
			}
		}
		return dst
	}), nil
}

// Replace changes every occurrence of its second argument to its third.
func Replace(c *Call, args []*vector.Vector) (*vector.Vector, error) {
	// Nested replacements multiply the length, so check it before any memory is taken.
	const maxGrowth = 256 << 20
	size := 0
	err := c.each(func(i int) error {
		text, old, growth := args[0].Bytes(i), args[1].Bytes(i), 0
		if longer := len(args[2].Bytes(i)) - len(old); longer > 0 && len(old) > 0 {
			growth = longer * bytes.Count(text, old)
		}
		if size += len(text) + growth; growth > maxGrowth {
			return fmt.Errorf("a value would grow by more than the limit of %d MiB", maxGrowth>>20)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return c.Build(c.Type, c.Len, size, func(dst []byte, i int) []byte {
		if !c.Rows.Has(i) {
			return dst
		}
		text, old := args[0].Bytes(i), args[1].Bytes(i)
		for len(old) > 0 {
			before, after, found := bytes.Cut(text, old)
			if !found {
				break
			}
			dst, text = append(append(dst, before...), args[2].Bytes(i)...), after
		}
		return append(dst, text...)
	}), nil
}

// Position finds its second argument in its first, counting code points from 1, or gives 0.
func Position(c *Call, args []*vector.Vector) (*vector.Vector, error) {
	out := c.result()
	return out, c.each(func(i int) error {
		if before, _, found := bytes.Cut(args[0].Bytes(i), args[1].Bytes(i)); found {
			out.Ints[i] = int64(len(before)) - countContinuations(before) + 1
		}
		return nil
	})
}

// TestText returns the kernel of a test on two texts.
func TestText(test func(text, part []byte) bool) Func {
	return func(c *Call, args []*vector.Vector) (*vector.Vector, error) {
		return c.where(func(i int) bool { return test(args[0].Bytes(i), args[1].Bytes(i)) }), nil
	}
}
