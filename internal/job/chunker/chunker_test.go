package chunker

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func textsOf(chunks []Chunk) (texts []string) {
	for _, c := range chunks {
		texts = append(texts, c.Text)
	}
	return texts
}

func TestExamples(t *testing.T) {
	for _, c := range []struct {
		name, text    string
		size, overlap int
		want          []string
	}{
		{"blank", "\ufeff \r\n\t\u3000", 5, 0, nil},
		{"fits, although not beside an overlap", " one two\n", 7, 3, []string{"one two"}},
		{"paragraphs before sentences", "One. Two.\n\nThree. Four.", 18, 0, []string{"One. Two.", "Three. Four."}},
		{"a BOM and CRLF", "\ufeffOne.\r\nTwo.\r\n \r\nThree. Four.\r\n", 22, 0, []string{"One.\r\nTwo.", "Three. Four."}},
		{"CR", "One.\rTwo.\r\rThree. Four.", 18, 0, []string{"One.\rTwo.", "Three. Four."}},
		{"sentences before lines", "It is\nwrapped. So is\nthis one.", 21, 0, []string{"It is\nwrapped.", "So is\nthis one."}},
		{"lines before words", "a b c\nd e f g", 9, 0, []string{"a b c", "d e f g"}},
		{"a word keeps its comma", "alpha, gamma,", 8, 0, []string{"alpha,", "gamma,"}},
		{"a heading stays with its text", "Ends here.\n\n## Title\n\nBegins now.", 22, 0, []string{"Ends here.", "## Title\n\nBegins now."}},
		{"code points", "今日は晴れ。明日は雨。", 6, 0, []string{"今日は晴れ。", "明日は雨。"}},
		{"a long word", "abcde\u0301fg", 5, 0, []string{"abcd", "e\u0301fg"}},
		{"a long letter", "e\u0301\u0302\u0303", 3, 0, []string{"e\u0301\u0302", "\u0303"}},
		{"overlap in whole words", "Aa bb cc dd.\n\nEe ff gg hh.", 21, 9, []string{"Aa bb cc dd.", "cc dd.\n\nEe ff gg hh."}},
		{"overlap without spaces", "天地玄黄。宇宙洪荒。", 8, 3, []string{"天地玄黄。", "玄黄。宇宙洪荒。"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			chunks := Split(c.text, c.size, c.overlap)
			require.Equal(t, c.want, textsOf(chunks))
			checkLaws(t, c.text, c.size, c.overlap, chunks)
		})
	}
}

// checkLaws requires chunks in order, at their offsets and within their sizes, with only white space between them.
func checkLaws(t *testing.T, text string, size, overlap int, chunks []Chunk) {
	t.Helper()
	runes, last := []rune(text), Chunk{Start: -1}
	for _, c := range chunks {
		isRight := c.Text == string(runes[c.Start:c.End]) && c.Text == strings.TrimFunc(c.Text, isSpace) && c.Text != "" &&
			c.End-c.Start <= size && c.Start > last.Start && c.End > last.End && last.End-c.Start <= overlap &&
			strings.TrimFunc(string(runes[min(last.End, c.Start):c.Start]), isSpace) == ""
		if !isRight {
			t.Fatalf("size %d, overlap %d: %#v follows %#v in %q", size, overlap, c, last, text)
		}
		last = c
	}
	require.Empty(t, strings.TrimFunc(string(runes[last.End:]), isSpace))
}

func TestLawsOnAnyText(t *testing.T) {
	atoms := []string{"a", "Word", "longerword", " ", " ", "  ", ". ", "?", ",", "\n", "\n\n", "\r\n", "\r", "\t", "# ", "\ufeff", "\u00a0", "\u2029",
		"é", "e\u0301", "\u0301", "漢", "。", "ไทย", "👩\u200d👩\u200d👧", "🇩🇪", "3.14", "\x00", "\ufffd", strings.Repeat("x", 70)}
	for seed := range uint64(2000) {
		rng := rand.New(rand.NewPCG(seed, 1))
		var text strings.Builder
		for range rng.IntN(120) {
			text.WriteString(atoms[rng.IntN(len(atoms))])
		}
		size := 1 + rng.IntN(60)
		overlap := rng.IntN(size) * rng.IntN(2)
		checkLaws(t, text.String(), size, overlap, Split(text.String(), size, overlap))
	}
}

func FuzzSplit(f *testing.F) {
	f.Add("One. Two\r\n\r\n# 三", uint8(4), uint8(1))
	f.Fuzz(func(t *testing.T, text string, body, overlap uint8) {
		text, size := strings.ToValidUTF8(text, "?"), 1+int(body)+int(overlap)
		checkLaws(t, text, size, int(overlap), Split(text, size, int(overlap)))
	})
}

func sentence(rng *rand.Rand) string {
	words := []string{"The"}
	for range 3 + rng.IntN(20) {
		words = append(words, fmt.Sprintf("w%x", rng.IntN(1<<(4+rng.IntN(20)))))
	}
	return strings.Join(words, " ") + "."
}

func paragraph(rng *rand.Rand) string {
	var sentences []string
	for range 1 + rng.IntN(1<<rng.IntN(5)) {
		sentences = append(sentences, sentence(rng))
	}
	return strings.Join(sentences, " ")
}

func TestAnEditMovesOnlyNearbyCuts(t *testing.T) {
	const size, overlap = 1000, 100
	for _, shape := range []struct {
		name, between string
		count         int
		part          func(*rand.Rand) string
	}{
		{"paragraphs", "\n\n", 300, paragraph},
		{"one paragraph", " ", 1000, sentence},
		{"one sentence", " ", 1000, func(rng *rand.Rand) string { return strings.TrimSuffix(sentence(rng), ".") }},
		{"paragraphs from a template", "\n\n", 400, func(rng *rand.Rand) string {
			return "This record was made by the very same program. " + sentence(rng) + " It ends as all of the other records end."
		}},
	} {
		t.Run(shape.name, func(t *testing.T) {
			for seed := range uint64(8) {
				rng := rand.New(rand.NewPCG(seed, 2))
				parts := make([]string, shape.count)
				for i := range parts {
					parts[i] = shape.part(rng)
				}
				text := strings.Join(parts, shape.between)
				before := Split(text, size, overlap)
				checkLaws(t, text, size, overlap, before)
				require.Greater(t, len(text)/len(before), (size-overlap)*6/10, "chunks are mostly full")
				overlapping := 0
				for i := 1; i < len(before); i++ {
					if before[i-1].End-before[i].Start > overlap-20 {
						overlapping++
					}
				}
				require.Greater(t, overlapping, len(before)*9/10)

				at, known := rng.IntN(len(parts)), textsOf(before)
				for name, edited := range map[string][]string{
					"a paragraph in front": slices.Concat([]string{paragraph(rng) + "\n"}, parts),
					"an insertion":         slices.Concat(parts[:at], []string{shape.part(rng)}, parts[at:]),
					"a removal":            slices.Concat(parts[:at], parts[at+1:]),
				} {
					after := textsOf(Split(strings.Join(edited, shape.between), size, overlap))
					changed := slices.DeleteFunc(after, func(text string) bool { return slices.Contains(known, text) })
					require.Less(t, len(changed), len(before)/10, "%s, seed %d", name, seed)
				}
			}
		})
	}
}

func BenchmarkSplit(b *testing.B) {
	rng := rand.New(rand.NewPCG(1, 3))
	var text strings.Builder
	for text.Len() < 1<<20 {
		text.WriteString(paragraph(rng) + "\n\n")
	}
	b.SetBytes(int64(text.Len()))
	for b.Loop() {
		Split(text.String(), 1000, 100)
	}
}
