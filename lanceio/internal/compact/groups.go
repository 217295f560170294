// Package compact decides which fragments of a Lance dataset are due to be rewritten together.
package compact

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// wasteShare is the share of deleted rows above which a fragment is rewritten for that alone.
const wasteShare = 0.1

// Target is the most that a fragment is to hold.
type Target struct{ Rows, Bytes int64 }

// candidate is a fragment whose size, without its deleted rows, is a share of the target.
type candidate struct {
	id       uint64
	size     float64
	isWasted bool
}

// Groups returns the fragments to rewrite, apart from those to spare. Once they are, nothing more is due.
//
// Fragments under half the target are joined when none of them outweighs the others together. So a row's fragment at least
// doubles whenever it is rewritten, and the number of small fragments is logarithmic in the target. Only fragments of one
// family are joined, if there are families.
func Groups(m *manifest.Manifest, target Target, spared []uint64, families map[uint64]int) (groups [][]uint64, _ error) {
	classOf, err := classifier(m)
	if err != nil {
		return nil, err
	}
	small := map[string][]candidate{}
	for _, f := range m.Fragments {
		switch c := measure(f, target); {
		case slices.Contains(spared, f.Id):
		case c.isSmall():
			class := fmt.Sprint(families[f.Id], classOf(f))
			small[class] = append(small[class], c)
		case c.isWasted:
			groups = append(groups, []uint64{f.Id})
		}
	}
	for _, candidates := range small {
		groups = append(groups, join(candidates)...)
	}
	slices.SortFunc(groups, slices.Compare)
	return groups, nil
}

func (c candidate) isSmall() bool { return c.size < 0.5 }

// Small lists the fragments that may be joined.
func Small(m *manifest.Manifest, target Target) (ids []uint64) {
	for _, f := range m.Fragments {
		if measure(f, target).isSmall() {
			ids = append(ids, f.Id)
		}
	}
	return ids
}

func measure(f *tablepb.Fragment, target Target) candidate {
	var bytes float64
	for _, file := range f.Files {
		bytes += float64(file.Size)
	}
	live := float64(manifest.LiveRows(f))
	share := live / math.Max(float64(f.PhysicalRows), 1)
	return candidate{f.Id, max(live/float64(target.Rows), share*bytes/float64(target.Bytes)), float64(f.Deletions.GetRows()) > wasteShare*float64(f.PhysicalRows)}
}

// classifier tells apart the fragments that must not be joined: those that different segments of indexes cover and,
// in a file version that cannot store a null struct, those that lack different structs.
func classifier(m *manifest.Manifest) (func(*tablepb.Fragment) string, error) {
	section, err := m.ParseIndexes()
	if err != nil {
		return nil, err
	}
	var tests []func(*tablepb.Fragment) bool
	for _, segment := range section.Indexes {
		if covered := manifest.Coverage(segment); covered != nil {
			tests = append(tests, func(f *tablepb.Fragment) bool { return covered.Contains(uint32(f.Id)) })
		}
	}
	version, _ := m.StorageVersion()
	for _, column := range m.Schema.Fields {
		if version == schema.V2_0 && column.Type.ID() == arrow.STRUCT {
			tests = append(tests, func(f *tablepb.Fragment) bool { return manifest.Stores(f, column) })
		}
	}
	return func(f *tablepb.Fragment) string {
		results := make([]bool, len(tests))
		for i, test := range tests {
			results[i] = test(f)
		}
		return fmt.Sprint(results)
	}, nil
}

// slack keeps rounding from deciding between sizes that are equal.
const slack = 1e-12

// join groups small fragments, which are in order.
func join(candidates []candidate) (groups [][]uint64) {
	total := sizeOf(candidates)
	for len(candidates) > 1 {
		// None can outweigh the others while they fill a whole fragment.
		peers := candidates
		if total < 1 {
			peers = withoutHeaviest(candidates)
		}
		if len(peers) < 2 {
			break
		}
		var group []uint64
		var size float64
		for ; len(group) < len(peers) && size+peers[len(group)].size <= 1+slack; size += peers[len(group)-1].size {
			group = append(group, peers[len(group)].id)
		}
		if groups, total = append(groups, group), total-size; len(peers) == len(candidates) {
			candidates = candidates[len(group):]
		} else {
			candidates = slices.DeleteFunc(candidates, func(c candidate) bool { _, found := slices.BinarySearch(group, c.id); return found })
		}
	}
	for _, c := range candidates {
		if c.isWasted {
			groups = append(groups, []uint64{c.id})
		}
	}
	return groups
}

// withoutHeaviest leaves out, from the top, each candidate that outweighs all the lighter ones.
func withoutHeaviest(candidates []candidate) []candidate {
	rest, total := slices.Clone(candidates), sizeOf(candidates)
	slices.SortStableFunc(rest, func(a, b candidate) int { return cmp.Compare(b.size, a.size) })
	for len(rest) > 0 && 2*rest[0].size > total+slack {
		rest, total = rest[1:], total-rest[0].size
	}
	slices.SortFunc(rest, func(a, b candidate) int { return cmp.Compare(a.id, b.id) })
	return rest
}

func sizeOf(candidates []candidate) (total float64) {
	for _, c := range candidates {
		total += c.size
	}
	return total
}
