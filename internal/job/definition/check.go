package definition

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/sourceformat"
	"github.com/lanceflow/lanceflow/internal/job/steps/spec"
	"github.com/lanceflow/lanceflow/pipeline"
)

// These limits keep every payload under 256 KiB and every history under 20,000 events.
const (
	maxStages        = 32
	maxPipelineBytes = 128 << 10
	maxNameBytes     = 200
	maxURIBytes      = 2048
)

// Prepare checks a pipeline and returns it with its defaults filled in.
// Its errors are of type [*pipeline.Error].
func Prepare(p pipeline.Pipeline) (pipeline.Pipeline, error) {
	data, err := json.Marshal(p)
	if err != nil {
		return p, &pipeline.Error{Err: err}
	}
	return Parse(data)
}

// Parse is [Prepare] for a pipeline's JSON.
func Parse(data []byte) (pipeline.Pipeline, error) {
	var p pipeline.Pipeline
	if len(data) > maxPipelineBytes {
		return p, &pipeline.Error{Err: fmt.Errorf("the pipeline is %d KiB of JSON, over the limit of %d KiB; name many files by folder or glob", len(data)>>10, maxPipelineBytes>>10)}
	}
	if len(data) == 0 {
		data = []byte("null")
	}
	if err := p.UnmarshalJSON(data); err != nil {
		return p, err
	}
	for i, stage := range p.Stages {
		p.Stages[i] = withDefaults(stage, i)
	}
	c := checker{first: new(error)}
	c.pipeline(p)
	return p, *c.first
}

// checker keeps the first mistake, with the path of its key.
type checker struct {
	key   string
	first *error
}

func (c checker) at(key string) checker {
	return checker{strings.TrimPrefix(c.key+"."+key, "."), c.first}
}

func (c checker) item(i int) checker { return checker{fmt.Sprintf("%s[%d]", c.key, i), c.first} }

func (c checker) report(err error) {
	if err != nil && *c.first == nil {
		*c.first = &pipeline.Error{Key: c.key, Err: err}
	}
}

func (c checker) require(ok bool, format string, args ...any) {
	if !ok {
		c.report(fmt.Errorf(format, args...))
	}
}

func (c checker) oneOf(value string, allowed ...string) {
	c.require(slices.Contains(allowed, value), "%q is not one of %s", value, strings.Join(allowed, ", "))
}

func (c checker) name(name string) {
	c.require(len(name) <= maxNameBytes, "is longer than the limit of %d bytes", maxNameBytes)
	c.require(!strings.ContainsFunc(name, unicode.IsControl), "%q holds a control character", name)
}

func (c checker) distinct(names []string) {
	seen := map[string]bool{}
	for _, name := range names {
		c.require(name != "", "holds an empty name")
		c.require(!seen[name], "names %q twice", name)
		seen[name] = true
	}
}

func (c checker) uri(uri string) {
	c.require(uri != "", "is required")
	c.require(len(uri) <= maxURIBytes, "is longer than the limit of %d bytes", maxURIBytes)
	c.report(location.Check(uri))
	c.require(location.IsAbs(uri), "%q is a relative path, which would mean something else on each worker; make it absolute", uri)
}

func (c checker) fields(fields []pipeline.Field) {
	var names []string
	for i, field := range fields {
		_, err := arrowx.ParseType(field.Type)
		c.item(i).at("type").report(err)
		names = append(names, field.Name)
	}
	c.distinct(names)
}

func (c checker) pipeline(p pipeline.Pipeline) {
	c.at("name").require(p.Job() != "", "a pipeline needs a name or an id")
	c.at("name").name(p.Name)
	c.at("id").name(p.ID)
	c = c.at("stages")
	c.require(len(p.Stages) > 0, "a pipeline needs at least one stage")
	c.require(len(p.Stages) <= maxStages, "%d stages are over the limit of %d", len(p.Stages), maxStages)
	var names []string
	for i, stage := range p.Stages {
		c.item(i).at("name").require(!slices.Contains(names, stage.Name), "another stage is named %q too", stage.Name)
		names = append(names, stage.Name)
		c.item(i).stage(stage)
		c.item(i).syncsAlone(stage, p.Stages[:i])
	}
}

func (c checker) stage(stage pipeline.Stage) {
	c.at("name").name(stage.Name)
	c.at("task_queue").name(stage.TaskQueue)
	for _, prefix := range []string{"/_sys/", "temporal-sys-"} {
		c.at("task_queue").require(!strings.HasPrefix(stage.TaskQueue, prefix), "Temporal reserves names that begin with %q", prefix)
	}
	c.at("max_attempts").require(stage.MaxAttempts <= 1_000_000, "is over the limit of 1,000,000")
	c.at("heartbeat_timeout").require(time.Duration(stage.HeartbeatTimeout) >= time.Second, "must be at least 1s")
	if stage.Maintain != nil {
		c.maintain(stage)
		return
	}
	c.at("read").read(stage.Read)
	steps, err := spec.Parse(stage.Steps)
	c.at("steps").report(err)
	c.at("write").write(stage.Write)
	switch stage.Write.Mode.Kind {
	case pipeline.ModeAddColumns:
		c.readsTarget(stage)
		c.refresh(stage)
		c.keepsRows(stage, steps)
	case pipeline.ModeSync:
		c.sync(stage, steps)
	case pipeline.ModeMerge:
		c.merge(stage)
	case pipeline.ModeDelete:
		c.delete(stage)
		c.filtersFailedRows(steps)
		c.keepsRows(stage, steps)
	}
}

// filtersFailedRows keeps a delete from taking a row merely because a transform failed on it.
func (c checker) filtersFailedRows(steps []spec.Step) {
	for i, step := range steps {
		if step.Call != nil && step.Call.ErrorColumn != "" {
			c.at("steps").require(slices.ContainsFunc(steps[i:], func(later spec.Step) bool { return later.Filter != "" }),
				"%s: error_column keeps the rows that fail, so they would be deleted; add a filter after it, or use on_error: skip", step.Label)
		}
	}
}

// CheckSkips refuses on_error: skip where a skipped row would fail the stage, after all its work. It is for planning:
// [Parse] runs in workflows too, and must go on accepting the pipelines in their histories.
func CheckSkips(stage pipeline.Stage) error {
	mode := stage.Write.Mode
	for i, step := range stage.Steps {
		if mode.Kind == pipeline.ModeAddColumns && mode.AddColumns == nil && step.Map != nil && step.Map.OnError == pipeline.OnErrorSkip {
			return failure.Invalid.Errorf("step %d (map): on_error: skip omits rows, and mode: add_columns needs a value for every row; "+
				"use error_column to keep them, or mode: {add_columns: {}} to leave them null", i+1)
		}
	}
	return nil
}

// keepsRows is for a mode whose output stands for the rows of its target.
func (c checker) keepsRows(stage pipeline.Stage, steps []spec.Step) {
	for _, step := range steps {
		c.at("steps").require(step.Chunk == nil,
			"%s makes several rows of one, and %s works on the rows that the table has; write the chunks to a table of their own", step.Label, stage.Write.Mode.Kind)
	}
}

func (c checker) readsTarget(stage pipeline.Stage) {
	c.at("read.uri").require(slices.Equal(stage.Read.URI, []string{stage.Write.URI}),
		"%s must read the dataset that it writes, %s", stage.Write.Mode.Kind, stage.Write.URI)
}

func (c checker) read(read pipeline.Read) {
	c.at("uri").require(len(read.URI) > 0, "is required")
	for _, uri := range read.URI {
		c.at("uri").uri(uri)
	}
	if read.Format != "" {
		c.at("format").oneOf(read.Format, sourceformat.Names()...)
	}
	c.at("schema").fields(read.Schema)
	for _, name := range slices.Sorted(maps.Keys(read.Types)) {
		_, err := arrowx.ParseType(read.Types[name])
		c.at("types." + name).report(err)
	}
	c.at("types").require(len(read.Types) == 0 || len(read.Schema) == 0, "schema declares every column, so give either that or types")
	c.at("csv").report(sourceformat.CSV(read.CSV).Check())
	_, err := sourceformat.Charset(read.Encoding)
	c.at("encoding").report(err)
	c.at("partitioning.hive").fields(read.Partitioning.Hive)
	c.at("columns").distinct(read.Columns)
	if read.Filter != "" {
		_, err := expr.Parse(string(read.Filter))
		c.at("filter").report(err)
	}
	number, numeric := read.Version.Number()
	c.at("version").require(!numeric || number > 0, "versions start at 1")
}
