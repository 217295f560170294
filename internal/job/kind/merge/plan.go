package merge

import (
	"context"
	"fmt"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/filelist"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/kind/mutation"
	"github.com/lanceflow/lanceflow/internal/job/shuffle"
	"github.com/lanceflow/lanceflow/pipeline"
)

// The tasks after [mutation.Read] and [mutation.Scan].
const (
	matchKeys mutation.Task = "match"
	writeRows mutation.Task = "write"
)

// guessedRowBytes stands in where a format does not tell its rows.
const guessedRowBytes = 64

type plan struct {
	mutation.Plan
	TableRows int64 `json:"table_rows"`

	// update is set, under only_new_files, until the plan is stored.
	update *filelist.Update

	sources, scans, matches kind.Lazy[[]*mutation.Receipt]
	sieve                   kind.Lazy[shuffle.Sieve]
}

func (p *plan) options() *pipeline.Merge { return p.Stage.Write.Mode.Merge }

func (p *plan) Phase(ctx context.Context, earlier [][]kind.Shard) ([]kind.Shard, error) {
	table, err := p.Table(ctx)
	if err != nil {
		return nil, err
	}
	var keyTypes []string
	var scans, matches, writes []*mutation.Shard
	var keys int64
	for _, part := range p.Draft.Parts {
		writes = append(writes, &mutation.Shard{Task: writeRows, Name: "write the rows of " + part.Label()})
		if keys += part.Rows(); part.Rows() < 0 {
			keys += part.Bytes() / guessedRowBytes
		}
	}
	if len(writes) > 0 {
		key, err := p.Dataset.KeySchema(p.options().Key)
		if err != nil {
			return nil, err
		}
		for _, field := range key.Fields() {
			keyTypes = append(keyTypes, field.Name, arrowx.FormatType(field.Type))
		}
		if keys > sieveKeys {
			keys = max(keys, p.TableRows)
		}
		for i, count := 0, int(min(max(keys, 0)/heldKeys+1, hashParts)); i < count; i++ {
			matches = append(matches, &mutation.Shard{Task: matchKeys, Name: fmt.Sprintf("match keys, part %d of %d", i+1, count)})
		}
	}
	if table != nil && (len(writes) > 0 || p.options().DeleteMissing) {
		scans = mutation.Scans(table.Fragments())
	}
	settings := []any{p.options().Key, p.options().DeleteMissing, p.update}
	return p.Phases(earlier, keyTypes, settings, scans, matches, writes, mutation.Lists(p.update)), nil
}

// run is one attempt at a shard.
type run struct {
	*plan
	kind.Attempt
	shard   *mutation.Shard
	scratch storage.Store
	receipt *mutation.Receipt
}

func (p *plan) Run(ctx context.Context, unit kind.Unit, attempt kind.Attempt) (_ kind.Receipt, err error) {
	r := &run{plan: p, Attempt: attempt, shard: unit.(*mutation.Shard), receipt: &mutation.Receipt{}}
	r.receipt.Attempt = attempt.Name
	if r.scratch, err = storage.Open(ctx, attempt.Stage.ScratchURI()); err != nil {
		return nil, err
	}
	switch r.shard.Task {
	case mutation.Read:
		return r.receipt, r.park(ctx)
	case mutation.Scan:
		err = r.scan(ctx)
	case matchKeys:
		err = r.match(ctx)
	case writeRows:
		err = r.write(ctx)
	default:
		return p.RunList(ctx, r.shard, attempt, writeRows)
	}
	return r.receipt, mutation.BlameVersion(err)
}

func (r *run) receiptsOf(ctx context.Context, task mutation.Task, cache *kind.Lazy[[]*mutation.Receipt]) ([]*mutation.Receipt, error) {
	return cache.Get(func() ([]*mutation.Receipt, error) { return mutation.ReceiptsOf(ctx, r.Attempt, task) })
}
