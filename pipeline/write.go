package pipeline

import "encoding/json"

// Write is a stage's target.
type Write struct {
	URI string `json:"uri"`
	// Format is [FormatLance], the default, [FormatLanceFiles] or [FormatParquet].
	Format string `json:"format,omitempty"`
	Mode   Mode   `json:"mode,omitzero"`
	// Columns are the columns to store. The default is all; add-columns requires them.
	Columns []string `json:"columns,omitempty"`
	Assets  *Assets  `json:"assets,omitempty"`
	// Blobs are the columns to store as Lance blobs: Blob V2 in file version 2.2, and classic blobs before it.
	Blobs  []string `json:"blobs,omitempty"`
	IO     IO       `json:"io,omitzero"`
	Params Params   `json:"params,omitzero"`
}

// The values of [Write.Format].
const (
	FormatLance      = "lance"
	FormatLanceFiles = "lance_files"
	FormatParquet    = "parquet"
)

// Mode says how a stage's rows join the target. The zero value creates it.
type Mode struct {
	Kind ModeKind `json:"-"`
	// AddColumns allows an add-columns stage to omit rows. Without it, an omitted row fails the stage.
	// Setting it implies the kind [ModeAddColumns].
	AddColumns *AddColumns `json:"add_columns"`
	// Sync and Merge hold the options of those modes. Setting one implies its kind.
	Sync  *Sync  `json:"sync"`
	Merge *Merge `json:"merge"`
}

// ModeKind is the name of a mode.
type ModeKind string

// The modes.
const (
	ModeCreate     ModeKind = "create"
	ModeOverwrite  ModeKind = "overwrite"
	ModeAppend     ModeKind = "append"
	ModeAddColumns ModeKind = "add_columns"
	ModeSync       ModeKind = "sync"
	ModeMerge      ModeKind = "merge"
	ModeDelete     ModeKind = "delete"
)

// MarshalJSON writes the mode's name, or {NAME: OPTIONS}.
func (m Mode) MarshalJSON() ([]byte, error) {
	options := map[ModeKind]any{}
	if m.AddColumns != nil {
		options[ModeAddColumns] = m.AddColumns
	}
	if m.Sync != nil {
		options[ModeSync] = m.Sync
	}
	if m.Merge != nil {
		options[ModeMerge] = m.Merge
	}
	if len(options) == 0 {
		return json.Marshal(m.Kind)
	}
	return json.Marshal(options)
}

// Sync holds the options of a stage that makes a table mirror a source of files.
type Sync struct {
	// KeepRemoved keeps the rows of files that are gone.
	KeepRemoved bool `json:"keep_removed,omitempty"`
	// AllowMassDelete goes on when the source is empty, or has lost over half of 20 or more files.
	AllowMassDelete bool `json:"allow_mass_delete,omitempty"`
}

// Merge holds the options of a stage that upserts rows.
type Merge struct {
	// Key names the columns that identify a row.
	Key []string `json:"key"`
	// DeleteMissing removes the rows whose keys the source lacks.
	DeleteMissing bool `json:"delete_missing,omitempty"`
	// OnlyNewFiles reads just the files that are new or changed since the stage last committed.
	OnlyNewFiles bool `json:"only_new_files,omitempty"`
	// AllowMassDelete lets DeleteMissing go on when the source is empty, or lacks over half of 20 or more rows.
	AllowMassDelete bool `json:"allow_mass_delete,omitempty"`
}

// AddColumns holds the options of an add-columns stage.
type AddColumns struct {
	// Fill is the value of omitted rows: one for all columns, or a map by column. The default is null.
	Fill any `json:"fill,omitempty"`
	// OnlyMissing computes just the rows where all the columns, which may exist, are null.
	OnlyMissing bool `json:"only_missing,omitempty"`
	// Replace recomputes existing columns on the rows that the stage reads, and keeps the rest.
	Replace bool `json:"replace,omitempty"`
	// Refresh keeps the columns, which may exist, equal to what the steps give for each row's present inputs.
	Refresh bool `json:"refresh,omitempty"`
	// Existing tells a first refresh what to do with values of unknown origin: [ExistingKeep] or [ExistingRecompute].
	Existing string `json:"existing,omitempty"`
	// RetryFailed has a refresh compute again the rows on which a transform failed.
	RetryFailed bool `json:"retry_failed,omitempty"`
}

// The values of [AddColumns.Existing].
const (
	ExistingKeep      = "keep"
	ExistingRecompute = "recompute"
)

// Assets moves the bytes of some columns out of the rows and into objects beside the target.
type Assets struct {
	Columns []string `json:"columns"`
	// Layout is "files", the default, or "blobs".
	Layout string `json:"layout,omitempty"`
	// Subdir is the folder in the target. The default is "assets", or "_assets" beside Parquet files.
	Subdir string `json:"subdir,omitempty"`
	// TargetBytes is the size of a block of blobs. The default is 1 GiB.
	TargetBytes Size `json:"target_bytes,omitempty"`
	// MaxInFlight is the most assets copied at once. The default is 16.
	MaxInFlight int `json:"max_in_flight,omitempty"`
	// Missing is "error", the default, "set_null" or "drop_row".
	Missing string `json:"missing,omitempty"`
}

// IO tunes one shard's buffers and uploads.
type IO struct {
	// UploadConcurrency is the most parts in flight. The default is 32.
	UploadConcurrency int `json:"upload_concurrency,omitempty"`
	// MultipartPartBytes is the size of a part. The default is 5 MiB.
	MultipartPartBytes Size `json:"multipart_part_bytes,omitempty"`
	// TargetBatchBytes is the ceiling on rows gathered before they are written. The default is 256 MiB.
	TargetBatchBytes Size `json:"target_batch_bytes,omitempty"`
	// MaxBufferedBytes bounds the data that a shard holds. The default is 1 GiB.
	MaxBufferedBytes Size `json:"max_buffered_bytes,omitempty"`
}

// Params are Lance's write parameters.
type Params struct {
	MaxRowsPerFile  int64 `json:"max_rows_per_file,omitempty"`
	MaxRowsPerGroup int64 `json:"max_rows_per_group,omitempty"`
	MaxBytesPerFile Size  `json:"max_bytes_per_file,omitempty"`
	// DataStorageVersion is "2.0", "2.1", "2.2" or "stable".
	DataStorageVersion     string            `json:"data_storage_version,omitempty"`
	EnableStableRowIDs     bool              `json:"enable_stable_row_ids,omitempty"`
	EnableV2ManifestPaths  *bool             `json:"enable_v2_manifest_paths,omitempty"`
	AutoCleanup            *AutoCleanup      `json:"auto_cleanup,omitempty"`
	SkipAutoCleanup        bool              `json:"skip_auto_cleanup,omitempty"`
	TransactionProperties  map[string]string `json:"transaction_properties,omitempty"`
	InitialBases           []Base            `json:"initial_bases,omitempty"`
	TargetBases            []uint32          `json:"target_bases,omitempty"`
	TargetBaseNamesOrPaths []string          `json:"target_base_names_or_paths,omitempty"`
}

// AutoCleanup makes writers remove a new dataset's old versions.
type AutoCleanup struct {
	// Interval is the number of commits between clean-ups. The default is 20.
	Interval int `json:"interval,omitempty"`
	// OlderThan is the age from which a version is removed. The default is 14 days.
	OlderThan *Duration `json:"older_than,omitempty"`
}

// Base is another location that may hold a dataset's files.
type Base struct {
	ID            uint32 `json:"id"`
	Name          string `json:"name,omitempty"`
	Path          string `json:"path"`
	IsDatasetRoot bool   `json:"is_dataset_root,omitempty"`
}
