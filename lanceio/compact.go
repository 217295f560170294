package lanceio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/lanceio/internal/compact"
	"github.com/lanceflow/lanceflow/lanceio/internal/manifest"
	"github.com/lanceflow/lanceflow/lanceio/internal/remap"
	"github.com/lanceflow/lanceflow/lanceio/internal/tablepb"
	"github.com/lanceflow/lanceflow/lanceio/internal/write"
)

// CompactParams says what a compaction aims for.
type CompactParams struct {
	// TargetRows (1,048,576) and TargetBytes (2 GiB) are the most that joined fragments hold.
	TargetRows, TargetBytes int64
}

func (p CompactParams) target() compact.Target {
	return compact.Target{Rows: cmp.Or(p.TargetRows, 1<<20), Bytes: cmp.Or(p.TargetBytes, 2<<30)}
}

// CompactResult counts what a compaction did.
type CompactResult struct {
	// Version is the last that it made or, unless Committed, the latest.
	Version   uint64
	Committed bool

	FragmentsRemoved, FragmentsAdded int
	// RowsPurged are the deleted rows that no longer take up space.
	RowsPurged int64
	// GroupsLeft counts those that someone changed meanwhile, which wait for the next compaction.
	GroupsLeft int
	Warnings   []string
}

// DueGroups lists the groups of fragments that a compaction would rewrite: those under half the target, if none of
// them outweighs the rest, and those with over a tenth of their rows deleted. It reads only the dictionary
// columns whose indices may be too narrow for joined fragments.
func (d *Dataset) DueGroups(ctx context.Context, params CompactParams) ([][]uint64, error) {
	if target := params.target(); target.Rows < 0 || target.Rows > math.MaxUint32 || target.Bytes < 0 {
		return nil, failure.Invalid.Errorf("a compaction's targets must be positive, and its rows at most %d", uint32(math.MaxUint32))
	}
	pending, err := remap.PendingIn(d.manifest)
	if err != nil {
		return nil, err
	}
	groups, err := compact.Groups(d.manifest, params.target(), pending.Fragments, nil)
	if err != nil || !slices.ContainsFunc(groups, func(group []uint64) bool { return len(group) > 1 }) {
		return groups, err
	}
	families, err := d.families(ctx, compact.Small(d.manifest, params.target()))
	if families == nil || err != nil {
		return groups, err
	}
	return compact.Groups(d.manifest, params.target(), pending.Fragments, families)
}

// Compact rewrites the groups that are due, one after another, and keeps official indexes covering their rows.
// With nothing due, it adds no version. It undoes no commit of others.
func Compact(ctx context.Context, uri string, params CompactParams, options ...Option) (CompactResult, error) {
	d, err := Open(ctx, uri, options...)
	if err != nil {
		return CompactResult{}, err
	}
	c, err := d.PlanCompaction(ctx, params)
	if err != nil {
		return CompactResult{}, err
	}
	due, err := d.DueGroups(ctx, params)
	id, groups := uuid.NewString(), make([]RewrittenGroup, len(due))
	for i := 0; i < len(due) && err == nil; i++ {
		groups[i], err = c.Rewrite(ctx, strings.ReplaceAll(uuid.NewString(), "-", ""), due[i], WriterOptions{})
	}
	var result CompactResult
	if err == nil {
		result, err = c.Commit(ctx, id, groups, nil)
	}
	for i := 0; i < len(groups) && err != nil && !result.Committed && !errors.Is(err, ErrOutcomeUnknown); i++ {
		c.Plan.plan.Remove(ctx, storedFiles(groups[i].Files))
	}
	return result, err
}

// Compaction is [Compact] in parts, for many processes. It travels as JSON.
type Compaction struct {
	// Plan tells of the read version, the columns and the files' places. It takes no other rows.
	Plan *WritePlan `json:"plan"`
}

// RewrittenGroup is some fragments, and the files that are to replace them. It travels as JSON.
type RewrittenGroup struct {
	Fragments []uint64      `json:"fragments"`
	Files     []WrittenFile `json:"files"`
}

// PlanCompaction checks that d's columns can be rewritten. It changes nothing.
func (d *Dataset) PlanCompaction(ctx context.Context, params CompactParams) (Compaction, error) {
	stored := write.Params{ReadVersion: d.Version(), Limits: write.Limits{RowsPerFile: params.target().Rows}}
	plan, err := write.NewPlan(ctx, d.URI(), write.Rewrite, nil, stored, write.Local{Access: d.table.Access()})
	return Compaction{&WritePlan{plan}}, exported(err)
}

// Rewrite copies the live rows of a group into files whose names begin as under [WritePlan.NewWriter].
func (c Compaction) Rewrite(ctx context.Context, namePrefix string, fragments []uint64, options WriterOptions) (RewrittenGroup, error) {
	files, err := c.Plan.plan.Rewrite(ctx, namePrefix, fragments, write.WriterOptions(options))
	return RewrittenGroup{fragments, writtenFiles(files)}, err
}

// Commit publishes, as one version, the groups that nobody has changed meanwhile, and removes the files of the others.
// It then lets indexes catch up, also with an earlier compaction that was interrupted, which may add a version.
// The uuid is as under [WritePlan.Commit]. After an error, Committed says whether the groups were published.
func (c Compaction) Commit(ctx context.Context, uuid string, groups []RewrittenGroup, properties map[string]string) (result CompactResult, _ error) {
	plan := c.Plan.plan
	t, err := plan.Table(ctx)
	if err != nil {
		return result, err
	}
	if len(groups) > 0 {
		if result, err = c.publish(ctx, uuid, groups, properties); err != nil {
			return result, exported(err)
		}
	}
	caughtUp, err := remap.CatchUp(ctx, t, properties)
	if result.Warnings = append(result.Warnings, caughtUp.Warnings...); err == nil && (caughtUp.Committed || !result.Committed) {
		result.Version, result.Committed = caughtUp.Manifest.Version, caughtUp.Committed
	}
	return result, exported(err)
}

func (c Compaction) publish(ctx context.Context, uuid string, groups []RewrittenGroup, properties map[string]string) (result CompactResult, _ error) {
	plan := c.Plan.plan
	read, err := plan.Read(ctx)
	if err != nil {
		return result, err
	}
	var useful []write.Rewritten
	for _, group := range groups {
		if len(group.Files) < len(group.Fragments) || purged(read, group.Fragments) > 0 {
			useful = append(useful, write.Rewritten{Fragments: group.Fragments, Files: storedFiles(group.Files)})
			continue
		}
		result.Warnings = append(result.Warnings, fmt.Sprintf("fragments %d to %d cannot be joined, because a dictionary column's indices are too narrow for all their entries",
			group.Fragments[0], group.Fragments[len(group.Fragments)-1]))
		defer plan.Remove(ctx, storedFiles(group.Files))
	}
	committed, err := plan.CommitRewrite(ctx, uuid, useful, properties)
	if err != nil {
		return result, err
	}
	result.Version, result.Committed, result.Warnings = committed.Version, committed.Manifest != nil, append(result.Warnings, committed.Warnings...)
	for _, group := range useful {
		hasFirstFile := func(f *tablepb.Fragment) bool { return len(group.Files) > 0 && f.Files[0].Path == group.Files[0].Name }
		if result.Committed && (len(group.Files) == 0 || slices.ContainsFunc(committed.Manifest.Fragments, hasFirstFile)) {
			result.FragmentsRemoved, result.FragmentsAdded = result.FragmentsRemoved+len(group.Fragments), result.FragmentsAdded+len(group.Files)
			result.RowsPurged += purged(read, group.Fragments)
		} else if result.GroupsLeft++; !result.Committed || strings.Contains(committed.Manifest.TransactionFile, uuid) {
			plan.Remove(ctx, group.Files)
		}
	}
	return result, nil
}

func purged(m *manifest.Manifest, fragments []uint64) (rows int64) {
	for _, id := range fragments {
		rows += int64(m.Fragment(id).GetDeletions().GetRows())
	}
	return rows
}
