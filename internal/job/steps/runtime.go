package steps

import (
	"cmp"
	"context"
	"encoding/base64"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps/builtin"
	"github.com/lanceflow/lanceflow/internal/job/steps/child"
	"github.com/lanceflow/lanceflow/transform"
)

// maxIdleModels bounds the models that keep their processes, and so their memory, while no shard uses them.
const maxIdleModels = 4

// Runtime holds what a worker keeps from shard to shard: transforms that are set up, and warm child processes.
type Runtime struct {
	transforms transform.Registry
	log        *slog.Logger
	life       context.Context
	end        context.CancelFunc

	mu        sync.Mutex
	functions map[setupKey]*function
	models    map[modelKey]*model
	pools     []*child.Pool
	warm      []*model // those that runs have left with processes, the latest last
}

type setupKey struct{ transform, version, params string }

type modelKey struct {
	setupKey
	inputs, outputs string
}

// model is a transform with its settings, for batches of one schema.
type model struct {
	do      func(context.Context, child.Call) (spent time.Duration, err error)
	retire  func()            // lets go of its idle processes
	refresh func(plan string) // lets go of processes whose program has been edited
	isWarm  func() bool       // reports whether it has idle processes
	runs    int               // that use it now, under the runtime's lock
	bound   *builtin.Bound    // nil unless the transform is built in
	health  health
	log     *slog.Logger
	// These keep a storm of failures out of the log.
	waits, retries, badRows rate.Sometimes
}

// NewRuntime starts nothing: each transform is set up when first called. A nil log means the default one.
func NewRuntime(transforms transform.Registry, log *slog.Logger) *Runtime {
	rt := &Runtime{
		transforms: maps.Clone(transforms), log: cmp.Or(log, slog.Default()),
		functions: map[setupKey]*function{}, models: map[modelKey]*model{},
	}
	rt.life, rt.end = context.WithCancel(context.Background())
	return rt
}

// command is a transform that runs as child processes.
type command interface{ Program() child.Program }

// Has returns an error unless there is a transform of this name, and its program if it is a command.
func (rt *Runtime) Has(name string) error {
	if command, ok := rt.transforms[name].(command); ok {
		if err := command.Program().Check(); err != nil {
			return failure.Transform.Errorf("transform %q could not start: %w", name, err)
		}
	}
	return rt.knows(name)
}

func (rt *Runtime) knows(name string) error {
	if rt.transforms[name] != nil {
		return nil
	}
	known := slices.Sorted(maps.Keys(rt.transforms))
	return failure.Invalid.Errorf("unknown transform %q%s; this worker has: %s", name, arrowx.Suggest(name, known), cmp.Or(strings.Join(known, ", "), "none"))
}

// Close ends the contexts of set-ups, and returns once every child process has ended.
func (rt *Runtime) Close() {
	rt.end()
	rt.mu.Lock()
	defer rt.mu.Unlock()
	var closing sync.WaitGroup
	for _, pool := range rt.pools {
		closing.Go(pool.Close)
	}
	closing.Wait()
}

// release is for a run that has ended. It stops the processes of the models that have gone unused for longest.
func (rt *Runtime) release(models []*model) {
	if len(models) == 0 {
		return
	}
	rt.mu.Lock()
	defer rt.mu.Unlock()
	for _, m := range models {
		m.runs--
		rt.warm = append(slices.DeleteFunc(rt.warm, func(other *model) bool { return other == m }), m)
	}
	rt.warm = slices.DeleteFunc(rt.warm, func(m *model) bool { return m.runs > 0 || !m.isWarm() })
	for len(rt.warm) > max(maxIdleModels, len(models)) { // the stage's next shard needs all of its own
		rt.warm[0].retire()
		rt.warm = rt.warm[1:]
	}
}

// model returns the model of a step, for a run that will release it.
func (rt *Runtime) model(o *op) (*model, error) {
	call := o.call
	if err := rt.knows(call.Transform); err != nil {
		return nil, err
	}
	outputs := arrowx.MarshalSchema(call.Outputs)
	key := modelKey{setupKey{call.Transform, call.Version, call.Params}, string(arrowx.MarshalSchema(o.inputs)), string(outputs)}
	var bound *builtin.Bound
	if t, ok := rt.transforms[call.Transform].(builtin.Transform); ok { // even if the model exists, since its key leaves out tuning
		var err error
		if bound, err = t.Bind(call.Declared, o.inputs.Fields()[:len(o.reads)], call.Outputs); err != nil {
			return nil, failure.Invalid.Errorf("%s: %w", o.label, err)
		}
	}
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if rt.life.Err() != nil {
		return nil, errStopping
	}
	if m := rt.models[key]; m != nil {
		m.runs++
		return m, nil
	}
	log := rt.log.With("transform", call.Transform)
	m := &model{retire: func() {}, refresh: func(string) {}, isWarm: func() bool { return false }, runs: 1, log: log}
	m.waits.Interval, m.retries.Interval, m.badRows.Interval = time.Minute, time.Minute, 10*time.Minute
	if command, ok := rt.transforms[call.Transform].(command); ok {
		pool := child.NewPool(rt.life, command.Program(), []string{
			"LANCEFLOW_PARAMS=" + call.Params,
			"LANCEFLOW_TRANSFORM_VERSION=" + call.Version,
			"LANCEFLOW_OUTPUT_SCHEMA=" + base64.StdEncoding.EncodeToString(outputs),
		}, log)
		m.do, m.retire, m.refresh, m.isWarm, rt.pools = pool.Do, pool.Retire, pool.Refresh, pool.HasIdle, append(rt.pools, pool)
	} else if bound != nil {
		m.bound, m.do = bound, (&function{source: bound.Call}).do
	} else {
		if rt.functions[key.setupKey] == nil {
			config := transform.Config{Version: call.Version, Params: []byte(call.Params), Logger: log}
			rt.functions[key.setupKey] = &function{life: rt.life, source: rt.transforms[call.Transform], config: config}
		}
		m.do = rt.functions[key.setupKey].do
	}
	rt.models[key] = m
	return m, nil
}
