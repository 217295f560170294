package engine

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

var changeSeeds = flag.Int("change-seeds", 8, "how many histories TestChangesAgreeWithAModel draws")

// history is a table under random syncs, merges, deletes, kills and official commits. Each of our commits must turn
// what LanceDB read just before it into what the model says.
type history struct {
	*changing
	rng      *rand.Rand
	isStable bool
	// inbox is the rows of each file, and taken the inbox that each version has synced. Every write makes a new slice.
	inbox map[string]*[]row
	taken map[uint64]map[string]*[]row
	// wasThere has the ids of the table when a stage began.
	wasThere map[string]bool
}

func TestChangesAgreeWithAModel(t *testing.T) {
	t.Parallel()
	for seed := range *changeSeeds {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			t.Parallel()
			h := &history{changing: newChanging(t), rng: rand.New(rand.NewPCG(uint64(seed), 0)), isStable: seed%2 == 0, inbox: map[string]*[]row{}}
			h.official("create", map[string]any{"stable_row_ids": h.isStable, "file_version": []string{"2.0", "2.1", "2.2"}[seed%3]}, "{'id': 0, 'n': 0}", "{'id': 1, 'n': 1}")
			h.taken = map[uint64]map[string]*[]row{1: nil}
			actions := []func(){h.sync, h.sync, h.merge, h.merge, h.delete, h.commitOfficially, h.commitOfficially, h.rewind, h.maintain}
			for step := range 30 {
				if step%8 == 1 && seed%4 < 2 && len(h.read(nil)) > 0 {
					h.officially(func() { h.do("scalar_index", "name", []string{"id", "n"}[step/8%2]) })
				}
				actions[h.rng.IntN(len(actions))]()
				h.checkFilters()
			}
		})
	}
}

func (h *history) synced() map[string]*[]row { return h.taken[h.version()] }

// officially carries the list of files over commits that keep it.
func (h *history) officially(commit func()) {
	first, synced := h.version(), h.synced()
	commit()
	for version := first; version <= h.version(); version++ {
		h.taken[version] = synced
	}
}

func (h *history) randomRows(columns ...string) (rows []row) {
	for range 1 + h.rng.IntN(5) {
		r := row{"id": fmt.Sprint(h.rng.IntN(20))}
		for _, name := range columns {
			r[name] = fmt.Sprint(h.rng.IntN(3))
		}
		rows = append(rows, r)
	}
	return rows
}

func linesOf(rows []row) (lines []string) {
	for _, r := range rows {
		numbers := map[string]json.Number{}
		for name, value := range r {
			numbers[name] = json.Number(value)
		}
		line, _ := json.Marshal(numbers)
		lines = append(lines, string(line))
	}
	return lines
}

func (h *history) someIDs() (where string, matches func(row) bool) {
	rest := h.rng.IntN(5)
	return fmt.Sprint("id % 5 = ", rest), func(r row) bool { id, _ := strconv.Atoi(r["id"]); return id%5 == rest }
}

func (h *history) commitOfficially() {
	h.officialOneOf("append", "delete", "update", "compact", "purge", "upsert")
}

func (h *history) officialOneOf(ops ...string) {
	op := ops[h.rng.IntN(len(ops))]
	h.t.Log("official", op)
	where, _ := h.someIDs()
	h.officially(func() {
		switch op {
		case "append":
			h.official(op, nil, linesOf(h.randomRows("n"))...)
		case "upsert":
			h.official(op, map[string]any{"on": "id"}, linesOf(h.randomRows("n"))[0])
		default:
			h.do(op, "where", where, "values", map[string]string{"n": "7"})
		}
	})
}

// maintain must change no row, whether it is killed or overtaken.
func (h *history) maintain() {
	stage := []string{compactStage, maintainStage}[h.rng.IntN(2)]
	h.t.Log(stage)
	rows := func() []string { return spell(h.read(map[string]any{"row_ids": h.isStable})) }
	want := rows()
	h.officially(func() { _, _ = h.job(stage).named("maintain").through(killedAfter(h.rng.Int64N(40))).try() })
	require.Equal(h.t, want, rows())
	h.do("hold")
	h.officially(func() {
		h.job(stage).named("maintain").beforeCommit(func() { h.officialOneOf("append", "delete", "update", "compact"); want = rows() }).run()
	})
	require.Equal(h.t, want, rows())
	if stage == compactStage { // a clean-up takes away what a stale writer reads
		h.commitStale()
	}
}

func (h *history) rewind() {
	version := 1 + h.rng.Uint64N(h.version())
	if h.rng.IntN(3) == 0 {
		h.t.Log("overwrite")
		h.official("overwrite", nil, linesOf(h.randomRows("n"))...)
		h.taken[h.version()] = nil
	} else if restored, err := h.db.Call("restore", h.uri, nil, map[string]any{"version": version}); err == nil { // or it was purged
		h.t.Log("restore", version)
		h.taken[restored] = h.taken[version]
	}
}

func (h *history) sync() {
	for range h.rng.IntN(4) {
		name := fmt.Sprintf("in/%d.jsonl", h.rng.IntN(5))
		if h.rng.IntN(3) == 0 {
			h.remove(name)
			delete(h.inbox, name)
		} else {
			h.inbox[name] = new(h.randomRows([]string{"n", "n", "s"}[h.rng.IntN(3)]))
			h.put(name, linesOf(*h.inbox[name])...)
		}
	}
	if len(h.inbox) == 0 {
		return
	}
	// Once history is gone, a table without any synced row counts as overwritten. The model does not follow that.
	if !slices.ContainsFunc(h.read(nil), func(r row) bool { return r["file"] != "" }) {
		for name, rows := range h.inbox {
			h.inbox[name] = new(*rows)
			h.put(name, linesOf(*rows)...)
		}
	}
	h.play("sync", syncStage(), []string{"append", "delete", "update", "compact", "upsert"}, func(before []row, synced map[string]*[]row) (after []row) {
		for _, r := range before {
			if rows := h.inbox[r["file"]]; r["file"] == "" || rows != nil && rows == synced[r["file"]] {
				after = append(after, r)
			}
		}
		for name, rows := range h.inbox {
			for i := 0; rows != synced[name] && i < len(*rows); i++ {
				after = append(after, maps.Clone((*rows)[i]))
				after[len(after)-1]["file"] = name
			}
		}
		return after
	})
}

func (h *history) merge() {
	column, deletesMissing := []string{"n", "n", "m"}[h.rng.IntN(3)], h.rng.IntN(6) == 0
	source := map[string]row{}
	for _, name := range []string{"new/a.jsonl", "new/b.jsonl"} {
		rows := h.randomRows(column)
		h.put(name, linesOf(rows)...)
		for _, r := range rows {
			source[r["id"]] = r
		}
	}
	stage, rivals := mergeStage(""), []string{"append", "delete", "update", "compact"}
	if deletesMissing {
		stage, rivals = mergeStage(", 'delete_missing': true, 'allow_mass_delete': true"), []string{"delete", "update", "compact"}
	}
	h.play("merge", stage, rivals, func(before []row, _ map[string]*[]row) (after []row) {
		last := map[string]row{}
		for _, r := range before {
			if source[r["id"]] != nil {
				last[r["id"]] = r
			} else if !deletesMissing {
				after = append(after, r)
			}
		}
		for id, r := range source {
			merged := row{}
			maps.Copy(merged, last[id])
			maps.Copy(merged, r)
			// A rival that only repeats the source's columns may lose to the row that was there first.
			if len(merged) <= len(r)+1 && h.hasRival(before, id) {
				delete(merged, "_rowid")
			}
			after = append(after, merged)
		}
		return after
	})
}

func (h *history) hasRival(rows []row, id string) bool {
	return len(slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r["id"] != id })) > 1 || !h.wasThere[id]
}

func (h *history) delete() {
	where, matches := h.someIDs()
	steps := "{'filter': '" + where + "'}"
	if h.rng.IntN(2) == 0 {
		steps = countingStep + ", {'filter': '" + strings.Replace(where, "id", "(twice / 2)", 1) + "'}"
	}
	h.play("delete", deleteStage(steps), []string{"delete", "update", "compact"}, func(before []row, _ map[string]*[]row) []row {
		return slices.DeleteFunc(slices.Clone(before), matches)
	})
}

// play runs a stage, perhaps after a run that is killed, with one of rivals just before its commit and a stale writer after it.
func (h *history) play(name, stage string, rivals []string, model func(before []row, synced map[string]*[]row) []row) {
	h.t.Log(name, stage)
	var before []row
	var synced map[string]*[]row
	look := func() { before, synced = h.read(map[string]any{"row_ids": h.isStable}), h.synced() }
	settle := func() {
		want, got := model(before, synced), h.read(map[string]any{"row_ids": h.isStable})
		h.requireSame(want, got)
		if h.taken[h.version()] = synced; name == "sync" {
			h.taken[h.version()] = maps.Clone(h.inbox)
		}
	}
	job := func() *runner {
		r := h.job(stage)
		r.request.Pipeline.Name = name
		return r
	}
	h.wasThere = map[string]bool{}
	look()
	for _, r := range before {
		h.wasThere[r["id"]] = true
	}
	if version, writes := h.version(), new(atomic.Int64); h.rng.IntN(3) == 0 {
		writes.Store(h.rng.Int64N(30))
		h.t.Log("killed after writes:", writes.Load())
		_, _ = job().through(func(op, _ string, do func() error) error {
			if writes.Load() < 0 || (op == "put" || op == "commit") && writes.Add(-1) < 0 {
				return errLost
			}
			return do()
		}).try()
		if h.version() != version {
			settle()
		}
		if h.rng.IntN(2) == 0 {
			h.officialOneOf(rivals...)
		}
		look()
	}
	r := job()
	if h.rng.IntN(2) == 0 {
		r = r.beforeCommit(func() { h.officialOneOf(rivals...); look() })
	}
	h.do("hold")
	r.run()
	settle()
	h.commitStale()
}

// requireSame compares rows, and the stable ids of those that the model gives one.
func (h *history) requireSame(want, got []row) {
	h.t.Helper()
	ids := map[string]bool{}
	for _, r := range want {
		ids[r["_rowid"]] = true
	}
	distinct := map[string]bool{}
	for _, r := range got {
		require.False(h.t, h.isStable && distinct[r["_rowid"]], "two rows have the id %s", r["_rowid"])
		if distinct[r["_rowid"]] = true; !ids[r["_rowid"]] {
			delete(r, "_rowid")
		}
	}
	require.Equal(h.t, spell(want), spell(got))
}

// commitStale has a writer commit that opened the table before our run. It may fail, but must revive no row.
func (h *history) commitStale() {
	op := []string{"delete", "update", "compact", "upsert"}[h.rng.IntN(4)]
	where, matches := h.someIDs()
	before := h.read(nil)
	h.officially(func() {
		var err error
		if args := map[string]any{"held": true, "where": where, "values": map[string]string{"n": "8"}, "on": "id"}; op == "upsert" {
			id := h.rng.IntN(20)
			matches = func(r row) bool { return r["id"] == fmt.Sprint(id) }
			_, err = h.tryOfficial(op, args, fmt.Sprintf("{'id': %d}", id))
		} else {
			_, err = h.db.Call(op, h.uri, nil, args)
		}
		h.t.Log("stale", op, where, err)
	})
	after := h.read(nil)
	if op == "update" {
		require.Len(h.t, after, len(before))
	}
	if op != "upsert" {
		count := func(rows []row) int {
			return len(slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !matches(r) }))
		}
		require.LessOrEqual(h.t, count(after), count(before))
	}
	if op != "compact" {
		before, after = slices.DeleteFunc(before, matches), slices.DeleteFunc(after, matches)
	}
	require.Equal(h.t, spell(before), spell(after))
}

// checkFilters requires that an index, if there is one, finds what a scan does.
func (h *history) checkFilters() {
	all := h.read(nil)
	for name, limit := range map[string]int{"id": h.rng.IntN(20), "n": h.rng.IntN(3)} {
		want := slices.DeleteFunc(slices.Clone(all), func(r row) bool { value, err := strconv.Atoi(r[name]); return err != nil || value > limit })
		require.Equal(h.t, spell(want), spell(h.read(map[string]any{"where": fmt.Sprint(name, " <= ", limit)})))
	}
}
