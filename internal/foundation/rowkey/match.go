package rowkey

import (
	"iter"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/rowset"
)

// NoRow is the address of a key that the table lacks.
const NoRow = math.MaxUint64

// Match pairs the rows of a source with those of a table. On each side, the last row of a key stands for it.
// It holds the source's keys, and the table's pass through.
type Match struct {
	// parts divide the keys by their first byte. Shuffled keys come in that order, so the map in use stays in the cache.
	parts    [256]map[Key]pair
	partRows int
	// Duplicates are the table's other rows with a key of the source.
	Duplicates rowset.Set
}

type pair struct{ position, address uint64 }

// NewMatch makes room for so many rows of the source.
func NewMatch(rows int) *Match { return &Match{partRows: rows >> 8} }

func (k Key) part() uint8 { return uint8(k.High >> 56) }

// AddSource takes the source's rows, in any order. If two have one key, it returns the position of the earlier.
func (m *Match) AddSource(key Key, position uint64) (superseded uint64, isDuplicate bool) {
	pairs := m.parts[key.part()]
	if pairs == nil {
		pairs = make(map[Key]pair, m.partRows)
		m.parts[key.part()] = pairs
	}
	other, isDuplicate := pairs[key]
	pairs[key] = pair{max(position, other.position), NoRow}
	return min(position, other.position), isDuplicate
}

// AddTable then takes the table's rows, in any order, and reports whether the source has the key.
func (m *Match) AddTable(key Key, address uint64) bool {
	pairs := m.parts[key.part()]
	p, found := pairs[key]
	if !found {
		return false
	}
	if p.address != NoRow {
		m.Duplicates.Add(min(p.address, address))
		address = max(p.address, address)
	}
	pairs[key] = pair{p.position, address}
	return true
}

// Has reports whether the source has a key.
func (m *Match) Has(key Key) bool {
	_, found := m.parts[key.part()][key]
	return found
}

// Pairs yields, for each key on both sides, its position in the source and its address in the table.
func (m *Match) Pairs() iter.Seq2[uint64, uint64] {
	return func(yield func(position, address uint64) bool) {
		for _, pairs := range &m.parts {
			for _, p := range pairs {
				if p.address != NoRow && !yield(p.position, p.address) {
					return
				}
			}
		}
	}
}

// EachBatch hands on the batches of a scan whose last column is the rows' addresses, and releases it.
func EachBatch(scan array.RecordReader, use func(rows arrow.RecordBatch, addresses []uint64) error) error {
	defer scan.Release()
	last := scan.Schema().NumFields() - 1
	schema := arrow.NewSchema(scan.Schema().Fields()[:last], nil)
	for scan.Next() {
		batch := scan.RecordBatch()
		rows := array.NewRecordBatch(schema, batch.Columns()[:last], batch.NumRows())
		err := use(rows, batch.Column(last).(*array.Uint64).Uint64Values())
		if rows.Release(); err != nil {
			return err
		}
	}
	return scan.Err()
}

// Keyed adapts a use of each row's key to [EachBatch].
func Keyed(use func(key Key, address uint64) error) func(arrow.RecordBatch, []uint64) error {
	var keys []Key
	return func(rows arrow.RecordBatch, addresses []uint64) error {
		// With the hashing done first, the processor can wait for several rows' look-ups at once.
		keys = keys[:0]
		for _, key := range Of(rows.Columns(), len(addresses)) {
			keys = append(keys, key)
		}
		for row, key := range keys {
			if err := use(key, addresses[row]); err != nil {
				return err
			}
		}
		return nil
	}
}
