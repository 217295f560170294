package dataset

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/expr"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// ScanOptions says which rows and columns to read. The zero value reads everything.
type ScanOptions struct {
	// Columns are the top-level columns to return, in order. Nil is all of them, and empty gives only row counts.
	Columns []string
	// Filter keeps the rows where it is true. It may use columns that are not returned.
	Filter expr.Expr
	// SourceFile says when the rows of files get the column [SourceFileColumn].
	SourceFile SourceFile
	// BatchSize is the most rows in a batch. Zero chooses by the rows' size.
	BatchSize int
	// MaxRows stops after so many rows have passed the filter. Zero is no limit.
	MaxRows int64
	// UnifySchemas makes a reader take its schema from all files that survive partition pruning, as a plan does.
	// Otherwise it is the first one's, and a later file with more columns or wider values is an error.
	UnifySchemas bool
	// CheckGuesses has text read through once before its first row is returned or its plan is made. Where a value or a
	// key belies the samples, the columns are widened. Otherwise that fails a reader: see [IsWrongGuess].
	CheckGuesses bool
	Allocator    memory.Allocator
}

// Stats counts what a filter saved. Files past the last row of MaxRows are neither scanned nor pruned.
type Stats struct {
	// FragmentsScanned counts the files that were opened, or the fragments of a Lance dataset.
	FragmentsScanned int64 `json:"fragments_scanned"`
	// FragmentsPruned counts the files that their partition values ruled out or, with [Files], their path, size or time.
	FragmentsPruned int64 `json:"fragments_pruned"`
	// RowGroupsSelected and RowGroupsSkipped add up to the row groups of the scanned Parquet files.
	RowGroupsSelected int64 `json:"row_groups_selected"`
	RowGroupsSkipped  int64 `json:"row_groups_skipped"`
}

func (s *Stats) add(other Stats) {
	s.FragmentsScanned += other.FragmentsScanned
	s.FragmentsPruned += other.FragmentsPruned
	s.RowGroupsSelected += other.RowGroupsSelected
	s.RowGroupsSkipped += other.RowGroupsSkipped
}

// Scanner is a way to read a dataset. It holds no resources, and is safe for concurrent use.
type Scanner struct {
	dataset *Dataset
	options ScanOptions
	lessons lessons

	mu       sync.Mutex
	resolved *resolved
}

// resolved is what a reader needs before its first batch.
type resolved struct {
	query     *query
	survivors []member
	surveys   []*survey // of all the survivors, or none
}

// Scanner does no I/O. It checks the columns and the filter at once if the schema is declared or is a
// Lance dataset's, and else when [Scanner.Schema], a reader or a plan has read it.
func (d *Dataset) Scanner(options ScanOptions) (*Scanner, error) {
	if options.BatchSize < 0 || options.MaxRows < 0 {
		return nil, failure.Invalid.Errorf("the batch size and the row limit cannot be negative")
	}
	if d.IsEmpty() {
		return nil, failure.BadInput.Errorf("there are no files to read")
	}
	options.Columns = slices.Clone(options.Columns)
	if d.origin.table == nil && options.SourceFile != SourceFileIfNamed && options.Columns != nil && !slices.Contains(options.Columns, SourceFileColumn) {
		options.Columns = append(options.Columns, SourceFileColumn)
	}
	for i, name := range options.Columns {
		if slices.Contains(options.Columns[:i], name) {
			return nil, failure.Invalid.Errorf("column %q is listed twice", name)
		}
	}
	s := &Scanner{dataset: d, options: options}
	if schema := d.knownSchema(); schema != nil {
		if _, err := s.query(schema); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *Scanner) selection() selection {
	return selection{Columns: s.options.Columns, Filter: s.options.Filter, BatchSize: s.options.BatchSize}
}

// Schema returns the schema of a reader's batches. Unless it is declared, it is read from the first file that
// survives partition pruning, or from the first file of all if none does.
func (s *Scanner) Schema(ctx context.Context) (*arrow.Schema, error) {
	r, err := s.resolve(ctx)
	if err != nil {
		return nil, err
	}
	return r.query.output, nil
}

func (s *Scanner) resolve(ctx context.Context) (*resolved, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.resolved != nil {
		return s.resolved, nil
	}
	if !s.checksGuesses() {
		r, err := s.look(ctx, s.dataset.knownSchema() == nil && s.options.UnifySchemas, false, nil)
		if err != nil {
			return nil, err
		}
		s.resolved = &resolved{query: r.query, survivors: r.survivors}
		return s.resolved, nil
	}
	plan, err := s.checkedPlan(ctx, ShardOptions{})
	if err != nil {
		return nil, err
	}
	s.resolved = &resolved{query: plan.Source.query, survivors: plan.survivors}
	return s.resolved, nil
}

func (s *Scanner) checksGuesses() bool {
	return s.options.CheckGuesses && s.dataset.origin.format.isText()
}

// look prunes the files, surveys all or as few as will do, and checks the selection against their columns.
func (s *Scanner) look(ctx context.Context, all, estimateRows bool, progress func(done, total int)) (r *resolved, err error) {
	d := s.dataset
	r = &resolved{}
	// The filter may make sense only once the files have shown the type of a partition key.
	var pruneErr error
	if r.survivors, pruneErr = s.prune(); pruneErr != nil && (len(d.openKeys) == 0 || d.knownSchema() != nil) {
		return nil, pruneErr
	}
	if all {
		if r.surveys, err = s.surveyAll(ctx, r.survivors, estimateRows, progress); err != nil {
			return nil, err
		}
	}
	if schema := d.knownSchema(); schema != nil {
		r.query, err = s.query(schema)
		return r, err
	}
	samples := r.surveys
	if len(samples) == 0 {
		if samples, err = s.surveyFirst(ctx, r.survivors); err != nil {
			return nil, cmp.Or(pruneErr, err)
		}
	}
	if retyped := d.withStoredKeys(samples); retyped != nil {
		again := &Scanner{dataset: retyped, options: s.options, lessons: s.lessons}
		survivors, err := again.prune()
		if err != nil {
			return nil, err
		} else if !slices.EqualFunc(survivors, r.survivors, func(a, b member) bool { return a.URI == b.URI }) {
			return again.look(ctx, all, estimateRows, progress)
		}
		s, pruneErr = again, nil
	}
	if pruneErr != nil {
		return nil, pruneErr
	}
	r.query, err = s.unify(samples)
	return r, err
}

// surveyFirst surveys the first of the survivors, or of all files if there are none. A text file without rows shows no types.
func (s *Scanner) surveyFirst(ctx context.Context, survivors []member) (surveys []*survey, _ error) {
	if len(survivors) == 0 {
		survivors = s.dataset.members
	}
	for i, m := range survivors {
		next, err := s.survey(ctx, m, i, false)
		if err != nil {
			return nil, err
		}
		if surveys = append(surveys, next); !s.dataset.origin.format.isText() || next.EstimatedRows > 0 {
			break
		}
	}
	return surveys, nil
}

// Stamp is the state of one of a scan's inputs.
type Stamp struct {
	// Name is a file's URI, or the ID of a fragment of a Lance dataset.
	Name string
	// State differs whenever the rows that the scan takes from the input may.
	State string
}

// Stamps lists the inputs that survive partition pruning. It opens none of them.
func (s *Scanner) Stamps() ([]Stamp, error) {
	survivors, err := s.prune()
	if err != nil && len(s.dataset.openKeys) > 0 { // the filter may be for the type that the files give a key
		survivors, err = s.dataset.members, nil
	}
	columns := s.options.Columns
	if columns != nil {
		columns = append(slices.Clip(columns), s.selection().filterColumns()...)
	}
	stamps := make([]Stamp, len(survivors))
	for i, m := range survivors {
		stamps[i] = Stamp{m.URI, m.state()}
		if table := s.dataset.origin.table; table != nil {
			stamps[i] = Stamp{strconv.FormatUint(m.ID, 10), table.Fingerprint(m.ID, columns) + m.Deletions}
		}
	}
	return stamps, err
}

// Reader streams the rows in order. It does no I/O until it is asked for a batch or its schema,
// and then has one file open at a time, except with [Files]. It stops when ctx ends.
func (s *Scanner) Reader(ctx context.Context) *Reader {
	return newReader(ctx, func(ctx context.Context) (*scan, error) {
		r, err := s.resolve(ctx)
		if err != nil {
			return nil, err
		}
		pieces := make([]piece, len(r.survivors))
		for i, m := range r.survivors {
			pieces[i] = piece{input: m.input, Rows: m.rows, Bytes: m.Size}
		}
		return &scan{
			origin: s.dataset.origin, query: r.query, pieces: pieces, limit: s.options.MaxRows, warnings: r.query.warnings,
			pruned: int64(len(s.dataset.members) - len(pieces)), options: ReadOptions{Allocator: s.options.Allocator},
		}, nil
	})
}
