package definition

import (
	"slices"

	"github.com/lanceflow/lanceflow/pipeline"
)

// Refresh is the kind of an add-columns stage with that option. It is stored in claims.
const Refresh pipeline.ModeKind = "refresh"

// StatePrefix begins the name of its state column, which ends in that of one of its outputs.
const StatePrefix = "_refresh_"

// KindOf returns the mode by which a write block's kind is listed.
func KindOf(write pipeline.Write) pipeline.ModeKind {
	if options := write.Mode.AddColumns; options != nil && options.Refresh {
		return Refresh
	}
	return write.Mode.Kind
}

func (c checker) refresh(stage pipeline.Stage) {
	options, keys := stage.Write.Mode.AddColumns, c.at("write.mode.add_columns")
	if options == nil {
		return
	} else if !options.Refresh {
		keys.require(options.Existing == "" && !options.RetryFailed, "existing and retry_failed apply only with refresh")
		return
	}
	keys.require(!options.OnlyMissing && !options.Replace, "refresh finds the rows to compute by itself, so it excludes only_missing and replace")
	if options.Existing != "" {
		keys.at("existing").oneOf(options.Existing, pipeline.ExistingKeep, pipeline.ExistingRecompute)
	}
	causes := ErrorColumns(stage)
	c.at("write.columns").require(slices.ContainsFunc(stage.Write.Columns, func(name string) bool { return !slices.Contains(causes, name) }),
		"refresh needs a column that is no error column")
	c.at("write.assets").require(stage.Write.Assets == nil, "refresh shares one result among rows and runs, so it cannot give each an asset")
	c.at("read.version").require(stage.Read.Version == "", "refresh keeps the latest version current, so it cannot read another")
	c.at("read.schema").require(stage.Read.Schema == nil, "refresh reads the table's columns as they are; cast them in a step")
}
