package definition

import (
	"maps"
	"math"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/pipeline"
)

func (c checker) write(write pipeline.Write) {
	c.at("uri").uri(write.URI)
	c.at("format").oneOf(write.Format, pipeline.FormatLance, pipeline.FormatLanceFiles, pipeline.FormatParquet)
	c.at("mode").oneOf(string(write.Mode.Kind), "create", "overwrite", "append", "add_columns", "sync", "merge", "delete")
	c.at("columns").distinct(write.Columns)
	c.at("io").io(write.IO, write.URI)
	for _, base := range write.Params.InitialBases {
		c.at("io").io(write.IO, base.Path)
	}
	c.at("params").params(write.Params)
	if write.Assets != nil {
		c.at("assets").assets(*write.Assets, write)
	}
	if len(write.Blobs) > 0 {
		c.at("blobs").blobs(write)
	}
	if write.Mode.Kind == pipeline.ModeAddColumns {
		c.addColumns(write)
	}
	if write.Format == pipeline.FormatLanceFiles {
		only := pipeline.Params{DataStorageVersion: write.Params.DataStorageVersion}
		c.at("params").require(reflect.DeepEqual(write.Params, only),
			"lance_files writes one file per shard and no table, so only data_storage_version applies")
	}
	if write.Format == pipeline.FormatParquet {
		only := pipeline.Params{MaxRowsPerGroup: write.Params.MaxRowsPerGroup}
		c.at("params").require(reflect.DeepEqual(write.Params, only), "parquet writes one file per shard and no table, so only max_rows_per_group applies")
	}
}

func (c checker) addColumns(write pipeline.Write) {
	c.at("columns").require(len(write.Columns) > 0, "is required with add_columns, and names the new columns")
	c.at("format").require(write.Format == pipeline.FormatLance, "add_columns needs a Lance dataset")
	params := write.Params
	c.at("params").require(params.MaxRowsPerFile == 0 && params.MaxRowsPerGroup == 0 && params.MaxBytesPerFile == 0,
		"add_columns writes one file per fragment, so max_rows_per_file, max_rows_per_group and max_bytes_per_file do not apply")
	if write.Assets != nil {
		c.at("assets.missing").require(write.Assets.Missing != "drop_row", "add_columns cannot drop a row; use set_null")
	}
	options := write.Mode.AddColumns
	if options == nil {
		return
	}
	c = c.at("mode.add_columns")
	c.require(!options.OnlyMissing || !options.Replace, "only_missing and replace exclude each other")
	byColumn, _ := options.Fill.(map[string]any)
	for _, name := range slices.Sorted(maps.Keys(byColumn)) {
		c.at("fill").require(slices.Contains(write.Columns, name), "%q is not in write.columns (%s)", name, strings.Join(write.Columns, ", "))
	}
}

func (c checker) io(io pipeline.IO, uri string) {
	show := func(size pipeline.Size) string { return humanize.IBytes(uint64(size)) }
	limits := location.LimitsOf(uri)
	least, most := pipeline.Size(limits.MinBytes), pipeline.Size(limits.MaxBytes)
	c.at("multipart_part_bytes").require(io.MultipartPartBytes >= least, "%s is below the store's minimum of %s", show(io.MultipartPartBytes), show(least))
	c.at("multipart_part_bytes").require(io.MultipartPartBytes <= most, "%s is above the store's maximum of %s", show(io.MultipartPartBytes), show(most))
	c.at("max_buffered_bytes").require(io.MaxBufferedBytes/4 >= io.TargetBatchBytes,
		"%s is under four times target_batch_bytes (%s)", show(io.MaxBufferedBytes), show(io.TargetBatchBytes))
	c.at("target_batch_bytes").require(io.TargetBatchBytes/io.MultipartPartBytes >= pipeline.Size(io.UploadConcurrency),
		"%s is under upload_concurrency (%d) times multipart_part_bytes (%s)", show(io.TargetBatchBytes), io.UploadConcurrency, show(io.MultipartPartBytes))
}

func (c checker) blobs(write pipeline.Write) {
	c.distinct(write.Blobs)
	c.require(write.Format == pipeline.FormatLance, "needs a Lance dataset; other formats can use assets")
	c.require(write.Mode.Kind != pipeline.ModeDelete, "delete writes no rows")
	c.require(write.Mode.AddColumns == nil || !write.Mode.AddColumns.Refresh, "refresh keeps plain columns; use only_missing or replace")
	for _, name := range write.Blobs {
		c.require(write.Columns == nil || slices.Contains(write.Columns, name), "%q is not in write.columns", name)
		c.require(write.Assets == nil || !slices.Contains(write.Assets.Columns, name), "%q is an asset too", name)
		c.require(write.Mode.Merge == nil || !slices.Contains(write.Mode.Merge.Key, name), "%q is part of the merge's key", name)
	}
}

func (c checker) assets(assets pipeline.Assets, write pipeline.Write) {
	c.at("columns").require(len(assets.Columns) > 0, "is required")
	c.at("columns").distinct(assets.Columns)
	for _, name := range assets.Columns {
		c.at("columns").require(write.Columns == nil || slices.Contains(write.Columns, name), "%q is not in write.columns", name)
	}
	c.at("layout").oneOf(assets.Layout, "files", "blobs")
	c.at("missing").oneOf(assets.Missing, "error", "set_null", "drop_row")
	c.at("target_bytes").require(assets.Layout == "blobs" || assets.TargetBytes == 0, "applies only to layout: blobs")

	subdir := strings.TrimSuffix(assets.Subdir, "/")
	c.at("subdir").require(!strings.Contains(subdir, "://"), "must be a folder inside the target, not a URI")
	c.at("subdir").require(subdir == path.Clean(subdir) && !path.IsAbs(subdir) && !strings.HasPrefix(subdir, "."),
		"%q is not a plain folder inside the target", assets.Subdir)
	if write.Format == pipeline.FormatParquet {
		top, _, _ := strings.Cut(subdir, "/")
		c.at("subdir").require(strings.HasPrefix(top, "_"), "%q must begin with \"_\", or readers of Parquet would take the assets for data", assets.Subdir)
		c.at("subdir").require(!slices.Contains([]string{"_jobs", "_changes", "_versions", "_manifest.json"}, top), "%q is reserved", top)
		return
	}
	// Official clean-up matches these by prefix, and deletes what it finds there.
	for _, reserved := range []string{"data", "tree", "_"} {
		c.at("subdir").require(!strings.HasPrefix(subdir, reserved), "%q begins with %q, as Lance's own folders do, so its clean-up could delete the assets", assets.Subdir, reserved)
	}
}

func (c checker) params(params pipeline.Params) {
	if params.DataStorageVersion != "" {
		c.at("data_storage_version").oneOf(params.DataStorageVersion, "2.0", "2.1", "2.2", "stable")
	}
	c.at("max_rows_per_file").require(params.MaxRowsPerFile <= math.MaxUint32, "a fragment holds at most %d rows", uint32(math.MaxUint32))
	for _, key := range slices.Sorted(maps.Keys(params.TransactionProperties)) {
		c.at("transaction_properties").require(!strings.HasPrefix(key, "lanceflow."), "%q: keys that begin with \"lanceflow.\" are reserved", key)
	}
	for i, base := range params.InitialBases {
		c.at("initial_bases").item(i).at("id").require(base.ID != 0, "is required, and above zero")
		c.at("initial_bases").item(i).at("path").uri(base.Path)
		c.at("initial_bases").item(i).require(!slices.ContainsFunc(params.InitialBases[:i], func(other pipeline.Base) bool {
			return other.ID == base.ID || other.Path == base.Path || other.Name == base.Name && base.Name != ""
		}), "shares its id, name or path with an earlier base")
	}
	c.at("target_bases").require(len(params.TargetBases) == 0 || len(params.TargetBaseNamesOrPaths) == 0,
		"give target_bases or target_base_names_or_paths, not both")
	for _, nameOrPath := range params.TargetBaseNamesOrPaths {
		if strings.Contains(nameOrPath, "://") {
			c.at("target_base_names_or_paths").report(location.Check(nameOrPath))
		}
	}
}
