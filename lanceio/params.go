package lanceio

import (
	"context"
	"time"

	"gocloud.dev/blob"

	"github.com/lanceflow/lanceflow/lanceio/internal/write"
)

// Mode is the kind of write.
type Mode string

const (
	// Create makes a dataset, and fails with [ErrExists] if there is one.
	Create Mode = "create"
	// Overwrite replaces the rows, columns and indexes in a new version, or creates the dataset.
	Overwrite Mode = "overwrite"
	// Append adds rows. Columns are matched by name and cast without loss, and absent nullable ones read as null.
	Append Mode = "append"
	// AddColumns gives the existing rows more columns, which are nullable, and rewrites nothing.
	AddColumns Mode = "add_columns"
	// Update adds rows as [Append] does, and can delete others in the same commit: see [WritePlan.CommitChange].
	// It creates the dataset if need be, and columns that it lacks join it as nullable. A plan that only deletes needs no schema.
	Update Mode = "update"
)

// WriteParams tunes a write. The zero value selects the defaults.
type WriteParams struct {
	// ReadVersion is the version that the write starts from. Zero means the latest.
	ReadVersion uint64
	// RequireUnchanged is for an [Overwrite] whose rows come from the read version. It then conflicts with
	// any later commit that changed rows or columns, instead of undoing it.
	RequireUnchanged bool

	// MaxRowsPerFile (1,048,576) is exact. MaxBytesPerFile (90 GiB) is soft: it is checked
	// every MaxRowsPerGroup (1,024) rows. Each file of new rows becomes one fragment.
	MaxRowsPerFile  int64
	MaxRowsPerGroup int64
	MaxBytesPerFile int64

	// DataStorageVersion is "2.0", "2.1", "2.2" or "stable", the default, which is 2.2.
	// An existing dataset keeps its version, and asking for another by number is an error.
	DataStorageVersion string

	// EnableStableRowIDs, EnableV2ManifestPaths (nil means true) and AutoCleanup apply to a new dataset.
	// Where an existing one differs, the plan has a warning.
	EnableStableRowIDs    bool
	EnableV2ManifestPaths *bool
	AutoCleanup           *AutoCleanup

	// SkipAutoCleanup keeps this commit from removing old versions, whatever the dataset's configuration says.
	SkipAutoCleanup bool

	// TransactionProperties are stored with the commit. See [Dataset.Versions].
	TransactionProperties map[string]string

	// InitialBases are registered by [Create] and [Overwrite].
	InitialBases []Base
	// TargetBases or TargetBaseNamesOrPaths select the bases that get the data files, in turn, in place of the dataset's
	// own folder. A name or path is sought among InitialBases and then among the dataset's, in each by name first.
	TargetBases            []uint32
	TargetBaseNamesOrPaths []string

	// InputColumns are those that [AddColumns] computes its values from. The commit conflicts with a rewrite of one.
	// Nil means every column, and an empty list none.
	InputColumns []string
	// ReplaceColumns lets [AddColumns] write columns that exist, which keep their types. A fragment that gets a file
	// takes all its values from it, and the others keep theirs. Indexes on the columns stop covering the former.
	ReplaceColumns bool
	// DropColumns are removed by an [Update] or an [AddColumns], with their indexes. If its rows have one of them, that joins anew.
	DropColumns []string

	// The fields below stay in this process: see [WritePlan.Attach].

	// Bucket, StoreOptions, CommitHandler and Session are as for [WithBucket], [WithStoreOptions],
	// [WithCommitHandler] and [WithSession].
	Bucket        *blob.Bucket
	StoreOptions  map[string]string
	CommitHandler CommitHandler
	Session       *Session

	// Progress is called before each data file is started and when it is stored, on the writer's goroutine.
	// An error from it fails the writer.
	Progress func(context.Context, FragmentProgress) error
}

// AutoCleanup makes writers remove the versions older than OlderThan whenever they commit a multiple of Interval.
// The latest version, tagged ones and those that a branch starts from are kept.
type AutoCleanup struct {
	Interval  uint64
	OlderThan time.Duration
}

// Base is a folder outside a dataset that holds some of its data files.
type Base struct {
	// ID is not zero for a base that is to be registered. Name is optional.
	ID   uint32
	Name string
	Path string
	// IsDatasetRoot puts the files in the subfolder data, as in a dataset.
	IsDatasetRoot bool
}

// FragmentProgress tells of the data file at URI. Rows and Size are set when it is Done.
type FragmentProgress struct {
	URI        string
	Done       bool
	Rows, Size int64
}

func (p WriteParams) stored() write.Params {
	return write.Params{
		ReadVersion:            p.ReadVersion,
		RequireUnchanged:       p.RequireUnchanged,
		Limits:                 write.Limits{RowsPerFile: p.MaxRowsPerFile, RowsPerGroup: p.MaxRowsPerGroup, BytesPerFile: p.MaxBytesPerFile},
		DataStorageVersion:     p.DataStorageVersion,
		EnableStableRowIDs:     p.EnableStableRowIDs,
		EnableV2ManifestPaths:  p.EnableV2ManifestPaths,
		AutoCleanup:            (*write.AutoCleanup)(p.AutoCleanup),
		SkipAutoCleanup:        p.SkipAutoCleanup,
		TransactionProperties:  p.TransactionProperties,
		InitialBases:           convert(p.InitialBases, func(b Base) write.Base { return write.Base(b) }),
		TargetBases:            p.TargetBases,
		TargetBaseNamesOrPaths: p.TargetBaseNamesOrPaths,
		InputColumns:           p.InputColumns,
		ReplaceColumns:         p.ReplaceColumns,
		DropColumns:            p.DropColumns,
	}
}

func (p WriteParams) access() []Option {
	return []Option{WithBucket(p.Bucket), WithStoreOptions(p.StoreOptions), WithCommitHandler(p.CommitHandler), WithSession(p.Session)}
}

func (p WriteParams) local() write.Local {
	local := write.Local{Access: applyOptions(p.access()).access}
	if p.Progress != nil {
		local.Progress = func(ctx context.Context, progress write.Progress) error {
			return p.Progress(ctx, FragmentProgress(progress))
		}
	}
	return local
}
