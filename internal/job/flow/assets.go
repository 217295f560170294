package flow

import (
	"context"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/assetio"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

// Upload tunes the upload of an object that a shard writes.
func (p *Plan) Upload() storage.WriteOptions { return upload(p.Stage.Write.IO) }

func upload(io pipeline.IO) storage.WriteOptions {
	return storage.WriteOptions{PartBytes: int64(io.MultipartPartBytes), Concurrency: io.UploadConcurrency}
}

func (p *Plan) assetsDir() string {
	return location.Join(p.Stage.Write.URI, strings.Split(strings.TrimSuffix(p.Stage.Write.Assets.Subdir, "/"), "/")...)
}

func assetOptions(write pipeline.Write) assetio.Options {
	assets := write.Assets
	return assetio.Options{
		Columns: assets.Columns, Layout: assets.Layout, Missing: assets.Missing, TargetBytes: int64(assets.TargetBytes), MaxInFlight: assets.MaxInFlight,
		Upload: upload(write.IO),
	}
}

// afterAssets returns the schema of rows whose assets have been moved out.
func afterAssets(write pipeline.Write, rows *arrow.Schema) (*arrow.Schema, error) {
	if write.Assets == nil || rows == nil {
		return rows, nil
	}
	return assetio.OutputSchema(rows, assetOptions(write))
}

// assetWriter moves the assets out of rows on their way to another writer.
type assetWriter struct {
	Writer
	assets *assetio.Writer
	// noNulls are the asset columns whose null references must be stored as structs of nulls.
	noNulls []string
}

func (p *Plan) withAssets(ctx context.Context, rows Writer, attempt string, addresses bool) (Writer, error) {
	write := p.Stage.Write
	if write.Assets == nil {
		return rows, nil
	}
	incoming, err := arrowx.UnmarshalSchema(p.target.Rows)
	if err != nil {
		return rows, err
	}
	if addresses {
		incoming = arrow.NewSchema(append(incoming.Fields(), arrow.Field{Name: transform.RowIDColumn, Type: arrow.PrimitiveTypes.Uint64}), nil)
	}
	w := &assetWriter{Writer: rows}
	if LacksNullStructs(p.target.FileVersion) {
		w.noNulls = write.Assets.Columns
	}
	if w.assets, err = assetio.NewWriter(ctx, location.Join(p.assetsDir(), attempt), incoming, assetOptions(write)); err != nil {
		return rows, err
	}
	return w, nil
}

func (w *assetWriter) Write(batch arrow.RecordBatch) error {
	batch, err := w.assets.Rewrite(batch)
	if err != nil {
		return err
	}
	defer batch.Release()
	storable := withoutNullStructsIn(batch, w.noNulls)
	defer storable.Release()
	return w.Writer.Write(storable)
}

func (w *assetWriter) Finish(output *Output) error {
	summary, err := w.assets.Close()
	if err != nil {
		return err
	}
	output.Assets = &summary
	return w.Writer.Finish(output)
}

func (w *assetWriter) Abort() {
	w.Writer.Abort()
	w.assets.Abort()
}
