package definition

import (
	"slices"

	"github.com/lanceflow/lanceflow/internal/foundation/sourceformat"
	"github.com/lanceflow/lanceflow/internal/job/steps/spec"
	"github.com/lanceflow/lanceflow/pipeline"
)

func (c checker) needsDataset(write pipeline.Write) {
	c.at("write.format").require(write.Format == pipeline.FormatLance, "%s needs a Lance dataset", write.Mode.Kind)
}

func (c checker) readsWholeFiles(read pipeline.Read, what string) {
	c.at("read.max_rows").require(read.MaxRows == 0, "%s records each file as taken in, so it cannot stop within one", what)
}

func (c checker) sync(stage pipeline.Stage, steps []spec.Step) {
	c.needsDataset(stage.Write)
	c.readsWholeFiles(stage.Read, "sync")
	options := stage.Write.Mode.Sync
	c.at("write.mode.sync").require(!options.KeepRemoved || !options.AllowMassDelete, "keep_removed deletes nothing, so allow_mass_delete does not apply")
	use := spec.UseOf(steps, sourceformat.FileColumn)
	c.at("steps").require(!use.Removes && !use.Creates, "sync finds a file's rows by %s, so no step may drop, rename or set it", sourceformat.FileColumn)
}

func (c checker) syncsAlone(stage pipeline.Stage, earlier []pipeline.Stage) {
	isRival := func(other pipeline.Stage) bool {
		return other.Write.Mode.Sync != nil && other.Write.URI == stage.Write.URI &&
			slices.ContainsFunc(other.Read.URI, func(uri string) bool { return slices.Contains(stage.Read.URI, uri) })
	}
	c.at("read.uri").require(stage.Write.Mode.Sync == nil || !slices.ContainsFunc(earlier, isRival),
		"an earlier stage syncs the same files into this table, and each would replace the other's rows")
}

func (c checker) merge(stage pipeline.Stage) {
	c.needsDataset(stage.Write)
	options := stage.Write.Mode.Merge
	if options == nil || len(options.Key) == 0 {
		c.at("write.mode").require(false, "merge needs a key, as in {merge: {key: [id]}}")
		return
	}
	if options.OnlyNewFiles {
		c.readsWholeFiles(stage.Read, "only_new_files")
	}
	c = c.at("write.mode.merge")
	c.at("key").distinct(options.Key)
	for _, name := range options.Key {
		c.at("key").require(stage.Write.Columns == nil || slices.Contains(stage.Write.Columns, name), "%q is not in write.columns", name)
		c.at("key").require(stage.Write.Assets == nil || !slices.Contains(stage.Write.Assets.Columns, name), "%q is an asset, which gets a new place each time", name)
	}
	c.require(!options.DeleteMissing || !options.OnlyNewFiles, "delete_missing and only_new_files exclude each other")
	c.require(options.DeleteMissing || !options.AllowMassDelete, "allow_mass_delete applies only with delete_missing")
	skips := slices.ContainsFunc(Maps(stage), func(m *pipeline.Map) bool { return m.OnError == pipeline.OnErrorSkip })
	c.require(!options.DeleteMissing || !skips, "delete_missing would delete the rows that a step with on_error: skip fails on")
}

func (c checker) delete(stage pipeline.Stage) {
	c.needsDataset(stage.Write)
	c.readsTarget(stage)
	params := stage.Write.Params
	shapesFiles := params.MaxRowsPerFile != 0 || params.MaxRowsPerGroup != 0 || params.MaxBytesPerFile != 0 ||
		params.TargetBases != nil || params.TargetBaseNamesOrPaths != nil
	c.at("write").require(stage.Write.Columns == nil && stage.Write.Assets == nil && !shapesFiles,
		"delete writes no rows, so columns, assets and the params of data files do not apply")
}
