package index

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/index/btree"
	"github.com/lanceflow/lanceflow/lanceio/internal/index/ivf"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// What is done to an index.
const (
	built     = "built"
	rebuilt   = "rebuilt"
	retrained = "retrained"
	extended  = "extended"
	tidied    = "tidied"
)

const (
	// outgrown is the factor by which a table must grow for its vector index to be trained again.
	outgrown = 4
	// fullPartition is the fewest vectors, on average, for which a partition is worth keeping.
	fullPartition = 128
)

// Report has the fields of lanceio.IndexReport.
type Report struct {
	Name, Action             string
	RowsIndexed, RowsLeftOut int64
	Segments                 int
}

// Plan is the work that is due.
type Plan struct {
	// Tasks each follow those that they need.
	Tasks    []Task
	Due      []Report
	Warnings []string
	// Groups are the fragments to compact afterwards.
	Groups [][]uint64
}

// update is the plan for one index.
type update struct {
	Version
	Params
	column *schema.Field
	action string
	old    []*tablepb.Index
	// model is the segment that has it, unless one must be trained.
	model     string
	codeBytes int64
	// parts are the segments that it will have.
	parts   []*part
	warning string
}

// Plan decides what is due. If a compaction is to follow, groupsOf says what it would rewrite in a version.
func (v Version) Plan(ctx context.Context, all []Params, groupsOf func(*manifest.Manifest) ([][]uint64, error)) (plan Plan, _ error) {
	section, err := v.Manifest.ParseIndexes()
	_, versionErr := v.Manifest.StorageVersion()
	if err = cmp.Or(err, versionErr, Check(all, v.Manifest.Schema.Scanned())); err != nil {
		return plan, err
	}
	var updates []*update
	for i, params := range all {
		u := &update{Version: v, Params: params, column: v.Manifest.Schema.Column(params.Column)}
		if err := u.findOld(ctx, section, all); err != nil {
			return plan, fmt.Errorf("indexes[%d]: %w", i, err)
		}
		if err := u.divide(ctx, manifest.IsLagging(section)); err != nil {
			return plan, err
		}
		updates = append(updates, u)
	}
	for _, u := range updates {
		if u.warning != "" {
			plan.Warnings = append(plan.Warnings, u.warning)
		}
		if other := u.rival(section, updates); other != "" {
			plan.Warnings = append(plan.Warnings, fmt.Sprintf("indexes %q and %q are both on column %q, and Lance uses only one of them", other, u.Name, u.Column))
		}
	}
	if groupsOf != nil {
		if plan.Groups, err = groupsOf(v.forecast(section, updates)); err != nil {
			return plan, err
		}
	}
	purged := roaring.New()
	for _, id := range slices.Concat(plan.Groups...) {
		if v.Manifest.Fragment(id).Deletions.GetRows() > 0 {
			purged.Add(uint32(id))
		}
	}
	for _, u := range updates {
		for _, p := range u.parts {
			// Otherwise the compaction would leave it with entries for rows that are gone.
			p.isDue = p.isDue || u.Type != BTree && p.covers().Intersects(purged)
		}
		u.addTasks(&plan)
	}
	return plan, nil
}

// findOld settles the name. Without one, an index of the same family on the column is the one that is meant.
func (u *update) findOld(ctx context.Context, section *tablepb.IndexSection, all []Params) error {
	name := u.name()
	isMeant := func(segment *tablepb.Index) bool {
		isTaken := slices.ContainsFunc(all, func(other Params) bool { return other != u.Params && other.name() == segment.Name })
		return u.isAlike(segment) && !isTaken
	}
	if i := slices.IndexFunc(section.Indexes, isMeant); i >= 0 && u.Name == "" && !slices.ContainsFunc(named(section, name), isMeant) {
		name = section.Indexes[i].Name
	}
	if u.old = named(section, name); len(u.old) > 0 {
		if err := u.succeed(ctx, u.old[0]); err != nil {
			return err
		}
	}
	u.Name = name
	return nil
}

func (u *update) isOnColumn(segment *tablepb.Index) bool {
	return slices.Equal(segment.Fields, []int32{u.column.ID})
}

// isAlike reports whether a segment serves the same queries.
func (u *update) isAlike(segment *tablepb.Index) bool {
	return u.isOnColumn(segment) && typeOf(segment) == u.family()
}

// succeed checks that an old index may be replaced, and takes from it the metric and sub-vectors that are not declared.
func (u *update) succeed(ctx context.Context, old *tablepb.Index) error {
	kind, err := u.kindOf(ctx, old)
	switch {
	case err != nil:
		return err
	case !slices.Contains(types, kind.Type) && kind.Type != anyVector:
		cure := "give this one another name"
		if u.isAlike(old) {
			cure = "leave this one out"
		}
		return failure.Invalid.Errorf("the table's index %q is of the type %s, which lanceflow could not build again; drop it, or %s", old.Name, kind.Type, cure)
	case u.Name == "" && !u.isOnColumn(old):
		return failure.Invalid.Errorf("the table's index %q is on another column; give this one a name", old.Name)
	case u.Type == BTree || typeOf(old) != anyVector:
		return nil
	}
	// With another metric, searches would quietly stop using it.
	if u.Metric = cmp.Or(u.Metric, kind.Metric); !slices.Contains(ivf.Metrics, u.Metric) {
		return failure.Invalid.Errorf("lanceflow cannot read the metric of the table's index %q; declare one, and the index is built anew", old.Name)
	}
	if u.Type == ivf.PQ && kind.SubVectors > 0 && u.isOnColumn(old) && u.layout(u.column.Type).Dims%kind.SubVectors == 0 {
		u.SubVectors = cmp.Or(u.SubVectors, kind.SubVectors)
	}
	return nil
}

// rival returns the name of another index that serves the same queries, or will. Of two that are declared, only the later has one.
func (u *update) rival(section *tablepb.IndexSection, all []*update) string {
	for _, other := range all[:slices.Index(all, u)] {
		if other.column == u.column && other.family() == u.family() {
			return other.Name
		}
	}
	for _, segment := range section.Indexes {
		if u.isAlike(segment) && !slices.ContainsFunc(all, func(other *update) bool { return other.Name == segment.Name }) {
			return segment.Name
		}
	}
	return ""
}

// divide decides which old entries stay, and which segments there will be.
func (u *update) divide(ctx context.Context, isLagging bool) (err error) {
	var kept []*part
	if u.action = built; len(u.old) > 0 {
		u.action = rebuilt
		usable := slices.DeleteFunc(slices.Clone(u.old), func(segment *tablepb.Index) bool {
			isKnown := typeOf(segment) == BTree && segment.GetIndexVersion() == 0 || typeOf(segment) == anyVector && segment.GetIndexVersion() <= 1
			return !isKnown || segment.BaseId != nil || !u.isAlike(segment)
		})
		if u.Type == BTree {
			kept, err = u.keptRuns(ctx, usable)
		} else {
			kept, err = u.keptSegments(ctx, usable)
		}
		if err != nil {
			return err
		}
	}
	uncovered := u.Manifest.FragmentIDs()
	for _, p := range kept {
		uncovered.AndNot(p.covers())
	}
	// Beside a fragment-reuse index, old entries may hold the addresses from before a compaction.
	if isLagging && !uncovered.IsEmpty() {
		kept, uncovered, u.model = nil, u.Manifest.FragmentIDs(), ""
	} else if len(kept) > 0 {
		u.action = map[bool]string{true: tidied, false: extended}[uncovered.IsEmpty()]
	}
	rows := u.Manifest.LiveRows()
	fewest := int64(1)
	if u.Type != BTree && u.model == "" {
		layout := u.layout(u.column.Type).WithDefaults(rows)
		fewest, u.codeBytes = layout.Fewest(), int64(layout.CodeBytes())
	}
	if rows < fewest {
		u.warning = u.tooFew(len(u.old) > 0, fmt.Sprintf("the table has %d rows", rows), fewest)
		return nil
	}
	if !isLagging || !uncovered.IsEmpty() {
		u.parts = u.arrange(kept, uncovered)
	}
	return nil
}

func (p Params) tooFew(exists bool, has string, fewest int64) string {
	state := "is not built yet"
	if exists {
		state = "stays as it is"
	}
	return fmt.Sprintf("index %q %s: %s, and needs at least %d for it", p.Name, state, has, fewest)
}

// keptRuns returns the segments of a B-tree whose entries can be merged.
func (u *update) keptRuns(ctx context.Context, usable []*tablepb.Index) (kept []*part, _ error) {
	for _, segment := range usable {
		if can, err := btree.CanMerge(ctx, u.segmentFiles(idOf(segment)), u.column.Type); unlessUnreadable(err) != nil {
			return nil, err
		} else if can {
			kept = append(kept, u.partOf(segment, kept))
		}
	}
	return kept, nil
}

// keptSegments returns those that share the model of the largest, unless the settings or the table call for a new model.
func (u *update) keptSegments(ctx context.Context, usable []*tablepb.Index) (kept []*part, _ error) {
	liveRows := map[*tablepb.Index]int64{}
	for _, segment := range usable {
		liveRows[segment], _ = u.rowsIn(u.covered(segment))
	}
	slices.SortStableFunc(usable, func(a, b *tablepb.Index) int { return cmp.Compare(liveRows[b], liveRows[a]) })
	wanted := u.layout(u.column.Type)
	var model, largest *ivf.Model
	var covered, entries int64
	for _, segment := range usable {
		summary, err := ivf.Read(ctx, u.segmentFiles(idOf(segment)))
		if unlessUnreadable(err) != nil {
			return nil, err
		} else if summary.Model == nil {
			continue
		}
		if largest = cmp.Or(largest, summary.Model); !satisfies(summary.Model.Layout, wanted) {
			continue
		} else if model == nil {
			model, u.model, u.codeBytes = summary.Model, idOf(segment), int64(summary.Model.CodeBytes())
		} else if summary.Model.Digest() != model.Digest() {
			continue
		}
		p := u.partOf(segment, kept)
		_, physical := u.rowsIn(p.covers())
		p.isDue = summary.Rows > physical // it lists rows that are gone, or whose column was replaced
		kept, covered, entries = append(kept, p), covered+p.rows, entries+min(summary.Entries, p.rows)
	}
	rows := u.Manifest.LiveRows()
	if model == nil && largest != nil {
		u.keepPartitions(largest, rows)
	}
	if model == nil || covered == rows {
		return kept, nil
	}
	vectors := entries + rows - covered
	grown := wanted.WithDefaults(vectors)
	if rows >= outgrown*covered || grown.Partitions >= outgrown*model.Partitions || model.Sampled > 0 && min(vectors, model.SampleRows()) >= outgrown*model.Sampled {
		u.action, u.model = retrained, ""
		u.keepPartitions(model, vectors)
		return nil, nil
	}
	return kept, nil
}

// keepPartitions gives a new model those of the old one, if someone chose more than the default and the table still fills them.
func (u *update) keepPartitions(old *ivf.Model, vectors int64) {
	isMore := old.Partitions > u.layout(u.column.Type).WithDefaults(vectors).Partitions
	if u.Partitions == 0 && old.Type == u.Type && isMore && vectors >= fullPartition*int64(old.Partitions) {
		u.Partitions = old.Partitions
	}
}

// satisfies ignores the settings that are unset.
func satisfies(have, want ivf.Layout) bool {
	want.Metric, want.Partitions, want.SubVectors = cmp.Or(want.Metric, have.Metric), cmp.Or(want.Partitions, have.Partitions), cmp.Or(want.SubVectors, have.SubVectors)
	return have == want
}

// forecast returns the version with the coverage that its indexes are about to have.
func (v Version) forecast(section *tablepb.IndexSection, updates []*update) *manifest.Manifest {
	after, m := proto.CloneOf(section), v.Manifest.Next()
	for _, u := range updates {
		if u.parts != nil {
			after.Indexes = slices.DeleteFunc(after.Indexes, func(segment *tablepb.Index) bool { return segment.Name == u.Name })
		}
		for _, p := range u.parts {
			after.Indexes = append(after.Indexes, &tablepb.Index{Name: u.Name, Fragments: manifest.StoredSet(p.covers())})
		}
	}
	_ = m.SetIndexes(after) // it was parsed from what this writes
	return m
}
