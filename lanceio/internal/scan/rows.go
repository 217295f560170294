package scan

import (
	"math"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/lanceflow/lanceflow/lanceio/internal/fileread"
)

// maxGap is the longest run of unwanted rows that is decoded and then dropped, instead of being skipped.
// Skipping a few rows saves no I/O, and would cut the reads into tiny pieces.
const maxGap = 256

// runs yields a task's wanted rows. It builds no bitmap of them: adding scattered ranges to one takes quadratic time.
type runs struct {
	task
	deleted roaring.IntPeekable
	// done is the row at which the last run ended.
	done int64
}

func newRuns(t task, deleted *roaring.Bitmap) *runs {
	return &runs{task: t, deleted: deleted.Iterator()}
}

// next returns an empty run at the end.
func (r *runs) next() fileread.Range {
	for len(r.ranges) > 0 && r.take > 0 {
		run := fileread.Range{Start: max(r.ranges[0].Start, r.done), End: r.ranges[0].End}
		if run.Start >= run.End {
			r.ranges = r.ranges[1:]
			continue
		}
		for r.deleted.AdvanceIfNeeded(uint32(run.Start)); run.Start < run.End && r.nextDeleted() == run.Start; run.Start++ {
			r.deleted.Next()
		}
		run.End = min(run.End, r.nextDeleted())
		skipped := min(r.skip, run.End-run.Start)
		taken := min(r.take, run.End-run.Start-skipped)
		if r.done, r.skip, r.take = run.End, r.skip-skipped, r.take-taken; taken > 0 {
			return fileread.Range{Start: run.Start + skipped, End: run.Start + skipped + taken}
		}
	}
	return fileread.Range{}
}

func (r *runs) nextDeleted() int64 {
	if !r.deleted.HasNext() {
		return math.MaxInt64
	}
	return int64(r.deleted.PeekNext())
}

func countLive(ranges []fileread.Range, deleted *roaring.Bitmap) (rows int64) {
	live := newRuns(task{ranges: ranges, take: math.MaxInt64}, deleted)
	for run := live.next(); run.End > 0; run = live.next() {
		rows += run.End - run.Start
	}
	return rows
}

// selection walks the physical rows that are read from a fragment's files, and tells the wanted ones.
type selection struct {
	// ranges are read. The first is consumed from its start.
	ranges []fileread.Range
	// run is what is left of the wanted rows at hand, and later has the others.
	run   fileread.Range
	later *runs
}

func newSelection(t task, deleted *roaring.Bitmap) *selection {
	s, wanted := &selection{later: newRuns(t, deleted)}, newRuns(t, deleted)
	for run := wanted.next(); run.End > 0; run = wanted.next() {
		if last := len(s.ranges) - 1; last >= 0 && run.Start-s.ranges[last].End <= maxGap {
			s.ranges[last].End = run.End
		} else {
			s.ranges = append(s.ranges, run)
		}
	}
	s.run = s.later.next()
	return s
}

func (s *selection) rowsLeft() int64 {
	var rows int64
	for _, r := range s.ranges {
		rows += r.End - r.Start
	}
	return rows
}

// next consumes n rows. It calls keep for each run of wanted ones, with its place among the n and in the fragment.
func (s *selection) next(n int64, keep func(index, offset, length int64)) {
	for index := int64(0); index < n; {
		r := &s.ranges[0]
		length := min(n-index, s.run.Start-r.Start)
		if length == 0 {
			length = min(n-index, s.run.End-r.Start)
			keep(index, r.Start, length)
			if s.run.Start += length; s.run.Start == s.run.End {
				s.run = s.later.next()
			}
		}
		if index, r.Start = index+length, r.Start+length; r.Start == r.End {
			s.ranges = s.ranges[1:]
		}
	}
}
