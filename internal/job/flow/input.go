package flow

import (
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// input is a shard's reader, which reports each batch and can skip the rows that a checkpoint covers.
type input struct {
	*dataset.Reader
	saw func(arrow.RecordBatch)
	// rest is what skip left of a batch. It is due from the next call of Next until the one after.
	rest    arrow.RecordBatch
	restDue bool
}

func (in *input) Next() bool {
	if in.restDue {
		in.restDue = false
		return true
	}
	in.releaseRest()
	if !in.Reader.Next() {
		return false
	}
	in.saw(in.Reader.RecordBatch())
	return true
}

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
			in.rest, in.restDue = batch.NewSlice(rows, batch.NumRows()), true
		}
		rows -= batch.NumRows()
	}
	if in.Err() == nil && rows > 0 {
		return failure.InputChanged.Errorf("the shard has fewer rows than its checkpoint")
	}
	return in.Err()
}
