package write

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/google/uuid"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/blobs"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
)

const (
	// maxPlans bounds how often Stream plans again to get past a conflict that its files survive.
	maxPlans = 8
	// paddedRows bounds the rows of one padded batch.
	paddedRows = 8192
)

// Stream does a whole write in this process.
func Stream(ctx context.Context, uri string, rows array.RecordReader, mode Mode, params Params, local Local) (*Plan, Result, error) {
	p, err := NewPlan(ctx, uri, mode, rows.Schema(), params, local)
	if err != nil {
		return nil, Result{}, err
	}
	id := uuid.NewString()
	write := p.writeRows
	if p.writesColumns {
		write = p.writeColumns
	}
	files, err := write(ctx, strings.ReplaceAll(id, "-", ""), rows)
	for plans := 1; err == nil; plans++ {
		var result Result
		if result, err = p.Commit(ctx, id, files, nil); err == nil {
			return p, result, nil
		}
		conflict, ok := errors.AsType[*table.Conflict](err)
		if ok && conflict.Retryable && p.writesRows && params.ReadVersion == 0 && plans < maxPlans {
			if again, planErr := NewPlan(ctx, uri, mode, rows.Schema(), params, local); planErr == nil && again.Fingerprint() == p.Fingerprint() {
				p, err = again, nil
			}
		}
	}
	if !errors.Is(err, table.ErrOutcomeUnknown) {
		p.Remove(ctx, files)
	}
	return nil, Result{}, err
}

// Remove deletes uncommitted files as far as it can.
func (p *Plan) Remove(ctx context.Context, files []File) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
	defer cancel()
	if t, err := p.Table(ctx); err == nil {
		_ = table.Each(ctx, files, func(ctx context.Context, file File) error {
			dir, err := t.DataDir(ctx, p.baseOf(file).message())
			if err != nil {
				return err
			}
			if file.Sidecars > 0 {
				err = blobs.DeleteSidecars(ctx, dir, file.Name)
			}
			return errors.Join(err, dir.Delete(ctx, file.Name))
		})
	}
}

func (p *Plan) writeRows(ctx context.Context, prefix string, rows array.RecordReader) ([]File, error) {
	w, err := p.NewWriter(ctx, prefix, WriterOptions{})
	if err != nil {
		return nil, err
	}
	defer w.Abort()
	for rows.Next() {
		if err := w.Write(rows.RecordBatch()); err != nil {
			return nil, err
		}
	}
	if err := rows.Err(); err != nil {
		return nil, err
	}
	return w.Close()
}

// writeColumns spreads rows over the live rows of the read version. It returns the finished files even on failure.
func (p *Plan) writeColumns(ctx context.Context, prefix string, rows array.RecordReader) (files []File, _ error) {
	t, err := p.Table(ctx)
	if err != nil {
		return nil, err
	}
	read, err := t.Load(ctx, p.ReadVersion)
	if err != nil {
		return nil, err
	}
	// File version 2.0 cannot store a null struct, so there a deleted row repeats a neighbour's value.
	source := &liveRows{reader: rows, repeat: p.version == schema.V2_0 &&
		slices.ContainsFunc(slices.Collect(p.schema.All()), func(f *schema.Field) bool { return f.Type.ID() == arrow.STRUCT })}
	replaced, _ := p.splitColumns()
	source.repeat = source.repeat || slices.ContainsFunc(replaced.Fields, func(f *schema.Field) bool { return !f.Nullable })
	for _, f := range read.Fragments {
		deleted, err := t.Deletions(ctx, read, f)
		if err != nil {
			return files, err
		}
		if deleted.GetCardinality() == f.PhysicalRows {
			continue
		}
		w, err := p.NewColumnWriter(ctx, fmt.Sprintf("%s-%d", prefix, f.Id), f.Id, WriterOptions{})
		if err != nil {
			return files, err
		}
		if err := source.copyTo(w, deleted.Contains); err != nil {
			w.Abort()
			return files, p.explainCount(err, read.LiveRows())
		}
		written, err := w.Close()
		if files = append(files, written...); err != nil {
			return files, err
		}
	}
	if source.advance() {
		return files, p.explainCount(errRowCount, read.LiveRows())
	}
	return files, rows.Err()
}

var errRowCount = errors.New("the new columns have the wrong number of rows")

func (p *Plan) explainCount(err error, live int64) error {
	if errors.Is(err, errRowCount) {
		return failure.Invalid.Errorf("%w: version %d of %s needs exactly %d", err, p.ReadVersion, p.URI, live)
	}
	return err
}

// liveRows is a stream with one row for each row that is not deleted.
type liveRows struct {
	reader      array.RecordReader
	used, total int32
	// repeat pads with a copy of a live row instead of nulls.
	repeat bool
}

// advance reports whether there is an unused row, which is then in the reader's current batch.
func (l *liveRows) advance() bool {
	for l.used == l.total {
		if !l.reader.Next() {
			return false
		}
		l.used, l.total = 0, int32(l.reader.RecordBatch().NumRows())
	}
	return true
}

// copyTo fills one fragment's writer, padding its deleted rows.
func (l *liveRows) copyTo(w *Writer, isDeleted func(uint32) bool) error {
	indices := make([]int32, 0, paddedRows)
	for offset := int64(0); offset < w.wantRows; {
		// A batch is kept until the deleted rows that follow its last row are padded, so there always is one to copy from.
		if (offset == 0 || !isDeleted(uint32(offset))) && !l.advance() {
			if err := l.reader.Err(); err != nil {
				return err
			}
			return errRowCount
		}
		for indices = indices[:0]; offset < w.wantRows && len(indices) < paddedRows; offset++ {
			index := int32(-1)
			if !isDeleted(uint32(offset)) {
				if l.used == l.total {
					break
				}
				index = l.used
				l.used++
			} else if l.repeat {
				index = min(l.used, l.total-1)
			}
			indices = append(indices, index)
		}
		batch, err := arrowx.TakeBatch(nil, l.reader.RecordBatch(), indices)
		if err != nil {
			return err
		}
		err = w.Write(batch)
		batch.Release()
		if err != nil {
			return err
		}
	}
	return nil
}
