package engine

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

var refreshSeeds = flag.Int("refresh-seeds", 6, "how many histories TestRefreshAgreesWithAModel draws")

// freshness is a table under random syncs, official commits, model changes, flaky calls and kills.
type freshness struct {
	*refreshing
	rng     *rand.Rand
	version string
}

func TestRefreshAgreesWithAModel(t *testing.T) {
	t.Parallel()
	for seed := range *refreshSeeds {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			options := map[string]any{"stable_row_ids": seed%2 == 0, "file_version": []string{"2.0", "2.1", "2.2"}[seed%3]}
			h := &freshness{newRefreshing(t, options, []int{1, 2}), rand.New(rand.NewPCG(uint64(seed), 3)), "a"}
			h.put("in/0.jsonl", h.someRows()...)
			h.run()
			for range 16 {
				for range h.rng.IntN(4) {
					h.change()
				}
				h.run()
			}
		})
	}
}

// killedAfter fails every storage call once so many have changed something.
func killedAfter(changes int64) interceptor {
	var made atomic.Int64
	return func(op, _ string, do func() error) error {
		if made.Load() > changes || (op == "put" || op == "commit" || op == "delete") && made.Add(1) > changes {
			return errLost
		}
		return do()
	}
}

func (h *freshness) someRows() []string {
	values := make([]int, 1+h.rng.IntN(6))
	for i := range values {
		values[i] = h.rng.IntN(40) - 2
	}
	return h.newRows(values...)
}

func (h *freshness) change() {
	switch file := fmt.Sprintf("in/%d.jsonl", h.rng.IntN(4)); h.rng.IntN(8) {
	case 0, 1:
		h.t.Log("write", file)
		h.put(file, h.someRows()...)
	case 2:
		h.version = []string{"a", "b", "c"}[h.rng.IntN(3)]
		h.t.Log("model", h.version)
		if file != "in/0.jsonl" {
			h.remove(file)
		}
	case 3:
		h.t.Log("maintain")
		_, _ = h.job(maintainStage).named("maintain").through(killedAfter(h.rng.Int64N(40))).try()
	default:
		h.commitOfficially("purge", "restore", "scalar_index")
	}
}

func (h *freshness) commitOfficially(more ...string) {
	ops := append([]string{"append", "update", "update", "overwrite output", "delete", "compact"}, more...)
	op, where := ops[h.rng.IntN(len(ops))], fmt.Sprint("id % 5 = ", h.rng.IntN(5))
	h.t.Log("official", op, where)
	switch op {
	case "append":
		h.official(op, nil, h.someRows()...)
	case "update":
		h.set(where, "n", fmt.Sprint("n + ", h.rng.IntN(3)))
	case "overwrite output":
		if strings.Contains(h.columns(), " out:") {
			h.set(where, "out", "'wrong'")
		}
	case "restore":
		_, _ = h.db.Call(op, h.uri, nil, map[string]any{"version": 1 + h.rng.Uint64N(h.changing.version())}) // it may have been purged
	case "scalar_index":
		_, _ = h.db.Call(op, h.uri, nil, map[string]any{"name": "out"}) // it may have been restored away
	default:
		h.do(op, "where", where)
	}
}

func (h *freshness) want(r row) string {
	if strings.HasPrefix(r["n"], "-") {
		return ""
	}
	return h.version + r["n"]
}

// run requires f(input) on every live row, and no call for what a current row held or the run has already been told.
func (h *freshness) run() {
	stage := refresher{version: h.version, read: []string{"", "'target_shard_rows': 2", "'num_shards': 2"}[h.rng.IntN(3)]}
	job := func() *runner { return h.job(syncStage(), stage) }
	known := map[string]bool{}
	for _, r := range h.read(nil) {
		known[r["out"]] = known[r["out"]] || r["out"] == h.want(r)
	}
	mishap := h.rng.IntN(6)
	h.t.Log("run, with mishap", mishap)
	switch mishap {
	case 0:
		_, _ = job().through(killedAfter(h.rng.Int64N(70))).try()
		h.takeAsked() // a kill may lose these
	case 1:
		calls := 0
		h.fails = func(int64) error {
			if calls++; calls%3 == 0 {
				return errors.New("flaky")
			}
			return nil
		}
		stage.call = "'retry': {'attempts': " + fmt.Sprint(1+h.rng.IntN(2)) + ", 'backoff': '1ms'}"
		_, _ = job().try()
		h.fails = nil
	case 2:
		h.job(syncStage()).run()
		h.job(stage).beforeCommit(func() { h.commitOfficially() }).run()
		clear(known) // the rival may have voided them
	}
	job().run()
	for asked := range strings.FieldsSeq(h.takeAsked()) {
		require.False(h.t, known[asked], "%s was paid for twice", asked)
		known[asked] = mishap != 2
	}
	for _, r := range h.read(nil) {
		require.Equal(h.t, h.want(r), r["out"], "%v", r)
	}
	h.requireIdle(syncStage(), stage)
	wanted := h.version + fmt.Sprint(h.rng.IntN(40))
	require.Equal(h.t, spell(h.read(map[string]any{"where": "n = " + wanted[1:]})), spell(h.read(map[string]any{"where": "out = '" + wanted + "'"})))
}
