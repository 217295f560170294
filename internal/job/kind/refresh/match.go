package refresh

import (
	"cmp"
	"context"

	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/shuffle"
)

// A scan emits the key and address of each stale row in the part of its hash, and then has these.
const (
	hashParts = 256
	keptPart  = hashParts
	clearPart = hashParts + 1
	// retryPart repeats the rows that failed before, if there is a budget.
	retryPart = hashParts + 2
)

// heldKeys is about the most keys that an activity matches at once. Tests lower it.
var heldKeys int64 = 1 << 20

func partOf(key rowkey.Key) int { return int(key.High >> 56) }

func (r *run) scan(ctx context.Context) error {
	r.receipt.Standings = map[uint64]standing{}
	for _, fragment := range r.shard.Fragments {
		r.receipt.Standings[fragment] = settled
	}
	return r.emit(ctx, retryPart+1, func(records *shuffle.Writer) error {
		return r.judge(ctx, r.shard.Fragments, func(address uint64, key rowkey.Key, v verdict) error {
			r.receipt.Verdicts[v]++
			part := partOf(key)
			switch v {
			case current:
				return nil
			case currentFailure:
				r.receipt.Standings[address>>32] = settledWithFailures
				return nil
			case kept:
				part = keptPart
			case cleared:
				part = clearPart
			case failedBefore:
				if r.Stage.Read.MaxRows > 0 {
					if err := records.Add(retryPart, shuffle.Record{Key: key}); err != nil {
						return err
					}
				}
			}
			return records.Add(part, shuffle.Record{Key: key, Value: address})
		})
	})
}

// fate says where a row's result is.
type fate struct {
	address uint64
	// source is the index of the seeking shard that found it, or one of the values below. Row is its address there.
	source int32
	// isFirst marks the row for which it was computed in this job, as opposed to those that reuse it.
	isFirst bool
	row     uint64
}

const (
	// fromSteps is a result of this plan, for the row at that address.
	fromSteps int32 = -1 - iota
	fromItself
	fromFill
)

func (f fate) record() shuffle.Record {
	source := uint64(uint32(f.source))
	if f.isFirst {
		source |= 1 << 32
	}
	return shuffle.Record{Key: rowkey.Key{High: f.address, Low: source}, Value: f.row}
}

func fateOf(record shuffle.Record) fate {
	return fate{address: record.Key.High, source: int32(record.Key.Low), isFirst: record.Key.Low>>32 != 0, row: record.Value}
}

// match decides the fates of the stale rows whose keys lie in the shard's range. The first row of each key that has no
// result goes to its computing shard, in one run of parts or, if it failed before, in a second. Then come the writing shards' parts.
func (r *run) match(ctx context.Context) error {
	stale, err := r.recordsOf(ctx, scanning, &r.scans)
	if err != nil {
		return err
	}
	found, err := r.receiptsOf(ctx, r.byTask[seeking]...)
	if err != nil {
		return err
	}
	shards, computers := len(r.byTask[matching]), len(r.byTask[computing])
	first, end := hashParts*r.shard.Index/shards, hashParts*(r.shard.Index+1)/shards
	read := func(files []shuffle.File, use func(shuffle.Record) error) error {
		r.attempt.Progress(protocol.Heartbeat{})
		return shuffle.Read(ctx, r.scratch, files, first, end, use)
	}

	// Until a result is found, each key's is that of its lowest address.
	results := map[rowkey.Key]fate{}
	err = read(stale, func(row shuffle.Record) error {
		if known, ok := results[row.Key]; !ok || row.Value < known.address {
			results[row.Key] = fate{address: row.Value, source: fromSteps, row: row.Value}
		}
		return nil
	})
	for index := 0; index < len(found) && err == nil; index++ {
		err = read([]shuffle.File{found[index].Records}, func(result shuffle.Record) error {
			if known, ok := results[result.Key]; ok && known.source == fromSteps {
				results[result.Key] = fate{address: known.address, source: int32(index), row: result.Value}
			}
			return nil
		})
	}
	retried := map[rowkey.Key]bool{}
	err = cmp.Or(err, shuffle.Read(ctx, r.scratch, stale, retryPart, retryPart+1, func(row shuffle.Record) error {
		if _, isOurs := results[row.Key]; isOurs {
			retried[row.Key] = true
		}
		return nil
	}))
	if err != nil {
		return err
	}
	return r.emit(ctx, 2*computers+len(r.byTask[writing]), func(fates *shuffle.Writer) error {
		return read(stale, func(row shuffle.Record) error {
			f := results[row.Key]
			isInTable := f.source != fromSteps && r.byTask[seeking][f.source].Files == nil
			f.isFirst, f.address = f.address == row.Value && !isInTable, row.Value
			if f.isFirst && f.source != fromSteps {
				r.receipt.Recovered++
			} else if f.isFirst {
				part := r.computer(f.address).Index
				if retried[row.Key] {
					part += computers
				}
				if err := fates.Add(part, f.record()); err != nil {
					return err
				}
			}
			return fates.Add(2*computers+r.writtenBy[f.address>>32], f.record())
		})
	})
}
