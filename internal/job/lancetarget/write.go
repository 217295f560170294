// Package lancetarget is what the kinds of stage that write a Lance dataset share: its parameters, commits and history.
package lancetarget

import (
	"cmp"
	"time"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Params converts a write block's parameters.
func Params(p pipeline.Params) lanceio.WriteParams {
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

// WriterOptions tunes the files of the shard with this index.
func WriterOptions(io pipeline.IO, index int) lanceio.WriterOptions {
	return lanceio.WriterOptions{
		UploadPartBytes: int64(io.MultipartPartBytes), UploadConcurrency: io.UploadConcurrency, MaxBufferedBytes: int64(io.TargetBatchBytes),
		Sequence: index, Allocator: arrowx.Pool,
	}
}
