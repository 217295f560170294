package write

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// warnOfNewColumns tells of columns that can be stored, but that will cause trouble later.
func (p *Plan) warnOfNewColumns(columns []*schema.Field) {
	for _, column := range columns {
		parts := slices.Collect(column.All())
		if slices.ContainsFunc(parts, func(f *schema.Field) bool { return f.Type.ID() == arrow.FIXED_SIZE_LIST && len(f.Children) > 0 }) {
			p.warn("column %q has a fixed-size list of structs, which LanceDB can read only apart from other columns: a plain list avoids that", column.Name)
		}
		if i := slices.IndexFunc(parts, hasNarrowIndex); i >= 0 {
			wide := &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int32, ValueType: parts[i].Type.(*arrow.DictionaryType).ValueType}
			p.warn("column %q has categories with an 8-bit index, so once the table holds more than that can number, official compaction can make it unreadable: "+
				"widen it to %s in read.types", column.Name, arrowx.FormatType(wide))
		}
		if slices.ContainsFunc(parts[1:], func(f *schema.Field) bool { return f.Type.ID() == arrow.NULL }) {
			p.warn("column %q is %s, and no value can ever be stored in its part of type null: name another type in read.types", column.Name, arrowx.FormatType(column.Type))
		}
	}
}

func hasNarrowIndex(f *schema.Field) bool {
	t, ok := f.Type.(*arrow.DictionaryType)
	return ok && t.IndexType.(arrow.FixedWidthDataType).BitWidth() == 8
}
