package ledger

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/lanceflow/lanceflow/internal/storage"
	"github.com/lanceflow/lanceflow/pipeline"
)

// JobRef finds one instance of a job. It is small enough for every activity's input.
type JobRef struct {
	Name     string `json:"name"`
	Home     string `json:"home"`
	Instance int    `json:"instance"`
	// Nonce scopes the instance's receipts, file names and transactions.
	Nonce string `json:"nonce"`
}

// Job is the records of all the jobs of one name in one home.
type Job struct {
	name, home string
	store      storage.Store
}

type instanceRecord struct {
	Name  string `json:"name"`
	Nonce string `json:"nonce"`
}

// End says how an instance ended.
type End struct {
	Abandoned bool `json:"abandoned,omitempty"`
	// Definitions has a digest for each of Result's stages.
	Definitions []string         `json:"definitions,omitempty"`
	Result      *pipeline.Result `json:"result,omitempty"`
}

// Instance is one job and, unless it is unfinished, its end.
type Instance struct {
	JobRef
	End *End
}

// stagePointer says that a stage has begun to work in a target. It outlives edits to the
// pipeline, so a commit that landed before an edit is still found.
type stagePointer struct {
	Name string `json:"name"`
	// Target is empty for the home, which can then be moved or copied.
	Target string `json:"target,omitempty"`
	// Generation counts the times that gc abandoned the stage and a run began it again.
	Generation int `json:"generation,omitempty"`
}

func (p stagePointer) ref(job JobRef) StageRef {
	return StageRef{Job: job.Name, Name: p.Name, Target: cmp.Or(p.Target, job.Home), ID: Digest(job.Nonce, p)[:16]}
}

// OpenJob does no I/O beyond opening the store.
func OpenJob(ctx context.Context, home, name string) (*Job, error) {
	store, err := storage.Open(ctx, storage.Join(home, Folder, FileName(name)))
	return &Job{name, home, store}, err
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
	return &Instance{JobRef{j.name, j.home, n, record.Nonce}, end}, err
}

// Begin starts the nth instance, or joins it if another runner was first.
func (j *Job) Begin(ctx context.Context, n int) (JobRef, error) {
	record, err := create(ctx, j.store, instanceKey(n, "job.json"), instanceRecord{j.name, randomID() + randomID()})
	return JobRef{j.name, j.home, n, record.Nonce}, err
}

// Finish ends an instance, unless it has ended, and returns the end that holds.
func (j *Job) Finish(ctx context.Context, instance int, end End) (End, error) {
	return create(ctx, j.store, instanceKey(instance, "end.json"), end)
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

func requestKey(request string) string { return "requests/" + Digest(request) + ".json" }

// AddStage records where a stage works, and returns that place. It must precede the stage's first write.
func (j *Job) AddStage(ctx context.Context, job JobRef, name, target string, generation int) (StageRef, error) {
	pointer := stagePointer{Name: name, Generation: generation}
	if target != j.home {
		pointer.Target = target
	}
	ref := pointer.ref(job)
	_, err := create(ctx, j.store, instanceKey(job.Instance, "stage-"+ref.ID+".json"), pointer)
	return ref, err
}

// Stages lists every stage that an instance has begun.
func (j *Job) Stages(ctx context.Context, job JobRef) ([]StageRef, error) {
	infos, err := j.store.List(ctx, numbered("instances", job.Instance))
	if err != nil {
		return nil, err
	}
	var refs []StageRef
	for _, info := range infos {
		if !strings.HasPrefix(path.Base(info.Key), "stage-") {
			continue
		}
		pointer, err := get[stagePointer](ctx, j.store, info.Key)
		if err != nil {
			return nil, err
		}
		refs = append(refs, pointer.ref(job))
	}
	return refs, nil
}
