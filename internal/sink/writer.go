package sink

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/assetio"
	"github.com/lanceflow/lanceflow/internal/failure"
	"github.com/lanceflow/lanceflow/internal/storage"
	"github.com/lanceflow/lanceflow/lanceio"
)

// File is a data file that is stored but not committed.
type File = lanceio.WrittenFile

// Attempt is one try at a shard.
type Attempt struct {
	// Name begins the name of everything that the attempt writes.
	Name string
	// Scratch is the folder for files that no commit names.
	Scratch string
	// Index is the shard's place in the plan.
	Index int
	// InputBytes is the size of what the shard reads, and ComputedBytes that of the parts that an assembly joins.
	InputBytes, ComputedBytes int64
}

// Coverage is the fragment that an attempt reads under add-columns.
type Coverage struct {
	Fragment uint64
	// Partial is set when it reads a range of it, and an assembly then writes the file.
	Partial bool
}

// Output is what an attempt left in storage. It is stored in receipts.
type Output struct {
	// Rows counts the rows that were given to the writer and kept. Filled rows are not among them.
	Rows   int64            `json:"rows"`
	Files  []File           `json:"files,omitempty"`
	Part   *Part            `json:"part,omitempty"`
	Assets *assetio.Summary `json:"assets,omitempty"`
}

// rowWriter stores rows in the way of one kind of sink.
type rowWriter interface {
	write(arrow.RecordBatch) error
	// finish makes the rows durable and notes where they are.
	finish(*Output) error
	abort()
}

// Writer writes one attempt's rows. Under add-columns, each batch ends with its rows' addresses.
type Writer struct {
	rows   rowWriter
	assets *assetio.Writer
	// hollow are the asset columns whose null references must be stored as structs of nulls.
	hollow []string
	read   *readRows
	output Output
}

// NewWriter starts an attempt.
func (s *Sink) NewWriter(ctx context.Context, attempt Attempt, coverage Coverage) (w *Writer, err error) {
	w = &Writer{}
	incoming := s.rows
	switch {
	case s.layout.Files != nil:
		w.rows, err = s.newFileWriter(ctx, attempt)
	case s.columns == nil:
		w.rows, err = s.newFragmentWriter(ctx, attempt)
	default:
		incoming = withAddresses(s.rows)
		if len(s.layout.Existing) > 0 {
			w.read = &readRows{}
		}
		if coverage.Partial {
			w.rows, err = s.newPartWriter(ctx, attempt, w.read)
		} else {
			w.rows, err = s.newColumnWriter(ctx, attempt, coverage.Fragment, w.read)
		}
	}
	if err == nil && s.write.Assets != nil {
		if lacksNullStructs(s.fileVersion()) {
			w.hollow = s.write.Assets.Columns
		}
		if w.assets, err = assetio.NewWriter(ctx, storage.Join(s.assetsDir(), attempt.Name), incoming, assetOptions(s.write)); err != nil {
			w.rows.abort()
		}
	}
	return w, err
}

// Saw must get each batch of the source before any output of it is written.
func (w *Writer) Saw(source arrow.RecordBatch) {
	if w.read != nil {
		w.read.AddMany(addresses(source))
	}
}

// Write adds a batch, which the caller may release afterwards.
func (w *Writer) Write(batch arrow.RecordBatch) (err error) {
	if w.assets != nil {
		if batch, err = w.assets.Rewrite(batch); err != nil {
			return err
		}
		defer batch.Release()
		batch = hollowed(batch, w.hollow)
		defer batch.Release()
	}
	if batch.NumRows() == 0 {
		return nil
	}
	w.output.Rows += batch.NumRows()
	return w.rows.write(batch)
}

// Close makes everything durable.
func (w *Writer) Close() (Output, error) {
	if w.assets != nil {
		summary, err := w.assets.Close()
		if err != nil {
			return Output{}, err
		}
		w.output.Assets = &summary
	}
	if err := w.rows.finish(&w.output); err != nil {
		return Output{}, err
	}
	w.rows, w.assets = nil, nil
	return w.output, nil
}

// Abort removes what was written, unless Close has succeeded.
func (w *Writer) Abort() {
	if w.rows != nil {
		w.rows.abort()
	}
	if w.assets != nil {
		w.assets.Abort()
	}
}

type object struct {
	uri  string
	size int64
}

func (s *Sink) objects(attempt Attempt, output Output) []object {
	var objects []object
	for _, file := range output.Files {
		uri := storage.Join(attempt.Scratch, file.Name)
		if s.layout.Dataset != nil {
			uri = s.layout.Dataset.FileURI(file)
		}
		objects = append(objects, object{uri, file.Size})
	}
	for _, file := range output.Part.files() {
		objects = append(objects, object{storage.Join(attempt.Scratch, file.Name), file.Size})
	}
	return objects
}

func (o object) open(ctx context.Context) (storage.Store, string, error) {
	dir, name := storage.Split(o.uri)
	store, err := storage.Open(ctx, dir)
	return store, name, err
}

// Verify checks that an attempt's output is still whole. If it is not, missing says what is gone.
func (s *Sink) Verify(ctx context.Context, attempt Attempt, output Output) (missing string, err error) {
	for _, object := range s.objects(attempt, output) {
		store, name, err := object.open(ctx)
		if err != nil {
			return "", err
		}
		switch info, err := store.Stat(ctx, name); {
		case errors.Is(err, fs.ErrNotExist):
			return fmt.Sprintf("its file %s is gone", object.uri), nil
		case err != nil:
			return "", err
		case info.Size != object.size:
			return fmt.Sprintf("its file %s has %d bytes instead of %d", object.uri, info.Size, object.size), nil
		}
	}
	if output.Assets != nil {
		err = assetio.Verify(ctx, storage.Join(s.assetsDir(), attempt.Name), *output.Assets)
		if kind, _ := failure.KindOf(err); kind == failure.MissingCoverage {
			return err.Error(), nil
		}
	}
	return "", err
}

// Discard removes the output of an attempt that lost.
func (s *Sink) Discard(ctx context.Context, attempt Attempt, output Output) error {
	for _, object := range s.objects(attempt, output) {
		store, name, err := object.open(ctx)
		if err == nil {
			err = store.Delete(ctx, name)
		}
		if err != nil {
			return err
		}
	}
	if output.Assets == nil {
		return nil
	}
	store, err := storage.Open(ctx, s.assetsDir())
	if err != nil {
		return err
	}
	return storage.DeleteAll(ctx, store, attempt.Name)
}
