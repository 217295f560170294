package engine

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/job/catalog"
	"github.com/lanceflow/lanceflow/lanceio"
	"github.com/lanceflow/lanceflow/pipeline"
)

var modelSeeds = flag.Int("model-seeds", 12, "how many histories TestUserActionsKeepThePromises draws")

// modelPipelines all write data.lance. A stage named load or ingest appends the inbox to it, and no other changes its ids.
var modelPipelines = [][]string{
	{stagingStage, loadStage, embedStage},
	{ingestInto, embedStage},
	{ingestInto, rewriteStage},
	{strings.Replace(ingestInto, "'append'", "'append', 'params': {'target_bases': [1]}", 1), embedStage},
}

// modelActions are what a user, or someone else, does between runs or in one.
var modelActions = map[string]func(*world){
	"run":   func(w *world) { w.run(w.runner()) },
	"fail":  func(w *world) { w.fail(w.runner()) },
	"fresh": func(w *world) { w.request, w.mayLoad = w.runner().id, true; w.fail(w.runner().fresh()) },
	"crash": func(w *world) {
		var writes atomic.Int64
		last := w.random.Int64N(30)
		w.run(w.runner().through(func(op, _ string, do func() error) error {
			if op == "put" && writes.Add(1) == last+1 {
				return loseReply(do)
			} else if writes.Load() > last {
				return errLost
			}
			return do()
		}))
	},
	"edit a stage": func(w *world) {
		edited, i := slices.Clone(w.stages), w.random.IntN(len(w.stages))
		if edited[i] = strings.Replace(edited[i], "'read': {'filter': 'id >= 0', ", "'read': {", 1); edited[i] == w.stages[i] {
			edited[i] = strings.Replace(edited[i], "'read': {", "'read': {'filter': 'id >= 0', ", 1)
		}
		w.tryEdit(edited)
	},
	"remove or restore a stage": func(w *world) {
		if i := w.random.IntN(len(w.stages)); len(w.stages) == len(w.whole) {
			w.tryEdit(slices.Delete(slices.Clone(w.stages), i, i+1))
		} else {
			w.tryEdit(w.whole)
		}
	},
	"change the input":    (*world).changeInput,
	"commit from outside": (*world).commitFromOutside,
	"commit during a run": func(w *world) { w.run(w.during(w.commitFromOutside)) },
	"append a bad row": func(w *world) {
		w.append(1)
		w.bad = append(w.bad, int64(w.end-1))
	},
	"overwrite from outside": func(w *world) { w.db.Do(w.t, "overwrite", w.uri, w.next(4), nil) },
	"delete the staging table": func(w *world) {
		if w.has("staging") {
			require.NoError(w.t, os.RemoveAll(w.path("tmp.lance")))
		}
	},
	"copy the target during a run": func(w *world) {
		name := fmt.Sprintf("copy-%d.lance", len(w.copies))
		w.run(w.during(func() { w.copy("data.lance/_jobs", name+"/_jobs") }))
		for _, folder := range []string{"_versions", "_transactions", "_deletions", "data"} {
			if len(w.files("data.lance/"+folder)) > 0 {
				w.copy("data.lance/"+folder, name+"/"+folder)
			}
		}
		w.copies = append(w.copies, name)
	},
	"gc": func(w *world) {
		for _, target := range append([]string{"data.lance", "tmp.lance"}, w.copies...) {
			if len(w.files(target)) > 0 {
				_, err := New(catalog.Kinds{}, nil, nil).Collect(w.t.Context(), w.path(target), time.Now().Add(time.Hour), false)
				require.NoError(w.t, err)
			}
		}
	},
	"second runner": func(w *world) { w.run(w.during(func() { w.run(w.job(w.stages...)) })) },
	"repair":        (*world).repair,
}

// world is a table, an inbox and a pipeline, with the little that the model must remember of them.
type world struct {
	*liveTable
	random        *rand.Rand
	whole, stages []string
	// request lasts until a run succeeds, as in a state folder.
	request string
	inbox   map[string][]int64
	bad     []int64
	broken  bool
	copies  []string

	// ids and loaded have, for each version that has been checked, its rows and those that the job appended.
	ids, loaded []map[int64]int
	// mayLoad is set until the current job has appended.
	mayLoad bool
}

func TestUserActionsKeepThePromises(t *testing.T) {
	t.Parallel()
	names := slices.Sorted(maps.Keys(modelActions))
	for seed := range *modelSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, seed)
			for range 16 {
				name := names[w.random.IntN(len(names))]
				t.Log(name)
				modelActions[name](w)
				w.checkVersions()
				w.checkFiles()
			}
			w.repair()
		})
	}
}

func newWorld(t *testing.T, seed int) *world {
	w := &world{liveTable: newLiveTable(t, 5), random: rand.New(rand.NewPCG(uint64(seed), 1)), request: "first", inbox: map[string][]int64{}, mayLoad: true}
	w.whole = modelPipelines[seed%len(modelPipelines)]
	w.stages, w.ids, w.loaded = w.whole, []map[int64]int{nil}, []map[int64]int{nil}
	w.job("'read': {'uri': '~/data.lance'}, 'write': {'uri': '~/data.lance', 'mode': 'overwrite', 'params': {'initial_bases': [{'id': 1, 'path': '~/base'}]}}").withID().run()
	w.hook = func(_ context.Context, id int64) error {
		if w.broken || slices.Contains(w.bad, id) {
			return errors.New("a bad row")
		}
		return nil
	}
	w.changeInput()
	return w
}

func (w *world) runner() *runner {
	r := w.job(w.stages...)
	r.request.Request = w.request
	return r
}

func (w *world) has(name string) bool {
	return slices.ContainsFunc(w.stages, func(stage string) bool { return strings.HasPrefix(stage, "'name': '"+name+"'") })
}

// during returns a runner that lets something happen before one of its writes.
func (w *world) during(meanwhile func()) *runner {
	var writes atomic.Int64
	chosen := 1 + w.random.Int64N(24)
	return w.runner().through(func(op, _ string, do func() error) error {
		if op == "put" && writes.Add(1) == chosen {
			meanwhile()
		}
		return do()
	})
}

func (w *world) changeInput() {
	name := fmt.Sprintf("in/%d.parquet", w.random.IntN(4))
	w.end += 3
	w.inbox[name] = idRange(int64(w.end-3), int64(w.end))
	w.writeIDs(name, w.end-3, w.end)
}

func (w *world) commitFromOutside() {
	switch w.random.IntN(4) {
	case 0:
		w.do("delete", "where", fmt.Sprint("id = ", w.random.IntN(w.end)))
		w.append(1) // the table is never empty
	case 1:
		w.update(fmt.Sprint("id = ", w.random.IntN(w.end)))
	case 2:
		w.do("compact")
	default:
		w.append(2)
	}
}

func (w *world) fail(r *runner) {
	w.broken = true
	w.run(r)
	w.broken = false
}

// tryEdit keeps an edit, unless the job refuses to open with it.
func (w *world) tryEdit(edited []string) {
	r := w.job(edited...)
	r.request.Request = w.request
	if _, err := r.engine.OpenJob(r.ctx, r.request); err != nil {
		w.t.Log("  refused: ", err)
		return
	}
	w.stages = edited
	w.fail(r)
}

// repair requires that two more runs finish a job whose obstacles are gone.
func (w *world) repair() {
	for _, id := range w.bad {
		w.do("delete", "where", fmt.Sprint("id = ", id))
	}
	if !w.run(w.runner()) {
		require.True(w.t, w.run(w.runner()), "two runs did not finish the job")
	}
}

// run checks what a run reports against what it did.
func (w *world) run(r *runner) bool {
	w.checkVersions()
	first := uint64(len(w.ids))
	var own []uint64
	results, err := r.through(func(op, uri string, do func() error) error {
		if op == "put" && strings.HasSuffix(uri, "/end.json") {
			w.checkVersions()
			w.mayLoad = true
		}
		err := do()
		if err == nil && op == "put" && strings.Contains(uri, "data.lance/_versions/") {
			w.checkVersions()
			own = append(own, uint64(len(w.ids)-1))
		}
		return err
	}).try()
	w.checkVersions()
	if err != nil {
		w.t.Log("  failed: ", err)
		return false
	}
	if r.request.Request == w.request {
		w.request = r.id
	}
	changed := slices.ContainsFunc(results, func(result pipeline.StageResult) bool { return result.SourceChanged })
	for _, result := range results {
		if result.URI != w.uri {
			continue
		}
		if result.Committed {
			require.Equal(w.t, !slices.Contains(own, result.Version), result.Skipped, "whether %s was skipped", result.Name)
		}
		if isLoad := result.Name == "ingest" || result.Name == "load" && w.has("staging"); isLoad && !changed {
			for _, id := range slices.Concat(slices.Collect(maps.Values(w.inbox))...) {
				require.Equal(w.t, 1, w.loaded[result.Version][id], "success hides the unread row %d", id)
			}
		}
		// What others commit while the stage runs is the next run's.
		isQuiet := len(own)+int(first) == len(w.ids)
		if result.Name == "embed" && isQuiet && !result.SourceChanged && result.RowsPending == 0 {
			require.NotContains(w.t, w.spelled()["twice"], array.NullValueStr, "success hides rows without a value")
		}
	}
	return true
}

// checkVersions requires that the job's new versions undo nothing, and that it appends once.
func (w *world) checkVersions() {
	latest, err := lanceio.Open(w.t.Context(), w.uri)
	require.NoError(w.t, err)
	versions, err := latest.VersionsAfter(w.t.Context(), uint64(len(w.ids)-1))
	require.NoError(w.t, err)
	for _, version := range versions {
		table, err := w.db.Read("dump", w.uri, map[string]any{"version": version.Version, "columns": []string{"id"}})
		require.NoError(w.t, err)
		now, then, added := map[int64]int{}, w.ids[len(w.ids)-1], map[int64]int{}
		for _, chunk := range table.Column(0).Data().Chunks() {
			for _, id := range chunk.(*array.Int64).Int64Values() {
				if now[id]++; now[id] > then[id] {
					added[id]++
				}
			}
		}
		switch stage := version.Properties["lanceflow.stage"]; stage {
		case "load", "ingest":
			require.True(w.t, w.mayLoad, "one job has appended twice")
			require.Equal(w.t, "Append", version.Operation)
			w.mayLoad = false
		case "embed", "rewrite":
			require.Equal(w.t, then, now, "version %d, of %s, undid a commit", version.Version, stage)
		}
		w.ids, w.loaded = append(w.ids, now), append(w.loaded, added)
	}
}

// checkFiles requires every file that any version names, in the target and in its copies.
func (w *world) checkFiles() {
	for _, target := range append([]string{"data.lance"}, w.copies...) {
		for version := range uint64(len(w.ids) - 1) {
			ds, err := lanceio.Open(w.t.Context(), w.path(target), lanceio.AtVersion(version+1))
			if errors.Is(err, lanceio.ErrNotFound) && target != "data.lance" {
				break
			}
			require.NoError(w.t, err)
			for _, fragment := range ds.Fragments() {
				for _, file := range fragment.Files {
					require.FileExists(w.t, file.URI, "version %d of %s", version+1, target)
				}
			}
		}
	}
}
