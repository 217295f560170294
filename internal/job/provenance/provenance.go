// Package provenance records, in a table's metadata, which transforms made each of its columns.
package provenance

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/steps/spec"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

const (
	keyPrefix = "lanceflow.column."
	format    = 1
	// maxMakers bounds an entry, which every manifest repeats. The oldest go first.
	maxMakers = 16
)

// Maker is a map step from which some of a column's values derive.
type Maker struct {
	Transform string `json:"transform"`
	Version   string `json:"version,omitempty"`
	// Params is a digest, since they may be long.
	Params string `json:"params,omitempty"`
	Stage  string `json:"stage"`
}

// String leaves out the stage.
func (m Maker) String() string {
	text := m.Transform
	if m.Version != "" {
		text += fmt.Sprintf(" version %q", m.Version)
	}
	if m.Params != "" {
		text += " (params " + m.Params + ")"
	}
	return text
}

func (m Maker) isSame(other Maker) bool { return m.String() == other.String() }

type entry struct {
	Format int     `json:"format"`
	Makers []Maker `json:"made_by"`
}

// Of returns the recorded makers of a table's columns, oldest first. The table may be nil.
func Of(table *lanceio.Dataset) map[string][]Maker {
	makers := map[string][]Maker{}
	if table == nil {
		return makers
	}
	schema := table.Schema()
	for key, value := range table.Metadata() {
		var e entry
		if column, ok := strings.CutPrefix(key, keyPrefix); ok && schema.HasField(column) && json.Unmarshal([]byte(value), &e) == nil && e.Format == format {
			makers[column] = e.Makers
		}
	}
	return makers
}

// makersIn returns the maps from which each column that leaves a stage's steps derives.
func makersIn(stage pipeline.Stage) map[string][]Maker {
	steps, _ := spec.Parse(stage.Steps) // the pipeline has been checked
	made := map[string][]Maker{}
	behind := func(columns []string) (makers []Maker) {
		for _, column := range columns {
			makers = joined(makers, made[column])
		}
		return makers
	}
	for _, step := range steps {
		next := map[string][]Maker{}
		for old, name := range step.Rename {
			next[name] = made[old]
		}
		for old := range step.Rename {
			delete(made, old)
		}
		for _, a := range step.Assignments {
			next[a.Name] = behind(expr.Columns(a.Value))
			if made[a.Name] == nil { // a later entry may read it
				made[a.Name] = next[a.Name]
			}
		}
		if step.Chunk != nil {
			for _, name := range spec.ChunkColumns() {
				next[name] = made[step.Chunk.Column]
			}
		}
		if step.Call != nil {
			own, inputs := Maker{Transform: step.Map.Transform, Version: step.Map.Version, Stage: stage.Name}, step.Map.Inputs
			if len(step.Map.Params) > 0 {
				own.Params = definition.Hash(step.Map.Params)[:8]
			}
			if len(inputs) == 0 {
				inputs = slices.Sorted(maps.Keys(made))
			}
			for _, output := range step.Call.Creates() {
				next[output.Name] = joined(behind(inputs), []Maker{own})
			}
		}
		maps.Copy(made, next)
		maps.DeleteFunc(made, func(name string, _ []Maker) bool {
			return slices.Contains(step.Drop, name) || len(step.Select) > 0 && !slices.Contains(step.Select, name)
		})
	}
	return made
}

func joined(old, more []Maker) []Maker {
	old = slices.DeleteFunc(slices.Clone(old), func(m Maker) bool { return slices.Contains(more, m) })
	return append(old, more...)
}

// Extent is how much of what the columns held a commit replaces.
type Extent int

// The extents.
const (
	// Some leaves values of any earlier maker, and Own none that the stage itself wrote.
	Some Extent = iota
	Own
	// All leaves no value in the written columns, and Table none in any.
	All
	Table
)

// Entries returns what a stage's commit changes in the metadata of a table, which may be nil.
func Entries(table *lanceio.Dataset, stage pipeline.Stage, write *lanceio.WritePlan, extent Extent) map[string]string {
	entries, present := map[string]string{}, map[string]string{}
	if table != nil {
		present = table.Metadata()
	}
	for key := range present {
		if extent == Table && strings.HasPrefix(key, keyPrefix) {
			entries[key] = ""
		}
	}
	recorded, made := Of(table), makersIn(stage)
	for _, column := range arrowx.FieldNames(write.Schema()) {
		remaining := slices.DeleteFunc(recorded[column], func(m Maker) bool { return extent >= All || extent == Own && m.Stage == stage.Name })
		if makers := joined(remaining, made[column]); len(makers) > 0 {
			text, _ := json.Marshal(entry{format, makers[max(len(makers)-maxMakers, 0):]}) // text cannot fail
			entries[keyPrefix+column] = string(text)
		} else if present[keyPrefix+column] != "" {
			entries[keyPrefix+column] = ""
		}
	}
	return entries
}

// Others warns of each column that a stage writes and in which other transforms, versions or params have made values.
func Others(table *lanceio.Dataset, stage pipeline.Stage) (warnings []string) {
	recorded, made := Of(table), makersIn(stage)
	for _, column := range stage.Write.Columns {
		others := slices.DeleteFunc(recorded[column], func(m Maker) bool { return slices.ContainsFunc(made[column], m.isSame) })
		if len(others) > 0 && len(made[column]) > 0 {
			warnings = append(warnings, fmt.Sprintf("column %q holds values from %s, which only_missing keeps beside those from %s; "+
				"refresh or replace makes them all the same", column, Describe(others), Describe(made[column])))
		}
	}
	return warnings
}

// Describe lists makers for people.
func Describe(makers []Maker) string {
	var names []string
	for _, m := range makers {
		if !slices.Contains(names, m.String()) {
			names = append(names, m.String())
		}
	}
	return strings.Join(names, ", ")
}
