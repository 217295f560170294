package tests

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/testkit/s3test"
	"github.com/lanceflow/lanceflow/pipeline"
)

var (
	chaosRuns = flag.Int("chaos-runs", 8, "the number of seeds that TestChaos runs")
	chaosSeed = flag.Uint64("chaos-seed", 1, "the seed of TestChaos's first run")
)

// TestChaos runs a job on three workers, a server and S3. Each run kills workers and the server,
// freezes a worker until it has been replaced, and drops the reply to every commit.
// The seed decides the job and its shape, and at which storage request each of these happens.
func TestChaos(t *testing.T) {
	t.Parallel()
	s3 := s3test.Start(t)
	bucket := s3.Bucket(t)
	for seed := *chaosSeed; seed < *chaosSeed+uint64(*chaosRuns); seed++ {
		job := chaosJobs[seed%uint64(len(chaosJobs))]
		name := fmt.Sprint(job.name, "-", seed)
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newChaos(t, s3, bucket+"/"+name, seed, job.prepare)
			c.verify(c.survive())
		})
	}
}

type fault string

const (
	killWorker   fault = "kill the worker"
	killServer   fault = "kill the server"
	freezeWorker fault = "freeze the worker"
)

// strike is a fault that is due a number of storage requests after a share of a stage's shards have finished.
type strike struct {
	fault                    fault
	stage, percent, requests int
}

// chaosWorker reaches S3 through a proxy of its own, so that each request has a known sender.
type chaosWorker struct {
	*process
	number int
	// lastReceipt is the shard that it began last, and doomed that it dies at its next request.
	lastReceipt string
	doomed      bool
}

// call is a storage request, which waits until the test has chosen its fault.
type call struct {
	s3test.Request
	worker *chaosWorker
	answer chan s3test.Fault
}

type chaos struct {
	*cluster
	s3    *s3test.Server
	root  string
	store storage.Store
	// round counts the smaller seeds that have the same job.
	round uint64
	rng   *rand.Rand
	calls chan call
	job   chaosJob

	strikes []strike
	workers []*chaosWorker
	frozen  *chaosWorker
	// wakeAt is 0 to wake the frozen worker when its shard is taken over, 1 at the next commit, and 2 after the job.
	wakeAt  int
	commits map[string]bool
	tracker receiptTracker
}

func newChaos(t *testing.T, s3 *s3test.Server, root string, seed uint64, prepare func(*chaos) chaosJob) *chaos {
	c := &chaos{cluster: newCluster(newWorkspace(t)), s3: s3, root: root, round: seed / uint64(len(chaosJobs)), rng: rand.New(rand.NewPCG(seed, 0)), calls: make(chan call), commits: map[string]bool{}}
	var err error
	c.store, err = storage.OpenWith(t.Context(), root, s3.Options())
	require.NoError(t, err)
	c.job, c.wakeAt = prepare(c), c.rng.IntN(3)
	c.tracker = newReceiptTracker(t, c.store, len(c.job.stages))
	for _, f := range []fault{killWorker, killWorker, killServer, freezeWorker} {
		// Planning, committing and cleaning up follow 0 and 100, and deserve more than their share.
		percent := []int{0, 100, 100, c.rng.IntN(100), c.rng.IntN(100), c.rng.IntN(100)}[c.rng.IntN(6)]
		c.strikes = append(c.strikes, strike{f, c.rng.IntN(len(c.job.stages)), percent, c.rng.IntN(30)})
	}
	return c
}

func (c *chaos) addWorker() {
	worker := &chaosWorker{number: len(c.workers) + 1}
	proxy := c.s3.Proxy(c.t, func(r s3test.Request) s3test.Fault {
		answer := make(chan s3test.Fault, 1)
		select {
		case c.calls <- call{r, worker, answer}:
		case <-c.t.Context().Done():
		}
		select {
		case fault := <-answer:
			return fault
		case <-c.t.Context().Done():
			return s3test.DropRequest
		}
	})
	own := *c.workspace
	own.env = slices.Concat(c.env, proxy.Env())
	worker.process = own.start("worker", "--slots", "2", "--transforms", c.write("transforms.yaml", probeTransform(c.t)))
	c.workers = append(c.workers, worker)
}

// survive starts the job once and returns its result, when no worker can touch the dataset any more.
func (c *chaos) survive() []pipeline.StageResult {
	for range 3 {
		c.addWorker()
	}
	run := c.startRun(chaosPipeline(c.job.stages...))
	c.serveUntil(run.ended)
	if c.frozen != nil {
		c.wake()
	}
	result := decode[pipeline.Result](run)
	require.Empty(c.t, c.strikes, "faults that never happened")
	for _, worker := range c.workers {
		worker.signal(syscall.SIGTERM)
	}
	for _, worker := range c.workers {
		c.serveUntil(worker.ended)
	}
	return result.Stages
}

func (c *chaos) serveUntil(ended <-chan struct{}) {
	for {
		select {
		case <-ended:
			return
		case r := <-c.calls:
			r.answer <- c.decide(r)
		case <-time.After(patience):
			for _, worker := range c.workers {
				c.t.Logf("worker %d:\n%s", worker.number, worker.stderr.String())
			}
			c.t.Fatalf("the job stands still: %+v\n%v", c.status("job"), c.pendingActivities("job"))
		}
	}
}

// decide carries out whatever is due at this request, while its sender waits for the reply.
func (c *chaos) decide(r call) s3test.Fault {
	key := strings.TrimPrefix(r.Key, filepath.Base(c.root)+"/")
	if c.tracker.observe(r.Request, key) {
		if r.worker.lastReceipt = key; c.frozen != nil && c.frozen != r.worker && c.wakeAt == 0 && c.frozen.lastReceipt == key {
			c.wake()
		}
	}
	if !r.worker.running() || r.worker == c.frozen {
		return s3test.None
	}
	isCommit := r.IsCommit() || r.Conditional && !r.IsProbe() && strings.HasPrefix(key, "export/_changes/")
	if isCommit && c.frozen != nil && c.wakeAt < 2 {
		c.wake()
	}
	if isCommit && !c.commits[key] {
		c.t.Logf("drop the reply to worker %d's commit", r.worker.number)
		c.commits[key], r.worker.doomed = true, c.rng.IntN(2) == 0
		return s3test.DropReply
	}
	if r.worker.doomed {
		c.inflict(killWorker, r)
		return s3test.DropRequest
	}
	due := -1
	for i := range c.strikes {
		if s := &c.strikes[i]; c.tracker.hasReached(s.stage, s.percent) {
			if s.requests--; s.requests < 0 {
				due = i
			}
		}
	}
	if due >= 0 {
		c.inflict(c.strikes[due].fault, r)
		c.strikes = slices.Delete(c.strikes, due, due+1)
	}
	return s3test.None
}

func (c *chaos) inflict(f fault, r call) {
	c.t.Logf("%s at worker %d's %s %s", f, r.worker.number, r.Method, cmp.Or(r.Key, r.Query.Get("prefix")))
	switch f {
	case killServer:
		c.server.kill()
		c.restartServer()
	case killWorker:
		r.worker.kill()
		c.addWorker()
	case freezeWorker:
		r.worker.signal(syscall.SIGSTOP)
		c.frozen = r.worker
		c.addWorker()
	}
}

func (c *chaos) wake() {
	c.t.Logf("wake worker %d", c.frozen.number)
	c.frozen.signal(syscall.SIGCONT)
	c.frozen = nil
}

func (c *chaos) verify(results []pipeline.StageResult) {
	t := c.t
	require.Len(t, c.commits, len(c.job.stages))
	var versions []uint64
	for _, result := range results {
		require.True(t, result.Committed, result.Name)
		versions = append(versions, result.Version)
	}
	require.Equal(t, c.job.versions, versions)

	// The workers are gone, so commands run on their own from here on.
	c.env = c.s3.Env()
	if strings.Contains(fmt.Sprint(results[len(results)-1].Warnings), "the next run sees to old versions") && c.job.versionsRemoved > 0 {
		t.Log(c.lanceflow("optimize", c.root+"/out.lance", "--no-compact", "--older-than", "0s"))
	}
	t.Log(c.lanceflow("gc", c.root+"/out.lance", "--older-than", "0s"))
	c.download(c.store, "out.lance")
	uri, kept := c.path("out.lance"), int(slices.Max(versions))-c.job.versionsRemoved
	requireNoTemporaries(t, uri)
	requireNoStrays(t, uri)
	require.Len(t, c.glob("out.lance/_versions/*.manifest"), kept)
	require.LessOrEqual(t, len(c.glob("out.lance/_transactions/*")), kept)
	c.job.verify(results, official(t, uri))

	attempts := c.tracker.attempts()
	for shown, times := range c.seen() {
		stage, id := shown/stageIDs, shown%stageIDs
		allowed := slices.Max(attempts[stage])
		if c.job.shardOf != nil {
			allowed = attempts[stage][c.job.shardOf(stage, id)]
		}
		require.LessOrEqual(t, times, allowed, "a finished shard was computed again: stage %d, id %d", stage, id)
	}
}
