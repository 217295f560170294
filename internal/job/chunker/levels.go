package chunker

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/clipperhouse/uax29/v2/graphemes"
	"github.com/clipperhouse/uax29/v2/sentences"
	"github.com/clipperhouse/uax29/v2/words"
)

// A level returns the ascending offsets at which a text may be cut.
type level func(text string) []int

var levels = []level{paragraphCuts, sentenceCuts, lineCuts, spaceCuts, wordCuts}

// isSpace counts a byte order mark, so that none begins a chunk.
func isSpace(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' }

func isInWord(r rune) bool { return unicode.IsLetter(r) || unicode.IsNumber(r) }

// within returns the parts of a span between a level's cuts, less their white space. It needs no last of the span.
func within(text string, s span, cutsOf level) []span {
	cuts := append(cutsOf(text[s.start:s.end]), s.end-s.start)
	parts := make([]span, 0, len(cuts))
	from, counted, position := s.start, s.start, s.first
	for _, cut := range cuts {
		to := s.start + cut
		rest := strings.TrimLeftFunc(text[from:to], isSpace)
		if from = to; rest == "" {
			continue
		}
		start, body := to-len(rest), strings.TrimRightFunc(rest, isSpace)
		first := position + utf8.RuneCountInString(text[counted:start])
		counted, position = start+len(body), first+utf8.RuneCountInString(body)
		parts = append(parts, span{start, counted, first, position})
	}
	return parts
}

// lineCuts takes LF, CRLF and CR alike.
func lineCuts(text string) (cuts []int) {
	for i := range len(text) {
		if text[i] == '\n' || text[i] == '\r' && !strings.HasPrefix(text[i+1:], "\n") {
			cuts = append(cuts, i+1)
		}
	}
	return cuts
}

// paragraphCuts finds blank lines.
func paragraphCuts(text string) (cuts []int) {
	start := 0
	for _, end := range lineCuts(text) {
		if strings.TrimLeftFunc(text[start:end], isSpace) == "" {
			cuts = append(cuts, end)
		}
		start = end
	}
	return cuts
}

var unwrap = strings.NewReplacer("\r", " ", "\n", " ")

// sentenceCuts reads across line breaks, at each of which Unicode ends a sentence, because much prose is wrapped.
func sentenceCuts(text string) (cuts []int) {
	for tokens := sentences.FromString(unwrap.Replace(text)); tokens.Next(); {
		cuts = append(cuts, tokens.End())
	}
	return cuts
}

// spaceCuts comes before wordCuts, which would part a word from its comma.
func spaceCuts(text string) (cuts []int) {
	for i, r := range text {
		if isSpace(r) {
			cuts = append(cuts, i)
		}
	}
	return cuts
}

func wordCuts(text string) (cuts []int) {
	for tokens := words.FromString(text); tokens.Next(); {
		cuts = append(cuts, tokens.End())
	}
	return cuts
}

// evenCuts divides one long word. It keeps a letter with its accents, unless those alone exceed the size.
func evenCuts(text string, size int) (cuts []int) {
	length := 0
	for tokens := graphemes.FromString(text); tokens.Next(); {
		if length > 0 && length+utf8.RuneCountInString(tokens.Value()) > size {
			cuts, length = append(cuts, tokens.Start()), 0
		}
		for i := range tokens.Value() {
			if length == size {
				cuts, length = append(cuts, tokens.Start()+i), 0
			}
			length++
		}
	}
	return cuts
}
