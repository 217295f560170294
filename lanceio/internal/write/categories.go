package write

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// Categories holds the entries of one file's dictionaries with narrow indices. Each page has a dictionary
// of its own, but official Lance joins those that a batch spans, and fails if the index cannot address the result.
// Sixteen bits address a whole batch, unless the values lie in lists.
type Categories struct {
	// entries has a set for each such dictionary, by its place in the schema.
	entries map[string]map[string]bool
	// capacities has what each one's index can address.
	capacities map[string]int
}

// HasCategories reports whether a type has a dictionary whose index may be too narrow for a file.
func HasCategories(t arrow.DataType) bool { return hasCategories(t, 8) }

func hasCategories(t arrow.DataType, narrowBits int) bool {
	if _, isList := t.(arrow.ListLikeType); isList {
		narrowBits = 16
	}
	switch t := t.(type) {
	case *arrow.DictionaryType:
		return t.IndexType.(arrow.FixedWidthDataType).BitWidth() <= narrowBits
	case arrow.NestedType:
		return slices.ContainsFunc(t.Fields(), func(field arrow.Field) bool { return hasCategories(field.Type, narrowBits) })
	}
	return false
}

// Absorb adds another file's entries if one file can hold them all, and reports whether it has.
func (c *Categories) Absorb(other *Categories) bool {
	united, capacities := map[string]map[string]bool{}, map[string]int{}
	maps.Copy(united, other.entries)
	for place, known := range c.entries {
		all := maps.Clone(known)
		maps.Copy(all, other.entries[place])
		if len(known) > 0 && len(all) > len(known) && len(all) >= c.capacities[place] {
			return false
		}
		united[place] = all
	}
	maps.Copy(capacities, c.capacities)
	maps.Copy(capacities, other.capacities)
	c.entries, c.capacities = united, capacities
	return true
}

// Add notes a batch's entries. It fails if one file cannot hold them beside the earlier ones.
func (c *Categories) Add(batch arrow.RecordBatch) error {
	for i, column := range batch.Columns() {
		if batch.NumRows() > 0 && !c.add(batch.ColumnName(i), column.Data(), 8) {
			return failure.BadInput.Errorf("column %q has more distinct values than its dictionary index can address in one file, "+
				"so official Lance could not read it: give it a wider index or the values' own type", batch.ColumnName(i))
		}
	}
	return nil
}

func (c *Categories) add(place string, data arrow.ArrayData, narrowBits int) bool {
	if _, isList := data.DataType().(arrow.ListLikeType); isList {
		narrowBits = 16
	}
	for i, child := range data.Children() {
		if !c.add(place+"."+strconv.Itoa(i), child, narrowBits) {
			return false
		}
	}
	t, ok := data.DataType().(*arrow.DictionaryType)
	if !ok || data.Len() == 0 {
		return true
	}
	bits := t.IndexType.(arrow.FixedWidthDataType).BitWidth()
	if bits > narrowBits {
		return true
	} else if arrow.IsSignedInteger(t.IndexType.ID()) {
		bits--
	}
	capacity := 1 << bits
	values := array.MakeFromData(data.Dictionary())
	defer values.Release()
	known, added := c.entries[place], map[string]bool{}
	for i := range min(values.Len(), capacity) {
		if entry := values.ValueStr(i); values.IsValid(i) && !known[entry] {
			added[strings.Clone(entry)] = true
		}
	}
	if c.entries == nil {
		c.entries, c.capacities = map[string]map[string]bool{}, map[string]int{}
	}
	if len(known) == 0 {
		c.entries[place], c.capacities[place] = added, capacity
		return true
	}
	// File version 2.0 needs one more entry for null.
	if len(added) > 0 && len(known)+len(added) >= capacity {
		return false
	}
	maps.Copy(known, added)
	return true
}
