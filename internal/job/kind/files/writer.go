package files

import (
	"context"
	"io"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/parquetfile"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

// writer writes one standalone file in the scratch folder, where it stays until the commit names it.
type writer struct {
	plan    *plan
	create  func() (storage.Writer, error)
	object  storage.Writer
	encoder encoder
	file    lanceio.WrittenFile
}

// encoder turns batches into the bytes of one format.
type encoder interface {
	Write(arrow.RecordBatch) error
	Close() error
	Abort()
}

func (p *plan) newEncoder(out io.Writer) (encoder, error) {
	write := p.Stage.Write
	if write.Format == pipeline.FormatParquet {
		return parquetfile.NewWriter(out, p.stored, parquetfile.Options{GroupRows: write.Params.MaxRowsPerGroup, GroupBytes: int64(write.IO.TargetBatchBytes)})
	}
	return lanceio.NewFileWriter(out, p.stored, p.Sink.Files.FileVersion, lanceio.WithMaxBufferedBytes(int64(write.IO.TargetBatchBytes)))
}

func (p *plan) Run(ctx context.Context, unit kind.Unit, attempt kind.Attempt) (kind.Receipt, error) {
	scratch, name := attempt.Stage.ScratchURI(), attempt.Name+".lance"
	if p.Stage.Write.Format == pipeline.FormatParquet {
		name = attempt.Name + ".staged" // DuckDB looks for *.parquet in every folder, hidden or not
	}
	store, err := storage.Open(ctx, scratch)
	if err != nil {
		return nil, err
	}
	// The file cannot roll over, so its parts must suffice for a shard that grows a lot.
	upload := p.Upload().SizedFor(scratch, 16*unit.Bytes())
	w := &writer{plan: p, file: lanceio.WrittenFile{Name: name}, create: func() (storage.Writer, error) { return store.Create(ctx, name, upload) }}
	return p.RunShard(ctx, unit.(*flow.Shard), attempt, w, flow.RunOptions{})
}

// countedObject counts the bytes on their way to the object.
type countedObject struct{ *writer }

func (o countedObject) Write(data []byte) (int, error) {
	o.file.Size += int64(len(data))
	return o.object.Write(data)
}

func (w *writer) Write(batch arrow.RecordBatch) (err error) {
	if w.object == nil {
		if w.object, err = w.create(); err != nil {
			return err
		}
		encoder, err := w.plan.newEncoder(countedObject{w})
		if err != nil {
			return err
		}
		w.encoder = encoder
	}
	w.file.Rows += batch.NumRows()
	return w.encoder.Write(batch)
}

func (w *writer) Finish(output *flow.Output) error {
	if w.object == nil {
		return nil
	}
	if err := w.encoder.Close(); err != nil {
		return err
	}
	output.Files = []lanceio.WrittenFile{w.file}
	return w.object.Commit()
}

func (w *writer) Abort() {
	if w.encoder != nil {
		w.encoder.Abort()
	}
	if w.object != nil {
		w.object.Abort()
	}
}
