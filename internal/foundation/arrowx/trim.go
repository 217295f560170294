package arrowx

import (
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// DictionaryTrimmer cuts a dictionary that many small batches share down to the entries that each one uses, in their order.
// Otherwise all that handles a batch would pay for the whole dictionary. It takes batches that have yet to be validated.
type DictionaryTrimmer struct {
	Allocator memory.Allocator
	// checked has the last dictionary that was found valid at each place in the batches.
	checked map[string]arrow.ArrayData
}

// Trim returns a batch that the caller releases.
func (t *DictionaryTrimmer) Trim(batch arrow.RecordBatch) (arrow.RecordBatch, error) {
	return BuildBatch(batch.Schema(), batch.NumRows(), func(i int) (arrow.Array, error) {
		if column := batch.Column(i); !hasLargeDictionary(column.Data()) {
			column.Retain()
			return column, nil
		}
		return toArray(t.trim(fmt.Sprint(i), batch.Column(i).Data()))
	})
}

func isLargeDictionary(data arrow.ArrayData) bool {
	const small = 4096 // as the categories of a data frame are, which stay whole
	values := dictionaryOf(data)
	return values != nil && values.Len() > max(small, 2*data.Len())
}

func hasLargeDictionary(data arrow.ArrayData) bool {
	return isLargeDictionary(data) || slices.ContainsFunc(data.Children(), hasLargeDictionary)
}

func (t *DictionaryTrimmer) trim(place string, data arrow.ArrayData) (arrow.ArrayData, error) {
	if !hasLargeDictionary(data) {
		data.Retain()
		return data, nil
	} else if isLargeDictionary(data) {
		return t.trimEntries(place, data)
	}
	var children []arrow.ArrayData
	for i, child := range data.Children() {
		trimmed, err := t.trim(fmt.Sprint(place, ".", i), child)
		if err != nil {
			return nil, err
		}
		defer trimmed.Release()
		children = append(children, trimmed)
	}
	return array.NewData(data.DataType(), data.Len(), data.Buffers(), children, data.NullN(), data.Offset()), nil
}

func (t *DictionaryTrimmer) trimEntries(place string, data arrow.ArrayData) (arrow.ArrayData, error) {
	values := array.MakeFromData(data.Dictionary())
	defer values.Release()
	if t.checked[place] != data.Dictionary() {
		if completeNulls(values.Data()); t.checked == nil {
			t.checked = map[string]arrow.ArrayData{}
		}
		if err := array.ValidateFull(values); err != nil {
			return nil, err
		}
		t.checked[place] = data.Dictionary()
	}
	indexType := storage(data.DataType()).(*arrow.DictionaryType).IndexType
	width, _ := byteWidth(indexType)
	if len(BufferBytes(data, 1))/width < data.Offset()+data.Len() {
		return nil, fmt.Errorf("a dictionary array of %d rows has too few indices", data.Len())
	}
	indices := dictionaryIndices(data)
	var used []int32
	for row, index := range indices {
		if isValid(data, row) && (index < 0 || int(index) >= values.Len()) {
			return nil, fmt.Errorf("the dictionary index %d is out of range", index)
		} else if index >= 0 {
			used = append(used, index)
		}
	}
	slices.Sort(used)
	used = slices.Compact(used)
	for row, index := range indices {
		position, _ := slices.BinarySearch(used, index)
		indices[row] = int32(position)
	}
	entries, err := Take(t.Allocator, values, used)
	if err != nil {
		return nil, err
	}
	defer entries.Release()
	c := caster{mem: t.Allocator, in: data}
	defer c.release()
	c.keepValidity()
	putIndices(c.addBuffer(NewDirtyBuffer(t.Allocator, len(indices)*width)), width, indices)
	trimmed := array.NewData(data.DataType(), data.Len(), c.buffers, nil, c.nulls, 0)
	trimmed.SetDictionary(entries.Data())
	return trimmed, nil
}
