// Package chunker splits text into chunks whose cuts stay in place when the text is edited elsewhere.
//
// Text that is too long falls into paragraphs, a paragraph that is too long into sentences, and so on. Neighbours are then
// joined again while they fit. Joining from the left would let one added word move every later cut. So the cuts are tried
// in the order of a hash of the text around each, which an edit changes only where it is.
package chunker

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/clipperhouse/uax29/v2/words"
	"github.com/zeebo/xxh3"
)

// Chunk is a part of a text, from Start up to End in code points.
type Chunk struct {
	Text       string
	Start, End int
}

// span is a part of the text, in bytes and in code points. It neither begins nor ends with white space.
type span struct{ start, end, first, last int }

func (s span) length() int { return s.last - s.first }

// Split returns chunks of at most size code points, which share the memory of text. Each but the first begins
// with the whole words in up to overlap code points before it. The text is UTF-8, and overlap is less than size.
func Split(text string, size, overlap int) []Chunk {
	whole := within(text, span{end: len(text)}, func(string) []int { return nil })
	if len(whole) == 0 {
		return nil
	}
	spans := whole
	if whole[0].length() > size {
		spans = splitter{text, size - overlap}.split(whole[0], 0)
	}
	chunks := make([]Chunk, len(spans))
	for i, s := range spans {
		if i > 0 && overlap > 0 {
			spans[i] = reachBack(text, s, spans[i-1], overlap)
		}
		chunks[i] = Chunk{text[spans[i].start:s.end], spans[i].first, s.last}
	}
	return chunks
}

type splitter struct {
	text string
	size int
}

// split returns spans that fit. It cuts at a level only what the coarser ones have left too long.
func (sp splitter) split(s span, level int) []span {
	if level == len(levels) {
		return within(sp.text, s, func(text string) []int { return evenCuts(text, sp.size) })
	}
	parts := within(sp.text, s, levels[level])
	spans, cuts := make([]span, 0, len(parts)), make([]cut, 0, len(parts))
	for i, part := range parts {
		if i > 0 {
			cuts = append(cuts, sp.cutBetween(parts[i-1], part, len(spans), level))
		}
		if part.length() <= sp.size {
			spans = append(spans, part)
		} else {
			spans = append(spans, sp.split(part, level+1)...)
		}
	}
	return sp.join(spans, cuts)
}

// cut lies before a span. Those of lower rank are given up first.
type cut struct {
	before int
	rank   int
	// near hashes little enough that most edits of its neighbours leave it alone. Whole settles its ties.
	near, whole uint64
}

func (sp splitter) cutBetween(left, right span, before, level int) cut {
	const nearBytes = 32
	c := cut{
		before: before, whole: xxh3.HashString(sp.text[left.start:right.end]),
		near: xxh3.HashString(sp.text[max(left.start, left.end-nearBytes):min(right.end, right.start+nearBytes)]),
	}
	// A Markdown heading belongs with what follows it.
	if level == 0 && isHeading(sp.text[left.start:left.end]) && !strings.Contains(sp.text[left.start:left.end], "\n") {
		c.rank = -1
	} else if level == 0 && isHeading(sp.text[right.start:right.end]) {
		c.rank = 1
	}
	return c
}

func isHeading(text string) bool {
	rest := strings.TrimLeft(text, "#")
	return len(rest) < len(text) && strings.HasPrefix(rest, " ")
}

// join gives up each cut in turn if the text on both sides fits together.
func (sp splitter) join(spans []span, cuts []cut) []span {
	slices.SortFunc(cuts, func(a, b cut) int {
		return cmp.Or(a.rank-b.rank, cmp.Compare(a.near, b.near), cmp.Compare(a.whole, b.whole), a.before-b.before)
	})
	// For the first and the last span of a joined run, other holds the one at its other end.
	other := make([]int, len(spans))
	for i := range other {
		other[i] = i
	}
	for _, c := range cuts {
		if first, last := other[c.before-1], other[c.before]; spans[last].last-spans[first].first <= sp.size {
			other[first], other[last] = last, first
		}
	}
	joined := spans[:0]
	for i := 0; i < len(spans); i = other[i] + 1 {
		last := spans[other[i]]
		joined = append(joined, span{spans[i].start, last.end, spans[i].first, last.last})
	}
	return joined
}

// reachBack extends a span into the previous chunk, but never to that one's start.
func reachBack(text string, s, previous span, overlap int) span {
	earliest := s.start
	for n := 0; n < overlap && earliest > previous.start; n++ {
		_, width := utf8.DecodeLastRuneInString(text[:earliest])
		earliest -= width
	}
	earliest = max(earliest, previous.start+1)
	start := wordStart(text, previous, earliest)
	if start < previous.end {
		s.start, s.first = start, s.first-utf8.RuneCountInString(text[start:s.start])
	}
	return s
}

// wordStart returns where the first word of a span begins from an offset on, or the span's end.
func wordStart(text string, s span, from int) int {
	for at := from; at < s.end; at++ {
		before, _ := utf8.DecodeLastRuneInString(text[:at])
		if r, _ := utf8.DecodeRuneInString(text[at:]); isSpace(before) && !isSpace(r) {
			return at
		}
	}
	// The script has no spaces.
	for tokens := words.FromString(text[s.start:s.end]); tokens.Next(); {
		if r, _ := utf8.DecodeRuneInString(tokens.Value()); s.start+tokens.Start() >= from && isInWord(r) {
			return s.start + tokens.Start()
		}
	}
	return s.end
}
