package lanceio

import (
	"context"
	"encoding/json"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/index"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
)

// Index describes one of a dataset's indexes, ours or official.
type Index struct {
	// Type is such as ivf_pq, btree or full_text. Only a vector index has a Metric.
	Name, Type, Metric string
	Columns            []string
	Segments           int
	// Queries scan the uncovered rows.
	RowsCovered, RowsUncovered int64
}

func (d *Dataset) indexed() index.Version { return index.Version{Table: d.table, Manifest: d.manifest} }

// Indexes lists them. It reads the footers of the vector indexes that older releases of Lance have built.
func (d *Dataset) Indexes(ctx context.Context) ([]Index, error) {
	all, err := d.indexed().List(ctx)
	return convert(all, func(info index.Info) Index { return Index(info) }), err
}

// IndexParams declares an index. A setting that is unset is left as an existing index has it, or else gets Lance's default.
type IndexParams struct {
	Column string
	// Type is ivf_pq, ivf_sq, ivf_flat or btree.
	Type string
	Name string
	// Metric is l2, cosine or dot.
	Metric                 string
	Partitions, SubVectors int
}

func storedIndexes(all []IndexParams) []index.Params {
	return convert(all, func(params IndexParams) index.Params { return index.Params(params) })
}

// CheckIndexes refuses wrong settings and, unless the schema is nil, columns that they do not suit.
func CheckIndexes(indexes []IndexParams, schema *arrow.Schema) error {
	return index.Check(storedIndexes(indexes), schema)
}

// IndexReport says what is done to an index.
type IndexReport struct {
	// Action is built, rebuilt (for other settings), retrained, extended (by rows) or tidied (of small segments or dead entries).
	Name, Action string
	// RowsIndexed were read from the table. RowsLeftOut were too, but had no vector that is whole and finite.
	RowsIndexed, RowsLeftOut int64
	Segments                 int
}

func indexReports(all []index.Report) []IndexReport {
	return convert(all, func(report index.Report) IndexReport { return IndexReport(report) })
}

// IndexPlan is what brings a version's indexes up to date.
type IndexPlan struct {
	// Tasks each follow those that they need.
	Tasks    []IndexTask
	Due      []IndexReport
	Warnings []string
	// Groups is what [Dataset.DueGroups] will give once the indexes are committed.
	Groups [][]uint64
}

// IndexTask is work for [Dataset.RunIndexTask], in any process. It travels as JSON.
type IndexTask struct {
	Label string `json:"label"`
	// Key covers what decides its output, apart from the outputs of the tasks that it Needs, by their places in the plan.
	Key   string `json:"-"`
	Needs []int  `json:"-"`
	// Rows and Bytes are about what it reads.
	Rows  int64 `json:"rows"`
	Bytes int64 `json:"bytes"`
	// Work is opaque.
	Work json.RawMessage `json:"work"`
	// Progress, if the runner sets it, hears how many rows of the table have been read. IsSample says that they only serve to train.
	Progress func(rows int64, isSample bool) `json:"-"`
}

// IndexOutput is what a task has made. It travels as JSON.
type IndexOutput struct {
	// Files has their sizes, by their keys in the dataset's folder.
	Files map[string]int64 `json:"files,omitempty"`
	// Rows counts those of the table that it read, other than to train on.
	Rows int64 `json:"rows,omitempty"`
	// Made is opaque.
	Made json.RawMessage `json:"made"`
}

// PlanIndexes decides what is due, and changes nothing. If a compaction is to follow, it takes that into account.
func (d *Dataset) PlanIndexes(ctx context.Context, indexes []IndexParams, compaction *CompactParams) (IndexPlan, error) {
	var groupsOf func(*manifest.Manifest) ([][]uint64, error)
	if compaction != nil {
		groupsOf = func(m *manifest.Manifest) ([][]uint64, error) {
			return (&Dataset{table: d.table, manifest: m}).DueGroups(ctx, *compaction)
		}
	}
	plan, err := d.indexed().Plan(ctx, storedIndexes(indexes), groupsOf)
	tasks := convert(plan.Tasks, func(task index.Task) IndexTask {
		work, _ := json.Marshal(task) // it holds only text and integers
		return IndexTask{Label: task.Label(), Key: task.Key, Needs: task.Needs, Rows: task.Rows, Bytes: task.Bytes, Work: work}
	})
	return IndexPlan{tasks, indexReports(plan.Due), plan.Warnings, plan.Groups}, err
}

// RunIndexTask does a task of a plan on this version, given the outputs that it needs, in order. It writes files
// whose keys in the dataset's folder begin with prefix. They are the caller's to remove after the commit.
func (d *Dataset) RunIndexTask(ctx context.Context, task IndexTask, inputs []IndexOutput, prefix string) (IndexOutput, error) {
	tasks, made, err := decodeIndexWork([]IndexTask{task}, inputs)
	if err != nil {
		return IndexOutput{}, err
	}
	output, err := d.indexed().Run(ctx, tasks[0], made, prefix, func(rows int64) {
		if task.Progress != nil {
			task.Progress(rows, tasks[0].Trains())
		}
	})
	if err != nil {
		return IndexOutput{}, err
	}
	result := IndexOutput{Files: map[string]int64{}, Rows: output.Rows}
	for _, piece := range output.Pieces {
		for name, size := range piece.Sizes {
			result.Files[piece.Prefix+name] = size
		}
	}
	result.Made, err = json.Marshal(output)
	return result, err
}

// IndexOutputHolds reports whether a task can be spared, given the output of one with its key and inputs in an earlier plan.
func (d *Dataset) IndexOutputHolds(task IndexTask, output IndexOutput) bool {
	tasks, made, err := decodeIndexWork([]IndexTask{task}, []IndexOutput{output})
	return err == nil && d.indexed().Holds(tasks[0], made[0])
}

// IndexResult is what [Dataset.CommitIndexes] did.
type IndexResult struct {
	// Version is the one that it made or, unless Committed, the one that was planned on.
	Version   uint64
	Committed bool
	Indexes   []IndexReport
	Warnings  []string
}

// CommitIndexes publishes a plan on this version, given one output for each of its tasks. Repeating it with the same id
// lands nothing twice. If others have changed what it lists, it fails with a [*ConflictError] that a new plan cures.
func (d *Dataset) CommitIndexes(ctx context.Context, id string, tasks []IndexTask, outputs []IndexOutput, properties map[string]string) (IndexResult, error) {
	if len(tasks) != len(outputs) {
		return IndexResult{}, failure.MissingCoverage.Errorf("%d tasks have %d outputs", len(tasks), len(outputs))
	}
	work, made, err := decodeIndexWork(tasks, outputs)
	if err != nil {
		return IndexResult{}, err
	}
	result, err := d.indexed().Commit(ctx, id, work, made, properties)
	return IndexResult{result.Version, result.Committed, indexReports(result.Indexes), result.Warnings}, exported(err)
}

func decodeIndexWork(tasks []IndexTask, outputs []IndexOutput) (work []index.Task, made []index.Output, err error) {
	work, made = make([]index.Task, len(tasks)), make([]index.Output, len(outputs))
	for i := 0; i < len(tasks) && err == nil; i++ {
		err = json.Unmarshal(tasks[i].Work, &work[i])
	}
	for i := 0; i < len(outputs) && err == nil; i++ {
		err = json.Unmarshal(outputs[i].Made, &made[i])
	}
	if err != nil {
		return nil, nil, failure.Invalid.Errorf("a task or an output of an index build is damaged: %w", err)
	}
	return work, made, nil
}
