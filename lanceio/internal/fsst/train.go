package fsst

import (
	"cmp"
	"slices"
	"sort"
)

const (
	// The sample is a sixty-fourth of the data, within these bounds.
	minTrainingBytes = 8 << 10
	maxTrainingBytes = 24 << 10
	trainingPiece    = 256
	// While counting, a byte on its own has the number countedByte + byte, whether or not it has a code.
	countedByte = 256
	countedAll  = countedByte + 256
)

// stretch is a part of one string.
type stretch struct{ start, end int }

// Train picks symbols for the strings data[offsets[i]:offsets[i+1]]. Each round encodes a sample with
// the symbols so far, and keeps those symbols, and joined neighbours, that would cover the most bytes.
func (e *Encoder) Train(data []byte, offsets []int) *Symbols {
	if e.pairs == nil {
		e.pairs = make([]uint16, countedAll*countedAll)
	}
	sample := sampleStretches(offsets)
	var symbols []symbol
	// Early rounds, which only find the way, look at every so many stretches. The last joins nothing.
	rounds := []int{8, 4, 2, 1, 1}
	for round, every := range rounds {
		e.matcher.load(symbols)
		symbols = bestSymbols(e.gains(symbols, data, sample, every, round < len(rounds)-1))
	}
	e.loaded = nil
	return &Symbols{symbols}
}

// sampleStretches spreads pieces evenly over the bytes. Short strings are taken whole.
func sampleStretches(offsets []int) []stretch {
	first, last := offsets[0], offsets[len(offsets)-1]
	pieces := min(max((last-first)/64, minTrainingBytes), maxTrainingBytes) / trainingPiece
	step := max((last-first)/pieces, trainingPiece)
	var sample []stretch
	for at := first; at < last; at += step {
		i := sort.SearchInts(offsets, at+1) - 1
		start := at
		if at-offsets[i] < trainingPiece/2 {
			start = offsets[i]
		}
		for stop := min(start+trainingPiece, last); start < stop; i++ {
			if end := min(offsets[i+1], stop); end > start {
				sample, start = append(sample, stretch{start, end}), end
			}
		}
	}
	return sample
}

// gains returns how many bytes of the sample each candidate symbol would cover.
func (e *Encoder) gains(symbols []symbol, data []byte, sample []stretch, every int, join bool) map[symbol]int {
	var counts [countedAll]int
	var seenPairs []int
	count := func(previous, number int) {
		counts[number]++
		if pair := previous*countedAll + number; previous >= 0 && join {
			if e.pairs[pair]++; e.pairs[pair] == 1 {
				seenPairs = append(seenPairs, pair)
			}
		}
	}
	for i := 0; i < len(sample); i += every {
		previous := -1
		for at, end := sample[i].start, sample[i].end; at < end; {
			entry := e.matcher.match(data, at, end)
			number := countedByte + int(data[at])
			count(previous, number)
			if entry>>8 > 1 {
				number = int(byte(entry))
				count(previous, number)
			}
			previous, at = number, at+int(entry>>8)
		}
	}

	symbolOf := func(number int) symbol {
		if number >= countedByte {
			return symbol{uint64(number - countedByte), 1}
		}
		return symbols[number]
	}
	gains := make(map[symbol]int, 2*countedAll)
	for number, n := range counts {
		if n == 0 {
			continue
		}
		s := symbolOf(number)
		if s.length == 1 {
			n *= 8 // Without a code of its own, a byte takes two.
		}
		gains[s] += n * s.length
	}
	for _, pair := range seenPairs {
		left, right, n := symbolOf(pair/countedAll), symbolOf(pair%countedAll), int(e.pairs[pair])
		if e.pairs[pair] = 0; left.length < 8 && n*every >= 4 && n > 1 {
			joined := symbol{left.bytes | right.bytes<<(8*left.length), min(left.length+right.length, 8)}
			gains[joined] += n * joined.length
		}
	}
	return gains
}

// bestSymbols takes the highest gains, leaving out a long symbol whose slot is taken.
func bestSymbols(gains map[symbol]int) []symbol {
	type candidate struct {
		symbol
		gain int
	}
	candidates := make([]candidate, 0, len(gains))
	for s, gain := range gains {
		candidates = append(candidates, candidate{s, gain})
	}
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(b.gain-a.gain, cmp.Compare(a.bytes, b.bytes), a.length-b.length)
	})
	var best []symbol
	var taken [longSlots]bool
	for _, c := range candidates {
		if slot := longSlot(c.bytes); c.length > 2 {
			if taken[slot] {
				continue
			}
			taken[slot] = true
		}
		if best = append(best, c.symbol); len(best) == escapeCode {
			break
		}
	}
	return best
}
