package merge

import (
	"context"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/kind/mutation"
	"github.com/lanceflow/lanceflow/internal/job/shuffle"
	"github.com/lanceflow/lanceflow/lanceio"
)

const (
	// hashParts is the number of ranges that keys are stored in.
	hashParts = 256
	// A row's position in the source is its shard's index above rowBits bits of its place in that.
	rowBits = 40
)

// heldKeys is the most keys that an activity matches at once, and sieveKeys the most that get a sieve. Tests lower them.
var heldKeys, sieveKeys int64 = 1 << 20, 8 << 20

func partOf(key rowkey.Key) int { return int(key.High >> 56) }

func recordsOf(receipts []*mutation.Receipt) []shuffle.File {
	files := make([]shuffle.File, len(receipts))
	for i, receipt := range receipts {
		files[i] = receipt.Records
	}
	return files
}

func (p *plan) loadSieve(ctx context.Context, scratch storage.Store, sources []shuffle.File) (shuffle.Sieve, error) {
	return p.sieve.Get(func() (shuffle.Sieve, error) { return shuffle.NewSieve(ctx, scratch, sources, hashParts, sieveKeys) })
}

func (p *plan) eachKey(ctx context.Context, table *lanceio.Dataset, fragments []uint64, use func(key rowkey.Key, address uint64) error) error {
	scan, err := table.Scan(ctx, lanceio.ScanOptions{Columns: p.options().Key, Fragments: fragments, RowAddress: true, Allocator: arrowx.Pool})
	if err != nil {
		return err
	}
	return rowkey.EachBatch(scan, rowkey.Keyed(use))
}

// scan emits those keys of some fragments that the source may have.
func (r *run) scan(ctx context.Context) error {
	sources, err := r.receiptsOf(ctx, mutation.Read, &r.sources)
	if err != nil {
		return err
	}
	sieve, err := r.loadSieve(ctx, r.scratch, recordsOf(sources))
	if err != nil {
		return err
	}
	table, err := r.Table(ctx)
	if err != nil {
		return err
	}
	keys := shuffle.NewWriter(ctx, r.scratch, r.Name+"-keys", hashParts, r.Upload())
	defer keys.Abort()
	err = r.eachKey(ctx, table, r.shard.Fragments, func(key rowkey.Key, address uint64) error {
		if sieve.MayHave(key) {
			return keys.Add(partOf(key), shuffle.Record{Key: key, Value: address})
		}
		r.noteMissing(address)
		return nil
	})
	if err == nil {
		r.receipt.Records, err = keys.Commit()
	}
	return err
}

func (r *run) noteMissing(address uint64) {
	if r.options().DeleteMissing {
		r.receipt.Deleted.Add(address)
		r.receipt.Missing++
	}
}

// match decides the fate of the rows whose keys lie in the shard's range. For each row of the source that is not
// simply new, it emits its place and its address, in the part of the shard that has it.
func (r *run) match(ctx context.Context) error {
	units, err := r.Units(ctx)
	if err != nil {
		return err
	}
	sources, err := r.receiptsOf(ctx, mutation.Read, &r.sources)
	if err != nil {
		return err
	}
	scans, err := r.receiptsOf(ctx, mutation.Scan, &r.scans)
	if err != nil {
		return err
	}
	shards := len(mutation.ShardsOf(units, matchKeys))
	first, end := hashParts*r.shard.Index/shards, hashParts*(r.shard.Index+1)/shards
	fates := shuffle.NewWriter(ctx, r.scratch, r.Name+"-fates", len(sources), r.Upload())
	defer fates.Abort()

	// Steps can multiply rows beyond what planning knew. Each pass then takes a share of the range.
	keys := shuffle.Count(recordsOf(sources), first, end)
	passes := uint64(keys/(2*heldKeys) + 1)
	for pass := range passes {
		m := matching{run: r, Match: rowkey.NewMatch(int(keys) / int(passes)), fates: fates, first: first, end: end, pass: pass, passes: passes}
		if err := m.do(ctx, recordsOf(sources), recordsOf(scans)); err != nil {
			return err
		}
	}
	r.receipt.Records, err = fates.Commit()
	return err
}

// matching is one pass over a range of keys.
type matching struct {
	*run
	*rowkey.Match
	fates        *shuffle.Writer
	first, end   int
	pass, passes uint64
}

func (m *matching) read(ctx context.Context, files []shuffle.File, use func(shuffle.Record) error) error {
	return shuffle.Read(ctx, m.scratch, files, m.first, m.end, func(record shuffle.Record) error {
		if m.passes > 1 && record.Key.Low%m.passes != m.pass {
			return nil
		}
		return use(record)
	})
}

func (m *matching) decide(position, address uint64) error {
	return m.fates.Add(int(position>>rowBits), shuffle.Record{Key: rowkey.Key{Low: position & (1<<rowBits - 1)}, Value: address})
}

func (m *matching) do(ctx context.Context, sources, scans []shuffle.File) error {
	// A shard's index comes from this plan, and not from its receipt, which an earlier plan may have made.
	for index := range sources {
		err := m.read(ctx, sources[index:index+1], func(record shuffle.Record) error {
			if superseded, isDuplicate := m.AddSource(record.Key, uint64(index)<<rowBits|record.Value); isDuplicate {
				return m.decide(superseded, lanceio.SkipRow)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	err := m.read(ctx, scans, func(record shuffle.Record) error {
		if !m.AddTable(record.Key, record.Value) {
			m.noteMissing(record.Value)
		}
		return nil
	})
	m.receipt.Deleted.AddAll(m.Duplicates)
	for position, address := range m.Pairs() {
		if err == nil {
			err = m.decide(position, address)
		}
	}
	return err
}
