package columns

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/rowset"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/columnfile"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/shuffle"
	"github.com/lanceflow/lanceflow/internal/job/steps/spec"
)

// windowBytes and windowRows bound the carried results that are held at once.
const windowBytes, windowRows = 16 << 20, 1 << 13

// merger is a [flow.Writer] that puts the results which a unit carries among those that it computes.
type merger struct {
	flow.Writer
	// carried has all the rows that need no computing, and rows those of them with values that are yet to be written.
	carried rowset.Set
	rows    []carriedRow
	files   map[int]*valuesFile
	fetcher fetcher
	// values is what the steps give, and addressed ends with the addresses.
	values, addressed *arrow.Schema
	// window has the place, in pieces, of each of the first rows.
	window []arrowx.Place
	pieces []arrow.RecordBatch
}

type carriedRow struct {
	address uint64
	from    place
}

// newMerger returns nil if the unit carries nothing.
func (p *plan) newMerger(ctx context.Context, s *shard, attempt kind.Attempt) (*merger, error) {
	if s.Taker == 0 {
		return nil, nil
	}
	all, err := p.loadTasks(ctx, attempt)
	if err != nil {
		return nil, err
	}
	pairs, err := p.pairs.Get(func() ([]shuffle.File, error) { return recordsOf(ctx, attempt.Stage, all.matches) })
	if err != nil {
		return nil, err
	}
	scratch, err := storage.Open(ctx, attempt.Stage.ScratchURI())
	if err != nil {
		return nil, err
	}
	m := &merger{files: map[int]*valuesFile{}, fetcher: fetcher{ctx: ctx}, values: p.Program().Schema()}
	m.addressed = arrow.NewSchema(append(m.values.Fields(), arrow.Field{Name: spec.RowIDColumn, Type: arrow.PrimitiveTypes.Uint64}), new(m.values.Metadata()))
	err = shuffle.Read(ctx, scratch, pairs, s.Taker-1, s.Taker, func(pair shuffle.Record) (err error) {
		row := carriedRow{pair.Key.Low, place(pair.Value)}
		if !row.from.isOmitted() {
			file, isKnown := m.files[row.from.file()]
			if !isKnown {
				file, err = p.findValues(ctx, scratch, all.files[row.from.file()])
				m.files[row.from.file()] = file
			}
			if file == nil { // someone's clean-up has taken it since the match
				return err
			}
			m.rows = append(m.rows, row)
		}
		m.carried.Add(row.address)
		return nil
	})
	if err != nil || m.carried.IsZero() {
		return nil, err
	}
	slices.SortFunc(m.rows, func(a, b carriedRow) int { return cmp.Compare(a.address, b.address) })
	return m, nil
}

func (m *merger) around(w flow.Writer) flow.Writer {
	m.Writer = w
	return m
}

func (m *merger) Write(batch arrow.RecordBatch) error {
	addresses := columnfile.Addresses(batch)
	var end int
	for start := 0; start < len(addresses); start = end {
		if err := m.writeBelow(addresses[start]); err != nil {
			return err
		}
		if end = len(addresses); len(m.rows) > 0 {
			end, _ = slices.BinarySearch(addresses, m.rows[0].address)
			end = max(end, start+1) // the writer refuses a row that is out of order
		}
		run := batch.NewSlice(int64(start), int64(end))
		err := m.Writer.Write(run)
		if run.Release(); err != nil {
			return err
		}
	}
	return nil
}

func (m *merger) Finish(output *flow.Output) error {
	defer m.release()
	if err := m.writeBelow(math.MaxUint64); err != nil {
		return err
	}
	return m.Writer.Finish(output)
}

func (m *merger) Abort() {
	m.release()
	m.Writer.Abort()
}

// writeBelow writes the carried rows before an address. No batch spans two pieces, whose dictionaries may not fit in one.
func (m *merger) writeBelow(limit uint64) error {
	for len(m.rows) > 0 && m.rows[0].address < limit {
		if len(m.window) == 0 {
			if err := m.load(); err != nil {
				return err
			}
		}
		piece := m.window[0].Batch
		var rows []int32
		var addresses []uint64
		for ; len(m.window) > 0 && m.window[0].Batch == piece && m.rows[0].address < limit; m.window, m.rows = m.window[1:], m.rows[1:] {
			rows, addresses = append(rows, m.window[0].Row), append(addresses, m.rows[0].address)
		}
		err := useTaken(m.pieces[piece], rows, func(values arrow.RecordBatch) error {
			data := array.NewData(arrow.PrimitiveTypes.Uint64, len(rows), []*memory.Buffer{nil, memory.NewBufferBytes(arrow.GetBytes(addresses))}, nil, 0, 0)
			batch := array.NewRecordBatch(m.addressed, append(slices.Clip(values.Columns()), array.NewUint64Data(data)), values.NumRows())
			defer batch.Release()
			return m.Writer.Write(batch)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// load fetches the next window, file by file.
func (m *merger) load() error {
	m.releasePieces()
	var order []int
	for bytes := int64(0); len(order) < min(len(m.rows), windowRows) && bytes < windowBytes; {
		bytes += m.files[m.rows[len(order)].from.file()].rowBytes
		order = append(order, len(order))
	}
	m.window = make([]arrowx.Place, len(order))
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(m.rows[a].from, m.rows[b].from) })
	for len(order) > 0 {
		file := m.rows[order[0]].from.file()
		var offsets []uint32
		for i := 0; i < len(order) && m.rows[order[i]].from.file() == file; i++ {
			offsets = append(offsets, m.rows[order[i]].from.offset())
		}
		err := m.fetcher.read(m.files[file], offsets, func(batch arrow.RecordBatch) error {
			values := arrowx.Project(batch, arrowx.FieldNames(m.values))
			defer values.Release()
			piece, err := arrowx.Conform(arrowx.Pool, values, m.values)
			if err != nil {
				return err
			}
			for row := range int32(piece.NumRows()) {
				m.window[order[0]], order = arrowx.Place{Batch: int32(len(m.pieces)), Row: row}, order[1:]
			}
			m.pieces = append(m.pieces, piece)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *merger) releasePieces() {
	for _, piece := range m.pieces {
		piece.Release()
	}
	m.pieces = nil
}

func (m *merger) release() {
	m.releasePieces()
	m.fetcher.close()
}

// countIn adds the carried rows to a receipt. They show that the transforms work, whatever became of the others.
func (m *merger) countIn(r *receipt) {
	r.Carried = m.carried.Len()
	r.Report.RowsIn, r.Report.RowsOut = r.Report.RowsIn+r.Carried, r.Output.Rows
	for i := range r.Report.Maps {
		r.Report.Maps[i].Accepted += r.Carried
	}
}
