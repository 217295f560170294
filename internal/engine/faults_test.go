package engine

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/transform"
)

var everyFault = flag.Bool("every-fault", false, "also crash at each storage call, instead of at every fifth")

// faultyJob ingests with packed assets, adds a column in split shards, and exports files.
var faultyJob = []string{
	"'read': {'uri': '~/in', 'num_shards': 2}, 'write': {'uri': '~/out.lance', 'assets': {'columns': ['image'], 'layout': 'blobs'}}",
	"'read': {'uri': '~/out.lance', 'target_shard_rows': 10}, 'write': {'uri': '~/out.lance', 'columns': ['twice'], 'mode': 'add_columns'}, " +
		"'steps': [{'map': {'transform': 'twice', 'inputs': ['id'], 'outputs': [{'name': 'twice', 'type': 'int64'}]}}]",
	"'read': {'uri': '~/out.lance', 'columns': ['id'], 'num_shards': 1}, 'write': {'uri': '~/set', 'format': 'lance_files'}",
}

type idRow struct {
	ID int64 `arrow:"id"`
}

type twiceRow struct {
	Twice int64 `arrow:"twice"`
}

// fault decides what becomes of the nth storage call of a run, given the one that is to go wrong.
type fault func(n, chosen int64, do func() error) error

func TestEachStorageCallFailsInTurn(t *testing.T) {
	for name, c := range map[string]struct {
		fault    fault
		readsToo bool
		sampled  bool
	}{
		"request lost": {readsToo: true, fault: func(n, chosen int64, do func() error) error {
			if n == chosen {
				return errLost
			}
			return do()
		}},
		"reply lost": {fault: func(n, chosen int64, do func() error) error {
			if n == chosen {
				return loseReply(do)
			}
			return do()
		}},
		"crash, and history lost": {sampled: true, fault: func(n, chosen int64, do func() error) error {
			if n > chosen {
				return errLost
			}
			return do()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			step := int64(1)
			if c.sampled && !*everyFault {
				step = 5
			}
			chosen := int64(1)
			for ; runWithFault(t, c.fault, c.readsToo, chosen); chosen += step {
			}
			require.Greater(t, chosen, int64(50))
			t.Logf("the job makes about %d calls", chosen)
		})
	}
}

// runWithFault checks the job's result, and reports whether the job reached the chosen call.
func runWithFault(t *testing.T, inject fault, readsToo bool, chosen int64) bool {
	s := newSite(t)
	var computed atomic.Int64
	transforms := transform.Registry{"twice": transform.Rows(func(_ context.Context, row idRow) (twiceRow, error) {
		computed.Add(1)
		return twiceRow{2 * row.ID}, nil
	})}
	r := newRunner(t, s.pipeline(faultyJob...), transforms)
	r.attempts = 2
	var calls atomic.Int64
	var hit sync.Map
	_, err := r.through(func(op, uri string, do func() error) error {
		if !readsToo && !slices.Contains([]string{"put", "commit", "copy", "delete"}, op) {
			return do()
		}
		n := calls.Add(1)
		hit.Store(n, op+" "+strings.TrimPrefix(uri, s.dir))
		return inject(n, chosen, do)
	}).try()
	call, reached := hit.Load(chosen)
	defer func() {
		if t.Failed() {
			t.Logf("the fault was at call %d: %v", chosen, call)
		}
	}()
	failedAttempts := 1
	if err != nil {
		failedAttempts = r.attempts
		require.ErrorIs(t, err, errLost)
		require.Greater(t, calls.Load(), chosen+1, "one fault must not end the job")
		again := newRunner(t, r.request.Pipeline, transforms)
		again.request.Request = r.request.Request
		again.run()
	}
	for _, target := range []string{"out.lance", "set"} {
		_, err = Collect(t.Context(), s.path(target), time.Now().Add(time.Hour), false)
		require.NoError(t, err)
	}

	s.requireDataset(2, idRange(0, 30))
	for id, twice := range s.column("out.lance", "twice") {
		require.EqualValues(t, 2*id, twice)
	}
	require.LessOrEqual(t, computed.Load(), int64(30+10*failedAttempts), "only the shard that failed may run again")
	require.Len(t, s.files("out.lance/assets"), 2)
	require.Equal(t, idRange(0, 30), s.column("set", "id"))
	visible := slices.DeleteFunc(s.files("set"), func(path string) bool { return strings.Contains(path, "/_jobs/") && !strings.Contains(path, "/work/") })
	require.Equal(t, fmt.Sprintf("[%s/_changes/000001.json %[1]s/_manifest.json %[1]s/part-00000.lance]", s.path("set")), fmt.Sprint(visible))
	return reached
}
