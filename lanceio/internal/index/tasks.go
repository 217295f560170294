package index

import (
	"fmt"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/zeebo/xxh3"

	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/scan"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
)

// The steps of a build.
const (
	train = "train"
	read  = "read"
	join  = "join"
)

const (
	// A task reads up to shardBytes of vectors, and holds their codes. A B-tree's sorts up to sortBytes at a time.
	shardBytes = 128 << 20
	sortBytes  = 192 << 20
	shardRows  = 1 << 20
	// shardNumbers can be sorted at once, which spares a table of that size the merge.
	shardNumbers = sortBytes / 32
	// shardFragments bounds the time that a task waits for small files.
	shardFragments = 32
)

// Task is work for one process. Its JSON is stored.
type Task struct {
	Step  string `json:"step"`
	Index Params `json:"index"`
	// Key covers what decides its output, apart from the outputs of the earlier tasks that it Needs.
	Key   string `json:"-"`
	Needs []int  `json:"-"`
	Rows  int64  `json:"rows"`
	Bytes int64  `json:"bytes"`

	// Model is the old segment that has it. Without one, a vector index's is the first output that the task needs.
	Model  string       `json:"model,omitempty"`
	Ranges []scan.Range `json:"ranges,omitempty"`

	// A join Covers some fragments, and has the entries for some from Old segments. These are Roaring sets.
	Covers []byte            `json:"covers,omitempty"`
	Old    map[string][]byte `json:"old,omitempty"`
	// Stay are the index's segments that no task replaces.
	Stay   []string `json:"stay,omitempty"`
	Action string   `json:"action,omitempty"`
}

// Trains reports whether the task makes a model, and so indexes none of the rows that it reads.
func (t Task) Trains() bool { return t.Step == train }

// Label names the task for people.
func (t Task) Label() string {
	switch t.Step {
	case train:
		return t.Index.Name + ": train"
	case join:
		return fmt.Sprintf("%s: write a segment of %d rows", t.Index.Name, t.Rows)
	}
	verb, first, last := "encode", t.Ranges[0], t.Ranges[len(t.Ranges)-1]
	if t.Index.Type == BTree {
		verb = "sort"
	}
	if len(t.Ranges) == 1 {
		return fmt.Sprintf("%s: %s rows %d-%d of fragment %d", t.Index.Name, verb, first.Start, first.End-1, first.Fragment)
	}
	return fmt.Sprintf("%s: %s fragments %d-%d", t.Index.Name, verb, first.Fragment, last.Fragment)
}

func hash(parts ...any) string {
	return fmt.Sprintf("%x", xxh3.HashString128(fmt.Sprintf("%#v", parts)).Bytes())
}

func (p Params) rowBytes(column *schema.Field) int64 {
	if p.Type != BTree {
		layout := p.layout(column.Type)
		return int64(layout.Dims * layout.Width)
	} else if fixed, isFixed := column.Type.(arrow.FixedWidthDataType); isFixed {
		return int64(fixed.Bytes())
	}
	return 32 // a guess, which only progress and the size of an upload's parts depend on
}

func (u *update) addTasks(plan *Plan) {
	var stay []string
	for _, p := range u.parts {
		if !p.isDue {
			stay = slices.AppendSeq(stay, maps.Keys(p.old))
		}
	}
	if len(stay) == len(u.parts) {
		return
	}
	add := func(t Task, key ...any) int {
		t.Index, t.Model = u.Params, u.model
		t.Key, t.Bytes = hash(t.Step, u.Params, u.column.ID, u.column.LogicalType(), u.model, key), t.Rows*u.rowBytes(u.column)
		plan.Tasks = append(plan.Tasks, t)
		return len(plan.Tasks) - 1
	}
	var trained []int
	if u.Type != BTree && u.model == "" {
		rows := u.Manifest.LiveRows()
		trained = []int{add(Task{Step: train, Rows: min(rows, u.layout(u.column.Type).WithDefaults(rows).SampleRows())})}
	}
	due := Report{Name: u.Name, Action: u.action, Segments: len(u.parts)}
	for _, p := range u.parts {
		if !p.isDue {
			continue
		}
		joined := Task{Step: join, Needs: slices.Clone(trained), Rows: p.rows, Covers: manifest.StoredSet(p.covers()), Old: map[string][]byte{}, Stay: stay, Action: u.action}
		for _, shard := range u.shards(u.Params, u.column, p.fresh) {
			task, values := readTask(shard), []string{}
			task.Needs = trained
			for _, r := range shard {
				values = append(values, u.Manifest.Provenance(u.Manifest.Fragment(r.Fragment), u.column), u.identityOf(r.Fragment))
			}
			joined.Needs = append(joined.Needs, add(task, shard, values))
		}
		var rows []string
		for id, fragments := range p.old {
			joined.Old[id] = manifest.StoredSet(fragments)
		}
		for id := range roaring.Values(roaring.AndNot(p.covers(), p.fresh)) {
			rows = append(rows, u.identityOf(uint64(id)))
		}
		add(joined, joined.Covers, joined.Old, rows)
		fresh, _ := u.rowsIn(p.fresh)
		due.RowsIndexed += fresh
	}
	plan.Due = append(plan.Due, due)
}

func readTask(ranges []scan.Range) Task {
	task := Task{Step: read, Ranges: ranges}
	for _, r := range ranges {
		task.Rows += r.End - r.Start
	}
	return task
}

// identityOf tells a fragment's live rows from any others, even those of a table that was overwritten.
func (v Version) identityOf(fragment uint64) string {
	f, identity := v.Manifest.Fragment(fragment), ""
	if f.Deletions != nil {
		identity = manifest.DeletionKey(f)
	}
	return fmt.Sprint(identity, " ", f.PhysicalRows, " ", xxh3.Hash(f.GetInlineRowIds()))
}

// shards splits large fragments, and packs small ones. A change to a large one leaves the others' shards as they were.
func (v Version) shards(index Params, column *schema.Field, fragments *roaring.Bitmap) (shards [][]scan.Range) {
	most := int64(shardRows)
	if index.Type != BTree {
		most = min(most, max(shardBytes/index.rowBytes(column), 1))
	} else if _, isNumber := column.Type.(arrow.FixedWidthDataType); isNumber {
		most = shardNumbers
	}
	var pack []scan.Range
	var packed int64
	for id := range roaring.Values(fragments) {
		rows := int64(v.Manifest.Fragment(uint64(id)).PhysicalRows)
		if rows >= most/2 {
			for pieces, i := (rows+most-1)/most, int64(0); i < pieces; i++ {
				shards = append(shards, []scan.Range{{Fragment: uint64(id), Start: rows * i / pieces, End: rows * (i + 1) / pieces}})
			}
			continue
		}
		if packed+rows > most || len(pack) == shardFragments {
			shards, pack, packed = append(shards, pack), nil, 0
		}
		pack, packed = append(pack, scan.Range{Fragment: uint64(id), End: rows}), packed+rows
	}
	if pack != nil {
		shards = append(shards, pack)
	}
	return shards
}
