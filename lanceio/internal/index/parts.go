package index

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// Segments of a vector index are large, because each costs a query some reads, and a compaction does not cross them.
const (
	maxSegmentBytes = 4 << 30
	maxSegmentRows  = 1 << 24
	// smallSegmentBytes is the size below which a segment takes in any other.
	smallSegmentBytes = 32 << 20
)

// part is a segment to be.
type part struct {
	// old has the fragments whose entries come from each old segment, and fresh those that must be read.
	old   map[string]*roaring.Bitmap
	fresh *roaring.Bitmap
	rows  int64
	// isDue is false for an old segment that can stay as it is.
	isDue bool
}

// partOf leaves to earlier parts the fragments that they cover too.
func (u *update) partOf(segment *tablepb.Index, earlier []*part) *part {
	covered, p := u.covered(segment), &part{fresh: roaring.New()}
	for _, other := range earlier {
		covered.AndNot(other.covers())
	}
	p.old = map[string]*roaring.Bitmap{idOf(segment): covered}
	p.rows, _ = u.rowsIn(covered)
	return p
}

func (p *part) covers() *roaring.Bitmap {
	return roaring.FastOr(append(slices.Collect(maps.Values(p.old)), p.fresh)...)
}

// arrange adds parts for the uncovered fragments, and merges those that are small or of like size. So an entry is
// copied only a few times, few segments are less than full, and arranging the result again changes nothing.
func (u *update) arrange(kept []*part, uncovered *roaring.Bitmap) []*part {
	most, small := int64(math.MaxInt64/2), int64(math.MaxInt64)
	if u.Type != BTree {
		most, small = min(maxSegmentRows, maxSegmentBytes/(u.codeBytes+8)), smallSegmentBytes/(u.codeBytes+8)
	}
	parts := slices.DeleteFunc(kept, func(p *part) bool { return p.covers().IsEmpty() })
	var last *part
	for id := range roaring.Values(uncovered) {
		rows := manifest.LiveRows(u.Manifest.Fragment(uint64(id)))
		if last == nil || last.rows+rows > most {
			last = &part{old: map[string]*roaring.Bitmap{}, fresh: roaring.New(), isDue: true}
			parts = append(parts, last)
		}
		last.fresh.Add(id)
		last.rows += rows
	}
	for i := 1; i < len(parts); i++ {
		if i == 1 {
			slices.SortStableFunc(parts, func(a, b *part) int { return cmp.Compare(a.rows, b.rows) })
		}
		if a, b := parts[i-1], parts[i]; a.rows+b.rows <= most && (b.rows < small || b.rows <= 2*a.rows) {
			maps.Copy(b.old, a.old)
			b.fresh.Or(a.fresh)
			b.rows, b.isDue = a.rows+b.rows, true
			parts, i = slices.Delete(parts, i-1, i), 0
		}
	}
	// Dropping a segment takes a commit, which takes a new segment.
	if len(parts) < len(u.old) && !slices.ContainsFunc(parts, func(p *part) bool { return p.isDue }) {
		parts[0].isDue = true
	}
	return parts
}
