package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/job/kind"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

// refreshing is a table of id and n, and a model that gives its version and n, as in "a7". It drops -1, and answers -2 with null.
type refreshing struct {
	*changing
	mu sync.Mutex
	// asked has the inputs that the model has answered, and fails what it says in place of an answer.
	asked []string
	fails func(n int64) error
	// rechecks allows the call that shows, after a bad row, that the model still works.
	rechecks bool
}

// newRefreshing has a fragment for each list of values of n. Ids count from 0.
func newRefreshing(t *testing.T, options map[string]any, fragments ...[]int) *refreshing {
	t.Parallel()
	f := &refreshing{changing: newChanging(t)}
	for i, values := range fragments {
		if i == 0 {
			f.official("create", options, f.newRows(values...)...)
		} else {
			f.add(values...)
		}
	}
	return f
}

func (f *refreshing) newRows(values ...int) (rows []string) {
	for _, n := range values {
		rows, f.end = append(rows, fmt.Sprintf("{'id': %d, 'n': %d}", f.end, n)), f.end+1
	}
	return rows
}

func (f *refreshing) add(values ...int) { f.official("append", nil, f.newRows(values...)...) }

func (f *refreshing) set(where, column, value string) {
	f.do("update", "where", where, "values", map[string]string{column: value})
}

type modelInput struct {
	N int64 `arrow:"n"`
}

type modelOutput struct {
	Out *string `arrow:"out"`
}

func (f *refreshing) model(_ context.Context, config transform.Config) (transform.Func, error) {
	return transform.Rows(func(_ context.Context, row modelInput) (modelOutput, error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.fails != nil {
			if err := f.fails(row.N); err != nil {
				return modelOutput{}, err
			}
		}
		out := fmt.Sprint(config.Version, row.N)
		switch f.asked = append(f.asked, out); row.N {
		case -1:
			return modelOutput{}, transform.ErrDrop
		case -2:
			return modelOutput{}, nil
		}
		return modelOutput{&out}, nil
	}), nil
}

// refresher spells a stage. Its fields are more keys of each block.
type refresher struct{ version, read, call, mode, then string }

func (r refresher) String() string {
	more := func(keys string) string { return strings.TrimSuffix(", "+keys, ", ") }
	return "'name': 'refresh', 'read': {'uri': '~/t.lance'" + more(r.read) + "}, " +
		"'steps': [{'map': {'transform': 'model', 'version': '" + r.version + "', 'inputs': ['n'], 'batch_size': 1, " +
		"'outputs': [{'name': 'out', 'type': 'string'}]" + more(r.call) + "}}" + more(r.then) + "], " +
		"'write': {'uri': '~/t.lance', 'columns': ['out'], 'mode': {'add_columns': {'refresh': true" + more(r.mode) + "}}}"
}

func (f *refreshing) job(stages ...any) *runner {
	var spelled []string
	for _, stage := range stages {
		spelled = append(spelled, fmt.Sprint(stage))
	}
	return newRunner(f.t, f.pipeline(spelled...), transform.Registry{"model": transform.Setup(f.model)})
}

// takeAsked returns what the model has answered since the last time.
func (f *refreshing) takeAsked() string {
	if f.rechecks {
		f.asked = slices.Compact(f.asked)
	}
	asked := strings.Join(f.asked, " ")
	f.asked = nil
	return asked
}

// refresh requires what the model is asked, and what the column then holds in order of id, with _ for null.
func (f *refreshing) refresh(stage any, asked, column string) pipeline.StageResult {
	f.t.Helper()
	result := f.job(stage).run()[0]
	require.Equal(f.t, asked, f.takeAsked())
	require.Equal(f.t, column, f.values("out"))
	return result
}

func (f *refreshing) values(column string) string {
	byID := map[string]string{}
	for _, r := range f.read(map[string]any{"columns": []string{"id", column}}) {
		if byID[r["id"]] = r[column]; r[column] == "" {
			byID[r["id"]] = "_"
		}
	}
	var values []string
	for id := range f.end {
		if value, ok := byID[fmt.Sprint(id)]; ok {
			values = append(values, value)
		}
	}
	return strings.Join(values, " ")
}

// requireIdle requires a run that has no shard and adds no version.
func (f *refreshing) requireIdle(stages ...any) {
	f.t.Helper()
	version := f.version()
	for _, result := range f.job(stages...).through(func(op, uri string, do func() error) error {
		require.NotContains(f.t, op+" "+uri, "/receipts/")
		return do()
	}).run() {
		require.Equal(f.t, []any{false, 0, version}, []any{result.Committed, result.Shards, result.Version})
	}
	require.Equal(f.t, version, f.version())
}

func (f *refreshing) staleness(stages ...any) kind.Staleness {
	f.t.Helper()
	r := f.job(stages...)
	previews, err := r.engine.Preview(r.ctx, r.request.Pipeline)
	require.NoError(f.t, err)
	return *previews[len(previews)-1].Preview.Refresh
}
