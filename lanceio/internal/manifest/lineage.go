package manifest

import (
	"encoding/binary"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// minRun is the shortest ascending run of row ids that is worth a segment of its own.
const minRun = 64

// EncodeRowIDs is the inverse of [DecodeRowIDs].
func EncodeRowIDs(ids []uint64) []byte {
	var message tablepb.RowIDs
	done := 0
	flush := func(end int) {
		if done < end {
			message.Segments = append(message.Segments, segmentOf(ids[done:end]))
		}
		done = end
	}
	for start, end := 0, 1; start < len(ids); end++ {
		if end < len(ids) && ids[end] > ids[end-1] {
			continue
		}
		if end-start >= minRun {
			flush(start)
			flush(end)
		}
		start = end
	}
	flush(len(ids))
	return marshal(&message)
}

func segmentOf(ids []uint64) *tablepb.Segment {
	first, end := slices.Min(ids), slices.Max(ids)+1
	switch rows := uint64(len(ids)); {
	case !slices.IsSorted(ids):
		return &tablepb.Segment{Form: &tablepb.Segment_Unsorted{Unsorted: numbersOf(ids, first, end)}}
	case end-first == rows:
		return span(first, end)
	case (end-first)/8 > 2*rows:
		return &tablepb.Segment{Form: &tablepb.Segment_Sorted{Sorted: numbersOf(ids, first, end)}}
	}
	present := make([]byte, (end-first+7)/8)
	for _, id := range ids {
		present[(id-first)/8] |= 1 << ((id - first) % 8)
	}
	return &tablepb.Segment{Form: &tablepb.Segment_RangeWithBitmap_{RangeWithBitmap: &tablepb.Segment_RangeWithBitmap{Start: first, End: end, Present: present}}}
}

func numbersOf(ids []uint64, first, end uint64) *tablepb.Numbers {
	offsets, width := &tablepb.Numbers_Offsets{Base: first}, 4
	message := &tablepb.Numbers{Width: &tablepb.Numbers_Bits32{Bits32: offsets}}
	if end-first > math.MaxUint32 {
		offsets.Base, width, message.Width = 0, 8, &tablepb.Numbers_Bits64{Bits64: offsets} // this form has no base
	}
	for _, id := range ids {
		offsets.Values = binary.LittleEndian.AppendUint64(offsets.Values, id-offsets.Base)[:len(offsets.Values)+width]
	}
	return message
}

// EncodeVersions encodes one version for each physical row.
func EncodeVersions(versions []uint64) []byte {
	var message tablepb.RowVersions
	for start, end := 0, 1; start < len(versions); end++ {
		if end == len(versions) || versions[end] != versions[start] {
			message.Runs = append(message.Runs, &tablepb.RowVersions_Run{Rows: span(uint64(start), uint64(end)), Version: versions[start]})
			start = end
		}
	}
	return marshal(&message)
}

// LookUpVersions replaces ascending physical offsets with their entries in a fragment's encoded versions.
// Rows that early writers gave none count as of version 1, as in official Lance.
func LookUpVersions(encoded []byte, rows uint64, offsets []uint64) error {
	var message tablepb.RowVersions
	if err := proto.Unmarshal(encoded, &message); err != nil {
		return failure.BadInput.Errorf("damaged row versions: %w", err)
	}
	// Only the length of a run's span counts.
	var covered RowIDs
	for _, run := range message.Runs {
		if run.Rows == nil || covered.addSegment(run.Rows, rows) != nil {
			return failure.BadInput.Errorf("damaged row versions")
		}
		for ; len(offsets) > 0 && offsets[0] < covered.rows; offsets = offsets[1:] {
			offsets[0] = run.Version
		}
	}
	for i := range offsets {
		offsets[i] = 1
	}
	return nil
}
