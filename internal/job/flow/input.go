package flow

import (
	"cmp"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// input is a shard's reader, which reports each batch and can skip the rows that a checkpoint covers.
type input struct {
	*dataset.Reader
	// saw gets each batch that is read, and fed, if set, what is given out of it: the rows that are not withheld.
	saw, fed func(arrow.RecordBatch)
	withheld func(address uint64) bool
	// rest is what is left of a batch. After skip, it is due from the next call of Next until the one after.
	rest    arrow.RecordBatch
	restDue bool
	err     error
}

func (in *input) Next() bool {
	if !in.restDue && !in.advance() {
		return false
	}
	if in.restDue = false; in.fed != nil {
		in.fed(in.RecordBatch())
	}
	return true
}

func (in *input) advance() bool {
	for in.releaseRest(); in.Reader.Next(); {
		batch := in.Reader.RecordBatch()
		if in.saw(batch); in.withheld == nil {
			return true
		}
		var rows []int32
		for row, address := range batch.Column(int(batch.NumCols()) - 1).(*array.Uint64).Uint64Values() {
			if !in.withheld(address) {
				rows = append(rows, int32(row))
			}
		}
		if len(rows) == int(batch.NumRows()) {
			return true
		} else if len(rows) > 0 {
			in.rest, in.err = arrowx.TakeBatch(arrowx.Pool, batch, rows)
			return in.err == nil
		}
	}
	return false
}

func (in *input) Err() error { return cmp.Or(in.err, in.Reader.Err()) }

func (in *input) RecordBatch() arrow.RecordBatch {
	if in.rest != nil {
		return in.rest
	}
	return in.Reader.RecordBatch()
}

func (in *input) Record() arrow.RecordBatch { return in.RecordBatch() }

func (in *input) fileOf(row int) string {
	skipped := in.Reader.RecordBatch().NumRows() - in.RecordBatch().NumRows()
	return in.FileOf(int(skipped) + row)
}

func (in *input) releaseRest() {
	if in.rest != nil {
		in.rest.Release()
		in.rest = nil
	}
}

func (in *input) skip(rows int64) error {
	for rows > 0 && in.Next() {
		batch := in.RecordBatch()
		if batch.NumRows() > rows {
			rest := batch.NewSlice(rows, batch.NumRows())
			in.releaseRest()
			in.rest, in.restDue = rest, true
			return nil
		}
		rows -= batch.NumRows()
	}
	if in.Err() == nil && rows > 0 {
		return failure.InputChanged.Errorf("the shard has fewer rows than its checkpoint")
	}
	return in.Err()
}
