package dataset

import (
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/scalar"

	"github.com/lanceflow/lanceflow/dataset/internal/format"
	"github.com/lanceflow/lanceflow/dataset/internal/hive"
	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/literal"
)

// prune returns the members whose partition values might pass the filter. No file is open yet, so the other
// columns have no types, and only the part of the filter that is about partition keys can be used.
func (s *Scanner) prune() ([]member, error) {
	d, keys := s.dataset, arrow.NewSchema(s.dataset.partitions, nil)
	if d.origin.format == Files {
		return s.pruneFiles()
	} else if !slices.ContainsFunc(s.selection().filterColumns(), keys.HasField) {
		return d.members, nil
	}
	filter := expr.Restrict(s.options.Filter, arrowx.FieldNames(keys))
	if filter.IsZero() {
		return d.members, nil
	}
	program, err := expr.BindFilter(filter, keys)
	if err != nil {
		return nil, fmt.Errorf("filter: %w", err)
	}
	var survivors []member
	mightMatch := map[*hive.Partition]bool{}
	for _, m := range d.members {
		verdict, isKnown := mightMatch[m.partition]
		if !isKnown {
			constants := partitionBounds(m.Partition, keys)
			verdict = program.MightMatch(func(path []string) (expr.Bounds, bool) {
				// A key that the path lacks may be a column in the file.
				bounds, ok := constants[path[0]]
				return bounds, ok
			})
			mightMatch[m.partition] = verdict
		}
		if verdict {
			survivors = append(survivors, m)
		}
	}
	return survivors, nil
}

// partitionBounds has an entry for each key in the path that is among the columns. It says nothing if that cannot be had.
func partitionBounds(values hive.Values, columns *arrow.Schema) map[string]expr.Bounds {
	constants := make(map[string]expr.Bounds, len(values))
	for key, text := range values {
		fields, ok := columns.FieldsByName(key)
		if !ok {
			continue
		}
		dataType := fields[0].Type
		if dictionary, ok := dataType.(*arrow.DictionaryType); ok {
			dataType = dictionary.ValueType
		}
		constants[key] = unknownBounds
		if value, err := literal.Array(dataType, text); err == nil {
			if constant, err := scalar.GetScalar(value, 0); err == nil {
				constants[key] = expr.Bounds{Constant: true, Min: constant}
			}
		}
	}
	return constants
}

var unknownBounds = expr.Bounds{MayHaveNull: true, MayHaveValue: true, MayHaveNaN: true}

// groupBounds holds one row group's statistics by the field's path. Planning keeps them instead of whole footers,
// since it can bind the filter only after it has seen every file.
type groupBounds map[string]expr.Bounds

func pathKey(path []string) string { return strings.Join(path, "\x00") }

func (b groupBounds) collect(statistics format.Statistics, group int, path []string, dataType arrow.DataType) {
	if bounds, ok := statistics.Bounds(group, path); ok {
		b[pathKey(path)] = bounds
	}
	if parent, ok := dataType.(*arrow.StructType); ok {
		for _, child := range parent.Fields() {
			b.collect(statistics, group, append(slices.Clip(path), child.Name), child.Type)
		}
	}
}

// selectParts returns the parts of a surveyed input that might hold rows which pass the filter.
func (q *query) selectParts(s *survey) ([]format.Part, Stats) {
	stats := Stats{FragmentsScanned: 1}
	if !s.hasRowGroups {
		return s.Parts, stats
	}
	var selected []format.Part
	constants := partitionBounds(q.constantsOf(s.input), q.filtered)
	isRounded := map[string]bool{}
	for _, field := range q.filtered.Fields() {
		stored, ok := s.Schema.FieldsByName(field.Name)
		isRounded[field.Name] = ok && arrowx.Rounds(stored[0].Type, field.Type)
	}
	for i, part := range s.Parts {
		mightMatch := q.program == nil || q.program.MightMatch(func(path []string) (expr.Bounds, bool) {
			if bounds, ok := constants[path[0]]; ok {
				return bounds, true
			} else if !s.Schema.HasField(path[0]) {
				return expr.Bounds{Constant: true}, true
			} else if isRounded[path[0]] { // a value may then lie beyond the stored bounds
				return expr.Bounds{}, false
			}
			bounds, ok := s.bounds[i][pathKey(path)]
			return bounds, ok
		})
		if mightMatch {
			selected = append(selected, part)
		}
	}
	stats.RowGroupsSelected, stats.RowGroupsSkipped = int64(len(selected)), int64(len(s.Parts)-len(selected))
	return selected, stats
}
