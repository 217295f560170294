package ledger

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/internal/job/protocol"
)

// Stage is the records of one stage of one job, in its target.
type Stage struct {
	id, target string
	store      storage.Store
}

// OpenStage does no I/O beyond opening the store.
func OpenStage(ctx context.Context, ref protocol.StageRef) (*Stage, error) {
	return openStage(ctx, ref.Target, FileName(ref.Job), ref.ID)
}

func openStage(ctx context.Context, target, jobFolder, id string) (*Stage, error) {
	store, err := storage.Open(ctx, location.Join(target, Folder, jobFolder, "stages", id))
	return &Stage{id, target, store}, err
}

// StagesIn finds the stages of all jobs that have written to target.
func StagesIn(ctx context.Context, target string) ([]*Stage, error) {
	store, err := storage.Open(ctx, location.Join(target, Folder))
	if err != nil {
		return nil, err
	}
	folders, err := jobFolders(ctx, store)
	var all []*Stage
	for i := 0; i < len(folders) && err == nil; i++ {
		var stages []*Stage
		stages, err = stagesOf(ctx, target, store, folders[i])
		all = append(all, stages...)
	}
	return all, err
}

func stagesOf(ctx context.Context, target string, ledger storage.Store, jobFolder string) (stages []*Stage, _ error) {
	folders, err := ledger.List(ctx, jobFolder+"/stages")
	for _, folder := range folders {
		if id := path.Base(folder.Key); folder.IsDir && len(id) == idLength {
			stage, err := openStage(ctx, target, jobFolder, id)
			if err != nil {
				return nil, err
			}
			stages = append(stages, stage)
		}
	}
	return stages, err
}

// Target returns the URI that the stage writes to.
func (s *Stage) Target() string { return s.target }

// ID begins the name of every file that the stage writes.
func (s *Stage) ID() string { return s.id }

// URI returns the stage's own folder.
func (s *Stage) URI() string { return s.store.URI("") }

// ScratchURI returns a folder for files that last until the stage is cleaned up.
func (s *Stage) ScratchURI() string { return s.store.URI(workDir + "/files") }

// NewAttempt names one attempt at a shard. Everything that the attempt writes begins with the name.
func (s *Stage) NewAttempt() string { return s.id + "-" + randomID() }

// AttemptOf returns the attempt of this stage that made a file or folder, or "".
func (s *Stage) AttemptOf(name string) string {
	if !strings.HasPrefix(name, s.id+"-") || len(name) < attemptLength {
		return ""
	}
	return name[:attemptLength]
}

const (
	idLength        = 16
	attemptLength   = 2*idLength + 1
	workDir         = "work"
	plansDir        = workDir + "/plans"
	receiptsDir     = workDir + "/receipts"
	checkpointsRoot = workDir + "/checkpoints"
	// pageShards is the number of shards in one record of a plan.
	pageShards = 500
)

// Plan is a stored plan: a header H, and a list of shards that is read in pages.
type Plan[H any] struct {
	Header H      `json:"header"`
	Shards int    `json:"shards"`
	Pages  string `json:"pages"`
}

// SavePlan stores a plan as the stage's newest, and returns its number and the name of its pages.
func SavePlan[S any](ctx context.Context, s *Stage, header any, shards []S) (number int, pages string, _ error) {
	encoded, err := json.Marshal(header)
	if err != nil {
		return 0, "", err
	}
	plan := Plan[json.RawMessage]{encoded, len(shards), randomID()}
	for first := 0; first < len(shards); first += pageShards {
		if _, err := put(ctx, s.store, pageKey(plan.Pages, first), shards[first:min(first+pageShards, len(shards))]); err != nil {
			return 0, "", err
		}
	}
	for {
		latest, err := s.LatestPlan(ctx)
		if err != nil {
			return 0, "", err
		}
		stored, err := create(ctx, s.store, planKey(latest+1), plan)
		if err != nil || stored.Pages == plan.Pages {
			return latest + 1, plan.Pages, err
		}
	}
}

func planKey(number int) string { return numbered(plansDir, number) + ".json" }

func pageKey(pages string, shard int) string {
	return numbered(plansDir+"/shards-"+pages, shard/pageShards) + ".json"
}

// LatestPlan returns the number of the newest plan, or 0.
func (s *Stage) LatestPlan(ctx context.Context) (int, error) {
	plans, err := numbers(ctx, s.store, plansDir)
	if len(plans) == 0 {
		return 0, err
	}
	return plans[len(plans)-1], err
}

// LoadPlan reads a plan's header.
func LoadPlan[H any](ctx context.Context, s *Stage, number int) (Plan[H], error) {
	return get[Plan[H]](ctx, s.store, planKey(number))
}

// RequirePlan fails as [LoadPlan] does if the plan is gone, for less.
func (s *Stage) RequirePlan(ctx context.Context, number int) error {
	_, err := s.store.Stat(ctx, planKey(number))
	return err
}

// MarkFailed records that work on a plan has failed, as opposed to being interrupted.
func (s *Stage) MarkFailed(ctx context.Context, plan int) error {
	_, err := create(ctx, s.store, failedKey(plan), true)
	return err
}

// HasFailed reports whether [Stage.MarkFailed] was called for a plan.
func (s *Stage) HasFailed(ctx context.Context, plan int) (bool, error) {
	failed, err := find[bool](ctx, s.store, failedKey(plan))
	return failed != nil, err
}

func failedKey(plan int) string { return numbered(plansDir, plan) + "-failed.json" }

// PageOf returns the index of the first shard on the page that holds shard.
func PageOf(shard int) int { return shard - shard%pageShards }

// LoadPage reads the page of a plan that holds shard, into values from blank.
func LoadPage[S any](ctx context.Context, s *Stage, pages string, shard int, blank func() S) ([]S, error) {
	stored, err := get[[]json.RawMessage](ctx, s.store, pageKey(pages, shard))
	page := make([]S, len(stored))
	for i := 0; i < len(page) && err == nil; i++ {
		page[i] = blank()
		err = Decode(stored[i], page[i])
	}
	return page, err
}

// ReceiptName identifies a receipt. The key covers what decides the shard's rows. The generation
// rises when planning supersedes a receipt, which is never changed or removed while the stage is open.
type ReceiptName struct {
	Key        string `json:"key"`
	Generation int    `json:"generation,omitempty"`
}

func (n ReceiptName) String() string { return fmt.Sprintf("%s-%d", n.Key, n.Generation) }

func (n ReceiptName) path() string { return receiptsDir + "/" + n.String() + ".json" }

// Receipts returns the highest generation of each key that has a receipt.
func (s *Stage) Receipts(ctx context.Context) (map[string]int, error) {
	infos, err := s.store.List(ctx, receiptsDir)
	generations := map[string]int{}
	for _, info := range infos {
		key, suffix, _ := strings.Cut(strings.TrimSuffix(path.Base(info.Key), ".json"), "-")
		if generation, err := strconv.Atoi(suffix); err == nil {
			generations[key] = max(generations[key], generation)
		}
	}
	return generations, err
}

// PutReceipt stores a receipt unless there is one, and reports whether it is sure to have won.
func PutReceipt(ctx context.Context, s *Stage, name ReceiptName, receipt any) (bool, error) {
	return put(ctx, s.store, name.path(), receipt)
}

// GetReceipt reads a receipt. [Lost] recognises the error for one that is absent or damaged.
func GetReceipt(ctx context.Context, s *Stage, name ReceiptName, into any) error {
	return read(ctx, s.store, name.path(), into)
}
