package dataset

import (
	"maps"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset/internal/textfile"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/literal"
)

// Preferring returns the dataset with these types in place of those that it would infer, from text or from paths, wherever
// the values allow. They are those of a table that the rows are to join, and add no column.
// [Options.Schema], [Options.Types] and [Options.Earlier] take precedence.
func (d *Dataset) Preferring(types []arrow.Field) *Dataset { return d.preferring(types, false) }

// Joining is [Dataset.Preferring], but keeps an inferred type that converts to the table's, and so the keys of shards.
func (d *Dataset) Joining(types []arrow.Field) *Dataset { return d.preferring(types, true) }

func (d *Dataset) preferring(types []arrow.Field, keepsCastable bool) *Dataset {
	if d.origin.declared != nil || len(types) == 0 {
		return d
	}
	preferring := *d
	preferring.preferred, preferring.keepsCastable = map[string]arrow.DataType{}, keepsCastable
	preferring.partitions, preferring.openKeys = slices.Clone(d.partitions), maps.Clone(d.openKeys)
	for _, field := range types {
		if dictionary, ok := field.Type.(*arrow.DictionaryType); ok {
			field.Type = dictionary.ValueType
		}
		if field.Type.ID() == arrow.NULL || textfile.Check(field) != nil || d.earlier != nil && d.earlier.HasField(field.Name) {
			continue
		}
		if i := indexOf(d.partitions, field.Name); d.openKeys[field.Name] && d.pathsFit(field) {
			if delete(preferring.openKeys, field.Name); !keepsCastable || !arrowx.Castable(d.partitions[i].Type, field.Type) {
				preferring.partitions[i].Type = field.Type
			}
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
// A cell has no type of its own, and parsing finds the line that is at fault.
func (f Format) mayParse(inferred, wanted arrow.DataType) bool {
	return f == CSV || textfile.MayParse(inferred, wanted)
}

// withStoredKeys returns the dataset in which the partition keys that these files hold too have the files' types, or nil if it is that already.
func (d *Dataset) withStoredKeys(surveys []*survey) *Dataset {
	var retyped *Dataset
	for i, key := range d.partitions {
		if !d.openKeys[key.Name] {
			continue
		}
		stored := d.origin.format.storedType(surveys, key.Name)
		// An integer in text has no width of its own, and a cell says no more of it than a path does.
		isNumbered := arrow.IsInteger(key.Type.ID()) && (d.origin.format == CSV || d.origin.format == JSONL && arrow.IsInteger(stored.ID()))
		isAlike := isNumbered || arrowx.SameType(stored, key.Type)
		if key.Type = stored; isAlike || stored.ID() == arrow.NULL || !d.pathsFit(key) {
			continue
		}
		if retyped == nil {
			retyped = new(*d)
			retyped.partitions, retyped.openKeys = slices.Clone(d.partitions), maps.Clone(d.openKeys)
		}
		retyped.partitions[i] = key
		delete(retyped.openKeys, key.Name)
	}
	return retyped
}

// storedType returns the type that holds a column of all the files, or null if there is none.
func (f Format) storedType(surveys []*survey, column string) (stored arrow.DataType) {
	stored = arrow.Null
	for _, file := range surveys {
		if fields, ok := file.Schema.FieldsByName(column); ok {
			if stored, ok = decoders[f].unify(stored, fields[0].Type); !ok || f.isText() && !textfile.IsSettled(stored) {
				return arrow.Null
			}
		}
	}
	return stored
}
