package parquet

import (
	"bytes"
	"math/bits"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// slots says which positions of an array hold a value.
type slots struct {
	length, nulls int
	validity      *memory.Buffer // nil if there are no nulls
}

func (s slots) release() {
	if s.validity != nil {
		s.validity.Release()
	}
}

func (s slots) valid(i int) bool { return s.validity == nil || bitutil.BitIsSet(s.validity.Bytes(), i) }

// data makes an array of the slots. A field that is not nullable has no nulls even under a null parent.
func (s slots) data(field arrow.Field, children []arrow.ArrayData, buffers ...*memory.Buffer) arrow.ArrayData {
	if !field.Nullable {
		s.validity, s.nulls = nil, 0
	}
	return array.NewData(field.Type, s.length, append([]*memory.Buffer{s.validity}, buffers...), children, s.nulls, 0)
}

// slotsOf takes a definition level for each slot.
func slotsOf(mem memory.Allocator, defs []uint8, defined uint8) slots {
	s := slots{length: len(defs)}
	for level := range defined {
		s.nulls += count(defs, level)
	}
	if s.nulls > 0 {
		s.validity = arrowx.NewBitmap(mem, defs, defined)
	}
	return s
}

// leafSlots finds the leaf's slots in the rows last taken.
func (c *column) leafSlots() slots {
	nulls := 0
	if c.batchValues < len(c.batchDefs) {
		for level := c.slotDef; level < c.def; level++ {
			nulls += count(c.batchDefs, level)
		}
	}
	if nulls == 0 {
		return slots{length: c.batchValues}
	}
	return slotsOf(c.mem, c.slotDefs(c.place), c.def)
}

// slotDefs returns the definition level of each slot at a place above the column, in the rows last taken.
// The result lasts until the next call.
func (c *column) slotDefs(at place) []uint8 {
	reps, defs := c.batchReps, c.batchDefs
	if c.rep == 0 {
		return defs
	}
	out := c.slotStorage[:0]
	if at.rep == 0 {
		for i := 0; i < len(reps); i = nextRow(reps, i) {
			out = append(out, defs[i])
		}
	} else {
		for i, def := range defs {
			if reps[i] <= at.rep && def >= at.slotDef {
				out = append(out, def)
			}
		}
	}
	c.slotStorage = out
	return out
}

// nextRow jumps from the start of a row to the next, which spares vectors a look at each of their levels.
func nextRow(reps []uint8, start int) int {
	if gap := bytes.IndexByte(reps[start+1:], 0); gap >= 0 {
		return start + 1 + gap
	}
	return len(reps)
}

// fillOffsets writes the offsets of the lists at a place above the column, in the rows last taken.
func fillOffsets[T int32 | int64](c *column, at place, offsets []T) {
	reps, defs, items := c.batchReps, c.batchDefs, at.items()
	slot, total := 0, T(0)
	if c.rep == 1 { // The lists are the rows, and every entry of one that is not empty is an item.
		for start := 0; start < len(reps); slot++ {
			end := nextRow(reps, start)
			if offsets[slot] = total; defs[start] >= items.slotDef {
				total += T(end - start)
			}
			start = end
		}
	} else {
		for i, def := range defs {
			if reps[i] <= at.rep && def >= at.slotDef {
				offsets[slot] = total
				slot++
			}
			if reps[i] <= items.rep && def >= items.slotDef {
				total++
			}
		}
	}
	offsets[slot] = total
}

// spread moves the dense values at the front of data to their slots, and zeroes the nulls.
func (s slots) spread(data []byte, width int) {
	if s.nulls == 0 {
		return
	}
	switch width {
	case 1:
		spread(s, data)
	case 2:
		spread(s, arrow.GetData[uint16](data))
	case 4:
		spread(s, arrow.GetData[uint32](data))
	case 8:
		spread(s, arrow.GetData[uint64](data))
	default:
		dense := s.length - s.nulls
		for i := s.length - 1; i >= dense; i-- {
			if slot := data[i*width:][:width]; s.valid(i) {
				dense--
				copy(slot, data[dense*width:])
			} else {
				clear(slot)
			}
		}
	}
}

// spread has no branch on the bits, as nulls are often unpredictable.
func spread[T uint8 | uint16 | uint32 | uint64](s slots, values []T) {
	bitmap, dense := s.validity.Bytes(), s.length-s.nulls
	for i := s.length - 1; i >= dense; i-- {
		bit := bits.RotateLeft8(bitmap[i>>3], -i) & 1
		dense -= int(bit)
		values[i] = values[dense] & -T(bit)
	}
}

// spreadOffsets turns the offsets of the dense values into those of the slots, in which nulls are empty.
func spreadOffsets[T int32 | int64](s slots, offsets []T) {
	if s.nulls == 0 {
		return
	}
	bitmap, dense := s.validity.Bytes(), s.length-s.nulls
	for i := s.length - 1; i >= dense; i-- {
		offsets[i+1] = offsets[dense]
		dense -= int(bits.RotateLeft8(bitmap[i>>3], -i) & 1)
	}
}
