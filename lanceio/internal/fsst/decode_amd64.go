//go:build !purego

package fsst

// expandFast decodes a span as far as it has whole runs of 16 codes, as [Decoder.expandPortable] would.
// It takes any byte after a 255 for an escaped one, and so decodes nothing of a span that escapes a 255.
// Nor does it decode a span with an unknown code.
func (d *Decoder) expandFast(dst, codes []byte, escaped int) cursor {
	n := len(codes) &^ 15
	if n == 0 || !findEntries(d, &codes[0], n, escaped) {
		return cursor{escaped: escaped}
	}
	_ = dst[n*maxSymbol-1]
	return cursor{code: n, written: copyEntries(d, &dst[0], n), escaped: (int(codes[n-1]) + 1) & 256}
}

// findEntries fills d.entries for n codes, and reports whether all are known and no 255 follows another.
//
//go:noescape
func findEntries(d *Decoder, codes *byte, n int, escaped int) bool

// copyEntries writes the symbols of n entries, fills d.starts, and returns where the last symbol ends.
//
//go:noescape
func copyEntries(d *Decoder, dst *byte, n int) int
