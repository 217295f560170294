package sink

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/arrowx"
	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/internal/fileset"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

func planDataset(ctx context.Context, write pipeline.Write, incoming *arrow.Schema, basis Basis, layout *Layout) (err error) {
	params := writeParams(write.Params)
	params.ReadVersion, params.RequireUnchanged = basis.Version, basis.FromTarget
	var base *lanceio.Dataset
	if write.Mode.Kind == pipeline.ModeAddColumns {
		if base, err = lanceio.Open(ctx, write.URI, lanceio.AtVersion(basis.Version)); err != nil {
			return err
		}
		if layout.Existing, err = existingColumns(write, base.Schema()); err != nil {
			return err
		}
		params.ReplaceColumns = keepsValues(write)
		params.InputColumns = slices.Concat(basis.Inputs, layout.Existing)
		if params.InputColumns == nil {
			params.InputColumns = []string{} // nil would mean all
		}
	}
	layout.Dataset, err = lanceio.PlanWrite(ctx, write.URI, lanceio.Mode(write.Mode.Kind), incoming, params)
	if err == nil && base != nil {
		return checkKeepable(base.Schema(), layout.Dataset.Schema())
	}
	if err != nil || layout.Dataset.ReadVersion() != 0 {
		return err
	}
	set, err := fileset.Open(ctx, write.URI)
	if err != nil {
		return err
	}
	latest, err := set.Latest(ctx)
	if err == nil && latest.Version != 0 {
		return failure.Conflict.Errorf("%s holds a set of Lance files, not a dataset; write there with format: lance_files", write.URI)
	}
	return err
}

func writeParams(p pipeline.Params) lanceio.WriteParams {
	params := lanceio.WriteParams{
		MaxRowsPerFile: p.MaxRowsPerFile, MaxRowsPerGroup: p.MaxRowsPerGroup, MaxBytesPerFile: int64(p.MaxBytesPerFile),
		DataStorageVersion: p.DataStorageVersion, EnableStableRowIDs: p.EnableStableRowIDs, EnableV2ManifestPaths: p.EnableV2ManifestPaths,
		SkipAutoCleanup: p.SkipAutoCleanup, TargetBases: p.TargetBases, TargetBaseNamesOrPaths: p.TargetBaseNamesOrPaths,
	}
	if cleanup := p.AutoCleanup; cleanup != nil {
		params.AutoCleanup = &lanceio.AutoCleanup{Interval: uint64(cmp.Or(cleanup.Interval, 20)), OlderThan: 14 * 24 * time.Hour}
		if cleanup.OlderThan != nil {
			params.AutoCleanup.OlderThan = time.Duration(*cleanup.OlderThan)
		}
	}
	for _, base := range p.InitialBases {
		params.InitialBases = append(params.InitialBases, lanceio.Base(base))
	}
	return params
}

func (s *Sink) writerOptions(attempt Attempt) lanceio.WriterOptions {
	io := s.write.IO
	return lanceio.WriterOptions{
		UploadPartBytes: int64(io.MultipartPartBytes), UploadConcurrency: io.UploadConcurrency, MaxBufferedBytes: int64(io.TargetBatchBytes),
		Sequence: attempt.Index, Allocator: arrowx.Pool,
	}
}

// fragmentWriter writes new rows, as one fragment or several.
type fragmentWriter struct{ *lanceio.Writer }

func (s *Sink) newFragmentWriter(ctx context.Context, attempt Attempt) (rowWriter, error) {
	w, err := s.layout.Dataset.NewWriter(ctx, attempt.Name, s.writerOptions(attempt))
	return fragmentWriter{w}, err
}

func (w fragmentWriter) write(batch arrow.RecordBatch) error { return w.Write(batch) }
func (w fragmentWriter) abort()                              { w.Abort() }

func (w fragmentWriter) finish(output *Output) (err error) {
	output.Files, err = w.Close()
	return err
}
