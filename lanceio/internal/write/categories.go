package write

import (
	"maps"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/failure"
)

// Categories holds the entries of one file's dictionaries with 8-bit indices. Each page has a dictionary
// of its own, but official Lance joins those that a batch spans, and fails if the index cannot address the result.
// Wider indices can address a whole batch.
type Categories struct {
	// entries has a set for each such dictionary, by its place in the schema.
	entries map[string]map[string]bool
}

// Add notes a batch's entries. It fails if one file cannot hold them beside the earlier ones.
func (c *Categories) Add(batch arrow.RecordBatch) error {
	for i, column := range batch.Columns() {
		if batch.NumRows() > 0 && !c.add(batch.ColumnName(i), column.Data()) {
			return failure.BadInput.Errorf("column %q has more distinct values than an 8-bit dictionary index can address in one file, "+
				"so official Lance could not read it: give it a wider index or the values' own type", batch.ColumnName(i))
		}
	}
	return nil
}

func (c *Categories) add(place string, data arrow.ArrayData) bool {
	for i, child := range data.Children() {
		if !c.add(place+"."+strconv.Itoa(i), child) {
			return false
		}
	}
	t, ok := data.DataType().(*arrow.DictionaryType)
	if !ok || data.Len() == 0 || t.IndexType.(arrow.FixedWidthDataType).BitWidth() != 8 {
		return true
	}
	capacity := 256
	if t.IndexType.ID() == arrow.INT8 {
		capacity = 128
	}
	values := array.MakeFromData(data.Dictionary())
	defer values.Release()
	joined := map[string]bool{}
	maps.Copy(joined, c.entries[place])
	earlier := len(joined)
	for i := range min(values.Len(), capacity) {
		if values.IsValid(i) {
			joined[strings.Clone(values.ValueStr(i))] = true
		}
	}
	// File version 2.0 needs one more entry for null.
	if earlier > 0 && len(joined) > earlier && len(joined) >= capacity {
		return false
	}
	if c.entries == nil {
		c.entries = map[string]map[string]bool{}
	}
	c.entries[place] = joined
	return true
}
