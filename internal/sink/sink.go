// Package sink is a stage's target: what a shard writes there, and how the stage commits.
// There are three kinds: new rows for a dataset, new columns for one, and a set of Lance files.
package sink

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/arrowx"
	"github.com/lanceflow/lanceflow/internal/assetio"
	"github.com/lanceflow/lanceflow/internal/definition"
	"github.com/lanceflow/lanceflow/internal/fileset"
	"github.com/lanceflow/lanceflow/internal/ledger"
	"github.com/lanceflow/lanceflow/internal/storage"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

// Layout is what planning decided about a target. It is stored with the plan.
type Layout struct {
	// Rows is the schema that leaves the steps.
	Rows    []byte             `json:"rows"`
	Dataset *lanceio.WritePlan `json:"dataset,omitempty"`
	// Existing are the columns of an add-columns stage that the dataset has already.
	Existing []string `json:"existing,omitempty"`
	// Files and FilesVersion are the layout and the version of a set of Lance files.
	Files        *fileset.Layout `json:"files,omitempty"`
	FilesVersion uint64          `json:"files_version,omitempty"`
	// FromTarget is as in [Basis].
	FromTarget bool `json:"from_target,omitempty"`
}

// Sink is a planned target. It is safe for concurrent use.
type Sink struct {
	write        pipeline.Write
	layout       Layout
	rows, stored *arrow.Schema
	// columns is set under add-columns.
	columns *columnPlan
}

// Basis is the version of the target that a stage's output is computed from, if any.
type Basis struct {
	Version uint64
	// Inputs are the columns that add-columns reads.
	Inputs []string
	// FromTarget is set for an overwrite, which must then undo no change since Version, or since planning for 0.
	FromTarget bool
}

// Plan checks that the target, as it is now, can take rows of this schema. It writes nothing.
func Plan(ctx context.Context, write pipeline.Write, rows *arrow.Schema, basis Basis) (*Sink, error) {
	incoming, err := afterAssets(write, rows)
	if err != nil {
		return nil, err
	}
	layout := Layout{Rows: arrowx.MarshalSchema(rows), FromTarget: basis.FromTarget}
	if write.Format == pipeline.FormatLanceFiles {
		err = planFiles(ctx, write, incoming, basis, &layout)
	} else {
		err = planDataset(ctx, write, incoming, basis, &layout)
	}
	if err != nil {
		return nil, err
	}
	return Restore(write, layout)
}

// Restore returns the sink that a stored layout came from.
func Restore(write pipeline.Write, layout Layout) (s *Sink, err error) {
	s = &Sink{write: write, layout: layout}
	if s.rows, err = arrowx.UnmarshalSchema(layout.Rows); err != nil {
		return nil, err
	}
	if layout.Files != nil {
		s.stored, err = arrowx.UnmarshalSchema(layout.Files.Schema)
		return s, err
	}
	s.stored = layout.Dataset.Schema()
	if write.Mode.Kind == pipeline.ModeAddColumns {
		s.columns, err = newColumnPlan(write, s.stored, layout)
	}
	return s, err
}

// Layout returns what [Restore] needs.
func (s *Sink) Layout() Layout { return s.layout }

// Schema returns the columns that the data files hold.
func (s *Sink) Schema() *arrow.Schema { return s.stored }

// ReadVersion returns the target's version at planning, or 0.
func (s *Sink) ReadVersion() uint64 { return s.layout.ReadVersion() }

// ReadVersion returns the target's version at planning, or 0.
func (l Layout) ReadVersion() uint64 {
	if l.Files != nil {
		return l.FilesVersion
	}
	return l.Dataset.ReadVersion()
}

// Fingerprint covers all of the target that decides what a shard writes, apart from the fill.
func (s *Sink) Fingerprint() string {
	assets := definition.UntunedAssets(s.write.Assets)
	if s.layout.Files != nil {
		return ledger.Digest(s.write.Columns, assets, s.layout.Files)
	}
	replaces := len(s.layout.Existing) > 0 && s.write.Mode.AddColumns.Replace
	return ledger.Digest(s.write.Columns, assets, s.layout.Dataset.Fingerprint(), s.layout.Existing, replaces)
}

func (s *Sink) fileVersion() string {
	if s.layout.Files != nil {
		return s.layout.Files.FileVersion
	}
	return s.layout.Dataset.StorageVersion()
}

// Places lists the folders, outside the ledger, in which attempts write.
func (s *Sink) Places() []string {
	var places []string
	if s.layout.Dataset != nil {
		places = s.layout.Dataset.DataDirs()
	}
	if s.write.Assets != nil {
		places = append(places, s.assetsDir())
	}
	return places
}

// IsPortable reports whether what attempts write stays right, and their own, when the target is moved or copied.
// Rows name assets by absolute paths, and a copy shares its other bases with the original.
func (s *Sink) IsPortable() bool {
	return s.write.Assets == nil && !slices.ContainsFunc(s.Places(), func(uri string) bool { return uri != storage.Join(s.write.URI, "data") })
}

// Warnings tells of what will not work as the user may expect.
func (s *Sink) Warnings() (warnings []string) {
	if s.layout.Dataset != nil {
		warnings = s.layout.Dataset.Warnings()
	}
	if extension := strings.ToLower(path.Ext(s.write.URI)); slices.Contains([]string{".parquet", ".pq", ".csv", ".jsonl", ".arrow", ".feather"}, extension) {
		warnings = append(warnings, fmt.Sprintf("the target's name ends in %s, but it is a folder in Lance's format", extension))
	}
	return warnings
}

func (s *Sink) upload() storage.WriteOptions {
	return storage.WriteOptions{PartBytes: int64(s.write.IO.MultipartPartBytes), Concurrency: s.write.IO.UploadConcurrency}
}

// SpoolUpload tunes the uploads of scratch files, which share a shard's memory with its data file and assets.
func (s *Sink) SpoolUpload() storage.WriteOptions {
	upload := s.upload()
	upload.Concurrency = max(upload.Concurrency/4, 1)
	return upload
}

func (s *Sink) assetsDir() string {
	return storage.Join(s.write.URI, strings.Split(strings.TrimSuffix(s.write.Assets.Subdir, "/"), "/")...)
}

func assetOptions(write pipeline.Write) assetio.Options {
	assets := write.Assets
	return assetio.Options{
		Columns: assets.Columns, Layout: assets.Layout, Missing: assets.Missing, TargetBytes: int64(assets.TargetBytes), MaxInFlight: assets.MaxInFlight,
		Upload: storage.WriteOptions{PartBytes: int64(write.IO.MultipartPartBytes), Concurrency: write.IO.UploadConcurrency},
	}
}

// afterAssets returns the schema of rows whose assets have been moved out.
func afterAssets(write pipeline.Write, rows *arrow.Schema) (*arrow.Schema, error) {
	if write.Assets == nil {
		return rows, nil
	}
	return assetio.OutputSchema(rows, assetOptions(write))
}

// withAddresses appends the column that carries row addresses under add-columns.
func withAddresses(schema *arrow.Schema) *arrow.Schema {
	return arrow.NewSchema(append(schema.Fields(), arrow.Field{Name: transform.RowIDColumn, Type: arrow.PrimitiveTypes.Uint64}), nil)
}
