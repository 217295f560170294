package tests

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/oracle"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

var backfillSeeds = flag.Uint64("backfill-seeds", 3, "how many random histories to run a backfill through")

// renumbering is what an update adds to an id.
const renumbering = 1_000_000

// busyTable has official Lance commit at random, and keeps a model of the rows.
type busyTable struct {
	*workspace
	rng *rand.Rand
	db  *oracle.Oracle
	uri string
	end int
	// allowed has each live id, with how often its row may have been computed.
	allowed map[int]int
}

func TestBackfillOnABusyTable(t *testing.T) {
	t.Parallel()
	for seed := range *backfillSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			w := newWorkspace(t)
			b := &busyTable{workspace: w, rng: rand.New(rand.NewPCG(seed, 8)), db: oracle.LanceDB(t), uri: w.path("data.lance"), allowed: map[int]int{}}
			b.db.Do(t, "create", b.uri, b.newRows(100), map[string]any{"file_version": fmt.Sprint("2.", seed%3), "stable_row_ids": seed%4 == 1})
			sharding := []string{"", "target_shard_rows: 40", "num_shards: 2"}[b.rng.IntN(3)]
			job := probeTransform(t) + backfill(sharding, "concurrency: 2, params: {shuffle: true, delay: 0.002}", onlyMissing)
			// The first backfill adds the column, and the second writes into it.
			for range 2 {
				b.backfill(job)
			}
			require.Zero(t, w.run(job)[0].RowsPending)
			b.verify()
		})
	}
}

func (b *busyTable) newRows(count int) []arrow.RecordBatch {
	for range count {
		b.allowed[b.end] = 1
		b.end++
	}
	return rows(b.end-count, b.end)
}

func (b *busyTable) append() {
	// The rows lack doubled, which Lance fills with null.
	b.db.Do(b.t, "append", b.uri, b.newRows(50+b.rng.IntN(100)), nil)
}

func (b *busyTable) backfill(job string) {
	first := b.end
	b.append()
	b.append()
	b.hold(first + b.rng.IntN(b.end-first))
	run := b.startRun(job)
	b.awaitHeld(run)
	for range 2 + b.rng.IntN(3) {
		b.commit(false)
	}
	if b.rng.IntN(2) == 0 {
		b.t.Log("kill")
		run.kill()
		b.allowOnceMore()
		b.commit(false)
		run = b.startRun(job)
	}
	b.release()
	for i := 0; i < 3 && run.running(); i++ {
		b.commit(true)
	}
	b.t.Logf("%+v", decode[pipeline.Result](run).Stages[0])
}

func (b *busyTable) allowOnceMore() {
	for id := range b.allowed {
		b.allowed[id]++
	}
}

// commit makes a random one. If it races the backfill's, official Lance may give up.
func (b *busyTable) commit(racing bool) {
	first := b.rng.IntN(b.end)
	last := first + b.rng.IntN([]int{10, 150}[b.rng.IntN(2)])
	where, chosen := fmt.Sprintf("id BETWEEN %d AND %d", first, last), func(id, _ int) bool { return id >= first && id <= last }
	succeeds := func(op string, args map[string]any) bool {
		version, err := b.db.Call(op, b.uri, nil, args)
		b.t.Log(op, args, version, err)
		if err != nil {
			require.True(b.t, racing, err)
			require.Regexp(b.t, `(?i)conflict|concurrent`, err.Error(), "only a lost race may be passed over")
		}
		return err == nil
	}
	ds, err := lanceio.Open(b.t.Context(), b.uri)
	require.NoError(b.t, err)
	hasColumn := ds.Schema().HasField("doubled")

	switch b.rng.IntN(5) {
	case 0:
		b.t.Log("append")
		b.append()
	case 1:
		if len(b.allowed) > last-first+1 && succeeds("delete", map[string]any{"where": where}) {
			maps.DeleteFunc(b.allowed, chosen)
		}
	case 2:
		// Whoever changes an input resets the output. A writer that cannot know whether the column exists changes another.
		values := map[string]string{"text": "'edited'"}
		if hasColumn || !racing {
			values = map[string]string{"id": fmt.Sprint("id + ", renumbering)}
		}
		if hasColumn {
			values["doubled"] = "NULL"
		}
		if succeeds("update", map[string]any{"where": where, "values": values}) {
			for id, times := range maps.Clone(b.allowed) {
				if chosen(id, times) && values["id"] == "" {
					b.allowed[id]++
				} else if chosen(id, times) {
					delete(b.allowed, id)
					b.allowed[id+renumbering] = 1
				}
			}
		}
	case 3:
		succeeds("compact", nil)
		b.allowOnceMore()
	default:
		succeeds("scalar_index", map[string]any{"name": map[bool]string{false: "id", true: "doubled"}[hasColumn]})
	}
}

func (b *busyTable) ids(where string) (ids []int) {
	table, err := b.db.Read("dump", b.uri, map[string]any{"where": where})
	require.NoError(b.t, err)
	requireColumn(b.t, table, "doubled", doubled)
	for _, text := range column(b.t, table, "id") {
		id, _ := strconv.Atoi(text)
		ids = append(ids, id)
	}
	return slices.Sorted(slices.Values(ids))
}

func (b *busyTable) verify() {
	live := slices.Sorted(maps.Keys(b.allowed))
	// Lance answers the last two from an index, if there is one.
	for _, where := range []string{"", "doubled + id >= 0", "doubled >= 0", "id >= 0"} {
		require.Equal(b.t, live, b.ids(where), where)
	}
	require.Empty(b.t, b.ids("doubled IS NULL"))
	for id, times := range b.seen() {
		if allowed, isLive := b.allowed[id]; isLive {
			require.LessOrEqual(b.t, times, allowed, "times that id %d was computed", id)
		}
	}
}
