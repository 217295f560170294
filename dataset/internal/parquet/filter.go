package parquet

import (
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// Filter drops rows before the columns that it does not need are built.
type Filter struct {
	// Columns are decoded first. They need not be among the request's.
	Columns []string
	// Eval gets a batch of Columns and says which rows to keep; null drops. The reader releases the result.
	Eval func(arrow.RecordBatch) (*array.Boolean, error)
}

// sieve completes the rows that pass a filter.
type sieve struct {
	eval   func(arrow.RecordBatch) (*array.Boolean, error)
	early  []*node
	late   *projection // the output's other columns
	output []*node
	mem    memory.Allocator

	batch  arrow.RecordBatch // of the filter's columns
	at     int               // the row of batch from which passed counts
	passed selection         // not yet returned
	behind int               // rows that late must skip to get to at
}

func newSieve(filter *Filter, early []*node, late *projection, output []*node, mem memory.Allocator) *sieve {
	return &sieve{eval: filter.Eval, early: early, late: late, output: output, mem: mem}
}

func (s *sieve) openGroup(rows int64) {
	s.drop()
	s.behind = 0
	s.late.open(rows)
}

func (s *sieve) pending() bool { return len(s.passed) > 0 }

// drop lets go of the batch. Its remaining rows are skipped only if a later one passes.
func (s *sieve) drop() {
	if s.batch != nil {
		s.behind += int(s.batch.NumRows()) - s.at
		s.batch.Release()
	}
	s.batch, s.at, s.passed = nil, 0, nil
}

// judge takes over the next batch of the filter's columns.
func (s *sieve) judge(batch arrow.RecordBatch) error {
	s.drop()
	s.batch = batch
	mask, err := s.eval(batch)
	if err != nil {
		return outsideError{err}
	}
	defer mask.Release()
	if int64(mask.Len()) != batch.NumRows() {
		return outsideError{fmt.Errorf("the filter judged %d of %d rows", mask.Len(), batch.NumRows())}
	}
	s.passed = selectionOf(mask)
	return nil
}

// advance moves past rows of the batch, and returns those among them that passed.
func (s *sieve) advance(rows int) (passed selection) {
	passed, s.passed = s.passed.cut(rows)
	s.at += rows
	return passed
}

// next returns as many of the pending rows as the budget allows.
func (s *sieve) next(schema *arrow.Schema) (arrow.RecordBatch, error) {
	for _, c := range s.late.columns {
		c.pages.source.prefetch()
	}
	failed := s.passed[0].start
	if err := s.late.skip(s.behind + failed); err != nil {
		return nil, err
	}
	s.behind = 0
	s.advance(failed)
	rows, err := s.late.stage(s.passed[len(s.passed)-1].end)
	if err != nil {
		return nil, err
	}
	start := s.at
	keep := s.advance(rows)
	var indices []int32
	if keep.count(rows) == rows {
		keep = nil
	}
	for _, r := range keep {
		for i := r.start; i < r.end; i++ {
			indices = append(indices, int32(start+i))
		}
	}
	rest, err := s.late.take(rows, keep)
	if err != nil {
		return nil, err
	}
	defer rest.Release()
	return arrowx.BuildBatch(schema, rest.NumRows(), func(i int) (arrow.Array, error) {
		early := slices.Index(s.early, s.output[i])
		switch {
		case early < 0:
			values := rest.Column(slices.Index(s.late.fields, s.output[i]))
			values.Retain()
			return values, nil
		case keep == nil:
			return array.NewSlice(s.batch.Column(early), int64(start), int64(start+rows)), nil
		}
		return arrowx.Take(s.mem, s.batch.Column(early), indices)
	})
}
