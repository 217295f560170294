package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/assetio"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/internal/job/spool"
	"github.com/lanceflow/lanceflow/internal/job/steps"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// maxClaimedFiles bounds the file names that a claim keeps to recognise its commit by.
const maxClaimedFiles = 1000

// Receipt is what an attempt at a shard did. A kind's own receipt may embed it.
type Receipt struct {
	Attempt string       `json:"attempt"`
	Output  Output       `json:"output"`
	Report  steps.Report `json:"report"`
	// Warnings are those of reading the source.
	Warnings []dataset.Warning `json:"warnings,omitempty"`
}

// Output is what an attempt left in storage.
type Output struct {
	// Rows counts the rows that were given to the writer and kept.
	Rows   int64                 `json:"rows"`
	Files  []lanceio.WrittenFile `json:"files,omitempty"`
	Assets *assetio.Summary      `json:"assets,omitempty"`
	// Scratch are files in the scratch folder for a later phase, by their use.
	Scratch map[string]spool.File `json:"part,omitempty"`
}

// Summary implements [kind.Receipt].
func (r *Receipt) Summary() (attempt string, rowsRead, rowsWritten int64) {
	return r.Attempt, r.Report.RowsIn, r.Output.Rows
}

// FailedRows counts those that an error_column kept, for the progress of a stage.
func (r *Receipt) FailedRows() int64 { return r.Report.RowsFailed }

func (r *Receipt) flow() *Receipt { return r }

func receiptOf(r kind.Receipt) *Receipt { return r.(interface{ flow() *Receipt }).flow() }

// NewReceipt implements [kind.Plan].
func (p *Plan) NewReceipt() kind.Receipt { return &Receipt{} }

// Holds implements [kind.Work]. A transform that failed on everything has probably been repaired since.
func (p *Plan) Holds(_ kind.Unit, receipt kind.Receipt) bool {
	report := receiptOf(receipt).Report
	return !report.AllFailed() && p.allowsSkips(report)
}

func (p *Plan) allowsSkips(report steps.Report) bool {
	for i, m := range report.Maps {
		if m.Skipped > 0 && definition.Maps(p.Stage)[i].OnError != pipeline.OnErrorSkip {
			return false
		}
	}
	return true
}

// Missing implements [kind.Plan].
func (p *Plan) Missing(ctx context.Context, stage *ledger.Stage, receipt kind.Receipt) (missing string, err error) {
	r := receiptOf(receipt)
	for _, file := range r.Output.Files {
		if missing, err = missingData(ctx, p.target.Locate(file, stage.ScratchURI()), file); missing != "" || err != nil {
			return missing, err
		}
	}
	for _, file := range r.Output.Scratch {
		if missing, err = MissingFile(ctx, location.Join(stage.ScratchURI(), file.Name), file.Size); missing != "" || err != nil {
			return missing, err
		}
	}
	if r.Output.Assets != nil {
		if err = assetio.Verify(ctx, location.Join(p.assetsDir(), r.Attempt), *r.Output.Assets); failure.MissingCoverage.Is(err) {
			return err.Error(), nil
		}
	}
	return "", err
}

// missingData is [MissingFile] for a data file and its sidecars.
func missingData(ctx context.Context, uri string, file lanceio.WrittenFile) (string, error) {
	if missing, err := MissingFile(ctx, uri, file.Size); missing != "" || err != nil || file.Sidecars == 0 {
		return missing, err
	}
	dir, name := location.Split(uri)
	store, err := storage.Open(ctx, dir)
	if err != nil {
		return "", err
	}
	return blobs.MissingSidecars(ctx, store, name, file.Sidecars, file.SidecarBytes)
}

// MissingFile says what is wrong with a file of a receipt, or returns "".
func MissingFile(ctx context.Context, uri string, size int64) (string, error) {
	dir, name := location.Split(uri)
	store, err := storage.Open(ctx, dir)
	if err != nil {
		return "", err
	}
	info, err := store.Stat(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Sprintf("its file %s is gone", uri), nil
	} else if err == nil && info.Size != size {
		return fmt.Sprintf("its file %s has %d bytes instead of %d", uri, info.Size, size), nil
	}
	return "", err
}

// Files returns the receipts' data files, in order.
func Files(receipts []kind.Receipt) (files []lanceio.WrittenFile) {
	for _, receipt := range receipts {
		files = append(files, receiptOf(receipt).Output.Files...)
	}
	return files
}

// Sum implements [kind.Plan].
func (p *Plan) Sum(claim *ledger.Claim, receipts []kind.Receipt) error {
	var total steps.Report
	result := &claim.Result
	for _, receipt := range receipts {
		r := receiptOf(receipt)
		total = total.Plus(r.Report)
		result.RowsWritten += r.Output.Rows
	}
	ClaimFiles(claim, receipts)
	result.Warnings = slices.Concat(result.Warnings, warningsOf(receipts))
	result.Tokens = total.Tokens
	result.RowsRead, result.RowsSkipped, result.RowsFailed, result.FirstErrors = total.RowsIn, total.RowsSkipped, total.RowsFailed, total.FirstErrors
	return cmp.Or(total.Err(p.FailedBefore), refuseEmpty(p.Stage, result.RowsRead, result.RowsWritten))
}

// warningsOf returns the first warning of each topic.
func warningsOf(receipts []kind.Receipt) (messages []string) {
	const maxWarnings = 10
	isSaid := map[string]bool{}
	for _, receipt := range receipts {
		for _, warning := range receiptOf(receipt).Warnings {
			if !isSaid[warning.Topic] && len(messages) < maxWarnings {
				isSaid[warning.Topic], messages = true, append(messages, warning.Message)
			}
		}
	}
	return messages
}

// ClaimFiles notes in a claim what the receipts' attempts have written outside the ledger.
func ClaimFiles(claim *ledger.Claim, receipts []kind.Receipt) {
	for _, receipt := range receipts {
		if r := receiptOf(receipt); len(r.Output.Files) > 0 || r.Output.Assets != nil {
			claim.Attempts = append(claim.Attempts, r.Attempt)
		}
	}
	files := Files(receipts)
	for i, file := range files {
		claim.Result.BytesWritten += file.Size + file.SidecarBytes
		if i%(len(files)/maxClaimedFiles+1) == 0 {
			claim.Files = append(claim.Files, file.Name)
		}
	}
}

func refuseEmpty(stage pipeline.Stage, read, written int64) error {
	if written > 0 || !startsAnew(stage.Write) {
		return nil
	}
	why := "the source is empty"
	if read > 0 {
		why = fmt.Sprintf("all %d rows that were read were dropped", read)
	} else if stage.Read.Filter != "" {
		why = "the source is empty or read.filter matches nothing"
	}
	return failure.BadInput.Errorf("there are no rows to write, because %s; %s would leave %s empty, so nothing was published", why, stage.Write.Mode.Kind, stage.Write.URI)
}
