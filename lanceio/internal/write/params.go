// Package write plans a change to a Lance dataset, writes its data files and commits them.
// The three steps may run in different processes.
package write

import (
	"cmp"
	"fmt"
	"math"
	"time"
	"unicode/utf8"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
)

// Mode is the kind of write. Its values are stored.
type Mode string

// The modes.
const (
	Create     Mode = "create"
	Overwrite  Mode = "overwrite"
	Append     Mode = "append"
	AddColumns Mode = "add_columns"
	Update     Mode = "update"
	Rewrite    Mode = "rewrite"
)

// Params are the storable parts of lanceio.WriteParams, which documents them.
type Params struct {
	ReadVersion            uint64
	RequireUnchanged       bool
	Limits                 Limits
	DataStorageVersion     string
	EnableStableRowIDs     bool
	EnableV2ManifestPaths  *bool
	AutoCleanup            *AutoCleanup
	SkipAutoCleanup        bool
	TransactionProperties  map[string]string
	InitialBases           []Base
	TargetBases            []uint32
	TargetBaseNamesOrPaths []string
	InputColumns           []string
	ReplaceColumns         bool
	DropColumns            []string
}

// AutoCleanup has the fields of lanceio.AutoCleanup.
type AutoCleanup struct {
	Interval  uint64
	OlderThan time.Duration
}

// Limits say when a writer starts its next file.
type Limits struct {
	RowsPerFile  int64 `json:"rows_per_file"`
	RowsPerGroup int64 `json:"rows_per_group"`
	BytesPerFile int64 `json:"bytes_per_file"`
}

var defaultLimits = Limits{RowsPerFile: 1 << 20, RowsPerGroup: 1 << 10, BytesPerFile: 90 << 30}

func (p Params) check(mode Mode) error {
	switch {
	case p.Limits.RowsPerFile < 0 || p.Limits.RowsPerFile > math.MaxUint32:
		return failure.Invalid.Errorf("max_rows_per_file is %d, but must be between 1 and %d", p.Limits.RowsPerFile, uint32(math.MaxUint32))
	case p.Limits.RowsPerGroup < 0:
		return failure.Invalid.Errorf("max_rows_per_group is %d, but must be positive", p.Limits.RowsPerGroup)
	case p.Limits.BytesPerFile < 0:
		return failure.Invalid.Errorf("max_bytes_per_file is %d, but must be positive", p.Limits.BytesPerFile)
	case p.AutoCleanup != nil && (p.AutoCleanup.Interval == 0 || p.AutoCleanup.OlderThan < 0):
		return failure.Invalid.Errorf("auto_cleanup needs a positive interval, and an older_than that is not negative")
	case mode == Create && p.ReadVersion != 0:
		return failure.Invalid.Errorf("a new dataset has no version %d to read", p.ReadVersion)
	case mode != AddColumns && (p.ReplaceColumns || p.InputColumns != nil):
		return failure.Invalid.Errorf("InputColumns and ReplaceColumns apply to %s, not to %s", AddColumns, mode)
	case mode != Update && mode != AddColumns && p.DropColumns != nil:
		return failure.Invalid.Errorf("DropColumns applies to %s and %s, not to %s", Update, AddColumns, mode)
	case mode != Overwrite && p.RequireUnchanged:
		return failure.Invalid.Errorf("RequireUnchanged applies to %s, not to %s", Overwrite, mode)
	case len(p.TargetBases) > 0 && len(p.TargetBaseNamesOrPaths) > 0:
		return failure.Invalid.Errorf("give target_bases or target_base_names_or_paths, not both")
	}
	for key, value := range p.TransactionProperties {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return failure.Invalid.Errorf("the transaction property %q is not valid UTF-8", key)
		}
	}
	if _, err := schema.ParseVersion(p.DataStorageVersion); err != nil {
		return failure.Invalid.Errorf("data_storage_version: %w", err)
	}
	return nil
}

func (p *Plan) setLimits(limits Limits) {
	if !p.writesRows {
		if limits != (Limits{}) {
			p.warn("max_rows_per_file, max_rows_per_group and max_bytes_per_file have no effect: new columns get one file per fragment")
		}
		return
	}
	p.Limits = Limits{
		RowsPerFile:  cmp.Or(limits.RowsPerFile, defaultLimits.RowsPerFile),
		RowsPerGroup: cmp.Or(limits.RowsPerGroup, defaultLimits.RowsPerGroup),
		BytesPerFile: cmp.Or(limits.BytesPerFile, defaultLimits.BytesPerFile),
	}
}

// configureNew applies the parameters that only a new dataset takes.
func (p *Plan) configureNew(params Params) {
	p.version, _ = schema.ParseVersion(params.DataStorageVersion)
	p.StableRowIDs = params.EnableStableRowIDs
	p.V1Names = params.EnableV2ManifestPaths != nil && !*params.EnableV2ManifestPaths
	if cleanup := params.AutoCleanup; cleanup != nil {
		p.Config = table.CleanupConfig(cleanup.Interval, cleanup.OlderThan)
	}
}

// followExisting adopts what a dataset has fixed, and warns of the parameters that therefore have no effect.
func (p *Plan) followExisting(params Params, read *manifest.Manifest, naming manifest.Naming) error {
	p.version, _ = read.StorageVersion()
	if wanted, _ := schema.ParseVersion(params.DataStorageVersion); wanted != p.version && params.DataStorageVersion != "" {
		if params.DataStorageVersion != "stable" {
			return failure.Invalid.Errorf("data_storage_version is %s, but %s has version %s, which all its files must share", wanted, p.URI, p.version)
		}
		p.warn("data_storage_version stable only applies to a new dataset: this one keeps version %s", p.version)
	}
	if params.EnableStableRowIDs && !read.HasStableRowIDs() {
		p.warn("enable_stable_row_ids only applies to a new dataset: this one stays without stable row ids")
	}
	if v2 := params.EnableV2ManifestPaths; v2 != nil && *v2 != (naming == manifest.V2) {
		p.warn("enable_v2_manifest_paths only applies to a new dataset: this one keeps its manifest names")
	}
	if params.AutoCleanup != nil {
		policy, _ := table.ParseCleanupPolicy(read.Config)
		if policy == nil || (AutoCleanup{policy.Interval, policy.OlderThan}) != *params.AutoCleanup {
			p.warn("auto_cleanup only applies to a new dataset: update this one's lance.auto_cleanup configuration instead")
		}
	}
	return nil
}

func (p *Plan) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}
