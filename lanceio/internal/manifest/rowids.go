package manifest

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"slices"
	"sort"

	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// RowIDs gives the stable id of each physical row of a fragment.
// It keeps runs of consecutive ids, so its size follows that of its encoding.
type RowIDs struct {
	runs []idRun
	rows uint64
}

type idRun struct{ offset, id uint64 }

// DecodeRowIDs parses the ids of a fragment with this many physical rows.
func DecodeRowIDs(data []byte, rows uint64) (*RowIDs, error) {
	var message tablepb.RowIDs
	if err := proto.Unmarshal(data, &message); err != nil {
		return nil, failure.BadInput.Errorf("damaged row ids: %w", err)
	}
	ids := &RowIDs{}
	for _, segment := range message.Segments {
		if err := ids.addSegment(segment, rows); err != nil {
			return nil, failure.BadInput.Errorf("damaged row ids: %w", err)
		}
	}
	if ids.rows != rows {
		return nil, failure.BadInput.Errorf("damaged row ids: %d ids for %d rows", ids.rows, rows)
	}
	return ids, nil
}

// Lookup replaces ascending physical offsets with their ids.
func (r *RowIDs) Lookup(offsets []uint64) {
	if len(offsets) == 0 {
		return
	}
	run := sort.Search(len(r.runs), func(i int) bool { return r.runs[i].offset > offsets[0] }) - 1
	for i, offset := range offsets {
		for run+1 < len(r.runs) && r.runs[run+1].offset <= offset {
			run++
		}
		offsets[i] = r.runs[run].id + offset - r.runs[run].offset
	}
}

func (r *RowIDs) add(start, end uint64) {
	if start == end {
		return
	}
	if n := len(r.runs); n == 0 || r.runs[n-1].id+r.rows-r.runs[n-1].offset != start {
		r.runs = append(r.runs, idRun{offset: r.rows, id: start})
	}
	r.rows += end - start
}

var errRange = errors.New("a range is out of bounds")

func (r *RowIDs) addSegment(segment *tablepb.Segment, rows uint64) error {
	switch form := segment.Form.(type) {
	case *tablepb.Segment_Range_:
		return r.addRange(form.Range.GetStart(), form.Range.GetEnd(), nil, rows)
	case *tablepb.Segment_RangeWithHoles_:
		holes := numbers(form.RangeWithHoles.GetHoles())
		slices.Sort(holes)
		return r.addRange(form.RangeWithHoles.GetStart(), form.RangeWithHoles.GetEnd(), holes, rows)
	case *tablepb.Segment_RangeWithBitmap_:
		start, end := form.RangeWithBitmap.GetStart(), form.RangeWithBitmap.GetEnd()
		for i, present := range form.RangeWithBitmap.GetPresent() {
			for ; present != 0; present &= present - 1 {
				if id := start + uint64(i*8+bits.TrailingZeros8(present)); id < end {
					r.add(id, id+1)
				}
			}
		}
	case *tablepb.Segment_Sorted, *tablepb.Segment_Unsorted:
		for _, id := range append(numbers(segment.GetSorted()), numbers(segment.GetUnsorted())...) {
			r.add(id, id+1)
		}
	default:
		return failure.Unsupported.Errorf("a segment has an unknown form")
	}
	return nil
}

func (r *RowIDs) addRange(start, end uint64, holes []uint64, rows uint64) error {
	if end < start || end-start > rows+uint64(len(holes)) {
		return errRange
	}
	for _, hole := range holes {
		if hole < start || hole >= end {
			return errRange
		}
		r.add(start, hole)
		start = hole + 1
	}
	r.add(start, end)
	return nil
}

func numbers(message *tablepb.Numbers) []uint64 {
	offsets, width := message.GetBits64(), 8
	if message.GetBits16() != nil {
		offsets, width = message.GetBits16(), 2
	} else if message.GetBits32() != nil {
		offsets, width = message.GetBits32(), 4
	}
	values := make([]uint64, len(offsets.GetValues())/width)
	for i := range values {
		var word [8]byte
		copy(word[:width], offsets.Values[i*width:])
		values[i] = offsets.Base + binary.LittleEndian.Uint64(word[:])
	}
	return values
}

func consecutiveIDs(first, rows uint64) []byte {
	return marshal(&tablepb.RowIDs{Segments: []*tablepb.Segment{span(first, first+rows)}})
}

func sameVersion(rows, version uint64) []byte {
	return marshal(&tablepb.RowVersions{Runs: []*tablepb.RowVersions_Run{{Rows: span(0, rows), Version: version}}})
}

func span(start, end uint64) *tablepb.Segment {
	return &tablepb.Segment{Form: &tablepb.Segment_Range_{Range: &tablepb.Segment_Range{Start: start, End: end}}}
}

// marshal encodes a message without text, which cannot fail.
func marshal(message proto.Message) []byte {
	data, _ := proto.Marshal(message)
	return data
}
