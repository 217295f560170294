package dataset

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset/internal/textfile"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/literal"
)

// Preferring returns the dataset with these types in place of those that it would infer, from text or from paths, wherever
// the values allow. They are those of a table that the rows are to join, and add no column.
// [Options.Schema] and [Options.Earlier] take precedence.
func (d *Dataset) Preferring(types []arrow.Field) *Dataset {
	if d.origin.declared != nil {
		return d
	}
	preferring := *d
	preferring.preferred, preferring.partitions = map[string]arrow.DataType{}, slices.Clone(d.partitions)
	for _, field := range types {
		if dictionary, ok := field.Type.(*arrow.DictionaryType); ok {
			field.Type = dictionary.ValueType
		}
		if field.Type.ID() == arrow.NULL || textfile.Check(field) != nil || d.earlier != nil && d.earlier.HasField(field.Name) {
			continue
		}
		if i := indexOf(d.partitions, field.Name); i >= 0 && d.pathsFit(field) {
			preferring.partitions[i].Type = field.Type
		} else if i < 0 && d.origin.format.isText() {
			preferring.preferred[field.Name] = field.Type
		}
	}
	return &preferring
}

func (d *Dataset) pathsFit(key arrow.Field) bool {
	return literal.Supports(key.Type) && !slices.ContainsFunc(d.members, func(m member) bool {
		value, err := literal.Array(key.Type, m.Partition[key.Name])
		if err == nil {
			value.Release()
		}
		return err != nil
	})
}

// mayParse reports whether text whose sample has one type is worth parsing to another. Each value is checked then.
func (f Format) mayParse(inferred, wanted arrow.DataType) bool {
	if unified, ok := decoders[f].unify(wanted, inferred); f == CSV || ok && arrowx.SameType(unified, wanted) {
		return true // a cell has no type of its own, and parsing finds the line that is at fault
	} else if inferred.ID() == arrow.STRING { // as a date is in JSON
		return literal.Supports(wanted) && wanted.ID() != arrow.BOOL && !arrow.IsInteger(wanted.ID()) && !arrow.IsFloating(wanted.ID())
	}
	return arrowx.Castable(inferred, wanted)
}
