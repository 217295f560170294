package btree

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
)

func BenchmarkSortKeys(b *testing.B) {
	for name, sort := range map[string]func(*Sorter){
		"radix":  (*Sorter).sortKeys,
		"slices": func(s *Sorter) { slices.SortFunc(s.entries, func(a, b entry) int { return cmp.Compare(a.key, b.key) }) },
	} {
		b.Run(name, func(b *testing.B) {
			rng, s := rand.New(rand.NewPCG(1, 1)), &Sorter{entries: make([]entry, 2<<20)}
			for b.Loop() {
				for i := range s.entries {
					s.entries[i] = entry{rng.Uint64N(1 << 20), uint64(i)}
				}
				sort(s)
			}
		})
	}
}
