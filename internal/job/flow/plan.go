// Package flow is what the kinds of stage that read a source share: they pin and divide it,
// pass each shard through the steps, move its assets out and hand the rows to a writer of their own.
package flow

import (
	"slices"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Plan is the part of a [kind.Plan] that concerns the source and the steps. A kind's own plan embeds it.
type Plan struct {
	kind.Header
	// Pin is the source's version that an earlier stage handed on, or 0.
	Pin uint64 `json:"pin,omitempty"`
	// Source is nil if there is nothing to read.
	Source *dataset.Source `json:"source"`
	Scan   dataset.Stats   `json:"scan"`
	// Read is the source's state. SourceChanged is set if the pin was behind it at planning, and
	// SourceRepaired if rows of the pinned version had been deleted or updated by then.
	Read           *ledger.Input `json:"read,omitempty"`
	SourceChanged  bool          `json:"source_changed,omitempty"`
	SourceRepaired bool          `json:"source_repaired,omitempty"`
	// Input is the schema that the steps were written for. The source leaves out what they do not use.
	Input []byte `json:"input"`
	Shape Shape  `json:"shape,omitempty"`
	// FailedBefore counts the rows to read that an error column has marked, and that may well fail again.
	FailedBefore int64 `json:"failed_before,omitempty"`

	program *steps.Program
	target  Target
}

// Target is what a flow must know of where its rows go.
type Target struct {
	// Rows is the stored form of the schema that leaves the steps.
	Rows        []byte
	ReadVersion uint64
	FileVersion string
	// Dropped are the columns that the commit removes.
	Dropped []string
	// DataDirs are the folders outside the ledger that get data files, and Locate finds such a file.
	DataDirs []string
	Locate   func(file lanceio.WrittenFile, scratch string) string
}

// DatasetTarget is the target of a write to a Lance dataset.
func DatasetTarget(rows []byte, write *lanceio.WritePlan) Target {
	return Target{
		Rows: rows, ReadVersion: write.ReadVersion(), FileVersion: write.StorageVersion(), DataDirs: write.DataDirs(),
		Locate: func(file lanceio.WrittenFile, _ string) string { return write.FileURI(file) },
	}
}

// Attach completes a plan that has been drafted or decoded.
func (p *Plan) Attach(target Target) error {
	p.target = target
	if p.program != nil || p.Input == nil {
		return nil
	}
	input, err := arrowx.UnmarshalSchema(p.Input)
	if err == nil {
		p.program, err = compile(p.Stage, input, p.Shape)
	}
	return err
}

// Flow returns the embedded plan.
func (p *Plan) Flow() *Plan { return p }

// Program returns the compiled steps.
func (p *Plan) Program() *steps.Program { return p.program }

// HasMap reports whether the steps call a transform.
func (p *Plan) HasMap() bool { return p.program.HasMap() }

// Describe implements [kind.Plan].
func (p *Plan) Describe() kind.Description {
	d := kind.Description{
		ReadVersion: p.target.ReadVersion, Places: p.target.DataDirs, Input: p.Read,
		Result: pipeline.StageResult{Scan: pipeline.ScanStats(p.Scan), SourceChanged: p.SourceChanged},
	}
	if p.Stage.Write.Assets != nil {
		d.Places = append(slices.Clip(d.Places), p.assetsDir())
	}
	// Rows name assets by absolute paths, and a copy shares its other bases with the original.
	d.Portable = !slices.ContainsFunc(d.Places, func(uri string) bool { return uri != location.Join(p.Stage.Write.URI, "data") })
	if p.Source != nil && p.Source.Version() != 0 {
		d.Result.SourceVersion = new(p.Source.Version())
	}
	return d
}

// Shard is a run of the source's rows, with one receipt.
type Shard struct {
	kind.Slot
	Rows *dataset.Shard `json:"shard,omitempty"`
}

// Label implements [kind.Shard].
func (s *Shard) Label() string { return s.Rows.Label() }

// Units implements [kind.Shard].
func (s *Shard) Units() []kind.Unit { return []kind.Unit{s} }

// Bytes implements [kind.Unit].
func (s *Shard) Bytes() int64 { return s.Rows.Bytes() }

// SourceRows returns the rows that the shard reads.
func (s *Shard) SourceRows() *dataset.Shard { return s.Rows }

// NewShard implements [kind.Plan].
func (p *Plan) NewShard() kind.Shard { return &Shard{} }
