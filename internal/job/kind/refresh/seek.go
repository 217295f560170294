package refresh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/rowkey"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/internal/job/lancetarget"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/internal/job/shuffle"
	"github.com/lanceflow/lanceflow/lanceio"
)

const (
	// seekFiles is the most files of results that one shard looks in.
	seekFiles = 256
	// sieveKeys is the most stale rows that get a sieve.
	sieveKeys = 8 << 20
)

// seekShards lists where results may be: in the table, in the version that the stage last committed, and among what its earlier plans saved.
func (w *drafting) seekShards(ctx context.Context, request kind.Request) ([]*shard, error) {
	shards := w.seekIn(w.latest, nil)
	last, err := w.lastCommitted(ctx)
	if err != nil {
		return nil, err
	} else if last != nil {
		shards, w.LastCommitted = append(shards, w.seekIn(last, w.latest)...), last.Version()
	}
	if request.Last == nil {
		return shards, nil
	}
	scratch, err := storage.Open(ctx, request.Last.Scratch)
	if err != nil {
		return nil, err
	}
	saved, err := storage.Walk(ctx, scratch, w.resultsFolder())
	var files []string
	for _, file := range saved {
		// The shards of an equal plan go on from their own.
		if isResultFile(file) && !strings.HasPrefix(file.Key, w.resultsFolder()+"/"+w.Basis) {
			files = append(files, scratch.URI(file.Key))
		}
	}
	for some := range slices.Chunk(files, seekFiles) {
		shards = append(shards, &shard{Task: seeking, Name: "seek results among those of earlier plans", Files: some})
	}
	return shards, err
}

// seekIn divides those fragments of a version that have state, and that a later one, if given, does not have as they are.
func (p *plan) seekIn(version, later *lanceio.Dataset) []*shard {
	columns := append(slices.Clip(p.outputs), p.State)
	for _, name := range columns {
		found, exists := version.Schema().FieldsByName(name)
		if wanted, _ := p.Dataset.Schema().FieldsByName(name); !exists || !canHold(found[0], wanted[0]) {
			return nil
		}
	}
	identity := func(of *lanceio.Dataset, f lanceio.Fragment) string {
		return of.Fingerprint(f.ID, columns) + f.DeletionFile
	}
	remaining := map[string]bool{}
	if later != nil {
		for _, fragment := range later.Fragments() {
			remaining[identity(later, fragment)] = true
		}
	}
	fragments := slices.DeleteFunc(version.Fragments(), func(fragment lanceio.Fragment) bool {
		hasState := slices.ContainsFunc(fragment.Files, func(file lanceio.DataFile) bool { return slices.Contains(file.Columns, p.State) })
		return !hasState || later != nil && remaining[identity(version, fragment)]
	})
	shards := group(seeking, fmt.Sprintf("seek results in %%s of version %d", version.Version()), fragments, nil, seekLimits)
	for _, s := range shards {
		s.Version = version.Version()
	}
	return shards
}

// lastCommitted returns the version that last wrote the columns or, after a clean-up, the oldest since. It is nil if that is the latest.
func (w *drafting) lastCommitted(ctx context.Context) (*lanceio.Dataset, error) {
	last := cmp.Or(w.records[w.State].of(w.Stage), w.records[w.State].find(func(selection) bool { return true }))
	if last == nil {
		return nil, nil
	}
	history, err := lancetarget.HistoryOf(ctx, w.latest, last.After)
	commits := history.Commits()
	if err != nil || len(commits) == 0 {
		return nil, err
	}
	version := commits[max(slices.IndexFunc(commits, func(v lanceio.Version) bool { return v.UUID == last.Transaction }), 0)].Version
	if version == w.latest.Version() {
		return nil, nil
	}
	table, err := w.open(ctx, version)
	if errors.Is(err, lanceio.ErrNotFound) {
		return nil, nil
	}
	return table, err
}

// seek emits the key and the place of each result that a stale row may want.
func (r *run) seek(ctx context.Context) error {
	stale, err := r.recordsOf(ctx, scanning, &r.scans)
	if err != nil || shuffle.Count(stale, 0, hashParts) == 0 {
		return err
	}
	sieve, err := r.sieve.Get(func() (shuffle.Sieve, error) { return shuffle.NewSieve(ctx, r.scratch, stale, hashParts, sieveKeys) })
	if err != nil {
		return err
	}
	// An earlier plan's failure has probably been repaired since.
	takesFailed := !r.retriesFailed() && r.shard.Files == nil
	isWanted := func(s state) bool {
		return s.has(present) && s.tag == r.tag() && (takesFailed || !s.has(failed)) && sieve.MayHave(s.key)
	}
	return r.emit(ctx, hashParts, func(records *shuffle.Writer) error {
		add := func(s state, place uint64) error {
			return records.Add(partOf(s.key), shuffle.Record{Key: s.key, Value: place})
		}
		if r.shard.Files != nil {
			return r.seekInFiles(ctx, isWanted, add)
		}
		return r.seekInTable(ctx, isWanted, add)
	})
}

// seekInFiles gives a row's place as its file's index<<32 plus its offset.
func (r *run) seekInFiles(ctx context.Context, isWanted func(state) bool, add func(state, uint64) error) error {
	for index, uri := range r.shard.Files {
		place := uint64(index) << 32
		err := r.eachSaved(ctx, uri, func(s state, _ uint64) error {
			if place++; isWanted(s) {
				return add(s, place-1)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// seekInTable reads the state column, and then the outputs of the wanted rows, to see that they are what it vouches for.
func (r *run) seekInTable(ctx context.Context, isWanted func(state) bool, add func(state, uint64) error) error {
	table, err := r.open(ctx, r.shard.Version)
	if err != nil {
		return err
	}
	eachState := func(options lanceio.ScanOptions, use func(rows arrow.RecordBatch, states []state, addresses []uint64) error) (err error) {
		var scan array.RecordReader
		options.RowAddress, options.Allocator = true, arrowx.Pool
		if scan, err = table.Scan(ctx, options); err != nil {
			return err
		}
		return rowkey.EachBatch(scan, func(rows arrow.RecordBatch, addresses []uint64) error {
			r.attempt.Progress(protocol.Heartbeat{})
			return use(rows, r.statesOf(rows), addresses)
		})
	}
	var wanted []lanceio.RowRange
	err = eachState(lanceio.ScanOptions{Columns: []string{r.State}, Fragments: r.shard.Fragments}, func(_ arrow.RecordBatch, states []state, addresses []uint64) error {
		for row, s := range states {
			if isWanted(s) {
				wanted = withRow(wanted, addresses[row])
			}
		}
		return nil
	})
	if err != nil || wanted == nil {
		return err
	}
	return eachState(lanceio.ScanOptions{Columns: append(slices.Clip(r.outputs), r.State), Ranges: wanted}, func(rows arrow.RecordBatch, states []state, addresses []uint64) error {
		for row, outputs := range r.hashStored(rows, r.outputs) {
			if s := states[row]; s.has(omitted) || s.outputs == outputs {
				if err := add(s, addresses[row]); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// withRow adds an address that follows all those in ranges.
func withRow(ranges []lanceio.RowRange, address uint64) []lanceio.RowRange {
	fragment, offset := address>>32, int64(uint32(address))
	if n := len(ranges); n > 0 && ranges[n-1].Fragment == fragment && ranges[n-1].End == offset {
		ranges[n-1].End++
		return ranges
	}
	return append(ranges, lanceio.RowRange{Fragment: fragment, Start: offset, End: offset + 1})
}

func rangesOf(sorted []uint64) (ranges []lanceio.RowRange) {
	for _, address := range sorted {
		ranges = withRow(ranges, address)
	}
	return ranges
}
