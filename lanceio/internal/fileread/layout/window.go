package layout

import (
	"github.com/lanceflow/lanceflow/lanceio/internal/fileread/fault"
)

// stepEntries bounds the entries that are appended between two looks at the byte limit.
const stepEntries = 1 << 16

// A window is decoded levels and values, from which rows are appended to a leaf in order.
type window struct {
	leaf      *Leaf
	structure *structure
	levels    levels
	// appendValues adds values to the leaf. Each adds at most valueSize bytes.
	appendValues func(start, end int)
	valueSize    int64
	rowCeiling   int64

	// The next entry, the next value, and the number of the first row that begins at or after that entry.
	entry, value int
	row          int64
}

// fit returns how many entries can be appended within room bytes, and at least 1.
func (w *window) fit(room int64) int { return int(min(max(room/w.valueSize, 1), stepEntries)) }

// seek finds the entry at which a row begins. It stops at an earlier row once it has passed enough
// entries, and at the end of the window.
func (w *window) seek(row int64, enough int) (entry int, reached int64) {
	if w.structure.maxRep == 0 {
		rows := min(row-w.row, int64(min(enough, w.levels.n-w.entry)))
		return w.entry + int(rows), w.row + rows
	}
	entry, reached = w.entry, w.row
	for ; entry < w.levels.n; entry++ {
		for entry+4 < w.levels.n && allZero(w.levels.rep, entry) {
			entry += 4
		}
		if w.levels.rep[entry] == w.structure.maxRep {
			if reached == row || entry-w.entry >= enough {
				break
			}
			reached++
		}
	}
	return entry, reached
}

// skipTo moves to the start of a row.
func (w *window) skipTo(row int64) error {
	entry, reached := w.seek(row, w.levels.n)
	if reached != row || entry == w.levels.n {
		return errRows
	}
	w.value += w.structure.values(w.levels.slice(w.entry, entry))
	w.entry, w.row = entry, reached
	return nil
}

// appendTo appends the entries before a row, or those before an earlier row that fill room.
func (w *window) appendTo(row, room int64) error {
	entry, reached := w.seek(row, w.fit(room))
	taken := w.levels.slice(w.entry, entry)
	values := w.structure.values(taken)
	// One row can hold any number of values.
	most := w.leaf.size() + room + w.rowCeiling
	for end, step := w.value+values, w.fit(w.rowCeiling/4); w.value < end; {
		next := min(w.value+step, end)
		w.appendValues(w.value, next)
		if w.value = next; next < end && w.leaf.size() > most {
			return fault.RowTooLarge(w.rowCeiling)
		}
	}
	w.entry, w.row = entry, reached
	return w.structure.apply(taken, values)
}

var errRows = fault.Damaged("a page's levels do not match its rows")
