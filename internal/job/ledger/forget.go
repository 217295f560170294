package ledger

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
)

const (
	// RecentJobs is how many of the jobs that have ended a target keeps whole.
	RecentJobs = 10
	// forgetAtOnce bounds what one job does about a backlog.
	forgetAtOnce = 32
	recentDir    = "recent"
)

// noteEnd puts the instance in the target's list of recent jobs, which spares a search of all names for what to forget.
func (i *Instance) noteEnd(ctx context.Context) error {
	store, err := storage.Open(ctx, location.Join(i.Home, Folder))
	if err == nil {
		_, err = put(ctx, store, recentKey(FileName(i.Name), i.Instance), true)
	}
	return err
}

func recentKey(jobFolder string, instance int) string {
	return fmt.Sprintf("%s/%s.%06d.json", recentDir, jobFolder, instance)
}

// Forgetting removes the records of the jobs that have ended in a target, but for the recent ones. The last job
// of each name keeps its number and its end: a number must never be used twice, and the name may be an id.
type Forgetting struct {
	Target string
	// Settle sweeps a stage for the last time, and reports whether it is closed. If not, its job stays.
	Settle func(context.Context, *Stage) (bool, error)
	// EndedBefore, if set, has it search all names for jobs that the list lacks, such as the first release's, and
	// tell what it removed. With DryRun, it only tells.
	EndedBefore time.Time
	DryRun      bool

	store     storage.Store
	forgotten *forgotten
	removed   []Leftover
}

func (f *Forgetting) searches() bool { return !f.EndedBefore.IsZero() }

// Run may be interrupted, repeated, and run beside another.
func (f *Forgetting) Run(ctx context.Context) (_ []Leftover, err error) {
	if f.store, err = storage.Open(ctx, location.Join(f.Target, Folder)); err != nil {
		return nil, err
	}
	listed, err := listByAge(ctx, f.store, recentDir)
	if err != nil {
		return nil, err
	}
	// through has each name's last instance that has left the list.
	through, expired, isRecent := map[string]int{}, map[string][]string{}, map[string]bool{}
	for i, info := range listed {
		folder, number, _ := strings.Cut(strings.TrimSuffix(path.Base(info.Key), ".json"), ".")
		if isRecent[info.Key] = i >= len(listed)-RecentJobs; !isRecent[info.Key] {
			instance, _ := strconv.Atoi(number)
			through[folder], expired[folder] = max(through[folder], instance), append(expired[folder], info.Key)
		}
	}
	folders := slices.Sorted(maps.Keys(through))
	if f.searches() {
		if folders, err = jobFolders(ctx, f.store); err != nil {
			return nil, err
		}
	}
	if len(folders) > 0 {
		f.forgotten, err = forgottenIn(ctx, f.Target)
	}
	for i := 0; i < len(folders) && err == nil; i++ {
		folder := folders[i]
		var isDone bool
		isDone, err = f.forgetIn(ctx, folder, func(instance int) bool {
			if instance <= through[folder] || !f.searches() || isRecent[recentKey(folder, instance)] {
				return instance <= through[folder]
			}
			end, err := f.store.Stat(ctx, folder+"/"+instanceKey(instance, "end.json"))
			return err == nil && !end.ModTime.After(f.EndedBefore)
		})
		if Lost(err) { // another is at work there, or a record is damaged
			err = nil
		} else if isDone && err == nil {
			err = f.remove(ctx, f.store, expired[folder], false)
		}
	}
	return f.removed, err
}

func jobFolders(ctx context.Context, ledger storage.Store) (folders []string, _ error) {
	infos, err := ledger.List(ctx, "")
	for _, info := range infos {
		if info.IsDir && info.Key != recentDir && info.Key != forgottenDir {
			folders = append(folders, info.Key)
		}
	}
	return folders, err
}

// discards is what goes from one name's folder.
type discards struct {
	// marks are the names to mark as forgotten.
	marks     []string
	instances []int
	// jobs counts those of the instances that are more than a folder, which some object stores keep when it is empty.
	jobs   int
	stages []*Stage
	// files go before folders.
	files, folders []string
}

// forgetIn reports whether it has got to all the instances that are due.
func (f *Forgetting) forgetIn(ctx context.Context, folder string, isDue func(instance int) bool) (isDone bool, _ error) {
	job := &Job{home: f.Target, store: storage.Sub(f.store, folder)}
	instances, err := numbers(ctx, job.store, "instances")
	if err != nil {
		return false, err
	}
	latest, err := job.Latest(ctx)
	if latest == nil || err != nil {
		return true, err
	}
	stages, err := stagesOf(ctx, f.Target, f.store, folder)
	if err != nil {
		return false, err
	}
	var d discards
	// An interrupted removal, or a late activity, has left those that are marked already.
	stages = slices.DeleteFunc(stages, func(stage *Stage) bool {
		if f.forgotten.has(stage.id) {
			d.stages = append(d.stages, stage)
		}
		return f.forgotten.has(stage.id)
	})
	for isDone = true; len(instances) > 0 && instances[0] <= latest.Instance && isDone; instances = instances[1:] {
		if n := instances[0]; isDue(n) {
			if err := f.discard(ctx, job, n, n == latest.Instance, stages, &d); err != nil {
				return false, err
			}
		}
		isDone = f.searches() || d.jobs < forgetAtOnce
	}
	requests, err := job.requestsOf(ctx, d.instances)
	if err != nil {
		return false, err
	}
	for _, key := range requests {
		d.marks, d.files = append(d.marks, folder+"/"+key), append(d.files, key)
	}
	return isDone, f.apply(ctx, job, d)
}

// discard adds an instance to d, if it has ended and its stages are closed.
func (f *Forgetting) discard(ctx context.Context, job *Job, n int, isLatest bool, stages []*Stage, d *discards) error {
	instance, err := job.Instance(ctx, n)
	if err != nil || instance != nil && instance.End == nil {
		return err
	}
	if instance != nil {
		pointers, err := instance.pointers(ctx)
		if err != nil {
			return err
		}
		var own []*Stage
		var keys []string
		for _, pointer := range pointers {
			id := instance.stageRef(pointer).ID
			keys = append(keys, instanceKey(n, "stage-"+id+".json"))
			if i := slices.IndexFunc(stages, func(stage *Stage) bool { return stage.id == id }); i >= 0 {
				if isClosed, err := f.Settle(ctx, stages[i]); !isClosed || err != nil {
					return err
				}
				own = append(own, stages[i])
			}
		}
		d.marks, d.stages, d.jobs = append(d.marks, instance.Nonce), append(d.stages, own...), d.jobs+1
		for _, stage := range own {
			d.marks = append(d.marks, stage.id)
		}
		if isLatest && (instance.End.Abandoned || instance.End.Commits != nil) { // an early end does not say what they do
			d.files = append(d.files, keys...)
		} else if !isLatest { // without its end, it would seem unfinished
			d.files = append(d.files, instanceKey(n, "job.json"))
		}
	}
	if d.instances = append(d.instances, n); !isLatest {
		d.folders = append(d.folders, numbered("instances", n))
	}
	return nil
}

// requestsOf returns the keys that bind runs to these instances.
func (j *Job) requestsOf(ctx context.Context, instances []int) ([]string, error) {
	if len(instances) == 0 {
		return nil, nil
	}
	infos, err := listByAge(ctx, j.store, "requests")
	if err != nil {
		return nil, err
	}
	keys := make([]string, len(infos))
	var group errgroup.Group
	group.SetLimit(requestConcurrency)
	for i, info := range infos {
		group.Go(func() error {
			instance, err := get[int](ctx, j.store, info.Key)
			if Lost(err) {
				return nil
			} else if err == nil && slices.Contains(instances, instance) {
				keys[i] = info.Key
			}
			return err
		})
	}
	err = group.Wait()
	return slices.DeleteFunc(keys, func(key string) bool { return key == "" }), err
}

func (f *Forgetting) apply(ctx context.Context, job *Job, d discards) (err error) {
	if marks := slices.DeleteFunc(d.marks, f.forgotten.has); len(marks) > 0 && !f.DryRun {
		err = f.forgotten.add(ctx, marks)
	}
	for i := 0; i < len(d.stages) && err == nil; i++ {
		if err = f.tell(ctx, d.stages[i].store, "", true); err == nil && !f.DryRun {
			err = d.stages[i].erase(ctx)
		}
	}
	if err == nil {
		err = f.remove(ctx, job.store, d.files, false)
	}
	if err == nil {
		err = f.remove(ctx, job.store, d.folders, true)
	}
	if err == nil && !f.DryRun {
		storage.RemoveEmptyFolders(job.store, "stages", "requests")
	}
	return err
}

func (f *Forgetting) remove(ctx context.Context, store storage.Store, keys []string, areFolders bool) (err error) {
	for i := 0; i < len(keys) && err == nil; i++ {
		if err = f.tell(ctx, store, keys[i], areFolders); err == nil && !f.DryRun {
			err = Leftover{store: store, key: keys[i], isDir: areFolders}.remove(ctx)
		}
	}
	return err
}

// tell counts a file or a folder in with the removed records.
func (f *Forgetting) tell(ctx context.Context, store storage.Store, key string, isFolder bool) (err error) {
	if !f.searches() {
		return nil
	}
	files := make([]storage.Info, 1)
	if isFolder {
		files, err = storage.Walk(ctx, store, key)
	} else {
		files[0], err = store.Stat(ctx, key)
	}
	for i := 0; i < len(files) && err == nil; i++ {
		f.removed = append(f.removed, fileLeftover(store, files[i]))
	}
	return err
}
