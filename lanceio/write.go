package lanceio

import (
	"context"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/write"
)

// Write stores rows as one new version of the dataset at uri, and returns that version. It does not release rows.
//
// Without rows, [Create] and [Overwrite] fail and [Append] adds no version. For [AddColumns], rows holds the new columns,
// with one row for each row of a scan of params.ReadVersion.
//
// After an error other than [ErrOutcomeUnknown], the dataset is unchanged and the files written are removed.
func Write(ctx context.Context, uri string, rows array.RecordReader, mode Mode, params WriteParams) (*Dataset, error) {
	plan, result, err := write.Stream(ctx, uri, rows, write.Mode(mode), params.stored(), params.local())
	if err != nil {
		return nil, exported(err)
	}
	t, err := plan.Table(ctx)
	if err == nil && result.Manifest == nil {
		result.Manifest, err = t.Load(ctx, result.Version)
	}
	if err != nil {
		return nil, err
	}
	return &Dataset{table: t, manifest: result.Manifest, warnings: slices.Concat(plan.Warnings, result.Warnings)}, nil
}

// WritePlan is what the writers and the commit of a distributed write agree on. It is small, travels as JSON,
// holds no credentials and is safe for concurrent use.
type WritePlan struct{ plan *write.Plan }

// PlanWrite checks the target, the parameters and the columns of a write before any work is done. It changes nothing.
func PlanWrite(ctx context.Context, uri string, mode Mode, schema *arrow.Schema, params WriteParams) (*WritePlan, error) {
	plan, err := write.NewPlan(ctx, uri, write.Mode(mode), schema, params.stored(), params.local())
	if err != nil {
		return nil, exported(err)
	}
	return &WritePlan{plan}, nil
}

// MarshalJSON implements [encoding/json.Marshaler].
func (p WritePlan) MarshalJSON() ([]byte, error) {
	if p.plan == nil {
		return []byte("null"), nil
	}
	return p.plan.Encode()
}

// UnmarshalJSON implements [encoding/json.Unmarshaler].
func (p *WritePlan) UnmarshalJSON(data []byte) (err error) {
	if string(data) != "null" {
		p.plan, err = write.DecodePlan(data)
	}
	return err
}

// Attach gives a plan from JSON the parameters that cannot travel: Bucket, StoreOptions, CommitHandler, Session and
// Progress. It takes no other field of params. Call it before the plan is used.
func (p *WritePlan) Attach(params WriteParams) { p.plan.Local = params.local() }

// Schema returns the columns that the data files hold, with their stored types.
func (p *WritePlan) Schema() *arrow.Schema { return p.plan.Schema() }

// ReadVersion returns the version that the write starts from, or 0 for a new dataset.
func (p *WritePlan) ReadVersion() uint64 { return p.plan.ReadVersion }

// StorageVersion returns the version of the data files. Version "2.0" cannot store a null struct.
func (p *WritePlan) StorageVersion() string { return p.plan.StorageVersion }

// Warnings tells of the parameters that will have no effect.
func (p *WritePlan) Warnings() []string { return slices.Clone(p.plan.Warnings) }

// Fingerprint returns a digest of the columns, file version, file limits and target bases. Files written under one plan
// can be committed under a later one for the same dataset if the fingerprints are equal.
func (p *WritePlan) Fingerprint() string { return p.plan.Fingerprint() }

// DataDirs returns the URIs of the folders in which the plan's writers put their files.
func (p *WritePlan) DataDirs() []string { return p.plan.DataDirs() }

// FileURI returns the location of a file that one of the plan's writers made.
func (p *WritePlan) FileURI(file WrittenFile) string { return p.plan.FileURI(write.File(file)) }

// CommitResult describes a commit that has landed.
type CommitResult struct {
	// Version is the new version, or the read version if there was nothing to commit.
	Version uint64
	// RowsPending counts the rows that others appended during an [AddColumns]. It has given them no values.
	RowsPending int64
	// Warnings tells of a failed clean-up, or of an index that had to be dropped.
	Warnings []string
}

// Commit publishes files, in this order, as one version on top of the latest. With [AddColumns], a fragment may have
// no file, and then reads null. Properties are stored beside [WriteParams].TransactionProperties, and win over them.
//
// The uuid identifies the commit. Choose it once, store it, and use it for every attempt: an attempt that finds it in
// the dataset's history returns that version. Commits by others since the read version are built upon if they are
// compatible, and give a [ConflictError] if not.
func (p *WritePlan) Commit(ctx context.Context, uuid string, files []WrittenFile, properties map[string]string) (CommitResult, error) {
	result, err := p.plan.Commit(ctx, uuid, storedFiles(files), properties)
	return CommitResult{Version: result.Version, RowsPending: result.RowsPending, Warnings: result.Warnings}, exported(err)
}

// FindCommit reports whether the commit with this uuid has landed. The readVersion is that of its first plan.
//
// If clean-up has removed versions since then, it goes by fileNames, some or all of the commit's data files, and returns
// the oldest remaining version that has one. It fails with [ErrOutcomeUnknown] if they prove nothing.
func FindCommit(ctx context.Context, uri, uuid string, readVersion uint64, fileNames []string, options ...Option) (version uint64, found bool, err error) {
	return find(ctx, uri, table.Identity{UUID: uuid, ReadVersion: readVersion, Files: fileNames}, options)
}

// FindRowsCommit is [FindCommit] for a commit that is no [AddColumns], which it can more often rule out after a clean-up.
func FindRowsCommit(ctx context.Context, uri, uuid string, readVersion uint64, fileNames []string, options ...Option) (version uint64, found bool, err error) {
	return find(ctx, uri, table.Identity{UUID: uuid, ReadVersion: readVersion, Files: fileNames, AddsRows: true}, options)
}

func find(ctx context.Context, uri string, commit table.Identity, options []Option) (version uint64, found bool, err error) {
	t, err := openTable(ctx, uri, options)
	if err != nil {
		return 0, false, err
	}
	m, err := t.Find(ctx, commit)
	if m == nil || err != nil {
		return 0, false, err
	}
	return m.Version, true, nil
}
