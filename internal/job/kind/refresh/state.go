package refresh

import (
	"context"
	"encoding/binary"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/flow"
	"github.com/lanceflow/lanceflow/lanceio"
)

const statePrefix = definition.StatePrefix

// state is a row's entry in the state column. It is stored in big-endian order:
//
//	key: 16 bytes | outputs: 8 | tag: 3 | flags: 1
type state struct {
	// key is the hash of the row's inputs, XORed with the digest of the steps.
	key rowkey.Key
	// outputs is the hash of what was written. Whoever overwrites that thereby voids the entry, without knowing of it.
	outputs uint64
	// tag is a part of the steps' digest, which tells a change of steps from one of inputs.
	tag   uint32
	flags flags
}

type flags uint8

const (
	// present is in every entry. A null one reads as the zero state.
	present flags = 1 << iota
	// omitted marks a row that did not come out of the steps, and has the fill.
	omitted
	// failed marks a row on which a transform failed.
	failed
)

var stateType = &arrow.FixedSizeBinaryType{ByteWidth: 28}

func (s state) has(flag flags) bool { return s.flags&flag != 0 }

func (p *plan) stateField() arrow.Field {
	return arrow.Field{Name: p.State, Type: stateType, Nullable: true}
}

func (p *plan) tag() uint32 { return uint32(p.Steps.High >> 40) }

// readKeys is keysOf for rows of the table, whose blobs it reads. The keys of the rows that are not wanted mean nothing.
func (p *plan) readKeys(ctx context.Context, table *lanceio.Dataset, rows arrow.RecordBatch, isWanted func(row int) bool) ([]rowkey.Key, error) {
	digested, err := flow.BlobInputsOf(table, p.Inputs).Digested(ctx, rows, isWanted)
	if err != nil {
		return nil, err
	}
	defer digested.Release()
	return p.keysOf(digested), nil
}

// keysOf returns the key of each row of a batch that has the inputs.
func (p *plan) keysOf(rows arrow.RecordBatch) []rowkey.Key {
	keys := make([]rowkey.Key, rows.NumRows())
	for row, key := range rowkey.Of(columnsOf(rows, p.Inputs), len(keys)) {
		keys[row] = rowkey.Key{High: key.High ^ p.Steps.High, Low: key.Low ^ p.Steps.Low}
	}
	return keys
}

func columnsOf(rows arrow.RecordBatch, names []string) []arrow.Array {
	columns := make([]arrow.Array, len(names))
	for i, name := range names {
		columns[i] = rows.Column(rows.Schema().FieldIndices(name)[0])
	}
	return columns
}

func hashRows(columns []arrow.Array, rows int) []uint64 {
	hashes := make([]uint64, rows)
	for row, key := range rowkey.Of(columns, rows) {
		hashes[row] = key.Low
	}
	return hashes
}

// statesOf decodes a batch's state column, or returns zero states if it has none.
func (p *plan) statesOf(rows arrow.RecordBatch) []state {
	states := make([]state, rows.NumRows())
	if !rows.Schema().HasField(p.State) {
		return states
	}
	entries, order := columnsOf(rows, []string{p.State})[0].(*array.FixedSizeBinary), binary.BigEndian
	for row := range states {
		if entries.IsValid(row) {
			data := entries.Value(row)
			key := rowkey.Key{High: order.Uint64(data), Low: order.Uint64(data[8:])}
			states[row] = state{key, order.Uint64(data[16:]), order.Uint32(data[24:]) >> 8, flags(data[27])}
		}
	}
	return states
}

// withStates returns values followed by their states and their rows' addresses.
func (p *plan) withStates(values arrow.RecordBatch, states []state, addresses []uint64) arrow.RecordBatch {
	schema := arrow.NewSchema([]arrow.Field{p.stateField(), {Name: addressColumn, Type: arrow.PrimitiveTypes.Uint64}}, nil)
	builder := array.NewRecordBuilder(arrowx.Pool, schema)
	defer builder.Release()
	builder.Reserve(len(states))
	column, order, data := builder.Field(0).(*array.FixedSizeBinaryBuilder), binary.BigEndian, []byte(nil)
	for _, s := range states {
		if !s.has(present) {
			column.AppendNull()
			continue
		}
		data = order.AppendUint64(order.AppendUint64(order.AppendUint64(data[:0], s.key.High), s.key.Low), s.outputs)
		data = order.AppendUint32(data, s.tag<<8|uint32(s.flags))
		column.Append(data)
	}
	builder.Field(1).(*array.Uint64Builder).AppendValues(addresses, nil)
	added := builder.NewRecordBatch()
	defer added.Release()
	return arrowx.Beside(values, added)
}
