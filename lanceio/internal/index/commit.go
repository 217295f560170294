package index

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/lanceflow/lanceflow/internal/foundation/storage"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/schema"
	"github.com/lanceflow/lanceflow/lanceio/internal/table"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
)

// Result has the fields of lanceio.IndexResult.
type Result struct {
	Version   uint64
	Committed bool
	Indexes   []Report
	Warnings  []string
}

type commit struct {
	Version
	read           *tablepb.IndexSection
	added, removed []*tablepb.Index
	// copies has the key of each task's file that a segment gets, by its key there.
	copies map[string]string
}

// Commit publishes the segments that a plan's tasks have made. It meets a retryable conflict if someone has meanwhile
// changed one of the indexes, or moved or replaced any values that they list. Rows deleted meanwhile are masked, as always.
func (v Version) Commit(ctx context.Context, id string, tasks []Task, outputs []Output, properties map[string]string) (result Result, err error) {
	c := &commit{Version: v, copies: map[string]string{}}
	if c.read, err = v.Manifest.ParseIndexes(); err != nil {
		return result, err
	}
	// Plans on two versions share no transaction and no folder, so that one's failure cannot harm the other.
	base := uuid.NewSHA1(uuid.NameSpaceOID, fmt.Append(nil, id, " indexes ", v.Manifest.Version))
	result.Version = v.Manifest.Version
	for i, task := range tasks {
		output := outputs[i]
		if task.Step == train && output.Warning != "" {
			result.Warnings = append(result.Warnings, output.Warning)
		}
		if task.Step == train || output.Warning != "" {
			continue
		}
		place := slices.IndexFunc(result.Indexes, func(report Report) bool { return report.Name == task.Index.Name })
		if place < 0 {
			place, result.Indexes = len(result.Indexes), append(result.Indexes, Report{Name: task.Index.Name})
		}
		report := &result.Indexes[place]
		report.RowsIndexed, report.RowsLeftOut = report.RowsIndexed+output.Rows-output.LeftOut, report.RowsLeftOut+output.LeftOut
		if task.Step != join {
			continue
		}
		if report.Action == "" {
			replaced := slices.DeleteFunc(named(c.read, report.Name), func(old *tablepb.Index) bool { return slices.Contains(task.Stay, idOf(old)) })
			report.Action, report.Segments, c.removed = task.Action, len(task.Stay), append(c.removed, replaced...)
		}
		report.Segments++
		c.add(uuid.NewSHA1(base, []byte(output.Pieces[0].Prefix)), task, output)
	}
	if len(c.added) == 0 {
		return result, nil
	}
	m, err := v.Table.Commit(ctx, &table.Commit{
		Identity: table.Identity{UUID: base.String(), ReadVersion: v.Manifest.Version}, Origin: table.Origin(v.Manifest), Properties: properties,
		Check: c.check, Ready: c.copyFiles, Apply: c.apply,
	})
	if err != nil {
		return Result{}, errors.Join(err, c.discard(ctx, err))
	}
	result.Version, result.Committed = m.Version, true
	return result, nil
}

func (c *commit) add(id uuid.UUID, task Task, output Output) {
	segment := &tablepb.Index{
		Uuid: &tablepb.Index_UUID{Value: id[:]}, Name: task.Index.Name, Fields: []int32{c.Manifest.Schema.Column(task.Index.Column).ID},
		ReadVersion: c.Manifest.Version, Fragments: task.Covers, CreatedAtMillis: new(uint64(time.Now().UnixMilli())),
		Details: &tablepb.Index_Details{TypeUrl: "/lance.table.BTreeIndexDetails"}, IndexVersion: new(int32(0)),
	}
	if task.Index.Type != BTree {
		details, _ := proto.Marshal(output.Layout.Details()) // numbers cannot fail
		segment.Details, segment.IndexVersion = &tablepb.Index_Details{TypeUrl: "/lance.index.pb.VectorIndexDetails", Value: details}, new(int32(1))
	}
	piece := output.Pieces[0]
	for _, name := range slices.Sorted(maps.Keys(piece.Sizes)) {
		segment.Files = append(segment.Files, &tablepb.Index_File{Name: name, Size: uint64(piece.Sizes[name])})
		c.copies[c.segmentFiles(id.String()).Prefix+name] = piece.Prefix + name
	}
	c.added = append(c.added, segment)
}

func (c *commit) copyFiles(ctx context.Context) error {
	return table.Each(ctx, slices.Collect(maps.Keys(c.copies)), func(ctx context.Context, key string) error { return c.Table.Store.Copy(ctx, key, c.copies[key]) })
}

// discard removes the copies of a commit that certainly has not landed. A gap in history might hide one that has.
func (c *commit) discard(ctx context.Context, cause error) (err error) {
	conflict, isConflict := errors.AsType[*table.Conflict](cause)
	if !isConflict || conflict.Operation == string(table.Unknown) || errors.Is(cause, table.ErrOutcomeUnknown) {
		return nil
	}
	latest, err := c.Table.Load(ctx, 0)
	if err != nil {
		return err
	}
	section, err := latest.ParseIndexes()
	for _, segment := range c.added {
		if err == nil && !slices.ContainsFunc(section.Indexes, func(other *tablepb.Index) bool { return idOf(other) == idOf(segment) }) {
			err = storage.DeleteAll(ctx, c.Table.Store, manifest.IndexesDir+"/"+idOf(segment))
		}
	}
	return err
}

func (c *commit) check(latest *manifest.Manifest, since []*table.Change) error {
	for _, change := range since {
		if conflict := change.Replaced(); conflict != nil {
			conflict.Retryable = true
			return conflict
		}
	}
	section, err := latest.ParseIndexes()
	if err != nil || len(since) == 0 {
		return err
	}
	last, wasCompacted := since[len(since)-1], slices.ContainsFunc(since, func(change *table.Change) bool { return change.Operation == table.Rewrite })
	for _, segment := range c.added {
		if !slices.EqualFunc(named(section, segment.Name), named(c.read, segment.Name), func(a, b *tablepb.Index) bool { return idOf(a) == idOf(b) }) {
			return last.Retryable("index %q has changed meanwhile", segment.Name)
		}
		then, now := columnWith(c.Manifest, segment.Fields[0]), columnWith(latest, segment.Fields[0])
		if now == nil {
			return last.Retryable("column %q has been dropped or cast meanwhile", then.Name)
		}
		for id := range roaring.Values(manifest.Coverage(segment)) {
			f := latest.Fragment(uint64(id))
			if f == nil && wasCompacted || f != nil && latest.Provenance(f, now) != c.Manifest.Provenance(c.Manifest.Fragment(f.Id), then) {
				return last.Retryable("column %q has been rewritten meanwhile in fragment %d", then.Name, id)
			}
		}
	}
	return nil
}

func columnWith(m *manifest.Manifest, id int32) *schema.Field {
	if i := slices.IndexFunc(m.Schema.Fields, func(column *schema.Field) bool { return column.ID == id }); i >= 0 {
		return m.Schema.Fields[i]
	}
	return nil
}

func (c *commit) apply(_ context.Context, latest, next *manifest.Manifest, _ []*table.Change) (*tablepb.Transaction, error) {
	section, err := latest.ParseIndexes()
	if err != nil {
		return nil, err
	}
	section.Indexes = append(slices.DeleteFunc(section.Indexes, func(segment *tablepb.Index) bool {
		return slices.ContainsFunc(c.removed, func(old *tablepb.Index) bool { return idOf(old) == idOf(segment) })
	}), c.added...)
	txn := &tablepb.CreateIndex{Added: c.added, Removed: c.removed}
	return &tablepb.Transaction{Operation: &tablepb.Transaction_CreateIndex{CreateIndex: txn}}, next.SetIndexes(section)
}
