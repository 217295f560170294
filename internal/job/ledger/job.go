package ledger

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
	"github.com/lanceflow/lanceflow/pipeline"
)

// Job is the records of all the jobs of one name in one target.
type Job struct {
	name, home string
	store      storage.Store
}

type instanceRecord struct {
	Name  string `json:"name"`
	Nonce string `json:"nonce"`
	// Place is the folder in which the record was written.
	Place string `json:"place,omitempty"`
	// Origin is set in a mirror. It is where the job began, and OriginInstance its number there.
	Origin         string `json:"origin,omitempty"`
	OriginInstance int    `json:"origin_instance,omitempty"`
}

// End says how an instance ended.
type End struct {
	Abandoned bool `json:"abandoned,omitempty"`
	// Definitions has a digest for each of Result's stages, and Inputs what each read, if that was recorded.
	Definitions []string         `json:"definitions,omitempty"`
	Inputs      []*Input         `json:"inputs,omitempty"`
	Result      *pipeline.Result `json:"result,omitempty"`
	// Commits are the UUIDs of its transactions. Early ends lack them.
	Commits []string `json:"commits,omitempty"`
}

// Instance is one job, as one of its targets knows it, and its end unless it is unfinished.
type Instance struct {
	protocol.JobRef
	End *End

	job    *Job
	record instanceRecord
}

// stagePointer says that a stage has begun to work in a target. It outlives edits to the
// pipeline, so a commit that landed before an edit is still found.
type stagePointer struct {
	Name string `json:"name"`
	// Target is empty for the job's origin, which can then be moved or copied.
	Target string `json:"target,omitempty"`
	// Generation counts the times that the stage was abandoned and a run began it again.
	Generation int `json:"generation,omitempty"`
	// Round is as in [protocol.StageRef].
	Round int `json:"round,omitempty"`
	// MovedTo keeps the stages that a copy of a job begins apart from those of the original.
	MovedTo string `json:"moved_to,omitempty"`
}

func (i *Instance) stageRef(p stagePointer) protocol.StageRef {
	return protocol.StageRef{Job: i.Name, Name: p.Name, Target: cmp.Or(p.Target, i.Origin()), ID: definition.Hash(i.Nonce, p)[:idLength], Round: p.Round}
}

// OpenJob does no I/O beyond opening the store.
func OpenJob(ctx context.Context, home, name string) (*Job, error) {
	store, err := storage.Open(ctx, location.Join(home, Folder, FileName(name)))
	return &Job{name, home, store}, err
}

func (j *Job) ref(n int, record instanceRecord) protocol.JobRef {
	return protocol.JobRef{Name: j.name, Home: j.home, Instance: n, Nonce: record.Nonce}
}

func instanceKey(instance int, name string) string {
	return numbered("instances", instance) + "/" + name
}

// Latest returns the newest instance, or nil when there is none.
func (j *Job) Latest(ctx context.Context) (*Instance, error) {
	instances, err := numbers(ctx, j.store, "instances")
	if err != nil {
		return nil, err
	}
	// A crash can leave the newest folder without its record.
	for _, n := range slices.Backward(instances) {
		if instance, err := j.Instance(ctx, n); instance != nil || err != nil {
			return instance, err
		}
	}
	return nil, nil
}

// Instance returns the nth instance, or nil when there is none.
func (j *Job) Instance(ctx context.Context, n int) (*Instance, error) {
	record, err := find[instanceRecord](ctx, j.store, instanceKey(n, "job.json"))
	if record == nil || err != nil {
		return nil, err
	}
	end, err := find[End](ctx, j.store, instanceKey(n, "end.json"))
	return &Instance{j.ref(n, *record), end, j, *record}, err
}

// OpenInstance returns nil if the job's records have been removed.
func OpenInstance(ctx context.Context, ref protocol.JobRef) (*Instance, error) {
	job, err := OpenJob(ctx, ref.Home, ref.Name)
	if err != nil {
		return nil, err
	}
	return job.instanceWith(ctx, ref.Instance, ref.Nonce)
}

func (j *Job) instanceWith(ctx context.Context, n int, nonce string) (*Instance, error) {
	instance, err := j.Instance(ctx, n)
	if err != nil || instance == nil || instance.Nonce != nonce {
		return nil, err
	}
	return instance, nil
}

// Begin starts the nth instance, or joins it if another runner was first.
// It returns nil if the caller is so late that the number has been used and forgotten.
func (j *Job) Begin(ctx context.Context, n int) (*Instance, error) {
	record := instanceRecord{Name: j.name, Nonce: randomID() + randomID(), Place: j.home}
	instance, err := j.begin(ctx, n, record)
	if err != nil || instance.record != record {
		return instance, err
	}
	if taken, err := numbers(ctx, j.store, "instances"); err != nil || slices.Max(append(taken, n)) == n {
		return instance, err
	}
	if latest, err := j.Latest(ctx); err != nil || latest == nil || latest.Instance == n {
		return instance, err
	}
	_, err = instance.Finish(ctx, End{Abandoned: true})
	return nil, err
}

func (j *Job) begin(ctx context.Context, n int, record instanceRecord) (*Instance, error) {
	record, err := create(ctx, j.store, instanceKey(n, "job.json"), record)
	return &Instance{JobRef: j.ref(n, record), job: j, record: record}, err
}

// Finish ends the instance in this target, unless it has ended there, and returns the end that holds.
func (i *Instance) Finish(ctx context.Context, end End) (End, error) {
	end, err := create(ctx, i.job.store, instanceKey(i.Instance, "end.json"), end)
	if err == nil {
		_ = i.noteEnd(ctx) // without it, the records go with those of the name's next job, or by gc
	}
	return end, err
}

// Bind fixes the instance that a run works on, unless it has one, and returns that instance.
// Otherwise a late repeat of the run's first activity could begin, or abandon, another job.
func (j *Job) Bind(ctx context.Context, request string, instance int) (int, error) {
	return create(ctx, j.store, requestKey(request), instance)
}

// Bound returns what Bind fixed for a run, or nil.
func (j *Job) Bound(ctx context.Context, request string) (*int, error) {
	return find[int](ctx, j.store, requestKey(request))
}

func requestKey(request string) string { return "requests/" + definition.Hash(request) + ".json" }

// AddStage records where a stage works, and returns that place. It must precede the stage's first write.
// Moved says that the job's folder has been moved or copied, which early records do not show themselves.
func (i *Instance) AddStage(ctx context.Context, name, target string, round, generation int, moved bool) (protocol.StageRef, error) {
	pointer := stagePointer{Name: name, Round: round, Generation: generation}
	if target != i.Origin() {
		pointer.Target = target
	}
	if moved || i.Moved() {
		pointer.MovedTo = i.Home
	}
	// The target comes first, so that no pointer leads to one that cannot be written.
	mirror, err := i.mirrorIn(ctx, target)
	if err == nil {
		err = i.addPointer(ctx, pointer)
	}
	if err == nil {
		err = mirror.Learn(ctx, i)
	}
	return i.stageRef(pointer), err
}

func (i *Instance) addPointer(ctx context.Context, pointer stagePointer) error {
	_, err := create(ctx, i.job.store, instanceKey(i.Instance, "stage-"+i.stageRef(pointer).ID+".json"), pointer)
	return err
}

// Stages lists the stages that the job has begun, as far as this target knows.
// A stray knows only those that came along with it.
func (i *Instance) Stages(ctx context.Context) ([]protocol.StageRef, error) {
	pointers, err := i.pointers(ctx)
	var refs []protocol.StageRef
	for _, pointer := range pointers {
		ref := i.stageRef(pointer)
		if i.IsStray() {
			if ref.Target != i.record.Place {
				continue
			}
			ref.Target = i.Home
		}
		refs = append(refs, ref)
	}
	return refs, err
}

func (i *Instance) pointers(ctx context.Context) ([]stagePointer, error) {
	infos, err := i.job.store.List(ctx, numbered("instances", i.Instance))
	if err != nil {
		return nil, err
	}
	infos = slices.DeleteFunc(infos, func(info storage.Info) bool { return !strings.HasPrefix(path.Base(info.Key), "stage-") })
	// A job that has been resumed every hour has one for each round.
	pointers := make([]stagePointer, len(infos))
	var group errgroup.Group
	group.SetLimit(requestConcurrency)
	for n, info := range infos {
		group.Go(func() (err error) {
			pointers[n], err = get[stagePointer](ctx, i.job.store, info.Key)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return pointers, nil
}
