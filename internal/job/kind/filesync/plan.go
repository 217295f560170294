package filesync

import (
	"context"
	"maps"
	"path"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/dataset"
	"github.com/lanceflow/lanceflow/internal/job/filelist"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/kind/mutation"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/internal/job/ledger"
	"github.com/lanceflow/lanceflow/lanceio"
)

type plan struct {
	mutation.Plan
	RowsUnchanged int64 `json:"rows_unchanged"`

	// comparison is set until the plan is stored.
	comparison *filelist.Comparison
	replaced   kind.Lazy[[]string]
}

func (p *plan) Describe() kind.Description {
	d := p.Plan.Describe()
	d.Result.RowsUnchanged = p.RowsUnchanged
	return d
}

func (p *plan) Phase(ctx context.Context, earlier [][]kind.Shard) ([]kind.Shard, error) {
	c := p.comparison
	table, err := p.Table(ctx)
	if err != nil {
		return nil, err
	}
	var suspects []lanceio.Fragment
	if table != nil && len(earlier) > 0 && !c.IsEmpty() {
		replaced := c.Replaced()
		suspects = slices.DeleteFunc(table.Fragments(), func(f lanceio.Fragment) bool {
			name := sourceFileIn(f)
			known, isKnown := c.Before.Ranges[name]
			first, _ := slices.BinarySearch(replaced, known[0])
			return name == "" || isKnown && (first == len(replaced) || replaced[first] > known[1])
		})
	}
	return p.Phases(earlier, p.Dataset.Fingerprint(), c.Update, mutation.Scans(suspects), mutation.Lists(&c.Update)), nil
}

// sourceFileIn returns the name of the data file that says which files a fragment's rows come from, or "".
func sourceFileIn(f lanceio.Fragment) string {
	for _, file := range f.Files {
		if slices.Contains(file.Columns, dataset.SourceFileColumn) {
			return path.Base(file.URI)
		}
	}
	return ""
}

func (p *plan) Run(ctx context.Context, unit kind.Unit, attempt kind.Attempt) (kind.Receipt, error) {
	switch shard := unit.(*mutation.Shard); shard.Task {
	case mutation.Scan:
		receipt, err := p.scan(ctx, shard, attempt)
		return receipt, mutation.BlameVersion(err)
	case mutation.List:
		return p.RunList(ctx, shard, attempt, mutation.Read, mutation.Scan)
	default:
		return p.write(ctx, shard, attempt)
	}
}

func (p *plan) write(ctx context.Context, shard *mutation.Shard, attempt kind.Attempt) (kind.Receipt, error) {
	files, err := p.Dataset.NewWriter(ctx, attempt.Name, lancetarget.WriterOptions(p.Stage.Write.IO, attempt.Index))
	if err != nil {
		return nil, err
	}
	w := rowWriter{files, map[string]int64{}}
	written, err := p.RunShard(ctx, &shard.Shard, attempt, w, flow.RunOptions{})
	receipt := &mutation.Receipt{Receipt: *written, FileRows: w.rows, Ranges: map[string]filelist.Range{}}
	uris := slices.Sorted(maps.Keys(w.rows))
	for _, file := range written.Output.Files {
		receipt.Ranges[file.Name] = filelist.Range{uris[0], uris[len(uris)-1]}
	}
	return receipt, err
}

// rowWriter counts the rows of each source file.
type rowWriter struct {
	*lanceio.Writer
	rows map[string]int64
}

func (w rowWriter) Write(batch arrow.RecordBatch) error {
	err := filelist.Runs(batch.Column(int(batch.NumCols())-1), func(uri string, start, end int) error {
		w.rows[uri] += int64(end - start)
		return nil
	})
	if err != nil {
		return err
	}
	return w.Writer.Write(batch)
}

func (w rowWriter) Finish(output *flow.Output) (err error) {
	output.Files, err = w.Close()
	return err
}

func (p *plan) scan(ctx context.Context, shard *mutation.Shard, attempt kind.Attempt) (*mutation.Receipt, error) {
	replaced, err := p.replaced.Get(func() ([]string, error) {
		units, err := attempt.Units(ctx)
		return replacedBy(units), err
	})
	if err != nil {
		return nil, err
	}
	table, err := p.Table(ctx)
	if err != nil {
		return nil, err
	}
	deleted, ranges, err := rowsOf(ctx, table, shard.Fragments, replaced)
	receipt := &mutation.Receipt{Receipt: flow.Receipt{Attempt: attempt.Name}, Deleted: deleted, Ranges: map[string]filelist.Range{}}
	for _, f := range table.Fragments() {
		if _, wasScanned := slices.BinarySearch(shard.Fragments, f.ID); wasScanned {
			receipt.Ranges[sourceFileIn(f)] = ranges[f.ID]
		}
	}
	return receipt, err
}

func replacedBy(units []kind.Unit) []string {
	for _, shard := range mutation.ShardsOf(units, mutation.List) {
		return shard.Update.Replaced()
	}
	return nil
}

// rowsOf finds the rows of some fragments that name one of the files, which are in order. It returns each fragment's range too.
func rowsOf(ctx context.Context, table *lanceio.Dataset, fragments []uint64, files []string) (rows lanceio.RowSet, ranges map[uint64]filelist.Range, err error) {
	ranges = map[uint64]filelist.Range{}
	err = filelist.EachRun(ctx, table, fragments, func(uri string, addresses []uint64) error {
		fragment := addresses[0] >> 32
		if known, ok := ranges[fragment]; ok {
			ranges[fragment] = filelist.Range{min(known[0], uri), max(known[1], uri)}
		} else {
			ranges[fragment] = filelist.Range{uri, uri}
		}
		if _, isReplaced := slices.BinarySearch(files, uri); isReplaced {
			for _, address := range addresses {
				rows.Add(address)
			}
		}
		return nil
	})
	return rows, ranges, err
}

// Commit finds the rows to replace again wherever others have moved or added some.
func (p *plan) Commit(ctx context.Context, stage *ledger.Stage, units []kind.Unit, receipts []kind.Receipt, properties map[string]string) (kind.Landed, error) {
	return p.Publish(ctx, stage, units, receipts, properties, func(ctx context.Context, read, latest *lanceio.Dataset, deleted lanceio.RowSet) (lanceio.RowSet, error) {
		replaced, column := replacedBy(units), []string{dataset.SourceFileColumn}
		if len(replaced) == 0 {
			return deleted, nil
		} else if read.Schema().HasField(column[0]) && !latest.Schema().HasField(column[0]) {
			return deleted, mutation.Conflict(latest, "the table has lost its column "+column[0])
		}
		lost, err := latest.Lost(ctx, read, deleted, column)
		if err != nil {
			return deleted, err
		}
		found, _, err := rowsOf(ctx, latest, latest.FragmentsSince(read, column), replaced)
		found.AddAll(deleted.Without(lost))
		return found, err
	})
}
